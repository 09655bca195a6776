"""Operator times from Arm's emulation layer, which runs each TOSA operator as a shader."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from edgeprof.capture import Capture, Manifest, Metric, Note, Operator, Run, Source, Table
from edgeprof.errors import InputError
from edgeprof.graphs.vgf import engines
from edgeprof.graphs.vgf.model import Graph, ModelSegment, VgfModel
from edgeprof.graphs.vgf.rows import OperatorRows
from edgeprof.graphs.vgf.tosa import TosaOperator
from edgeprof.readers.nx.runner_times import Milliseconds, Timestamps, time_cost
from edgeprof.readers.source import InputFile

COST_METHOD = "time under Arm's emulation layer"
EMULATED = Note(
    "emulated",
    "Arm's emulation layer ran each operator as a shader. These times say nothing of NX's speed, "
    "nor of which operators are slow on it.",
    headline=True,
)
_NO_MODEL = Note("nx-no-model", "Pass the VGF with --model to see the operators' names and work.")


class _Sample(Struct):
    submission: int
    pipeline_index: int  # The operator's position in its graph.
    operator_name: str  # Only its type.
    time_ms: Milliseconds
    cycle_count_before: int = -1


class _Dump(Struct):
    samples: list[_Sample]


def emulated_capture(
    manifest: Manifest,
    files: Sequence[InputFile],
    timestamps: Timestamps | None,
    model: VgfModel | None,
) -> Capture:
    """`files` are one for each graph pipeline, in order."""
    pipelines = [_samples(file) for file in files]
    every_sample = [sample for samples in pipelines for sample in samples]
    rows = OperatorRows()
    if timestamps and not all(timestamps.at(s.cycle_count_before) for s in every_sample):
        timestamps = None
        message = "The timestamps are of another run than the operator times, and were left out."
        rows.notes.append(Note("nx-dumps-unrelated", message))
    submissions = {key: run for run, key in enumerate(sorted({s.submission for s in every_sample}))}
    unused = model.graph_segments if model else []
    metrics: list[Metric] = []
    covered = set()
    for number, samples in enumerate(pipelines):
        places = [timestamps.at(s.cycle_count_before) if timestamps else None for s in samples]
        covered |= {place[0].name for place in places if place}
        segment = places[0][0].segment if places[0] else f"pipeline {number}"
        operators = _add_operators(rows, samples, unused, segment)
        for sample, place in zip(samples, places, strict=True):
            run = place[1] if place else submissions[sample.submission]
            metrics.append(time_cost(sample.time_ms * 1e6, operators[sample.pipeline_index], run))
    if model and not rows.sources:
        raise InputError(
            f"{model.info.path} is not the model of {files[0].name}: their operators differ",
            hint="pass the model that was run, or leave out --model",
        )
    if timestamps:
        metrics += timestamps.segment_costs(rows, engines.EMULATION, without=covered)
        runs = timestamps.run_rows("profiled")
    else:
        runs = [Run(id=run, phase="profiled") for run in submissions.values()]
    notes = (*manifest.notes, EMULATED, *rows.notes, *(() if model else (_NO_MODEL,)))
    manifest = msgspec.structs.replace(
        manifest,
        basis="emulated",
        cost_method=COST_METHOD,
        model=model.info if model else None,
        notes=tuple(dict.fromkeys(notes)),
    )
    return Capture(
        manifest,
        runs=Table(Run, runs),
        operators=Table(Operator, rows.operators),
        sources=Table(Source, rows.sources),
        metrics=Table(Metric, metrics),
    )


def _samples(file: InputFile) -> list[_Sample]:
    samples = file.convert(file.json(), _Dump).samples
    if not samples:
        raise InputError(
            f"{file.name} holds no operator times", hint="run again with VMEL_GRAPH_PROFILING=1"
        )
    by_submission = defaultdict(set)
    for sample in samples:
        by_submission[sample.submission].add((sample.pipeline_index, sample.operator_name))
    if len({frozenset(operators) for operators in by_submission.values()}) > 1:
        raise InputError(
            f"the runs in {file.name} do not all have the same operators",
            hint="pass the file as the emulation layer wrote it",
        )
    return samples


def _add_operators(
    rows: OperatorRows, samples: list[_Sample], unused: list[ModelSegment], segment: str
) -> dict[int, int]:
    """Gives each position's operator. The first of `unused` that fits names them, and is taken."""
    types = dict(sorted((sample.pipeline_index, sample.operator_name) for sample in samples))
    for part in unused:
        if part.graph and (aligned := _aligned(list(types.values()), part.graph)):
            unused.remove(part)
            rows.start_graph(part.graph)
            added = _add_named(rows, aligned, part.segment.name)
            return dict(zip(types, added, strict=True))
    return {
        index: rows.add(name=f"{name} {position}", type=name, **_place(segment, position))
        for position, (index, name) in enumerate(types.items())
    }


def _add_named(rows: OperatorRows, aligned: list[TosaOperator | None], segment: str) -> list[int]:
    added_cast = {"name": "added CAST", "type": "CAST", "role": "overhead", "overhead": "cast"}
    return [
        rows.add_group([operator], **_place(segment, position))
        if operator
        else rows.add(**added_cast, **_place(segment, position))
        for position, operator in enumerate(aligned)
    ]


def _place(segment: str, position: int) -> dict[str, Any]:
    return {"engine": engines.EMULATION, "index": position, "attributes": {"segment": segment}}


def _aligned(types: list[str], graph: Graph) -> list[TosaOperator | None] | None:
    """The graph's operators in the layer's order, with None for a CAST that the layer added."""
    waiting = list(reversed(graph))
    aligned: list[TosaOperator | None] = []
    for type_name in types:
        if waiting and waiting[-1].type == type_name:
            aligned.append(waiting.pop())
        elif type_name == "CAST":
            aligned.append(None)
        else:
            return None
    return None if waiting else aligned
