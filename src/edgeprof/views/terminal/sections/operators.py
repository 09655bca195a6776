"""Where the time went: by shape, engine, type and operator."""

import math
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType

from edgeprof import units
from edgeprof.analysis.compare.speedup import verdict_cells
from edgeprof.analysis.operators import engine_parts
from edgeprof.analysis.results import REMAINDER
from edgeprof.analysis.results.comparison import Comparison, ShapeChange
from edgeprof.analysis.results.summary import OperatorCost, ShapeSummary, Summary
from edgeprof.views.terminal.sections.nx import has_cascades
from edgeprof.views.terminal.tables import Listing, facts, heading, left_out, titled

ORDER = 30
_MOST_ROWS = 10
_BRIEF_ROWS = 5
_BRIEF_TYPES = 4
_VISIBLE_SHARE = 0.005
_LONGEST_HEADER = 13
_BAR_WIDTH = 16


def _bar(share: float | None) -> str:
    return "█" * round((share or 0) * _BAR_WIDTH)


def _rest(rows: Sequence[object], noun: str) -> str | None:
    return left_out(len(rows) - _MOST_ROWS, noun)


def cost_text(summary: Summary, cost: float | None, largest: float | None) -> str:
    whole = (summary.total or 0) + (summary.remainder or 0)
    return units.cost_in_column(cost, summary.unit, whole, largest)


def change_texts(
    comparison: Comparison, before: float | None, after: float | None, largest: float
) -> tuple[str, str, str]:
    """The baseline, the candidate and the change."""
    whole = max(comparison.total.baseline or 0, comparison.total.candidate or 0)

    def show(cost: float | None) -> str:
        return "none" if cost == 0 else units.cost_in_column(cost, comparison.unit, whole, largest)

    change = None if before is None or after is None else after - before
    signed = units.cost_in_column(change, comparison.unit, whole, largest, "+")
    return show(before), show(after), signed


def side_headers(comparison: Comparison) -> tuple[str, str]:
    """The two sides' own labels, where a table has room for them."""
    labels = comparison.baseline, comparison.candidate
    if max(map(len, labels)) > _LONGEST_HEADER or labels[0] == labels[1]:
        labels = "baseline", "candidate"
    return f">{labels[0]}", f">{labels[1]}"


def sections(summary: Summary, *, details: bool = False) -> Iterator[RenderableType]:
    if summary.shapes:
        yield _shapes(summary)
    if summary.total is not None and details:
        yield _engines(summary)
        if any(row.type for row in summary.types) and not summary.generation:
            yield _types(summary)
        yield _operators(summary, details)
    elif summary.total is not None:
        yield from _in_brief(summary)
    elif summary.queueing:
        yield _engines_with_queueing(summary)
        if summary.operators[0].cost is not None:
            yield _operators(summary, details)
    if summary.metrics and (details or summary.total is None):
        most = 2 * (_MOST_ROWS if details else _BRIEF_ROWS)
        rows = [(row.name, _figure(row.value, row.unit)) for row in summary.metrics[:most]]
        footer = left_out(len(summary.metrics) - len(rows), "figure")
        yield Listing("Other figures", ("figure", ">value"), rows, footer)


def _in_brief(summary: Summary) -> Iterator[RenderableType]:
    """Decoders, NX and Vela have tables of their own, which say more than these."""
    has_own_table = summary.generation or has_cascades(summary) or summary.format == "vela"
    engines = [(name, share) for name, _, share in engine_parts(summary) if share is not None]
    rows = [("By engine", _shares(engines))]
    if any(row.type for row in summary.types) and not has_own_table:
        types = [(row.type, row.share) for row in summary.types[:_BRIEF_TYPES]]
        rows.append(("By type", _shares(row for row in types if (row[1] or 0) >= _VISIBLE_SHARE)))
    # For a decoder, only this tells whether an accelerator did the work.
    may_offload = summary.generation and any(x.accelerator is not False for x in summary.engines)
    if not has_own_table or may_offload or len(summary.engines) > 1:
        yield Group(heading(_where_title(summary)), facts(rows))
    if not has_own_table:
        yield _operators(summary, details=False)


def _shares(parts: Iterable[tuple[str | None, float | None]]) -> str:
    return ", ".join(f"{name or 'unknown'} {units.percent(share)}" for name, share in parts)


def _figure(value: float, unit: str) -> str:
    if unit == "ns":
        return units.duration(value / 1000)
    if unit == "bytes":
        return units.size(value)
    number = f"{value:,.0f}" if value.is_integer() else units.significant(value)
    return number if unit == "count" else f"{number} {unit}".rstrip()


def _shapes(summary: Summary) -> Listing:
    like = min(shape.latency.median_us or math.inf for shape in summary.shapes)
    has_files = any(shape.files for shape in summary.shapes)
    rows = [
        (
            _input_name(shape),
            *([shape.shapes.partition(" (set ")[0]] if has_files else []),
            shape.runs.counted,
            units.duration(shape.latency.median_us, like),
            shape.types[0].type if shape.types else None,
        )
        for shape in summary.shapes[:_MOST_ROWS]
    ]
    headers = ("input", *["shapes"] * has_files, ">runs", ">median", "slowest type")
    return Listing("By input", headers, rows, _rest(summary.shapes, "input"))


def _input_name(row: ShapeSummary | ShapeChange) -> str:
    """Its files, where the user gave them, or else its shapes."""
    if not row.files:
        return row.shapes
    more = f" and {len(row.files) - 1} more" if len(row.files) > 1 else ""
    return f"{row.files[0]}{more}"


def _run_noun(summary: Summary) -> str:
    return "decoding step" if summary.generation and summary.generation.decode else "run"


