"""Arm's neural accelerator: which chain costs most, what it waits on, and what runs outside it."""

from collections.abc import Iterator, Sequence

from edgeprof import units
from edgeprof.analysis.chains import (
    Activity,
    activity,
    chains_of,
    longest_stall,
)
from edgeprof.analysis.findings.advice import cost_of, ids_of, remedy_command
from edgeprof.analysis.results.judgements import Finding
from edgeprof.analysis.results.summary import OperatorCost, Summary
from edgeprof.capture import Capture
from edgeprof.graphs.vgf import engines
from edgeprof.probes import arm_nx

DOMINANT_SHARE = 0.30
TIMES_AN_EVEN_SHARE = 1.5
STALLED_SHARE = 0.25  # Of a chain's own cycles.
TIMES_FEWER_MACS = 4
WORTH_SHARE = 0.10  # Of all cycles.


def find(capture: Capture, summary: Summary) -> Iterator[Finding]:
    yield from _shaders(capture, summary)
    # Cycles that are known only by stripe point at nothing that a user could change.
    chains = [chain for chain in chains_of(summary) if "cascade" in chain.attributes]
    if chains and summary.total:
        yield from _dominant(capture, chains, len(chains_of(summary)))
        yield from _stalled(capture, chains, summary.total)
        yield from _few_macs(capture, chains, summary.total)


def _finding(
    capture: Capture,
    concerned: Sequence[OperatorCost],
    *,
    code: str,
    message: str,
    saving: float | None,
    remedy: str,
) -> Finding:
    place = next(iter(concerned[0].locations), None)
    return Finding(
        code=code,
        message=message,
        saving=saving,
        remedy=remedy,
        command=remedy_command(capture),
        operators=ids_of(concerned),
        file=place.file if place else None,
        line=place.line if place else None,
    )


def _waits(stall: Activity) -> str:
    meaning = arm_nx.describe(stall.counter)
    cause = f"{meaning} ({stall.counter})" if meaning else stall.counter
    return f"waits on {cause} for {units.percent(stall.share)} of its cycles"


def _dominant(capture: Capture, chains: list[OperatorCost], count: int) -> Iterator[Finding]:
    chain = chains[0]
    if (chain.share or 0) < max(DOMINANT_SHARE, TIMES_AN_EVEN_SHARE / count):
        return
    message = (
        f"The chain {chain.name} ({chain.type}) takes {units.percent(chain.share)} of the NX"
        f" cycles ({chain.cost:,.0f})."
    )
    busy = activity(chain, arm_nx.UNITS)
    if busy and (stall := longest_stall(chain)):
        unit = max(busy, key=busy.__getitem__)
        message += (
            f" Its busiest unit is the {arm_nx.UNITS[unit]} ({units.percent(busy[unit])}). In its"
            f" longest stall it {_waits(stall)}. {arm_nx.INFERRED}"
        )
    yield _finding(
        capture,
        [chain],
        code="nx-dominant-chain",
        message=message,
        saving=chain.cost,
        remedy="Give these layers fewer channels, a smaller kernel or a lower resolution.",
    )


def _stalled(capture: Capture, chains: list[OperatorCost], total: float) -> Iterator[Finding]:
    for chain in chains:
        stall = longest_stall(chain)
        cycles = min(stall.share, 1) * (chain.cost or 0) if stall else 0
        if stall and stall.share >= STALLED_SHARE and cycles >= WORTH_SHARE * total:
            yield _finding(
                capture,
                [chain],
                code="nx-stalled-chain",
                message=f"The chain {chain.name} {_waits(stall)}. {arm_nx.INFERRED}",
                saving=cycles,
                remedy=(
                    "Make it move less data, with smaller tensors, 8-bit types or shorter skip "
                    "connections."
                )
                if arm_nx.waits_on_memory(stall.counter)
                else "Change one thing in these layers, such as the channel counts, and compare.",
            )


def _few_macs(capture: Capture, chains: list[OperatorCost], total: float) -> Iterator[Finding]:
    """NX's peak is not published, so chains are measured against the model's own best."""
    rates = {chain.id: chain.macs / chain.cost for chain in chains if chain.macs and chain.cost}
    if not rates:
        return
    best = max(chains, key=lambda chain: rates.get(chain.id, 0))
    best_rate = rates[best.id]
    slow = [c for c in chains if c.id in rates and rates[c.id] * TIMES_FEWER_MACS <= best_rate]
    saving = cost_of(slow) - sum(chain.macs or 0 for chain in slow) / best_rate
    if saving < WORTH_SHARE * total:
        return
    others = f" {len(slow)} chains are as inefficient." if len(slow) > 1 else ""
    yield _finding(
        capture,
        slow,
        code="nx-few-macs-per-cycle",
        message=f"The chain {slow[0].name} does {units.significant(rates[slow[0].id])} MACs a "
        f"cycle, while {best.name} does {units.significant(best_rate)}.{others}",
        saving=saving,
        remedy="Few input or output channels leave the convolution engine idle. Try larger"
        " multiples of 8 (space-to-depth turns pixels into channels), and a plain convolution in"
        " place of a depthwise one under 4 channels.",
    )


def _shaders(capture: Capture, summary: Summary) -> Iterator[Finding]:
    shaders = [operator for operator in summary.operators if operator.engine == engines.SHADER]
    if not shaders or len(shaders) == len(summary.operators):
        return
    in_time = summary.unit == "us" and summary.total is not None and summary.basis == "measured"
    stated_ns = next((f.value for f in summary.metrics if f.name == "shader_time"), None)
    time_us = cost_of(shaders) if in_time else stated_ns and stated_ns / 1000
    if time_us and summary.basis == "measured":
        evidence = f"That takes {units.duration(time_us)} a run."
    else:
        evidence = "What that costs on an NX device is not known here."
    uncounted = " The NX cycles do not include it." if summary.unit == "cycles" else ""
    yield _finding(
        capture,
        shaders,
        code="nx-shader-segments",
        message=f"Part of the model runs as shaders on the GPU, outside NX:"
        f" {', '.join(shader.name for shader in shaders[:5])}. {evidence}{uncounted}",
        saving=time_us if in_time else None,
        remedy="Write these custom operators with TOSA operators, so that the graph stays whole.",
    )
