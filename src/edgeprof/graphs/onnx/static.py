"""A model's own nodes and their work, without running anything."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx
import onnx.inliner

from edgeprof import units
from edgeprof.capture import Note, Operator
from edgeprof.capture.memory import LiveTensors
from edgeprof.errors import InputError
from edgeprof.graphs.onnx.assumptions import choose_sizes
from edgeprof.graphs.onnx.dimensions import Shape, whole
from edgeprof.graphs.onnx.external_data import MissingDataError, check_files, needed_bytes
from edgeprof.graphs.onnx.graph import Node, graph_of, parse_model
from edgeprof.graphs.onnx.live import live_in_model
from edgeprof.graphs.onnx.origins import is_quantisation, origin_of
from edgeprof.graphs.onnx.outline import outline_of
from edgeprof.graphs.onnx.placement import Placement
from edgeprof.graphs.onnx.shapes import Shapes
from edgeprof.graphs.onnx.uses import tensor_inputs
from edgeprof.graphs.onnx.work import stored_bytes_by_type, work_of
from edgeprof.quoting import host_command


@dataclass
class Described:
    inputs: dict[str, Shape]  # A dimension whose size nothing tells keeps its name.
    # A weight that nodes share counts once, for the type of the node that does most with it.
    weight_bytes: dict[str, int] | None
    operators: list[Operator] = field(default_factory=list)
    placements: dict[int, Placement] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    live: LiveTensors | None = None


def describe(data: bytes, name: str, chosen: Mapping[str, int], path: Path | None) -> Described:
    """`chosen` are sizes of free dimensions, by name. The others are those of a run."""
    model = _inlined(parse_model(data, name))
    absent = list(_absent_weights(model, path)) if path else []
    graph = graph_of(model, name)
    outline = outline_of(model, graph, name, path)
    for unknown in sorted(chosen.keys() - set(outline.names)):
        raise InputError(
            f"{name} has no free dimension named {unknown!r}",
            hint=f"it has: {', '.join(outline.names) or 'none'}",
        )
    sizes = choose_sizes(outline, chosen)
    inputs = {p.name: sizes.resolve(p.shape) for p in outline.ports if p.shape is not None}
    known = {input_: whole(shape) for input_, shape in inputs.items()}
    described = Described(inputs, None)
    shapes = Shapes(graph, tensor_inputs(outline.ports, known))
    nodes = list(_add_nodes(described, shapes, None))
    described.live = live_in_model(shapes)
    described.weight_bytes = stored_bytes_by_type(nodes)
    described.notes = [*absent, *sizes.notes(), *_notes(described, sizes.missing)]
    return described


def _absent_weights(model: onnx.ModelProto, path: Path) -> Iterator[Note]:
    """The work follows from the graph alone. A file of weights that is damaged is refused."""
    try:
        check_files(path, needed_bytes(model))
    except MissingDataError as error:
        message = f"{error.message}. These figures do not need it. To run the model, {error.hint}."
        yield Note("weights-missing", message, headline=True)


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.functions:
        return model
    try:
        return onnx.inliner.inline_local_functions(model)
    except Exception:  # The calls then stay as they are, with unknown work.
        return model


def _add_nodes(
    described: Described, shapes: Shapes, parent: int | None
) -> Iterator[tuple[Node, Shapes]]:
    """Yields those that it has added."""
    graph = shapes.graph
    for node in graph.nodes:
        if graph.is_constant(node) and not node.bodies:
            continue  # It only prepares a weight, which is counted where it is used.
        id_ = len(described.operators)
        described.operators.append(
            Operator(
                id=id_,
                name=node.label,
                type=node.type,
                parent=parent,
                index=node.index,
                input_shapes=_shapes_of(node.reads, shapes),
                output_shapes=_shapes_of(node.writes, shapes),
            )
        )
        overhead = "quantisation" if is_quantisation(node, graph) else None
        origins = (origin_of(node, graph),)
        described.placements[id_] = Placement(origins, overhead, work_of([node], shapes))
        yield node, shapes
        for body in node.bodies.values():
            yield from _add_nodes(described, Shapes(body, {}, outer=shapes), parent=id_)


def _shapes_of(names: tuple[str, ...], shapes: Shapes) -> tuple[tuple[int, ...], ...] | None:
    known = tuple(shapes.tensors[name].shape for name in names if name in shapes.tensors)
    return known if len(known) == len(names) else None


def _notes(described: Described, missing: Sequence[str]) -> Iterator[Note]:
    unknown = [op for op in described.operators if described.placements[op.id].work.macs is None]
    if missing:
        flags = (part for name in missing for part in ("--set", f"dim.{name}=SIZE"))
        yield Note(
            "free-dimension",
            f"The model does not give the size of {', '.join(missing)}, so the work that depends "
            f"on it is unknown. Add {host_command(flags)}.",
            headline=True,
        )
    elif unknown:
        types = ", ".join(sorted({operator.type or "" for operator in unknown})[:5])
        yield Note(
            "work-unknown",
            f"The MACs of {units.plural(len(unknown), 'node')} ({types}) are unknown: the operator "
            "is not known, or its shapes depend on the data, which `edgeprof run` can see.",
            headline=True,
        )
    if any(operator.parent is not None for operator in described.operators):
        yield Note(
            "control-flow",
            "The nodes inside If, Loop and Scan count once each, however often they would run.",
        )
