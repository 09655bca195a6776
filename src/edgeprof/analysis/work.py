"""Totals of MACs and bytes, for a whole model and for each operator type."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import mul
from typing import Any

import msgspec
import numpy as np

from edgeprof.analysis.counted_runs import RunIds
from edgeprof.analysis.results.summary import ModelWork, OperatorCost, TypeWork, Work
from edgeprof.capture import Capture, Operator, Table
from edgeprof.capture.facts import Facts
from edgeprof.capture.shapes import on_shapes
from edgeprof.capture.table import groups


def as_run(capture: Capture, runs: RunIds) -> Capture:
    """With the operators' shapes and work in those runs. Over several shapes, work is the mean."""
    if not any(capture.operators.column("by_shapes")):
        return capture
    spans = capture.spans.where(np.isin(capture.spans.column("run"), runs))
    ran, labels = spans.column("operator"), capture.runs.column("shapes")[spans.column("run")]
    calls = {
        shapes: np.bincount(ran[rows], minlength=len(capture.operators))
        for (shapes,), rows in groups(labels).items()
    }
    operators = (
        _mean_call(op, {shapes: int(own[op.id]) for shapes, own in calls.items() if own[op.id]})
        for op in capture.operators
    )
    return replace(capture, operators=Table(Operator, operators))


def _mean_call(operator: Operator, calls: Mapping[str, int]) -> Operator:
    """`calls` is how often it ran on each set of input shapes."""
    if not operator.by_shapes or not calls:
        return operator
    versions = [on_shapes(operator, shapes) for shapes in calls]
    changes: dict[str, Any] = {}
    for name in ("input_shapes", "output_shapes"):
        seen = {getattr(each, name) for each in versions}
        changes[name] = seen.pop() if len(seen) == 1 else None
    for name in ("macs", "activation_bytes"):
        figures = [getattr(each, name) for each in versions]
        total = None if None in figures else sum(map(mul, figures, calls.values()))
        changes[name] = None if total is None else round(total / sum(calls.values()))
    return msgspec.structs.replace(operator, **changes)


def model_work(
    operators: Sequence[OperatorCost], facts: Facts, total_us: float | None
) -> ModelWork | None:
    """None for a format that knows neither MACs nor weights."""
    if all(op.macs is None and op.weight_bytes is None for op in operators):
        return None
    whole = _totals(operators, facts.weight_bytes)
    of_type = defaultdict(list)
    for operator in operators:
        of_type[operator.type].append(operator)
    types = (
        TypeWork(type=type_, **_totals(own, facts.type_weight_bytes.get(type_ or "")))
        for type_, own in of_type.items()
    )
    without_macs = _each_macs(operators).count(None)
    is_complete = (
        whole["macs"] and not without_macs and all(op.cost is not None for op in operators)
    )
    counted_bytes = sum(op.weight_bytes or 0 for op in operators)
    return ModelWork(
        **whole,
        gflops=2 * whole["macs"] / total_us / 1e3 if total_us and is_complete else None,
        operators_without_macs=without_macs,
        shares_weights=counted_bytes > 1.01 * (whole["weight_bytes"] or 0),
        types=tuple(sorted(types, key=_amount, reverse=True)),
    )


def most_work_first(operators: Iterable[OperatorCost]) -> list[OperatorCost]:
    return sorted(operators, key=_amount, reverse=True)


def _amount(work: Work | OperatorCost) -> tuple[int, int]:
    return work.macs or 0, (work.weight_bytes or 0) + (work.activation_bytes or 0)


def _in_a_run(operator: OperatorCost, of_one_call: int | None) -> float | None:
    calls = 1 if operator.calls is None else operator.calls
    return None if of_one_call is None else of_one_call * calls


def _each_macs(operators: Sequence[OperatorCost]) -> list[float | None]:
    """What the runtime inserted does none of the model's MACs, so it leaves no gap."""
    counted = (op for op in operators if op.macs is not None or op.role != "overhead")
    return [_in_a_run(op, op.macs) for op in counted]


def _totals(operators: Sequence[OperatorCost], stored_bytes: int | None) -> dict[str, Any]:
    """The fields of a `Work`. Layers may share weights, so the model's own figure comes first."""
    stored = None if stored_bytes is None else [stored_bytes]
    columns: dict[str, Sequence[float | None]] = {
        "macs": _each_macs(operators),
        "weight_bytes": stored or [op.weight_bytes for op in operators],
        "activation_bytes": [_in_a_run(op, op.activation_bytes) for op in operators],
    }
    sums = {name: _at_least(column) for name, column in columns.items()}
    partial = tuple(name for name, column in columns.items() if None in column)
    return {"operators": len(operators), "partial": partial, **sums}


def _at_least(figures: Sequence[float | None]) -> int | None:
    """The sum of those that are known. Where all the work is in the others, it is unknown."""
    total = round(sum(filter(None, figures)))
    return total if total or (figures and None not in figures) else None