def _engines(summary: Summary) -> Listing:
    whole = (summary.total or 0) + (summary.remainder or 0)
    rows = [
        (name, cost_text(summary, cost, whole), units.percent(share), _bar(share))
        for name, cost, share in engine_parts(summary)
    ]
    return Listing(_where_title(summary), ("engine", ">per run", ">share", ""), rows)


def _where_title(summary: Summary) -> str:
    whole = (summary.total or 0) + (summary.remainder or 0)
    run = f"a profiled {_run_noun(summary)} takes"
    subject = "all operators take" if summary.remainder is None else run
    return f"Where the time goes ({subject} {cost_text(summary, whole, whole)})"


def _engines_with_queueing(summary: Summary) -> Listing:
    run_us = summary.profiled_run_us
    rows = [
        (
            row.engine or "engine not stated",
            row.operators,
            "unknown" if row.cost is None else units.duration(row.cost, run_us),
            units.percent(row.share),
        )
        for row in summary.engines
    ]
    title = "Where the time goes"
    title += f" (a profiled run takes {units.duration(run_us)})" if run_us else ""
    return Listing(title, ("engine", ">operators", ">per run", ">share"), rows)


def _types(summary: Summary) -> Listing:
    like = summary.types[0].cost
    rows = [
        (
            row.type,
            row.operators,
            cost_text(summary, row.cost, like),
            units.percent(row.share),
            _bar(row.share),
        )
        for row in summary.types[:_MOST_ROWS]
    ]
    headers = ("type", ">count", ">per run", ">share", "")
    return Listing("Operator types", headers, rows, _rest(summary.types, "type"))


def layer_name(row: OperatorCost) -> str:
    """With its kind of overhead, or the number of nodes that were fused into it."""
    if row.role == "overhead":
        return f"{row.layer} ({row.overhead or 'inserted'})"
    fused = 0 if row.partition else len(row.sources) - 1
    return f"{row.layer} +{fused}" if fused > 0 else row.layer


def _own_type(row: OperatorCost) -> str | None:
    """XNNPACK names a step by its kernel, so that a 1×1 convolution is `Fully Connected (…)`."""
    is_kernel = row.engine == "XNNPACK" and not row.partition and row.source_types
    return (row.source_types[0] if is_kernel else None) or row.type


def _operators(summary: Summary, details: bool) -> Listing:
    most = _MOST_ROWS if details else _BRIEF_ROWS
    listed = [row for row in summary.operators if row.cost is not None or not summary.queueing]
    shown = listed[:most]
    like = shown[0].cost
    has_rate = any(row.gflops for row in shown)
    rows = [
        (
            layer_name(row),
            row.type if details else _own_type(row),
            cost_text(summary, row.cost, like),
            units.percent(row.share),
            *([row.gflops and units.significant(row.gflops)] if has_rate else []),
        )
        for row in shown
    ]
    headers = ("layer", "type", ">per run", ">share", *([">GFLOP/s"] if has_rate else []))
    fused = any(len(row.sources) > 1 and not row.partition for row in shown)
    unknown = sum(row.cost is None for row in summary.operators)
    remarks = (
        "+N means that the runtime fused N more nodes into the layer." if fused else None,
        f"The cost of {units.plural(unknown, 'operator')} is not known." if unknown else None,
    )
    title = "Slowest layers of known cost" if summary.queueing else "Slowest layers"
    title += f" in a {_run_noun(summary)}" if summary.generation else ""
    title = titled(title, len(shown), len(listed))
    return Listing(title, headers, rows, " ".join(filter(None, remarks)))


def has_changes_to_show(comparison: Comparison) -> bool:
    """False where the rounds show no change in the whole or in a layer: the rest is noise."""
    if comparison.verdict not in ("same", "inconclusive") or comparison.speedup.low is None:
        return True
    return any(layer.verdict in ("faster", "slower") for layer in comparison.layers)


def comparison_sections(
    comparison: Comparison, *, details: bool = False
) -> Iterator[RenderableType]:
    yield from shape_changes(comparison)
    # With --layer-error, that table has the screen, and gives the time that each layer gained.
    is_wanted = has_changes_to_show(comparison) and not comparison.layer_errors
    if comparison.types and (details or is_wanted):
        yield _changes(comparison, details)


def shape_changes(comparison: Comparison) -> Iterator[RenderableType]:
    if not (shapes := comparison.shapes[:_MOST_ROWS]):
        return
    sides = (us for row in shapes for us in (row.latency_us.baseline, row.latency_us.candidate))
    times = iter(units.durations(*sides))
    rows = [
        (_input_name(row), next(times), next(times), *verdict_cells(row.speedup, row.verdict))
        for row in shapes
    ]
    headers = ("input", *side_headers(comparison), ">speed", ">interval")
    yield Listing("By input", headers, rows, _rest(comparison.shapes, "input"))


def _changes(comparison: Comparison, details: bool) -> Listing:
    changes = comparison.changes_by_kind()
    noun = "operator type" if comparison.lines_up_by == "type" else "category"
    like = max(max(before, after) for _, before, after in changes)
    shown = changes[: _MOST_ROWS if details else _BRIEF_TYPES]
    count = len(shown)
    remainder = comparison.remainder
    if details and remainder.baseline is not None and remainder.candidate is not None:
        shown.append((f"({REMAINDER})", remainder.baseline, remainder.candidate))

    rows = [(name, *change_texts(comparison, before, after, like)) for name, before, after in shown]
    headers = (noun, *side_headers(comparison), ">change")
    run = "decoding step" if comparison.generation and comparison.generation.decode else "run"
    title = titled(f"Change by {noun}", count, len(changes), f"in a profiled {run}")
    return Listing(title, headers, rows)
