"""The time in the user's own terms: modules, partitions, and what changed in each layer."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from rich.console import Group, RenderableType

from edgeprof import units
from edgeprof.analysis.results.comparison import Comparison, LayerChange
from edgeprof.analysis.results.summary import ModuleCost, Summary
from edgeprof.views.terminal.sections.generation import block_changes
from edgeprof.views.terminal.sections.operators import (
    change_texts,
    cost_text,
    has_changes_to_show,
    side_headers,
)
from edgeprof.views.terminal.tables import Listing, facts, heading, left_out, plain, titled

ORDER = 34
_ROWS = 12
_BRIEF_ROWS = 5
_SMALLEST_MODULE = 0.01
_MOSTLY = 0.5
_NO_CHANGE = "No layer is clearly faster or slower."
_NEXT_STEP = {
    "names": "by name alone. To match the rest and see what was fused, add --model and --optimized",
    "model": "by the model's names. To match the rest, give the optimised graph with --optimized",
}


def sections(summary: Summary, *, details: bool = False) -> Iterator[RenderableType]:
    if summary.total is None or not details:
        return
    if summary.layers_from:
        yield Group(heading("Your layers"), _coverage(summary))
    modules = [m for m in summary.modules[:_ROWS] if (m.share or 0) >= _SMALLEST_MODULE]
    if sum(block.share or 0 for block in summary.blocks if block.copies > 1) > _MOSTLY:
        if not summary.generation:  # That has a table for all its stages.
            yield _blocks(summary)
    elif len(modules) > 1:
        yield _modules(modules, summary)
    if partitions := [op for op in summary.operators if op.partition and op.sources]:
        largest = partitions[0].cost
        rows = (
            (op.name, cost_text(summary, op.cost, largest), len(op.sources), ", ".join(op.sources))
            for op in partitions[:_ROWS]
        )
        footer = "The runtime does not say how the time divides inside a partition."
        yield Listing("Partitions", ("partition", ">per run", ">nodes", "which"), rows, footer)


def _coverage(summary: Summary) -> RenderableType:
    matched = f"{units.percent(summary.matched_share)} of the operator cost is tied to your layers"
    unmatched = [operator for operator in summary.operators if operator.role == "unmatched"]
    if unmatched and all(operator.partition for operator in unmatched):
        matched += "; the profile does not say which nodes its partitions hold"
    elif unmatched and summary.layers_from in _NEXT_STEP:
        matched += ", " + _NEXT_STEP[summary.layers_from]
    rows = [("Matched", matched)]
    visible = [row for row in summary.overheads if round(row.share or 0, 3)]
    if visible:
        rows.append(("Overhead", ", ".join(f"{x.kind} {units.percent(x.share)}" for x in visible)))
    if (work := summary.work) and work.macs:
        text = f"{units.metric(work.macs)} MACs a run"
        if work.operators_without_macs:
            text = f"at least {text}; some are not known"
        elif work.gflops:
            text += f", {units.significant(work.gflops)} GFLOP/s over all operators"
        rows.append(("Work", text))
    return facts(rows)


def _blocks(summary: Summary) -> Listing:
    largest = summary.blocks[0].cost
    rows = (
        (row.path, row.copies, cost_text(summary, row.cost, largest), units.percent(row.share))
        for row in summary.blocks[:_ROWS]
    )
    footer = left_out(len(summary.blocks) - _ROWS, "module")
    headers = ("module", ">copies", ">per run", ">share")
    return Listing("Modules, with repeated blocks summed", headers, rows, footer)


def _modules(modules: list[ModuleCost], summary: Summary) -> Listing:
    # A module never costs less than one inside it, so the slowest ones form a whole tree.
    children: dict[str | None, list[ModuleCost]] = defaultdict(list)
    for module in modules:
        children[module.parent].append(module)

    def rows(parent: str | None, depth: int) -> Iterator[tuple[str, str, str]]:
        for module in children[parent]:
            cost = cost_text(summary, module.cost, modules[0].cost)
            name = "  " * depth + module.path.removeprefix(parent or "")
            yield name, cost, units.percent(module.share)
            yield from rows(module.path, depth + 1)

    footer = left_out(len(summary.modules) - len(modules), "module")
    return Listing("Modules", ("module", ">per run", ">share"), rows(None, 0), footer)


def comparison_sections(
    comparison: Comparison, *, details: bool = False
) -> Iterator[RenderableType]:
    has_layers = any(layer.role == "layer" for layer in comparison.layers)
    if comparison.generation and comparison.generation.blocks:
        if details:
            yield block_changes(comparison.generation)
    elif comparison.steps and details:
        yield _changes(comparison, details)
    elif comparison.steps and has_layers and not comparison.layer_errors:
        is_noise = not has_changes_to_show(comparison)
        yield plain(_NO_CHANGE) if is_noise else _changes(comparison, details)


def _changes(comparison: Comparison, details: bool) -> Listing:
    layers, steps = comparison.layers, comparison.steps
    if not details:
        steps = tuple(step for step in steps if step.layer is not None)[:_BRIEF_ROWS]
    shown = [layers[step.layer] for step in steps if step.layer is not None]
    largest = max(max(layer.baseline or 0, layer.candidate or 0) for layer in shown)
    rows = [
        (
            f"({step.name})" if step.layer is None else step.name,
            *change_texts(comparison, step.baseline, step.candidate, largest),
            "" if step.layer is None else _verdict(layers[step.layer]),
        )
        for step in steps
    ]
    columns = 5 if any(row[-1] for row in rows) else 4
    own = [layer for layer in layers if layer.role != "interruptions"]
    return Listing(
        titled("Change by layer", len(shown), 0 if details else len(own), "in a profiled run"),
        ("layer", *side_headers(comparison), ">change", ">verdict")[:columns],
        (row[:columns] for row in rows),
        _footer(own, shown, interrupted=details and len(own) < len(layers)),
    )


def _verdict(layer: LayerChange) -> str:
    word = "" if layer.verdict in ("inconclusive", "unconfirmed") else layer.verdict
    return word + ("*" if layer.below_profiler_cost else "")


def _footer(layers: list[LayerChange], shown: list[LayerChange], *, interrupted: bool) -> str:
    counts = Counter(layer.verdict for layer in layers)
    if set(counts) == {"invalid"}:
        lines = ["No layer has a verdict, because these figures are in doubt."]
    elif all(layer.baseline is None or layer.candidate is None for layer in layers):
        lines = ["No layer has a verdict, because none has a cost on both sides."]
    elif set(counts) == {"unconfirmed"}:
        lines = ["No layer has a verdict. That needs several rounds that profile both sides."]
    else:
        lines = ["Layers: " + ", ".join(f"{n:,} {word}" for word, n in counts.most_common()) + "."]
    if interrupted:
        lines.append("Each layer shows its typical time. What slow runs add is in (interruptions).")
    if any(layer.below_profiler_cost for layer in shown):
        lines.append("* The change is smaller than the profiler's own cost for a layer.")
    return "\n".join(lines)
