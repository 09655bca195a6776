"""Gives a LiteRT profile the layers of the user's model, and says how the model was divided."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import msgspec

from edgeprof import units
from edgeprof.capture import Capture, Note, Operator, Table
from edgeprof.capture.facts import Facts, KleidiAIKernels
from edgeprof.capture.model import with_facts, with_manifest, with_notes
from edgeprof.capture.shapes import Inputs, common_inputs, several_shapes, with_shapes
from edgeprof.errors import InputError
from edgeprof.graphs.onnx.placement import Placement, with_placements
from edgeprof.graphs.tflite import xnnpack
from edgeprof.graphs.tflite.live import live_in_run
from edgeprof.graphs.tflite.model import Node, read_model
from edgeprof.graphs.tflite.placing import BUILT_IN, XNNPACK, Placed, is_compiled, place_all

__all__ = ["BUILT_IN", "XNNPACK", "attach_sources", "attach_to_log"]

_NAMED_NODES = 6
_MOST_LOST_SHARE = 0.25  # Of the operators' time, to rounding.
_LISTED_PARTITIONS = 20


def attach_sources(
    capture: Capture,
    model: Path,
    *,
    signature: str,
    input_shapes: Mapping[str, Inputs] | None,
    check: bool = False,
) -> Capture:
    """Fills in the operators' names, roles and work, and the `sources` table.

    `input_shapes` has those of each set of inputs, by the `shapes` of its runs and then by the
    signature's names. Without them, free dimensions are unknown.
    With `check`, a model that is not the profile's raises `InputError`.
    """
    if not capture.operators:
        return capture
    parsed = read_model(model)
    entry = parsed.signature(signature)
    sets = input_shapes or {}

    def placed_on(inputs: Inputs) -> list[Placed]:
        given = {
            port.index: tuple(inputs[port.name]) for port in entry.inputs if port.name in inputs
        }
        return place_all(capture, parsed, entry.subgraph, given)

    placed = placed_on(common_inputs(capture, sets))
    if check and (not placed or any(each.is_foreign for each in placed)):
        raise InputError(
            f"{model} is not the model of this profile: its nodes are not those that ran",
            hint="give the file that was profiled with --model",
        )
    by_shapes = {
        shapes: list(_with_layers(capture, placed_on(sets[shapes])).operators)
        for shapes in several_shapes(capture)
        if shapes in sets
    }
    return with_shapes(_applied(capture, placed, entry.subgraph), by_shapes)


def attach_to_log(capture: Capture, model: Path) -> Capture:
    """The same for a log of benchmark_model, which adds up steps of one name and number.

    So it serves only for a model of one subgraph, of which XNNPACK has one partition at most.
    """
    parsed, operators, steps = read_model(model), [], []
    for operator in capture.operators:
        number = operator.name.rpartition(":")[2]
        attributes, index = {"subgraph": "0"}, int(number) if number.isdecimal() else None
        if xnnpack.is_step(operator.type or ""):
            attributes["partition"] = "steps"
            steps.append(index)
        elif operator.partition:
            attributes["partition"] = str(operator.id)
        elif operator.engine != BUILT_IN or index is None:
            attributes = {}
        changes = {"attributes": operator.attributes | attributes, "index": index}
        engine = XNNPACK if attributes.get("partition") == "steps" else operator.engine
        operators.append(msgspec.structs.replace(operator, engine=engine, **changes))
    marked = replace(capture, operators=Table(Operator, operators))
    if len(parsed.subgraphs) == 1 and steps == list(range(len(steps))):
        placed = place_all(marked, parsed, 0, {})
        if placed and not any(each.is_foreign or each.silent for each in placed):
            return _applied(marked, placed, 0)
    message = (
        f"{model.name} was not used: it is not the model of this log, or the log mixes the steps "
        "of several partitions or subgraphs. `edgeprof run` keeps those apart."
    )
    return with_notes(capture, Note("model-unused", message))


def _with_layers(capture: Capture, placed: Sequence[Placed]) -> Capture:
    fields = {id_: own for each in placed for id_, own in each.fields.items()}
    operators = [msgspec.structs.replace(op, **fields.get(op.id, {})) for op in capture.operators]
    placements = {op.id: Placement(overhead=op.overhead) for op in operators}
    for each in placed:
        placements |= each.placements
    return with_placements(replace(capture, operators=Table(Operator, operators)), placements)


def _applied(capture: Capture, placed: Sequence[Placed], entry: int) -> Capture:
    capture = _with_layers(capture, placed)
    known = [(own, nodes) for each in placed for own, nodes in each.partitions if nodes]
    attributes = {
        f"partition {number}": f"{own[0].engine}, nodes {_ranges(nodes)}"
        + (f" of subgraph {nodes[0].subgraph}" if nodes[0].subgraph else "")
        for number, (own, nodes) in enumerate(known[:_LISTED_PARTITIONS], 1)
    }
    capture = with_manifest(capture, attributes=capture.manifest.attributes | attributes)
    capture = with_notes(capture, *_notes(placed), *_coarse_times(capture))
    live = next((live_in_run(each) for each in placed if each.layers.graph.index == entry), None)
    return _with_kleidiai(with_facts(capture, Facts(layers_from="graphs", live=live)))


def _ranges(nodes: Sequence[Node]) -> str:
    """`0–12, 15`"""
    numbers = enumerate(sorted(node.index for node in nodes))
    runs = ([n for _, n in run] for _, run in groupby(numbers, lambda at: at[1] - at[0]))
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _notes(placed: Sequence[Placed]) -> Iterator[Note]:
    engines = Counter(own[0].engine for each in placed for own, _ in each.partitions)
    left: dict[str, list[str]] = {XNNPACK: [], "LiteRT's built-in kernels": []}
    for each in placed:
        parts = (nodes or () for own, nodes in each.partitions if own[0].engine == XNNPACK)
        on_xnnpack = [node for nodes in parts for node in nodes] if len(engines) > 1 else []
        for names, nodes in zip(left.values(), (on_xnnpack, each.built_in.values()), strict=True):
            names += [
                f"{each.layers.short_name(node)} ({node.type})"
                for node in nodes
                if not (each.layers.prepares_weight(node) or is_compiled(node.type) or node.calls)
            ]
    if engines and any(left.values()):
        taken = (
            f"{units.plural(n, 'partition')} on {e or 'a delegate'}" for e, n in engines.items()
        )
        sentences = [f"The model ran as {' and '.join(taken)}."]
        for engine, names in left.items():
            more = f", and {len(names) - _NAMED_NODES} more" if len(names) > _NAMED_NODES else ""
            listed = f"{engine}: {', '.join(names[:_NAMED_NODES])}{more}"
            sentences += [f"{units.plural(len(names), 'node')} fell back to {listed}."] * bool(
                names
            )
        yield Note("not-delegated", " ".join(sentences))
    if unseen := sum(bool(each.layers.macs(node)) for each in placed for node in each.silent):
        yield Note(
            "steps-missing",
            f"A delegate ran {units.plural(unseen, 'layer')} and gave LiteRT's profiler no time "
            "for them, so the operators' costs leave them out.",
            headline=True,
            affects=("operators",),
        )


def _coarse_times(capture: Capture) -> Iterator[Note]:
    """XNNPACK rounds each step's time down to a microsecond, so it loses half of one on average."""
    is_step = (capture.operators.column("engine") == XNNPACK)[capture.spans.column("operator")]
    lost_ns, counted_ns = 500 * is_step.sum(), capture.spans.column("self_ns").sum()
    if lost_ns > _MOST_LOST_SHARE * (counted_ns + lost_ns):
        yield Note(
            "steps-too-short",
            "XNNPACK rounds the time of each step down to a microsecond, and this model's steps "
            "take about that or less. So the operators' costs are too low; the latency is right.",
            headline=True,
            affects=("operators",),
        )


