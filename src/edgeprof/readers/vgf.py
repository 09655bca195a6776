"""A VGF model, shown for its structure and its work. Nothing in it has a cost."""

from edgeprof.capture import Capture, Manifest, Note, Operator, Source, Table
from edgeprof.capture.facts import Facts
from edgeprof.capture.model import with_facts
from edgeprof.graphs.vgf.container import MAGICS, Binding, Container, element_type
from edgeprof.graphs.vgf.model import VgfModel, parse_model
from edgeprof.graphs.vgf.rows import OperatorRows
from edgeprof.graphs.vgf.tosa import total
from edgeprof.readers.base import Reader, ReadOptions
from edgeprof.readers.source import InputFile

FORMAT = "vgf"


def read(file: InputFile, read_options: ReadOptions) -> list[Capture]:
    model = parse_model(file.read_bytes(), file.name)
    rows = OperatorRows()
    for part in model.segments:
        attributes = {"segment": part.segment.name}
        if not part.segment.is_graph:
            rows.add_shader(part.segment.name)
        elif part.graph is None:
            rows.add(name=part.segment.name, type="GRAPH", partition=True, attributes=attributes)
            message = f"The operators of {part.segment.name} are unknown: {part.problem}."
            rows.notes.append(Note("vgf-graph-unreadable", message, headline=True))
        else:
            rows.start_graph(part.graph)
            for operator in part.graph:
                result = {"result_type": operator.outputs[0].type} if operator.outputs else {}
                rows.add_group([operator], index=operator.id, attributes=attributes | result)
    container = model.container
    unmeasured = (
        f"The model was not run, so there are no times. Measure it with `edgeprof run {file.name}`."
    )
    manifest = Manifest(
        label=file.label,
        format=FORMAT,
        basis="estimated",
        model=model.info,
        attributes={
            "vgf_version": ".".join(map(str, container.version)),
            "segments": ", ".join(segment.name for segment in container.segments),
            "inputs": _tensors(container, container.inputs),
            "outputs": _tensors(container, container.outputs),
        },
        notes=(Note("model-only", unmeasured), *dict.fromkeys(rows.notes)),
    )
    operators, sources = Table(Operator, rows.operators), Table(Source, rows.sources)
    capture = Capture(manifest, operators=operators, sources=sources)
    return [with_facts(capture, Facts(weight_bytes=_weight_bytes(model)))]


def _weight_bytes(model: VgfModel) -> int:
    """Counts once what several operators share, and also the small tensors kept in the SPIR-V."""
    constants = {
        (place, tensor.id): tensor.size_bytes
        for place, part in enumerate(model.segments)
        for operator in part.graph or ()
        for tensor in operator.inputs
        if tensor.constant
    }
    return total(constants.values()) or sum(c.size_bytes for c in model.container.constants)


def _tensors(container: Container, bindings: tuple[Binding, ...]) -> str:
    resources = ((binding.name, container.resources[binding.resource]) for binding in bindings)
    return ", ".join(
        f"{name} {element_type(resource.vk_format)} {'×'.join(map(str, resource.shape))}"
        for name, resource in resources
    )


READERS = (Reader(FORMAT, "VGF models", lambda file: file.head.startswith(MAGICS), read, order=10),)
