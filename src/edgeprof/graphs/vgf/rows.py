"""Describes TOSA operators, alone or as a group that ran as one, in the rows of a capture."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from edgeprof.capture import Note, Operator, Source
from edgeprof.graphs.frames import Frame, frames_of
from edgeprof.graphs.vgf import engines
from edgeprof.graphs.vgf.model import Graph
from edgeprof.graphs.vgf.tosa import MAC_OPERATORS, Tensor, TosaOperator, total

# Debug names. One is a plain name (`head/conv`), a place in a file (`model.mlir:12:5`), or the
# JSON that ExecuTorch writes, which holds the PyTorch module and the Python stack.

_PLACE = re.compile(r"(?P<file>.+):(?P<line>\d{1,9}):\d+")
# The exporter's own passes append their frames to the model's.
_TOOL_FILE = re.compile(
    r"^<|(^|/)(torch/(nn|fx|ao|export|utils|_\w+)|torchao|executorch/(backends|exir))/"
)
_INSTALLED_FILE = re.compile(r"(^|/)(site|dist)-packages/")


@dataclass(frozen=True)
class Origin:
    name: str
    # What is left of the name without the numbers that shift when the model is edited.
    identity: str = ""
    module: str | None = None
    file: str | None = None
    line: int | None = None
    line_digest: str | None = None


class _TracedNode(msgspec.Struct):
    name: str = ""
    target: str = ""


class _TorchInfo(msgspec.Struct):
    # Where one is missing, a sentence that says so takes its place.
    stack_trace: list[str] | str = ""
    node_trace: list[_TracedNode] | str = ""
    nn_module_stack: dict[str, tuple[str, str]] | str = ""


class _AtenInfo(msgspec.Struct):
    node_name: str
    operator_name: str = ""


class _ExecuTorchLabel(msgspec.Struct):
    aten_info: _AtenInfo
    torch_info: _TorchInfo = msgspec.field(default_factory=_TorchInfo)


def origin_of(label: str) -> Origin:
    if label.startswith("{"):
        try:
            return _pytorch_origin(msgspec.json.decode(label, type=_ExecuTorchLabel))
        except (msgspec.DecodeError, RecursionError):
            return Origin(label, label)
    if place := _PLACE.fullmatch(label):
        file_name = re.split(r"[/\\]", place["file"])[-1]
        return Origin(f"{file_name}:{place['line']}", file=place["file"], line=int(place["line"]))
    scope = label.strip("/").rpartition("/")[0]
    return Origin(label, label, module=f"/{scope}" if scope else None)


def _pytorch_origin(label: _ExecuTorchLabel) -> Origin:
    info = label.torch_info
    stack = info.nn_module_stack.values() if isinstance(info.nn_module_stack, dict) else ()
    modules = [(path, kind) for path, kind in stack if path]
    path, kind = modules[-1] if modules else ("", "")
    if kind.startswith("torch.nn."):  # A stock layer is one operation to its user.
        name = identity = path
    else:
        node = _users_node(label)
        prefix = f"{path}." if path else ""
        name, identity = prefix + node.name, prefix + node.target
    frame = _users_frame(info.stack_trace)
    place = (frame.file, frame.line, frame.digest) if frame else ()
    return Origin(name, identity, _module_path([path for path, _ in modules]), *place)


def _users_node(label: _ExecuTorchLabel) -> _TracedNode:
    """The trace runs from the lowered node back to the one that the user's code made."""
    trace = label.torch_info.node_trace
    if isinstance(trace, str) or not trace:
        return _TracedNode(label.aten_info.node_name, label.aten_info.operator_name)
    # A conversion that the quantiser added traces back to its neighbour, which it is not part of.
    return trace[0] if trace[0].target.startswith("quantized_decomposed.") else trace[-1]


def _users_frame(trace: list[str] | str) -> Frame | None:
    """The innermost line of the user's own code, or else of a library's model."""
    text = trace if isinstance(trace, str) else "\n".join(trace)
    frames = [(frame, frame.file.replace("\\", "/")) for frame in frames_of(text)]
    of_models = [(frame, path) for frame, path in frames if not _TOOL_FILE.search(path)]
    chosen = [each for each in of_models if not _INSTALLED_FILE.search(each[1])] or of_models
    return chosen[-1][0] if chosen else None


def _module_path(qualified_names: list[str]) -> str | None:
    """`net`, `net.2` becomes `/net/net.2`, as PyTorch's ONNX exporter writes it."""
    path = ""
    for name in qualified_names:
        parts = name.split(".")
        start = len(parts) - 1
        while start and parts[start].isdigit():
            start -= 1
        path += "/" + ".".join(parts[start:])
    return path or None


# Rows.