def _with_kleidiai(capture: Capture) -> Capture:
    """XNNPACK's step names tell whether KleidiAI ran, and the processor with which extension."""
    steps = (op.type or "" for op in capture.operators if op.engine == XNNPACK)
    heavy = list(filter(xnnpack.is_heavy, steps))
    taken = list(filter(xnnpack.uses_kleidiai, heavy))
    runtime, device = capture.manifest.runtime, capture.manifest.device
    details = runtime.details if runtime else {}
    architecture = details.get("architecture", device.architecture if device else None)
    if not taken and not (heavy and architecture == "aarch64"):
        return capture
    features = details.get("cpu_features", "").split() or (device.features if device else ())
    # The kernels for blockwise weights are Neon ones on every processor.
    prefers_sme = {"sme", "sme2"}.intersection(features) and any("QB4W" not in n for n in taken)
    kernels: KleidiAIKernels = "neon" if taken else "none"
    if prefers_sme or any(map(xnnpack.needs_sme, taken)):
        kernels = "sme2" if "sme2" in features else "sme"
    capture = with_facts(capture, Facts(kleidiai=kernels))
    if not taken:
        return capture
    message = (
        f"KleidiAI's {'Neon' if kernels == 'neon' else kernels.upper()} kernels ran {len(taken)} "
        f"of the {len(heavy)} convolutions and matrix products in XNNPACK."
    )
    return with_notes(capture, Note("kleidiai-ran", message))
