"""Arm's accelerators: a VGF model's graph, NX chains and their counters, and Vela's limits."""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby, zip_longest
from pathlib import PureWindowsPath

from rich.console import Group, RenderableType

from edgeprof import units
from edgeprof.analysis.chains import (
    activity,
    cascades_of,
    chains_of,
    longest_stall,
    spread,
)
from edgeprof.analysis.results.summary import OperatorCost, Summary
from edgeprof.probes import arm_nx
from edgeprof.views.terminal.tables import Listing, facts, heading, left_out

ORDER = 32
_MOST_CHAINS = 8
_MOST_OPERATORS = 60
_BRIEF_OPERATORS = 18
_BRIEF_CHAINS = 3
_DETAIL_WIDTH = 34  # What 80 columns leave beside the figures, so that no operator is cut out.
_COUNTED = {"0": "mode 0: summed over all cores", "1": "mode 1: counted on the busiest core"}


def sections(summary: Summary, *, details: bool = False) -> Iterator[RenderableType]:
    if summary.format == "vgf":
        yield from _model(summary, _MOST_OPERATORS if details else _BRIEF_OPERATORS)
    if summary.format == "vela" and summary.total:
        yield _vela_limits(summary)
    if chains := chains_of(summary):
        most = _MOST_CHAINS if details else _BRIEF_CHAINS
        if has_cascades(summary):
            yield _cascades(summary, most, details)
        if counted := [chain for chain in chains[:most] if activity(chain, arm_nx.UNITS)]:
            yield _activity(counted)


def has_cascades(summary: Summary) -> bool:
    return any("cascade" in chain.attributes for chain in chains_of(summary))


def _lines(operator: OperatorCost) -> str:
    places = (f"{PureWindowsPath(p.file).name}:{p.line or '?'}" for p in operator.locations)
    return ", ".join(dict.fromkeys(places))


def _model(summary: Summary, most: int) -> Iterator[RenderableType]:
    stated = summary.attributes
    tensors = facts((key.capitalize(), stated.get(key, "")) for key in ("inputs", "outputs"))
    yield Group(heading(f"VGF {stated.get('vgf_version', '')}"), tensors)
    in_order = sorted(summary.operators, key=lambda operator: operator.id)
    for segment, members in groupby(in_order, lambda op: op.attributes.get("segment")):
        operators = list(members)
        layers = groupby(operators[:most], lambda op: (op.name, _lines(op)))
        rows = [row for (name, lines), same in layers for row in _layer_rows(name, lines, same)]
        footer = left_out(len(operators) - most, "operator")
        yield Listing(f"Segment {segment}", ("layer", "operator", "result", ">MACs"), rows, footer)


def _layer_rows(
    name: str, lines: str, operators: Iterable[OperatorCost]
) -> Iterator[tuple[str | None, ...]]:
    """The source goes under the name, since 80 columns have no room for it beside."""
    labels = [name, f"  {lines}"] if lines and lines != name else [name]
    for label, figures in zip_longest(labels, map(_operator_cells, operators)):
        yield label or "", *(figures or ("", "", ""))


def _operator_cells(operator: OperatorCost) -> tuple[str | None, ...]:
    shape = "×".join(map(str, operator.output_shapes[0])) if operator.output_shapes else ""
    result = f"{operator.attributes.get('result_type', '')} {shape}".strip()
    macs = units.metric(operator.macs) if operator.macs else ""
    return operator.type, result or None, macs


def _cascades(summary: Summary, most: int, details: bool) -> Listing:
    cascades = cascades_of(summary)
    several_segments = len({cascade.segment for cascade in cascades}) > 1
    rows: list[tuple[str, ...]] = []
    for cascade in cascades[:most]:
        name = f"cascade {cascade.id or 'unknown'}"
        name += f" of {cascade.segment}" if several_segments else ""
        share = units.percent(cascade.cycles / summary.total if summary.total else None)
        rows.append((name, f"{cascade.cycles:,.0f}", share, "", ""))
        for chain in cascade.chains[:most]:
            rows += _chain_rows(chain, (summary.runs.profiled or 0) > 1, details)
        if (more := len(cascade.chains) - most) > 0:
            rows.append((f"  and {units.plural(more, 'more chain')}", "", "", "", ""))
    more = len(cascades) - most
    footer = (
        "A chain's operators run as one pass, so they have no cost of their own. Cycles are the"
        f" mean of {units.plural(summary.runs.profiled or 1, 'run')}; spread is (max − min) / mean."
    ) + (f" Not listed: {units.plural(more, 'smaller cascade')}." if more > 0 else "")
    counted = _COUNTED.get(summary.attributes.get("nx_statistics_mode", ""), "")
    first = "cascade, chain, operators" if details else "cascade and its chains"
    headers = (first, ">cycles", ">share", ">spread", ">MACs/cycle")
    return Listing(f"NX cycles ({counted})", headers, rows, footer)


def _chain_rows(
    chain: OperatorCost, several_runs: bool, details: bool
) -> Iterator[tuple[str, ...]]:
    varies = spread(chain) if several_runs else None
    rate = units.significant(chain.macs_per_cycle) if chain.macs_per_cycle else units.UNKNOWN
    cycles = f"{chain.cost:,.0f}"
    yield f"  {chain.name}", cycles, units.percent(chain.share), units.percent(varies), rate
    for detail in ((chain.type or "").replace("+", ", ") * details, _lines(chain)):
        for line in textwrap.wrap(detail, _DETAIL_WIDTH, break_long_words=False):
            yield f"    {line}", "", "", "", ""


def _activity(chains: list[OperatorCost]) -> Listing:
    rows = []
    for chain in chains:
        stall = longest_stall(chain)
        busy = (f"{share:.0%}" for share in activity(chain, arm_nx.UNITS).values())
        waits = f"{stall.counter.removesuffix('_stall')} {stall.share:.0%}" if stall else None
        rows.append((chain.name, *busy, waits))
    legend = ", ".join(f"{letters} {name}" for letters, name in arm_nx.UNITS.items())
    return Listing(
        "NX unit activity and stalls, as a share of each chain's cycles",
        ("chain", *(f">{letters}" for letters in arm_nx.UNITS), ">longest stall"),
        rows,
        f"{legend}. Units overlap, so shares do not add up. {arm_nx.INFERRED}",
    )


def _vela_limits(summary: Summary) -> Listing:
    rows = []
    for layer in [operator for operator in summary.operators if operator.cost][:_MOST_CHAINS]:
        figures = {figure.name: figure.value for figure in layer.metrics}
        limit = next((name for name, value in figures.items() if value == layer.cost), "")
        limit = limit.removesuffix("_cycles").replace("_", " ")
        busy = figures.get("mac_utilisation")
        share = units.percent(None if busy is None else busy / 100)
        rows.append((layer.name, layer.type, f"{layer.cost:,.0f}", limit or None, share))
    headers = ("layer", "type", ">cycles", "limited by", ">MACs busy")
    return Listing("What limits each layer, by Vela's estimate", headers, rows)