NO_DEBUG_NAMES = Note(
    "nx-no-debug-names",
    "The model has no debug names, so its operators are numbered by type and a comparison pairs"
    " them by that number. Convert it with --emit-debug-info to see your own names.",
)

_GLUE = frozenset({"RESCALE", "RESHAPE", "CAST"})
_MOST_NAMED = 3


class OperatorRows:
    """Collects the `operators` and `sources` of one model, segment after segment."""

    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self.sources: list[Source] = []
        self.notes: list[Note] = []
        self._repeats: Counter[str] = Counter()
        self._origins: dict[int, tuple[Origin, str]] = {}  # With its key, by SPIR-V id.
        self._readers: dict[int, set[int]] = {}  # The operators that read each tensor.

    def start_graph(self, graph: Graph) -> None:
        """The groups that are added next belong to this graph."""
        self._origins = {operator.id: self._identify(operator) for operator in graph}
        self._readers = defaultdict(set)
        for operator in graph:
            for tensor in operator.inputs:
                self._readers[tensor.id].add(operator.id)
        if graph and not any(operator.label for operator in graph):
            self.notes.append(NO_DEBUG_NAMES)

    def name_of(self, operator: TosaOperator) -> str:
        return self._origins[operator.id][0].name

    def add(self, **fields: Any) -> int:
        """An operator with no TOSA operators behind it. Gives its id."""
        self.operators.append(Operator(id=len(self.operators), **fields))
        return len(self.operators) - 1

    def add_shader(self, segment: str) -> int:
        attributes = {"segment": segment}
        return self.add(name=segment, type="SHADER", engine=engines.SHADER, attributes=attributes)

    def add_group(
        self, group: Sequence[TosaOperator], *, known_work: bool = True, **fields: Any
    ) -> int:
        """`known_work` is false where some of the group's work may have been done elsewhere."""
        # The main operator leads the name and the type, and so decides the category.
        main = max(group, key=lambda op: (op.type in MAC_OPERATORS, op.type not in _GLUE))
        ordered = [main, *(operator for operator in group if operator is not main)]
        work = self._work(group) if known_work else {}
        operator_id = self.add(
            name=_joined(map(self.name_of, ordered)),
            type="+".join(dict.fromkeys(operator.type for operator in ordered)),
            **work,
            **fields,
        )
        self.sources += (self._source(operator_id, operator) for operator in ordered)
        return operator_id

    def _identify(self, operator: TosaOperator) -> tuple[Origin, str]:
        """SPIR-V ids shift when a model is edited, so a key is a name, a type and a count."""
        origin = origin_of(operator.label) if operator.label else None
        stem = f"{origin.identity if origin else ''}:{operator.type}"
        self._repeats[stem] += 1
        count = self._repeats[stem]
        return origin or Origin(f"{operator.type}#{count}"), f"{stem}#{count}"

    def _source(self, operator_id: int, operator: TosaOperator) -> Source:
        origin, key = self._origins[operator.id]
        return Source(
            operator=operator_id,
            name=origin.name,
            type=operator.type,
            key=key,
            module=origin.module,
            file=origin.file,
            line=origin.line,
            line_digest=origin.line_digest,
        )

    def _work(self, group: Sequence[TosaOperator]) -> dict[str, Any]:
        """Tensors that stay inside the group are neither its inputs nor its outputs."""
        members = {operator.id for operator in group}
        made = {tensor.id: tensor for operator in group for tensor in operator.outputs}
        if not made:  # Only their names are known.
            return {}
        read = {t.id: t for operator in group for t in operator.inputs if t.id not in made}
        inputs = list(read.values())
        outputs = [t for t in made.values() if (self._readers[t.id] or {-1}) - members]
        activations = [tensor for tensor in (*inputs, *outputs) if not tensor.constant]
        return {
            "input_shapes": _shapes(inputs),
            "output_shapes": _shapes(outputs),
            "input_types": tuple(tensor.type for tensor in inputs),
            "output_types": tuple(tensor.type for tensor in outputs),
            "macs": total(operator.macs for operator in group),
            "weight_bytes": total(tensor.size_bytes for tensor in inputs if tensor.constant),
            "activation_bytes": total(tensor.size_bytes for tensor in activations),
        }


def _shapes(tensors: Sequence[Tensor]) -> tuple[tuple[int, ...], ...] | None:
    shapes = tuple(tensor.shape for tensor in tensors if tensor.shape is not None)
    return shapes if len(shapes) == len(tensors) else None


def _joined(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) > _MOST_NAMED:
        distinct[_MOST_NAMED - 1 :] = [f"{len(distinct) - _MOST_NAMED + 1} more"]
    return " + ".join(distinct)
