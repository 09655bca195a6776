"""Names the best variant of a sweep: the fastest one that can be trusted."""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from edgeprof.analysis.pair import Summarized
from edgeprof.analysis.results.comparison import Best, Comparison

# What `Comparison.differences` calls the size of the work. Less work is no better variant.
_WORK = ("setting dim.", "setting input.", "batch size", "prompt", "depths")


def with_best(comparisons: Sequence[Comparison], sides: Sequence[Summarized]) -> list[Comparison]:
    """Call it after the gates. The comparisons that share a baseline are one sweep."""
    by_label = {side.summary.label: side for side in sides}
    sweeps: dict[str, list[Comparison]] = {}
    for each in comparisons:
        sweeps.setdefault(each.baseline, []).append(each)
    best = {label: _best(own, by_label) for label, own in sweeps.items() if len(own) > 1}
    return [replace(each, best=best.get(each.baseline)) for each in comparisons]


def _best(sweep: Sequence[Comparison], sides: Mapping[str, Summarized]) -> Best:
    baseline = sweep[0].baseline
    faults = {baseline: _own_fault(sides[baseline])} | {
        each.candidate: _fault(each, sides[each.candidate]) for each in sweep
    }
    ruled_out = {label: fault for label, fault in faults.items() if fault}
    sound = [each for each in sweep if each.candidate not in ruled_out]

    def best(label: str | None, message: str, tied: Sequence[str] = ()) -> Best:
        if tied:
            message += f" It is not clearly faster than {', '.join(tied)}."
        return Best(label=label, message=message, tied=tuple(tied), ruled_out=ruled_out)

    if any(other.what.startswith(_WORK) for each in sound for other in each.differences):
        return best(None, "No variant is named best, since they were given different work.")
    if any(each.verdict == "unconfirmed" for each in sound):
        return best(None, "No variant is named best, since they were not measured together.")
    if any(each.speedup.low is None for each in sound):
        return best(None, "No variant is named best, since there are too few rounds to tell.")
    faster = [each for each in sound if each.verdict == "faster"]
    if not faster and baseline not in ruled_out:
        if not sound:
            return best(baseline, f"Best: {baseline}, the baseline. Every other is ruled out.")
        tied = [each.candidate for each in sound if each.verdict != "slower"]
        others = " that can be trusted" if ruled_out else ""
        message = f"Best: {baseline}, the baseline. No variant{others} was shown to be faster."
        return replace(best(baseline, message), tied=tuple(tied))
    if not sound:
        return best(None, "No variant is named best, since every one is ruled out.")
    first = max(faster or sound, key=lambda each: each.speedup.value or 0)
    tied = [
        each.candidate
        for each in sound
        if each is not first and (each.speedup.high or 0) >= (first.speedup.low or 0)
    ]
    return best(first.candidate, f"Best: {first.candidate}.{_reservations(first)}", tied)


def _own_fault(side: Summarized) -> str | None:
    summary = side.summary
    if any(0 < output.non_finite == math.prod(output.shape) for output in side.capture.outputs):
        return "an output has no finite value"
    if summary.doubts:
        return "its figures are in doubt"
    if any(gate and gate.result == "failed" for gate in (summary.gate, *summary.limits)):
        return "it fails a gate"
    return None


def _fault(comparison: Comparison, candidate: Summarized) -> str | None:
    """Why a candidate cannot be the best, however fast it is."""
    if comparison.outputs and comparison.outputs.verdict == "broken":
        return "its outputs are broken" if comparison.outputs.proof else "its outputs look broken"
    if comparison.doubts:
        return "its figures are in doubt"
    if any(gate and gate.result == "failed" for gate in (comparison.gate, *comparison.limits)):
        return "it fails a gate"
    return _own_fault(candidate)


def _reservations(comparison: Comparison) -> str:
    outputs = comparison.outputs.verdict if comparison.outputs else "unknown"
    text = {
        "differs": " Its outputs differ from the baseline's, so check that they are good enough.",
        "unknown": " Its outputs were not compared with the baseline's.",
    }.get(outputs, "")
    stages = comparison.generation.stages if comparison.generation else []
    if slower := [stage.name for stage in stages if stage.verdict == "slower"]:
        text += f" It is slower than the baseline for {' and '.join(slower)}."
    return text
