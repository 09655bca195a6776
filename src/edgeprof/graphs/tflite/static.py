"""A model's own nodes and their work, without running anything."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from edgeprof import units
from edgeprof.capture import Note, Operator
from edgeprof.errors import InputError
from edgeprof.graphs.onnx.assumptions import choose_sizes
from edgeprof.graphs.onnx.axes import Port
from edgeprof.graphs.onnx.dimensions import whole
from edgeprof.graphs.onnx.outline import Outline
from edgeprof.graphs.onnx.static import Described
from edgeprof.graphs.tflite.layers import Layers, inlined
from edgeprof.graphs.tflite.live import live_in_model
from edgeprof.graphs.tflite.model import Model, Node, Shape, Signature
from edgeprof.quoting import host_command

_ONNX_FLOAT, _ONNX_INDICES = 1, {"int32": 6, "int64": 7}


def describe(
    model: Model, signature: Signature, chosen: Mapping[str, int], path: Path | None
) -> Described:
    """`chosen` are sizes of free dimensions, by name. The others are those of a run."""
    outline = _outline(model, signature, path)
    for unknown in sorted(chosen.keys() - set(outline.names)):
        raise InputError(
            f"{model.name} has no free dimension named {unknown!r}",
            hint=f"it has: {', '.join(outline.names) or 'none'}",
        )
    sizes = choose_sizes(outline, chosen)
    described = Described({p.name: sizes.resolve(p.shape or ()) for p in outline.ports}, None)
    shapes = {port.index: whole(described.inputs[port.name]) for port in signature.inputs}
    given = {tensor: shape for tensor, shape in shapes.items() if shape is not None}
    nodes = list(_add_nodes(described, model, signature.subgraph, given, None, set()))
    described.live = live_in_model(nodes[0][1]) if nodes else None
    described.weight_bytes = _stored_bytes_by_type(nodes)
    described.notes = [*sizes.notes(), *_notes(described, sizes.missing)]
    return described


def _outline(model: Model, signature: Signature, path: Path | None) -> Outline:
    shapes = signature.named_shapes
    ports = (
        Port(name, _ONNX_INDICES.get(tensor.dtype, _ONNX_FLOAT), shapes[name])
        for name, _, tensor in signature.inputs
    )
    return Outline(model.name, tuple(ports), path=path)


def _add_nodes(
    described: Described,
    model: Model,
    subgraph: int,
    given: Mapping[int, Shape],
    parent: int | None,
    seen: set[int],
) -> Iterator[tuple[Node, Layers]]:
    """Yields those that it has added. A subgraph that several nodes call is added once."""
    seen.add(subgraph)
    layers = Layers(model, inlined(model, model.subgraphs[subgraph], lambda _: False), given)
    for node in layers.graph.nodes:
        # A weight is counted where it is used. What runs once is no part of an inference.
        if layers.prepares_weight(node) or node.type == "CALL_ONCE":
            continue
        id_, name = len(described.operators), layers.short_name(node)
        described.operators.append(
            Operator(
                id=id_,
                name=name,
                type=node.type,
                parent=parent,
                index=node.index,
                **layers.tensor_fields(node),
            )
        )
        described.placements[id_] = layers.placement([node])
        yield node, layers
        for body in (model.subgraphs[index] for index in node.calls if index not in seen):
            passed = layers.shapes.given_to(node, body)
            yield from _add_nodes(described, model, body.index, passed, id_, seen)


def _stored_bytes_by_type(nodes: list[tuple[Node, Layers]]) -> dict[str, int]:
    """Each stored weight counts once, for the type of the node that does the most with it."""
    counted: dict[object, tuple[str, int]] = {}
    for node, layers in sorted(nodes, key=lambda at: at[1].macs(at[0]) or 0):
        counted |= {place: (node.type, size) for place, size in layers.stored([node]).items()}
    by_type = Counter[str]()
    for type_, size in counted.values():
        by_type[type_] += size
    return dict(by_type)


def _notes(described: Described, missing: list[str]) -> Iterator[Note]:
    unknown = [op for op in described.operators if described.placements[op.id].work.macs is None]
    if missing:
        flags = host_command(part for name in missing for part in ("--set", f"dim.{name}=SIZE"))
        message = (
            f"The model does not give the size of {', '.join(missing)}, so some work is unknown."
        )
        yield Note("free-dimension", f"{message} Add {flags}.", headline=True)
    elif unknown:
        types = ", ".join(sorted({operator.type or "" for operator in unknown})[:5])
        yield Note(
            "work-unknown",
            f"The MACs of {units.plural(len(unknown), 'node')} ({types}) are unknown: each is a "
            "custom operator, or its shapes cannot be worked out from the inputs'.",
            headline=True,
        )
    if any(operator.parent is not None for operator in described.operators):
        message = "The nodes inside IF and WHILE count once each, however often they would run."
        yield Note("control-flow", message)
