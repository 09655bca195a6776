"""Layers that multiply by subnormal weights, for which many CPUs take a slow path."""

from collections.abc import Iterator

from edgeprof import units
from edgeprof.analysis.commands import run_command
from edgeprof.analysis.findings.advice import (
    code_of,
    cost_of,
    ids_of,
    quickest_cost,
    was_busy,
)
from edgeprof.analysis.results.judgements import Finding
from edgeprof.analysis.results.summary import OperatorCost, Summary
from edgeprof.analysis.roofline import rooflines
from edgeprof.capture import Capture
from edgeprof.capture.manifest import SubnormalWeights

SETTING = "config.session.set_denormal_as_zero"
# The slow path costs as much as a few hundred products. These are shares of a weight tensor.
MANY_SHARE = 0.01
FEW_SHARE = 0.001  # It counts where the layer is also `TIMES_SLOWER` than its peers allow.
TIMES_SLOWER = 2
WORTH_SHARE = 0.01  # Of the operator cost.
_MOST_NAMES = 3


def find(capture: Capture, summary: Summary) -> Iterator[Finding]:
    operators = subnormal_operators(capture, summary)
    suspects = _suspects(capture)
    if operators:
        found = [suspects[name] for op in operators for name in op.sources if name in suspects]
    else:
        is_unseen = not summary.operators and _has_slow_path(capture)
        found = [each for each in suspects.values() if is_unseen and _share(each) >= MANY_SHARE]
    if not found:
        return
    layers = list(dict.fromkeys(each.layer for each in found))
    others = f" and {len(layers) - _MOST_NAMES} more" if len(layers) > _MOST_NAMES else ""
    count, total = sum(each.count for each in found), sum(each.total for each in found)
    excess = _excess_costs(capture, summary)
    file, line = code_of(operators)
    can_flush = _has_slow_path(capture)
    yield Finding(
        code="subnormal-weights",
        message=f"{units.percent(count / total)} of the weights of "
        f"{', '.join(layers[:_MOST_NAMES])}{others} are subnormal: so close to zero that many "
        "CPUs multiply by them up to a hundred times more slowly.",
        saving=sum(excess.get(operator.id, 0) for operator in operators) or None,
        remedy=f"Treat them as zero with {SETTING}=1 in the process's first session, or set "
        "them to zero in the model."
        if can_flush
        else "Set them to zero in the model.",
        command=run_command(capture, "--vary", f"{SETTING}=0,1")
        if can_flush
        else run_command(capture, against="CHANGED_MODEL"),
        settings={SETTING: "1"} if can_flush else {},
        operators=ids_of(operators),
        file=file,
        line=line,
    )


def subnormal_operators(capture: Capture, summary: Summary) -> list[OperatorCost]:
    """Those that `subnormal-weights` names, the costliest first."""
    suspects = _suspects(capture)
    if not suspects:
        return []
    accelerators = {engine.engine for engine in summary.engines if engine.accelerator}
    excess = _excess_costs(capture, summary)
    found = []
    for operator in summary.operators:
        share = max((_share(suspects[n]) for n in operator.sources if n in suspects), default=0)
        is_certain = share >= MANY_SHARE and _has_slow_path(capture)
        if share and operator.engine not in accelerators and (is_certain or operator.id in excess):
            found.append(operator)
    found.sort(key=lambda operator: -(operator.cost or 0))
    return found if cost_of(found) >= WORTH_SHARE * (summary.total or 0) else []


def _suspects(capture: Capture) -> dict[str, SubnormalWeights]:
    """By layer, its tensor with the largest share."""
    if capture.manifest.settings.get(SETTING) == "1" and _has_slow_path(capture):
        return {}
    found = sorted(capture.manifest.workload.subnormal, key=_share)
    return {each.layer: each for each in found if _share(each) >= FEW_SHARE}


def _share(weights: SubnormalWeights) -> float:
    return weights.count / max(weights.total, 1)


def _has_slow_path(capture: Capture) -> bool:
    """Arm cores mostly have none, and ONNX Runtime's setting acts on x86 alone."""
    device = capture.manifest.device
    return not ((device and device.architecture) or "").startswith(("aarch", "arm"))


def _excess_costs(capture: Capture, summary: Summary) -> dict[int, float]:
    """By operator id, for those that lag behind their peers even in their quickest run."""
    return {
        operator.id: quickest_cost(operator) - possible
        for operator, possible, _ in rooflines(capture, summary)
        if quickest_cost(operator) > TIMES_SLOWER * possible and not was_busy(summary)
    }
