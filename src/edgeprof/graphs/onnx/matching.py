"""Matches every operator of a profile to the graphs that were given, if they are its own."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from edgeprof.capture import Operator
from edgeprof.capture.memory import LiveTensors
from edgeprof.capture.rows import Shape
from edgeprof.capture.shapes import Inputs
from edgeprof.errors import InputError
from edgeprof.graphs.onnx import names
from edgeprof.graphs.onnx.anchors import value_numbers
from edgeprof.graphs.onnx.external_data import MissingDataError, check_files, needed_bytes
from edgeprof.graphs.onnx.graph import Graph, Node, graph_of, load_graph, load_model
from edgeprof.graphs.onnx.identity import Identities, weight_digests
from edgeprof.graphs.onnx.live import live_in_run
from edgeprof.graphs.onnx.neighbours import is_named_after_source
from edgeprof.graphs.onnx.placement import Placement, ProfiledRun, Work
from edgeprof.graphs.onnx.scope import Scope
from edgeprof.graphs.onnx.shapes import Shapes, fits
from edgeprof.graphs.onnx.work import CONVOLUTIONS, PRODUCTS, WITH_MACS, has_macs, is_heavy, macs_of

Children = Mapping[int | None, Sequence[Operator]]
_CHANNEL_BLOCK = 16  # The blocked layout pads channels to a multiple of at most this.
_TOLERATED_SHARE = 0.2  # Of small operators that may differ, through rewrites that are not known.


class Graphs:
    """The graphs that were given. With `check`, any but the profile's raise `InputError`."""

    def __init__(
        self,
        model: Path | None,
        optimized: Path | None,
        told: dict[int, Sequence[str]],
        *,
        check: bool,
    ) -> None:
        self._model, self._optimized, self._told, self._check = model, optimized, told, check
        self._source: Graph | None = None
        self._identities: Identities | None = None
        if model:
            self._source, self._identities = _load_source(model, check)
        self._executed = load_graph(optimized) if optimized else None

    def place(
        self, operators: Sequence[Operator], inputs: Inputs, run: ProfiledRun | None
    ) -> tuple[dict[int, Placement], LiveTensors | None]:
        """Places each operator, by id, and gives the live tensors of `run`."""
        scope, children = self._scope(operators, inputs)
        if self._check and (reason := next(_optimised_misfits(scope), None)):
            raise InputError(
                f"{self._optimized} is not the optimised graph of this profile: {reason}",
                hint="it must be saved (optimized_model_filepath) with the same runtime, settings "
                "and CPU as the profile; or leave --optimized out",
            )
        if self._check and (reason := next(_model_misfits(scope), None)):
            raise InputError(
                f"{self._model} is not the model of this profile: {reason}",
                hint="give the very file that the profiled session loaded, or leave --model out",
            )
        placements = dict(_placements(scope, children))
        return placements, live_in_run(scope, children, placements, run)

    def with_work(self, operators: Sequence[Operator], inputs: Inputs | None) -> list[Operator]:
        """The operators of one set of input shapes, each with the work that it does on them."""
        placed = dict(_placements(*self._scope(operators, inputs)))
        return [replace(op, **placed.get(op.id, Placement()).work._asdict()) for op in operators]

    def _scope(
        self, operators: Sequence[Operator], inputs: Inputs | None
    ) -> tuple[Scope, Children]:
        children = defaultdict(list)
        for operator in operators:
            children[operator.parent].append(operator)
        scope = Scope(
            children[None],
            self._source,
            self._executed,
            inputs=inputs,
            told=self._told,
            identities=self._identities,
        )
        return scope, children


def _load_source(path: Path, check: bool) -> tuple[Graph, Identities]:
    model = load_model(path)
    graph = graph_of(model, str(path))
    if check:
        with suppress(MissingDataError):  # Without its weights, a layer has no digest.
            check_files(path, needed_bytes(model))
    return graph, Identities(graph, weight_digests(model.graph, path.parent))


def _placements(scope: Scope, children: Children) -> Iterator[tuple[int, Placement]]:
    for operator in scope.operators:
        if scope.outer and operator.id not in (scope.nodes if scope.executed else scope.members):
            continue  # It is of the other branch.
        yield operator.id, scope.placement(operator)
        inside: dict[int, Placement] = {}
        for body in scope.bodies(operator, children[operator.id]) if children[operator.id] else ():
            for id_, placement in _placements(body, children):
                inside[id_] = _as_one(inside[id_], placement) if id_ in inside else placement
        yield from inside.items()


