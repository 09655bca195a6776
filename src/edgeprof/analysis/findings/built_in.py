"""Nodes that XNNPACK left to LiteRT's built-in kernels."""

from collections.abc import Iterator

from edgeprof import units
from edgeprof.analysis.findings.advice import cost_of, ids_of, is_litert, remedy_command, some_of
from edgeprof.analysis.gates import share_of
from edgeprof.analysis.results.judgements import Finding, doubts_on
from edgeprof.analysis.results.summary import Summary
from edgeprof.capture import Capture

WORTH_SHARE = 0.10


def find(capture: Capture, summary: Summary) -> Iterator[Finding]:
    # Beside an accelerator, all work on the CPU is one finding.
    engines = {operator.engine for operator in summary.operators}
    if not is_litert(capture) or engines != {"XNNPACK", "CPU"}:
        return
    if summary.basis != "measured" or doubts_on("operators", summary.doubts):
        return
    left = [op for op in summary.operators if op.engine == "CPU" and op.category != "control flow"]
    if share_of(left) >= WORTH_SHARE:
        yield Finding(
            code="built-in-kernels",
            message=f"{units.percent(share_of(left))} of the operator cost "
            f"({units.cost(cost_of(left), summary.unit)}) is in nodes that XNNPACK does "
            f"not support: {some_of(left)}.",
            saving=cost_of(left),
            remedy="Replace them with operators and types that it supports. If the model has "
            "dynamic shapes, convert it with fixed ones.",
            command=remedy_command(capture),
            operators=ids_of(left),
        )
