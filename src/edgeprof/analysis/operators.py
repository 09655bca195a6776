"""Costs per operator, and their totals by type, category, engine and module."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple, TypeVar

import numpy as np

from edgeprof.analysis.categories import categorise_layer
from edgeprof.analysis.costs import Costs, Floats
from edgeprof.analysis.engines import accelerators
from edgeprof.analysis.results import REMAINDER
from edgeprof.analysis.results.summary import (
    Breakdown,
    CategoryCost,
    EngineCost,
    Figure,
    Location,
    ModuleCost,
    OperatorCost,
    OverheadCost,
    Summary,
    TypeCost,
)
from edgeprof.capture import Capture, Operator, Source

Key = TypeVar("Key", bound=Hashable)


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value


def _share(cost: float | None, total: float | None) -> float | None:
    return cost / total if cost is not None and total else None


def total_cost(costs: Costs) -> float | None:
    means = costs.means
    return None if costs.queueing or np.isnan(means).all() else float(np.nansum(means))


def _whole(costs: Costs, run_us: float | None) -> float | None:
    """What shares are of: the operators' total or, where queued work is missing from it, a run."""
    if not costs.queueing:
        return total_cost(costs)
    return None if run_us is None else max(run_us, float(np.nansum(costs.means)))


def operator_costs_listed(
    capture: Capture,
    costs: Costs,
    run_us: float | None,
    figures: Mapping[int | None, tuple[Figure, ...]],
) -> tuple[OperatorCost, ...]:
    """Dearest first, then those of unknown cost in the model's order."""
    sources: dict[int, list[Source]] = {}
    for source in capture.sources:
        sources.setdefault(source.operator, []).append(source)
    whole, means = _whole(costs, run_us), costs.means
    kinds = accelerators(capture.manifest, capture.operators.column("engine").tolist())
    unknown = np.full(len(means), np.nan)
    has_spread = costs.per_run and len(costs.values) > 0
    columns = (
        means,
        _inclusive(capture, means),
        costs.values.min(axis=0) if has_spread else unknown,
        costs.values.max(axis=0) if has_spread else unknown,
        unknown if costs.calls is None else costs.calls,
    )
    rows = []
    for operator, *values in zip(capture.operators, *(c.tolist() for c in columns), strict=True):
        cost, inclusive, low, high, calls = map(_known, values)
        own = sources.get(operator.id, [])
        macs_per_unit = _macs_per_unit(operator, cost, calls)
        rows.append(
            OperatorCost(
                id=operator.id,
                name=operator.name,
                layer=_layer_name(operator, own),
                type=operator.type,
                category="partition"
                if operator.partition
                else categorise_layer(operator.type, operator.name, own[0].type if own else None),
                engine=operator.engine,
                accelerator=kinds[operator.engine],
                role=operator.role,
                overhead=operator.overhead,
                partition=operator.partition,
                parent=operator.parent,
                cost=cost,
                share=_share(cost, whole),
                inclusive=inclusive,
                cost_min=low,
                cost_max=high,
                calls=calls,
                sources=tuple(source.name for source in own),
                source_types=tuple(source.type for source in own),
                module=module_of(operator.partition, [source.module for source in own]),
                locations=_locations(own),
                input_shapes=operator.input_shapes,
                output_shapes=operator.output_shapes,
                macs=operator.macs,
                weight_bytes=operator.weight_bytes,
                activation_bytes=operator.activation_bytes,
                gflops=macs_per_unit * 2 / 1000 if macs_per_unit and costs.unit == "us" else None,
                macs_per_cycle=macs_per_unit if costs.unit == "cycles" else None,
                intensity=_intensity(operator),
                attributes=operator.attributes,
                metrics=figures.get(operator.id, ()),
            )
        )
    return tuple(sorted(rows, key=lambda row: (row.cost is None, -(row.cost or 0))))


def _locations(sources: Sequence[Source]) -> tuple[Location, ...]:
    found = (
        Location(file=each.file, line=each.line, line_digest=each.line_digest, cost_of=each.cost_of)
        for each in sources
        if each.file
    )
    return tuple(dict.fromkeys(found))


