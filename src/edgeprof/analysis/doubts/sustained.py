"""A sustained comparison that ended early, when one side had heated the device for less time."""

from collections.abc import Iterator

from edgeprof.analysis.pair import Pair
from edgeprof.analysis.results.comparison import Speedup
from edgeprof.analysis.results.judgements import Doubt
from edgeprof.capture import Capture
from edgeprof.capture.manifest import has_condition

_ALIKE = 0.9


def doubt_pair(pair: Pair, speedup: Speedup) -> Iterator[Doubt]:
    sides = pair.baseline, pair.candidate
    manifests = [side.capture.manifest for side in sides]
    if not all(manifest.facts.sustain_s for manifest in manifests):
        return
    if not any(has_condition(manifest.notes, "cut-short") for manifest in manifests):
        return
    first_s, second_s = (_timed_s(side.capture) for side in sides)
    if min(first_s, second_s) < _ALIKE * max(first_s, second_s):
        yield Doubt(
            code="sustained-unequally",
            message=f"{sides[0].summary.label} ran for {first_s:.1f} s and "
            f"{sides[1].summary.label} for {second_s:.1f} s, so they did not heat the "
            "device equally. Let the run finish, or use a shorter --sustain.",
            affects=("time", "operators"),
        )


def _timed_s(capture: Capture) -> float:
    timed = capture.runs.where(capture.runs.column("phase") == "timed")
    starts_ns = [ns for ns in timed.column("start_ns") if ns is not None]
    if not starts_ns:  # A program reports only at its end, so it ran for the whole time.
        return capture.manifest.facts.sustain_s or 0
    return float(max(starts_ns) - min(starts_ns)) / 1e9