def _as_one(first: Placement, second: Placement) -> Placement:
    """Nodes of one name in both branches of an If are one operator in the profile.

    Their shapes may differ, so only a size of weights that both have is known.
    """
    if not (origins := first.origins + second.origins):
        return second
    is_alike = first.work.weight_bytes == second.work.weight_bytes
    work = Work(weight_bytes=first.work.weight_bytes if is_alike else None)
    return Placement(origins, second.overhead, work)


# Evidence that a graph is not the one that was profiled. Names alone prove little, since
# exporters number the nodes of every model alike.


def _optimised_misfits(scope: Scope) -> Iterator[str]:
    """Reasons why the optimised graph is not the profile's."""
    if scope.executed is None or scope.executed_shapes is None:
        return
    for operator in scope.operators:
        node = scope.nodes.get(operator.id)
        if node is None:
            yield f"it has no {operator.type} node {operator.name!r}, which the profile has"
            continue
        read, shapes = [name for name in node.inputs if name], scope.executed_shapes
        yield from _other_shapes(node, "reads", read, operator.input_shapes, shapes)
        yield from _other_shapes(node, "gives", node.writes, operator.output_shapes, shapes)
    ran = set(scope.nodes.values())
    for node in scope.executed.nodes:
        if node not in ran and has_macs(node):
            yield f"its {node.type} node {node.label!r} is not in the profile"


def _other_shapes(
    node: Node, verb: str, tensors: Sequence[str], seen: Sequence[Shape] | None, shapes: Shapes
) -> Iterator[str]:
    # Where the profile leaves a prepacked weight out, the rest cannot be lined up.
    if seen and len(seen) == len(tensors):
        for name, shape in zip(tensors, seen, strict=True):
            if name in shapes.tensors and shapes.tensors[name].shape != shape:
                yield _other_shape(node, verb, shapes.tensors[name].shape, shape)


def _model_misfits(scope: Scope) -> Iterator[str]:
    """Reasons why the source model is not the profile's."""
    source, executed = scope.source, scope.executed
    if source is None or scope.source_shapes is None:
        return
    if executed:
        yield from _other_interface(source, executed)
    yield from _other_precision(scope, source)
    layers = [operator for operator in scope.operators if not scope.overhead(operator)]
    kernels = [operator for operator in layers if not operator.partition]
    expected = {op.id for op in kernels if executed or is_named_after_source(op, source)}
    doubts = []
    for operator in layers:
        if not scope.members.get(operator.id):
            if is_heavy(operator) and operator.id in expected:
                yield f"it has no node for the profile's {operator.type} {operator.name!r}"
            continue
        reasons = list(_operator_misfits(operator, scope, scope.source_shapes))
        decisive = operator.partition or is_heavy(operator) or has_macs(scope.principal(operator))
        if decisive:
            yield from reasons
        doubts += reasons[:1]
    if len(doubts) > _TOLERATED_SHARE * len(kernels):
        yield from doubts
    matched = len(expected & scope.members.keys())
    if 2 * matched < len(expected):
        yield f"only {matched} of the profile's {len(expected)} named operators are in it"
    yield from _too_few_products(kernels, source)
    unmatched = [operator for operator in layers if not scope.members.get(operator.id)]
    if not unmatched:
        yield from _never_ran(scope, source, WITH_MACS)
    elif not any(op.partition or "Conv" in (op.type or "") for op in unmatched):
        yield from _never_ran(scope, source, CONVOLUTIONS)


def _other_interface(source: Graph, executed: Graph) -> Iterator[str]:
    # The optimised graph may have more inputs: an old model's folded weights stay listed there.
    for name in (name for name in source.inputs if name not in executed.inputs):
        yield f"its input {name!r} is not in the optimised graph"
    for name in sorted(set(source.outputs) ^ set(executed.outputs)):
        yield f"only one of it and the optimised graph has the output {name!r}"


def _too_few_products(operators: Sequence[Operator], source: Graph) -> Iterator[str]:
    """Compares the numbers of products, without names: the runtime fuses some, but adds none."""
    nodes = list(source.all_nodes())
    # A function, or an attention that is spelt out, can run as any number of them.
    if any(node.proto.domain or node.type in WITH_MACS - CONVOLUTIONS - PRODUCTS for node in nodes):
        return
    for kinds, noun in ((CONVOLUTIONS, "convolutions"), (PRODUCTS, "matrix products")):
        ran = sum(operator.type in kinds and is_heavy(operator) for operator in operators)
        written = sum(node.type in kinds for node in nodes)
        if ran > written:
            yield f"the profile has more {noun} ({ran}) than it has ({written})"


