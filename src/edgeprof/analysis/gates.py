"""The gate on work that falls back from an accelerator to the CPU."""

from typing import Literal, NamedTuple

from edgeprof import units
from edgeprof.analysis.engines import how_to_settle
from edgeprof.analysis.results.judgements import Gate, contradicted, doubts_on
from edgeprof.analysis.results.summary import OperatorCost, Summary
from edgeprof.capture.manifest import has_condition


class Split(NamedTuple):
    """A capture's operators, by where they ran."""

    offloaded: list[OperatorCost]
    cpu: list[OperatorCost]
    unknown: list[OperatorCost]


def split_by_engine(summary: Summary) -> Split:
    return Split(
        *(
            [operator for operator in summary.operators if operator.accelerator is kind]
            for kind in (True, False, None)
        )
    )


def share_of(operators: list[OperatorCost]) -> float:
    return sum(operator.share or 0 for operator in operators)


def whole_of(summary: Summary) -> str:
    """What the operators' shares are of, in words."""
    return "a profiled run" if summary.queueing else "the operator cost"


def fallback_gate(summary: Summary, limit_percent: float) -> Gate:
    """Fails when more than `limit_percent` of the operators' cost is on the CPU."""

    def gate(result: Literal["passed", "failed", "undecided"], reason: str) -> Gate:
        message = f"Gate {result} (at most {limit_percent:g}% on the CPU): {reason.rstrip('.')}."
        return Gate(limit_percent=limit_percent, result=result, message=message)

    if not summary.total and not summary.queueing:
        return gate("undecided", "there are no operator costs, so the CPU's share is unknown")
    split = split_by_engine(summary)
    if split.offloaded or split.unknown:  # Handing data over is the CPU's job, and no fallback.
        split = split._replace(cpu=[each for each in split.cpu if each.overhead != "copy"])
    cpu, limit = share_of(split.cpu), limit_percent / 100 + 1e-12
    evidence = f"{units.percent(cpu)} of {whole_of(summary)} is on the CPU"
    only_cpu = not split.offloaded and not split.unknown
    if cpu > limit and only_cpu and "operators" not in contradicted(summary.doubts):
        return gate("failed", f"{evidence}; nothing ran on an accelerator")
    if doubts := doubts_on("operators", summary.doubts):
        return gate("undecided", doubts[0].message)
    if cpu > limit:
        return gate("failed", evidence)
    if has_condition(summary.notes, "cpu-unlisted"):
        return gate("undecided", "the tool does not list the operators that run on the CPU")
    if untimed := [operator for operator in split.cpu if operator.share is None]:
        count = units.plural(len(untimed), "operator")
        return gate("undecided", f"the share of {count} on the CPU is not known")
    unknown = share_of(split.unknown)
    if any(operator.engine in summary.queueing for operator in split.unknown):
        unknown = 1 - cpu - share_of(split.offloaded)  # The rest of the run may be theirs.
    if cpu + unknown <= limit:
        return gate("passed", evidence)
    remedy = how_to_settle(split.unknown[0].engine, summary.settings)
    reason = f"{units.percent(unknown)} of {whole_of(summary)} is on unknown hardware"
    known = f", and {units.percent(cpu)} on the CPU" if cpu else ""
    return gate("undecided", f"{reason}{known}: {remedy}")
