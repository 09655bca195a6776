"""Ties the operators of an ONNX Runtime profile to the nodes of the user's model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from edgeprof.capture import Capture, Operator
from edgeprof.capture.facts import Facts, LayersFrom
from edgeprof.capture.model import with_facts
from edgeprof.capture.shapes import Inputs, common_inputs, on_shapes, several_shapes, with_shapes
from edgeprof.graphs.onnx import names
from edgeprof.graphs.onnx.placement import Origin, Placement, ProfiledRun, with_placements

Partitions = Sequence[tuple[str, Sequence[str]]]  # Each is a provider and its nodes' names.


def attach_sources(
    capture: Capture,
    model: Path | None,
    optimized: Path | None,
    *,
    input_shapes: Mapping[str, Inputs] | None = None,
    partitions: Partitions = (),
    check: bool = True,
    run: ProfiledRun | None = None,
) -> Capture:
    """Fills in the operators' roles and work, the `sources` table, and the live tensors of `run`.

    `input_shapes` has those of each set of inputs, by the `shapes` of its runs.
    A file that is not the profile's raises `InputError`. A caller that profiled these very files
    passes `check=False`, so that an unknown rewrite leaves operators unmatched instead.
    """
    operators = list(capture.operators)
    if not operators:
        return capture
    told = _told_names(operators, partitions)
    placed: dict[int, Placement] = {}
    live, by_shapes = None, {}
    if model or optimized:
        from edgeprof.graphs.onnx.matching import Graphs  # It imports onnx, which is slow.

        given, graphs = input_shapes or {}, Graphs(model, optimized, told, check=check)
        placed, live = graphs.place(operators, common_inputs(capture, given), run)
        by_shapes = {
            shapes: graphs.with_work([on_shapes(op, shapes) for op in operators], given.get(shapes))
            for shapes in several_shapes(capture)
        }
    for operator in operators:
        found = placed.get(operator.id, Placement())
        if not model:
            named = _by_name(operator, told.get(operator.id, ()))
            found = found._replace(origins=named.origins, overhead=named.overhead)
        elif operator.id not in placed:
            found = Placement(overhead=names.inserted_kind(operator.name, operator.type))
        placed[operator.id] = found
    method: LayersFrom = "graphs" if model and optimized else "model" if model else "names"
    capture = with_shapes(with_placements(capture, placed), by_shapes)
    return with_facts(capture, Facts(layers_from=method, live=live))


def _by_name(operator: Operator, inside: Sequence[str]) -> Placement:
    if overhead := names.inserted_kind(operator.name, operator.type):
        return Placement(overhead=overhead)
    if operator.name == f"{operator.type}_{operator.index}" and not operator.partition:
        return Placement()  # It has no name, and its number may not be a source node's.
    found = inside if operator.partition else [names.source_name(operator.name, operator.type)]
    origins = (
        Origin(name, None, names.pairing_key(name), names.module_of(name)) for name in found if name
    )
    return Placement(tuple(origins))


def _told_names(operators: Sequence[Operator], partitions: Partitions) -> dict[int, Sequence[str]]:
    """The node names of each partition operator, by id, where the runtime's list fits them."""
    told: dict[int, Sequence[str]] = {}
    for engine in {operator.engine for operator in operators if operator.partition}:
        # The runtime numbers partitions in the order in which it lists them.
        own = [op for op in operators if op.partition and op.engine == engine]
        own.sort(key=lambda operator: operator.index or 0)
        lists = [nodes for provider, nodes in partitions if provider == engine]
        if len(lists) == len(own):
            told |= {operator.id: nodes for operator, nodes in zip(own, lists, strict=True)}
    return told