def _other_precision(scope: Scope, source: Graph) -> Iterator[str]:
    if any(operator.partition for operator in scope.operators):
        return
    ran = any(names.is_quantised(operator.type) for operator in scope.operators)
    written = [node for node in source.nodes if names.is_quantised(node.type)]
    if ran and not any(names.is_quantised(node.type) for node in source.all_nodes()):
        yield "the profile is of a quantised model, and this one is not quantised"
    if not ran and not all(source.is_constant(node) for node in written):
        yield "it is quantised, and the profile is of a model that is not"


def _operator_misfits(operator: Operator, scope: Scope, shapes: Shapes) -> Iterator[str]:
    members, principal = scope.members[operator.id], scope.principal(operator)
    opaque = (
        node.bodies or macs_of(node, shapes) is None for node in members if not has_macs(node)
    )
    if any(opaque) and not operator.partition:
        return  # A body or a function, which may have become anything.
    same_family = names.family(principal.type) == names.family(operator.type)
    if is_heavy(operator):
        kinds = CONVOLUTIONS if operator.type in CONVOLUTIONS else PRODUCTS
        heavy = [node for node in members if has_macs(node)]
        if len(heavy) != 1 or principal.type not in kinds:
            held = ", ".join(node.type for node in heavy or members)
            yield f"it has {held} where the profile has the {operator.type} {operator.name!r}"
        yield from _other_filters(operator, principal, shapes)
    elif operator.partition:
        yield from _other_partition_inputs(operator, members, shapes)
    elif has_macs(principal) and operator.type not in WITH_MACS:
        yield f"its {principal.type} node {principal.label!r} is not in the profile"
    elif principal.name == operator.name and not same_family:
        yield f"its node {principal.name!r} is a {principal.type}, the profile's a {operator.type}"
    written = [shapes.tensors.get(name) for node in members for name in node.writes]
    if operator.output_shapes and written and all(written):
        seen = operator.output_shapes[0]
        if not any(tensor and _holds(seen, tensor.shape) for tensor in written):
            last = next(node for node in reversed(members) if node.writes)
            yield _other_shape(last, "gives", shapes.tensors[last.writes[0]].shape, seen)


def _other_partition_inputs(operator: Operator, nodes: list[Node], shapes: Shapes) -> Iterator[str]:
    graph = shapes.graph

    def could_be(name: str, seen: Shape) -> bool:
        if name in graph.inputs:
            return fits(graph, name, seen)
        # Nothing rules out a tensor of unknown shape, except a weight, which is compiled in.
        tensor = shapes.tensors.get(name)
        return _holds(seen, tensor.shape) if tensor else name not in graph.constants

    entering = graph.boundary(nodes)[0]
    for seen in operator.input_shapes or ():
        if not any(could_be(name, seen) for name in entering):
            yield f"it has no tensor of shape {list(seen)} to feed the partition {operator.name!r}"


def _holds(seen: Shape, expected: Shape) -> bool:
    """Whether a tensor can be the other in a different layout."""
    if math.prod(seen) == math.prod(expected):
        return True
    same_image = (
        len(seen) == len(expected) == 4 and seen[:1] + seen[2:] == expected[:1] + expected[2:]
    )
    return same_image and seen[1] % 4 == 0 and 0 < seen[1] - expected[1] < _CHANNEL_BLOCK


def _other_filters(operator: Operator, node: Node, shapes: Shapes) -> Iterator[str]:
    filters = shapes.tensors.get(node.input(1))
    plain = {operator.type, node.type} <= {"Conv", "FusedConv"} and "nhwc" not in node.proto.domain
    if plain and filters and len(operator.input_shapes or ()) > 1 and operator.input_shapes:
        seen = operator.input_shapes[1]
        if len(seen) == len(filters.shape) and seen[2:] != filters.shape[2:]:
            yield _other_shape(node, "has filters of", filters.shape, seen)


def _other_shape(node: Node, verb: str, expected: Shape, seen: Shape) -> str:
    return (
        f"its node {node.label!r} {verb} shape {list(expected)}, but the profile has {list(seen)}"
    )


def _never_ran(scope: Scope, source: Graph, kinds: frozenset[str]) -> Iterator[str]:
    held = {node for group in scope.members.values() for node in group}
    missing = [
        node
        for node in source.nodes
        if node.type in kinds and node not in held and not source.is_constant(node)
    ]
    if missing:
        values = value_numbers(source)
        computed = {values[node.output(0)] for node in held if node.outputs}
        for node in missing:
            used = source.consumers(node.output(0)) or node.output(0) in source.outputs
            if used and values[node.output(0)] not in computed:
                yield f"its {node.type} node {node.label!r} is not in the profile"