def _layer_name(operator: Operator, sources: Sequence[Source]) -> str:
    is_users = sources and operator.role != "overhead" and not operator.partition
    # TensorFlow's converters join the names of all that they fused. An operator has the main one.
    is_part = is_users and operator.name in sources[0].name.split(";")
    return sources[0].name if is_users and not is_part else operator.name or "(unnamed)"


def _inclusive(capture: Capture, means: Floats) -> Floats:
    inclusive = means.copy()
    for operator in reversed(list(capture.operators)):
        if operator.parent is not None:
            inclusive[operator.parent] += np.nan_to_num(inclusive[operator.id])
    return inclusive


def _macs_per_unit(operator: Operator, cost: float | None, calls: float | None) -> float | None:
    if not operator.macs or not cost:
        return None
    return operator.macs * (1 if calls is None else calls) / cost


def _intensity(operator: Operator) -> float | None:
    if not operator.macs or operator.weight_bytes is None or not operator.activation_bytes:
        return None
    return 2 * operator.macs / (operator.weight_bytes + operator.activation_bytes)


def grouped_costs(
    operators: Iterable[OperatorCost], key: Callable[[OperatorCost], Key]
) -> list[tuple[Key, float, float | None, int]]:
    """Each group's key, cost, share and size, dearest first. Unknown costs are left out."""
    groups: dict[Key, list[float]] = {}
    for operator in operators:
        if operator.cost is not None:
            groups.setdefault(key(operator), []).append(operator.cost)
    total = sum(map(sum, groups.values()))
    rows = [(name, sum(own), _share(sum(own), total), len(own)) for name, own in groups.items()]
    return sorted(rows, key=lambda row: -row[1])


def by_type(operators: Iterable[OperatorCost]) -> tuple[TypeCost, ...]:
    return tuple(
        TypeCost(type=type_, cost=cost, share=share, operators=count)
        for type_, cost, share, count in grouped_costs(operators, lambda row: row.type)
    )


def by_category(operators: Iterable[OperatorCost]) -> tuple[CategoryCost, ...]:
    return tuple(
        CategoryCost(category=category, cost=cost, share=share)
        for category, cost, share, _ in grouped_costs(operators, lambda row: row.category)
    )


def by_overhead(operators: Iterable[OperatorCost]) -> tuple[OverheadCost, ...]:
    groups = grouped_costs(operators, lambda row: (row.role == "overhead", row.overhead))
    return tuple(
        OverheadCost(kind=kind, cost=cost, share=share)
        for (is_overhead, kind), cost, share, _ in groups
        if is_overhead
    )


def by_engine(operators: Sequence[OperatorCost], queueing: Sequence[str]) -> tuple[EngineCost, ...]:
    """The queueing engines come last, with no cost."""
    kinds = {row.engine: row.accelerator for row in operators}
    timed = [row for row in operators if row.engine not in queueing]
    rows: list[tuple[str | None, float | None, float | None, int]] = []
    for engine, cost, share, count in grouped_costs(timed, lambda row: row.engine):
        if queueing:
            shares = [row.share for row in timed if row.engine == engine and row.share is not None]
            share = sum(shares) if shares else None
        rows.append((engine, cost, share, count))
    rows += [(name, None, None, sum(row.engine == name for row in operators)) for name in queueing]
    return tuple(
        EngineCost(engine=engine, accelerator=kinds[engine], cost=cost, share=share, operators=n)
        for engine, cost, share, n in rows
    )


def breakdown(
    operators: Sequence[OperatorCost],
    queueing: Sequence[str],
    remainder: float | None,
    run_us: float | None,
) -> Breakdown | None:
    def place(row: OperatorCost) -> bool | str | None:
        return "overhead" if row.role == "overhead" else row.accelerator

    costs: dict[bool | str | None, float | None]
    costs = {where: cost for where, cost, _, _ in grouped_costs(operators, place)}
    if not costs:
        return None
    if queueing:
        costs |= {place(row): None for row in operators if row.cost is None}
        remainder = run_us and max(run_us - sum(filter(None, costs.values())), 0.0)
    return Breakdown(
        accelerator=costs.get(True, 0.0),
        cpu=costs.get(False, 0.0),
        unknown_engine=costs.get(None, 0.0),
        overhead=costs.get("overhead", 0.0),
        unaccounted=remainder,
    )


