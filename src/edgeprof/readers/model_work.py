"""The capture of a model that is shown for its structure and its work. Nothing in it has a cost."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from edgeprof.capture import Capture, Manifest, ModelInfo, Note, Operator, Table
from edgeprof.capture.facts import Facts
from edgeprof.capture.model import with_facts
from edgeprof.families import folded_shapes
from edgeprof.graphs.onnx.placement import with_placements
from edgeprof.quoting import file_argument, host_command
from edgeprof.readers.source import InputFile

if TYPE_CHECKING:
    from edgeprof.graphs.onnx.static import Described


def model_capture(
    file: InputFile, format: str, model: "Described", sha256: str, size_bytes: int
) -> Capture:
    command = host_command(["edgeprof", "run", file_argument(file.name)])
    unmeasured = f"The model was not run, so there are no times. Measure it with `{command}`."
    inputs = folded_shapes(
        (name, "×".join(map(str, shape))) for name, shape in model.inputs.items()
    )
    name = Path(file.name).name
    manifest = Manifest(
        label=file.label,
        format=format,
        basis="estimated",
        model=ModelInfo(name=name, path=file.name, sha256=sha256, size_bytes=size_bytes),
        attributes={"inputs": ", ".join(inputs)},
        notes=(Note("model-only", unmeasured), *model.notes),
    )
    capture = Capture(manifest, operators=Table(Operator, model.operators))
    facts = _weights(model) | Facts(live=model.live)
    return with_facts(with_placements(capture, model.placements), facts)


def _weights(model: "Described") -> Facts:
    """The stored bytes, and those of each type whose layers add up to more since they share."""
    if model.weight_bytes is None:
        return Facts()
    added: Counter[str] = Counter()
    for operator in model.operators:
        added[operator.type or ""] += model.placements[operator.id].work.weight_bytes or 0
    stored = {type_: model.weight_bytes.get(type_, 0) for type_ in added}
    differing = {type_: size for type_, size in stored.items() if size != added[type_]}
    return Facts(weight_bytes=sum(stored.values()), type_weight_bytes=differing)
