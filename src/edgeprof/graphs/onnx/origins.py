"""Where a node came from: its module and line of code, and its twin in a related model."""

import re
from collections.abc import Mapping

from edgeprof.graphs.frames import Frame, frames_of
from edgeprof.graphs.onnx import names
from edgeprof.graphs.onnx.graph import Graph, Node
from edgeprof.graphs.onnx.placement import Origin
from edgeprof.graphs.onnx.work import has_macs, stored_as

# `torch.onnx.export` writes a Python traceback, outermost call first. Its older, TorchScript
# exporter writes `file(line): function`, innermost call first.
_TORCHSCRIPT_FRAME = re.compile(r"^(.+?\.py)\((\d{1,9})\): ", re.MULTILINE)
_FRAMEWORK = re.compile(r"[/\\](?:torch|onnxscript)[/\\]|^<")
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_HIERARCHY = "pkg.torch.onnx.class_hierarchy"
_BIAS_CONVERSION = ("Mul", "Div", "Floor", "Cast", "Reshape")
_QUANTISER_SUFFIX = re.compile(
    r"(?:_Transposed|_MatMul)?(?:_output)?_quantized$|_QuantizeLinear_Input$"
)


def origin_of(node: Node, graph: Graph) -> Origin:
    metadata = {entry.key: str(entry.value) for entry in node.proto.metadata_props}
    scope = _scope(metadata)
    # The exporter folds a normalisation into the layer before it, which then carries the
    # normalisation's scope and line. Only the name of its weight still tells whose work it is.
    is_folded = has_macs(node) and "batch_norm" in metadata.get(_HIERARCHY, "")
    owner = _owner_of_weight(node, graph) if is_folded else ""
    if is_folded:
        scope = owner or scope.rpartition(".")[0]
    module = "/" + re.sub(r"\.(?!\d+(?:\.|$))", "/", scope) if scope else None
    origin = Origin(node.label, node.type, _key(node, graph), module or names.module_of(node.name))
    frame = _users_frame(metadata.get("pkg.torch.onnx.stack_trace") or str(node.proto.doc_string))
    if not frame:
        return origin
    cost_of = (owner or node.type) if is_folded and not _calls(frame, owner) else None
    return origin._replace(
        file=frame.file, line=frame.line, line_digest=frame.digest, cost_of=cost_of
    )


def is_quantisation(node: Node, graph: Graph) -> bool:
    """Whether a quantiser added it: to convert a tensor, or to scale an integer product back."""
    if node.type in names.QUANTISERS or _follows_from_a_scale(node, graph):
        return True
    if node.type == "Cast":
        return _integer_product(node.input(0), graph) is not None
    feeders = [graph.producer[name] for name in node.reads if name in graph.producer]
    return node.type == "Mul" and any(
        feeder.type == "DynamicQuantizeLinear"
        or (feeder.type == "Cast" and is_quantisation(feeder, graph))
        for feeder in feeders
    )


def _follows_from_a_scale(node: Node, graph: Graph) -> bool:
    """Some quantisers convert each bias in every run, with the input's scale of that run."""
    for _ in _BIAS_CONVERSION:
        activations = graph.activations(node)
        if node.type not in _BIAS_CONVERSION or len(activations) != 1:
            return False
        if not (feeder := graph.producer.get(activations[0])):
            return False
        if feeder.type == "DynamicQuantizeLinear":
            return activations[0] == feeder.output(1)
        node = feeder
    return False


def _integer_product(tensor: str, graph: Graph) -> Node | None:
    """The ConvInteger or MatMulInteger that made a tensor, maybe with an integer bias added."""
    node = graph.producer.get(tensor)
    if node and node.type == "Add":
        node = graph.producer.get(node.input(0))
    return node if node and node.type.endswith("Integer") else None


def _key(node: Node, graph: Graph) -> str:
    if not node.name:
        return "tensor " + _QUANTISER_SUFFIX.sub("", _own_tensor(node, graph))
    key = names.pairing_key(node.name)
    # The quantiser splits a Gemm called X into X_MatMul and X_Add, and a convolution's bias off.
    stem, _, part = key.rpartition("_")
    if part in ("MatMul", "Add"):
        bias = graph.named.get(f"{stem}_Add")
        if bias and bias.input(0).endswith("_MatMul"):
            return stem
    if node.type == "Add" and node.name.endswith("bias_add"):
        return _key_of_convolution(node, graph) or key
    return key


def _key_of_convolution(bias: Node, graph: Graph) -> str | None:
    node = graph.producer.get(bias.input(0))
    while node and node.type in ("Mul", "Cast"):
        node = graph.producer.get(node.input(0))
    return _key(node, graph) if node and node.type == "ConvInteger" else None


def _own_tensor(node: Node, graph: Graph) -> str:
    """An unnamed node's place shifts between versions of a model, but its tensors keep theirs."""
    weight = node.input(3 if node.type.startswith("QLinear") else 1)
    if has_macs(node) and weight in graph.constants and len(graph.consumers(weight)) == 1:
        return stored_as(weight, graph)
    return node.output(0)


def _scope(metadata: Mapping[str, str]) -> str:
    """`layer1.0.conv1` for `['', 'layer1', 'layer1.0', 'layer1.0.conv1', 'conv2d_1']`."""
    scopes = re.findall(r"'([^']*)'", metadata.get("pkg.torch.onnx.name_scopes", ""))
    return scopes[-2] if len(scopes) > 1 else ""


def _owner_of_weight(node: Node, graph: Graph) -> str:
    """`layer1.0.conv1` for `layer1.0.conv1.weight`; empty where the name does not tell."""
    return stored_as(node.input(1), graph).rpartition(".weight")[0]


def _calls(frame: Frame, module: str) -> bool:
    """Whether the line calls this module or one around it, as `self.bn(self.conv(x))` does."""
    called = re.findall(r"\.(\w+)(?:\[[^\]]*\])*\(", frame.code.partition("#")[0])
    return not set(called).isdisjoint(module.split("."))


def _users_frame(trace: str) -> Frame | None:
    """The innermost call in the user's own code or, failing that, in a model library."""
    frames = frames_of(trace)[::-1] or [
        Frame(file, int(line)) for file, line in _TORCHSCRIPT_FRAME.findall(trace)
    ]
    outside = [frame for frame in frames if not _FRAMEWORK.search(frame.file)]
    return min(outside, key=lambda frame: bool(_INSTALLED.search(frame.file)), default=None)
