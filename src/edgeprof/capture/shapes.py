"""The operators' tensor shapes and work on each set of input shapes, where runs had several."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec

from edgeprof.capture.model import Capture
from edgeprof.capture.rows import OnShapes, Operator, Shape
from edgeprof.capture.table import Table

# Each costs a pass over the model's graph, and a profile may have a new shape in every run.
MOST_SHAPES = 32

Inputs = Mapping[str, Shape]  # By the model's names for them.
_FIELDS = tuple(name for name in OnShapes.__struct_fields__ if name != "shapes")


def several_shapes(capture: Capture) -> list[str]:
    """The first values of `Run.shapes`. Empty where there is one, or where the model generates."""
    labels = list(dict.fromkeys(capture.runs.column("shapes").tolist()))
    is_mixed = len(labels) > 1 and not capture.runs.column("stage").any()
    return labels[:MOST_SHAPES] if is_mixed else []


def common_inputs(capture: Capture, given: Mapping[str, Inputs]) -> Inputs:
    """The shapes of the inputs that all runs had, or none. `given` is by `Run.shapes`."""
    first, *others = [*given.values()] or [{}]
    is_alike = all(other == first for other in others)
    return first if is_alike and len(set(capture.runs.column("shapes"))) <= 1 else {}


def on_shapes(operator: Operator, shapes: str) -> Operator:
    """As it ran on those input shapes."""
    for own in operator.by_shapes or ():
        if own.shapes == shapes:
            return msgspec.structs.replace(operator, **{n: getattr(own, n) for n in _FIELDS})
    return operator


def with_shapes(capture: Capture, found: Mapping[str, Sequence[Operator]]) -> Capture:
    """`found` has all operators as they ran on each set. One that never changes stays as it is."""
    if not found:
        return capture
    rows = []
    for operator, *versions in zip(capture.operators, *found.values(), strict=True):
        figures = [{name: getattr(each, name) for name in _FIELDS} for each in versions]
        varies = any(own != {name: getattr(operator, name) for name in _FIELDS} for own in figures)
        each = (OnShapes(shapes=shapes, **own) for shapes, own in zip(found, figures, strict=True))
        rows.append(msgspec.structs.replace(operator, by_shapes=tuple(each) if varies else None))
    return replace(capture, operators=Table(Operator, rows))


def relabelled(capture: Capture, labels: Iterable[str]) -> Capture:
    """With another `Run.shapes` for each run."""
    changed = replace(capture, runs=capture.runs.with_columns(shapes=list(labels)))
    were: dict[str, set[str]] = {}
    for old, new in zip(capture.runs.column("shapes"), changed.runs.column("shapes"), strict=True):
        were.setdefault(new, set()).add(old)
    found = {
        new: [on_shapes(operator, min(were[new])) for operator in capture.operators]
        for new in several_shapes(changed)
        if len(were[new]) == 1
    }
    if found:
        return with_shapes(changed, found)
    return replace(
        changed, operators=capture.operators.with_columns(by_shapes=[None] * len(capture.operators))
    )
