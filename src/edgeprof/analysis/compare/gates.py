"""The gate on a slowdown, and the output check that can fail any gate."""

import math
from typing import TypeVar

from msgspec.structs import replace

from edgeprof.analysis.results.comparison import Comparison, Speedup
from edgeprof.analysis.results.judgements import WORST_FIRST, Gate, GateResult, Limit, doubts_on
from edgeprof.analysis.results.outputs import OutputAgreement
from edgeprof.analysis.statistics import MIN_ROUNDS_FOR_VERDICT
from edgeprof.capture.manifest import has_condition

_Gate = TypeVar("_Gate", Gate, Limit)
_PROOFS = {
    "non_finite": "",
    "real_inputs": ", on your own inputs. If that is meant, pass --ignore-outputs",
    "same_weights": ", with the same weights. If that is meant, pass --ignore-outputs",
}


def slower_gate(comparison: Comparison, limit_percent: float, *, unpaired: bool = False) -> Gate:
    """Where a model generates, the worst of the first token and each depth decides."""
    generation = comparison.generation
    stages = filter(None, (generation.ttft, *generation.decode) if generation else ())
    parts = [(stage.speedup, f"for {stage.name}, ") for stage in stages]
    parts = parts or [(comparison.speedup, "")]
    gates = (
        _gate(comparison, speedup, subject, limit_percent, unpaired)
        for speedup, subject in sorted(parts, key=lambda part: part[0].value or 0)
    )
    return min(gates, key=lambda gate: WORST_FIRST.index(gate.result))


def _gate(
    comparison: Comparison, speedup: Speedup, subject: str, limit_percent: float, unpaired: bool
) -> Gate:
    """Passes when the whole interval is within the limit, and fails when all of it is past."""

    def gate(result: GateResult, reason: str) -> Gate:
        message = f"Gate {result} (at most {limit_percent:g}% slower): {subject}{reason}."
        return Gate(limit_percent=limit_percent, result=result, message=message)

    if doubts := doubts_on("time", comparison.doubts):
        codes = ", ".join(dict.fromkeys(doubt.code for doubt in doubts))
        return gate("undecided", f"the times are in doubt ({codes})")
    if speedup.value is None:
        return gate("undecided", "there is no speed-up to judge")
    if speedup.method != "paired":
        if not unpaired:
            return gate(
                "undecided",
                "the two were not measured together; run both in one `edgeprof run`, or pass "
                "--unpaired to judge the bare ratio",
            )
        if speedup.method == "totals" and doubts_on("operators", comparison.doubts):
            return gate("undecided", "there is no latency, and the operator costs are in doubt")
        change = _extra_percent(speedup.value)
        result: GateResult = "passed" if change <= limit_percent else "failed"
        return gate(result, f"the time changed by {change:+.1f}%, with no interval")
    if not speedup.low or not speedup.high:
        was_cut_short = has_condition(comparison.notes, "cut-short")
        remedy = "let a run go to its end" if was_cut_short else "raise --budget"
        return gate("undecided", f"it needs {MIN_ROUNDS_FOR_VERDICT} rounds; {remedy}")
    least, most = _extra_percent(speedup.high), _extra_percent(speedup.low)
    reason = f"the time changed by {least:+.1f}% to {most:+.1f}%"
    if most <= limit_percent:
        return gate("passed", reason)
    if least > limit_percent:
        return gate("failed", reason)
    return gate("undecided", f"{reason}, which may or may not be within that; raise --budget")


def with_output_check(gate: _Gate, outputs: OutputAgreement | None, *, ignore: bool) -> _Gate:
    """A candidate that is shown to be broken fails any gate. No model is meant to give NaN."""
    if not outputs or not outputs.proof or (ignore and outputs.proof != "non_finite"):
        return gate
    if gate.result == "failed" and outputs.proof != "non_finite":  # Ignoring them would not help.
        return gate
    message = f"Gate failed: the output {outputs.message}{_PROOFS[outputs.proof]}."
    return replace(gate, result="failed", message=message)


def _extra_percent(speedup: float) -> float:
    return round(100 / speedup - 100, 9) if speedup > 0 else math.inf