def matched_share(operators: Sequence[OperatorCost]) -> float | None:
    """Unknown for a format that says nothing of the source model."""
    if not any(row.sources or row.role == "unmatched" for row in operators):
        return None
    matched = (row for row in operators if row.sources or row.role == "overhead")
    total = sum(row.cost or 0 for row in operators)
    return _share(sum(row.cost or 0 for row in matched), total)


# Costs by module path, such as `/encoder/layer.3/attention`.


def by_module(operators: Sequence[OperatorCost]) -> tuple[ModuleCost, ...]:
    """Dearest first. Each operator counts once, in its own module and in those above it."""
    own: dict[str, float] = defaultdict(float)
    for operator in operators:
        if operator.module and operator.cost is not None:
            own[operator.module] += operator.cost
    costs: dict[str, float] = defaultdict(float)
    for module, cost in own.items():
        path: str | None = module
        while path:
            costs[path] += cost
            path = _parent(path)
    total = sum(operator.cost or 0 for operator in operators)
    return tuple(
        ModuleCost(
            path=path, parent=_parent(path), cost=cost, share=cost / total if total else None
        )
        for path, cost in sorted(costs.items(), key=lambda item: (-item[1], item[0]))
    )


def _parent(path: str) -> str | None:
    return path.rpartition("/")[0] or None


def module_of(is_partition: bool, source_modules: Sequence[str | None]) -> str | None:
    """An operator is of its main node's module, and a partition of the one that holds it whole."""
    if not is_partition or not source_modules:
        return next(iter(source_modules), None)
    paths = [(module or "").split("/") for module in source_modules]
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return "/".join(names[0] for names in levels) or None


# Where a run went, as views name it.

_HARDWARE = {
    "accelerator": "accelerator",
    "cpu": "CPU",
    "unknown_engine": "hardware not known",
    "hand_over": "copies on the CPU",
}


class Part(NamedTuple):
    name: str
    cost: float
    share: float | None


def engine_parts(summary: Summary) -> list[Part]:
    """Each engine of known cost, then the remainder.

    Several engines share the operators' cost, as in findings and gates. One shares a run with the
    remainder.
    """
    timed = [row for row in summary.engines if row.cost is not None]
    parts = [Part(row.engine or "engine not stated", row.cost or 0, row.share) for row in timed]
    if summary.remainder is not None:
        parts.append(Part(REMAINDER, summary.remainder, None))
    if len(timed) > 1:
        return parts
    whole = sum(part.cost for part in parts)
    return [part._replace(share=_share(part.cost, whole)) for part in parts]


class HardwarePart(NamedTuple):
    key: str  # One of `Breakdown`'s but `overhead`, or `hand_over`.
    name: str
    cost: float
    share: float | None  # As the operators' shares, which findings quote. The rest's is of a run.
    overhead: OverheadCost | None  # What of it the runtime inserted.


def is_hand_over(operator: OperatorCost) -> bool:
    """Copying the inputs and outputs is the CPU's job with every accelerator, and no fallback."""
    return operator.accelerator is False and operator.category == "copy"


def hardware_parts(summary: Summary) -> list[HardwarePart]:
    """What each kind of hardware ran, with its overhead, and then the rest of a run."""
    only_cpu = all(row.accelerator is False for row in summary.operators)
    members: dict[str, list[OperatorCost]] = {key: [] for key in _HARDWARE}
    for row in summary.operators:
        key = {True: "accelerator", False: "cpu", None: "unknown_engine"}[row.accelerator]
        if row.cost:
            members["hand_over" if is_hand_over(row) and not only_cpu else key].append(row)
    parts = []
    for key, own in members.items():
        added = [row for row in own if row.role == "overhead" and key != "hand_over"]
        cost, share = _together(added)
        overhead = OverheadCost(kind=None, cost=cost, share=share) if added else None
        if own:
            parts.append(HardwarePart(key, _HARDWARE[key], *_together(own), overhead))
    if rest := summary.breakdown and summary.breakdown.unaccounted:
        name = "queued work and the rest" if summary.queueing else REMAINDER
        share = _share(rest, summary.profiled_run_us)
        parts.append(HardwarePart("unaccounted", name, rest, share, None))
    return parts


def _together(operators: Sequence[OperatorCost]) -> tuple[float, float | None]:
    """Their cost and their share."""
    return sum(row.cost or 0 for row in operators), sum(row.share or 0 for row in operators) or None
