"""Summaries and comparisons."""

from collections.abc import Mapping, Sequence
from functools import partial

import msgspec

from edgeprof.analysis import summary
from edgeprof.analysis.compare.gates import slower_gate, with_output_check
from edgeprof.analysis.gates import fallback_gate
from edgeprof.analysis.limits import agreement_limits, capture_limits, inapplicable
from edgeprof.analysis.pair import Pair, Summarized
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.judgements import Limit
from edgeprof.analysis.results.outputs import OutputAgreement
from edgeprof.analysis.results.summary import Summary
from edgeprof.api.loading import AnyPath, load
from edgeprof.capture import Capture
from edgeprof.capture.labels import numbered, told_apart
from edgeprof.capture.model import with_manifest
from edgeprof.capture.sharing import hidden_settings, without_secrets
from edgeprof.errors import InputError
from edgeprof.options import Gates


def check_warmup(warmup: int | None) -> None:
    if warmup is not None and warmup < 0:
        raise InputError(f"warmup cannot be {warmup}", hint="use 0 to count every run")


def summarized(capture: Capture | AnyPath, warmup: int | None = None) -> Summarized:
    check_warmup(warmup)
    loaded = without_secrets(capture if isinstance(capture, Capture) else load(capture))
    return Summarized(loaded, summary.summarize(loaded, warmup), warmup)


def summarized_with_labels(
    captures: Sequence[Capture], warmup: int | None = None
) -> list[Summarized]:
    """With labels that are distinct."""
    return [summarized(capture, warmup) for capture in with_distinct_labels(captures)]


def with_distinct_labels(captures: Sequence[Capture]) -> list[Capture]:
    captures = _side_by_side(captures)
    labels = numbered([capture.manifest.label for capture in captures])
    return [with_manifest(each, label=label) for each, label in zip(captures, labels, strict=True)]


def secrets_hidden(captures: Sequence[Capture]) -> list[Capture]:
    hidden = hidden_settings([capture.manifest.settings for capture in captures])
    return list(map(without_secrets, captures, hidden))


def _side_by_side(captures: Sequence[Capture]) -> list[Capture]:
    """With placeholders for stored secrets, and with labels, that tell them apart."""
    shown = secrets_hidden(captures)
    labels = told_apart(shown)
    return [with_manifest(each, label=label) for each, label in zip(shown, labels, strict=True)]


def summarize(
    capture: Capture | AnyPath,
    *,
    warmup: int | None = None,
    fail_fallback: float | None = None,
    max: Mapping[str, object] | None = None,
    min: Mapping[str, object] | None = None,
) -> Summary:
    """Latency, operators and findings. `warmup` leaves out that many first runs; 0 counts all.

    The other keywords are the gates of `edgeprof show`, as in `max={"latency": "33ms"}`.
    """
    gates = Gates.from_keywords({"fail_fallback": fail_fallback, "max": max, "min": min})
    side = summarized(capture, warmup)
    if error := inapplicable(gates.bounds, compares=False, generates=bool(side.summary.generation)):
        raise error
    return gated_summary(side, gates)


def compare(
    baseline: Capture | AnyPath,
    candidate: Capture | AnyPath,
    *,
    warmup: int | None = None,
    fail_slower: float | None = None,
    unpaired: bool = False,
    ignore_outputs: bool = False,
    max: Mapping[str, object] | None = None,
    min: Mapping[str, object] | None = None,
) -> Comparison:
    """What changed from `baseline` to `candidate`, and how surely.

    `fail_slower` adds a gate at that many percent. It is undecided for captures that were not
    measured together, unless `unpaired` lets it judge their bare ratio. Broken outputs fail it,
    unless `ignore_outputs` says that the two are meant to differ. `max` and `min` hold the
    candidate to budgets, as in `max={"memory": "200MiB"}`.
    """
    from edgeprof.analysis.compare.comparison import compare_sweep

    gates = Gates.from_keywords(
        {"fail_slower": fail_slower, "ignore_outputs": ignore_outputs, "max": max, "min": min}
    )
    sides = [side if isinstance(side, Capture) else load(side) for side in (baseline, candidate)]
    captures = _side_by_side(sides)
    if captures[0].manifest.label == captures[1].manifest.label:
        captures = [
            with_manifest(capture, label=f"{capture.manifest.label} ({role})")
            for capture, role in zip(captures, ("baseline", "candidate"), strict=True)
        ]
    pair = Pair(*(summarized(capture, warmup) for capture in captures))
    generates = bool(pair.candidate.summary.generation)
    if error := inapplicable(gates.bounds, compares=True, generates=generates):
        raise error
    [comparison] = compare_sweep([pair])
    return gated(comparison, gates, capture_limits(pair.candidate, gates.bounds), unpaired=unpaired)


def gated_summary(
    side: Summarized, gates: Gates, outputs: OutputAgreement | None = None
) -> Summary:
    """`outputs` is how its outputs compare with a baseline's."""
    checked = partial(with_output_check, outputs=outputs, ignore=gates.ignore_outputs)
    percent = gates.fallback_percent
    return msgspec.structs.replace(
        side.summary,
        gate=None if percent is None else checked(fallback_gate(side.summary, percent)),
        limits=tuple(checked(each) for each in capture_limits(side, gates.bounds)),
    )


def gated(
    comparison: Comparison, gates: Gates, own: Sequence[Limit] = (), *, unpaired: bool = False
) -> Comparison:
    """`own` are the candidate's limits, where no summary shows them."""
    checked = partial(with_output_check, outputs=comparison.outputs, ignore=gates.ignore_outputs)
    percent, limits = gates.slower_percent, (*own, *agreement_limits(comparison, gates.bounds))
    gate = None if percent is None else slower_gate(comparison, percent, unpaired=unpaired)
    return msgspec.structs.replace(
        comparison, gate=gate and checked(gate), limits=tuple(checked(each) for each in limits)
    )
