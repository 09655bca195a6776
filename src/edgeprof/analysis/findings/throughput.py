"""Layers that do their work far more slowly than the model's other layers show to be possible."""

from collections.abc import Iterator

from edgeprof import units
from edgeprof.analysis.counted_runs import counted_runs
from edgeprof.analysis.findings.advice import (
    RUNS_FOR_QUICKEST,
    code_of,
    quickest_cost,
    remedy_command,
    was_busy,
)
from edgeprof.analysis.findings.subnormal import subnormal_operators
from edgeprof.analysis.results.judgements import Finding
from edgeprof.analysis.results.summary import Summary
from edgeprof.analysis.roofline import rooflines
from edgeprof.capture import Capture

TIMES_SLOWER = 5
WORTH_SHARE = 0.10
_STEADY_SHARE = 2 / 3  # Of the mean cost, that the quickest costs reach in a quiet recording.


def find(capture: Capture, summary: Summary) -> Iterator[Finding]:
    if not summary.total or summary.unit != "us" or summary.basis != "measured":
        return
    if 0 < len(counted_runs(capture).profiled) < RUNS_FOR_QUICKEST or _was_disturbed(summary):
        return
    explained = {operator.id for operator in subnormal_operators(capture, summary)}
    slow = sorted(
        (
            (operator, (operator.cost or 0) - possible, fastest)
            for operator, possible, fastest in rooflines(capture, summary)
            if quickest_cost(operator) > TIMES_SLOWER * possible and operator.id not in explained
        ),
        key=lambda found: -found[1],
    )
    saving = sum(excess for _, excess, _ in slow)
    if saving < WORTH_SHARE * summary.total:
        return
    worst, _, best = slow[0]
    others = f" In all, {len(slow)} layers are as inefficient." if len(slow) > 1 else ""
    file, line = code_of([worst])
    yield Finding(
        code="slow-layers",
        message=f"{worst.type} {worst.layer} reaches {units.significant(worst.gflops or 0)} "
        f"GFLOP/s, while {best.layer} reaches {units.significant(best.gflops or 0)}, and "
        f"its memory traffic does not explain the gap.{others}",
        saving=saving,
        remedy="Try a shape that has a fast kernel: channels in multiples of 8 or 16, and no "
        "unusual groups, dilation or transposition.",
        command=remedy_command(capture),
        operators=tuple(operator.id for operator, _, _ in slow),
        file=file,
        line=line,
    )


def _was_disturbed(summary: Summary) -> bool:
    """A layer that outlasts the scheduler's time slice is then interrupted in every run."""
    quickest = sum(map(quickest_cost, summary.operators))
    return was_busy(summary) or quickest < _STEADY_SHARE * (summary.total or 0)
