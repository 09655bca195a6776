"""Completes the capture of all rounds with what was learnt of the runtime, settings and graph."""

import io
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from edgeprof.capture import Capture, Note, Operator, Source
from edgeprof.capture.facts import Facts
from edgeprof.capture.manifest import SettingCheck, SkippedWork, Workload
from edgeprof.capture.model import with_checks, with_facts, with_manifest, with_notes
from edgeprof.capture.table import groups
from edgeprof.readers.ort_profile.events import Damage, event_batches, sessions
from edgeprof.readers.ort_profile.operators import tensors
from edgeprof.runtimes.base import file_stamp
from edgeprof.runtimes.driven.binaries import contains
from edgeprof.runtimes.driven.runtime import with_setup
from edgeprof.runtimes.onnxruntime import kleidiai
from edgeprof.runtimes.onnxruntime.builds import BACKEND
from edgeprof.runtimes.onnxruntime.kleidiai import verify_kleidiai
from edgeprof.runtimes.onnxruntime.memory import ProfiledMemory
from edgeprof.runtimes.onnxruntime.model_files import ModelFiles
from edgeprof.runtimes.onnxruntime.process import DWARFS_A_WAKE_UP_US, OrtDeployment
from edgeprof.runtimes.onnxruntime.settings import CONFIG, STOP_SPINNING

if TYPE_CHECKING:
    from edgeprof.graphs.onnx.walk import NodePath, Seen
    from edgeprof.graphs.onnx.weights import Weights

_Outputs = tuple[tuple[str, tuple[int, ...]], ...]
_MOST_PROFILES = 2  # Each goes through all the inputs.


def complete_capture(
    capture: Capture,
    deployment: OrtDeployment,
    files: ModelFiles,
    notes: Sequence[Note],
    *,
    is_program: bool = False,
) -> Capture:
    launch, observed = deployment.launch, deployment.observed
    providers = observed.providers or tuple(filter(None, [observed.provider]))
    capture = with_setup(capture, deployment, BACKEND.name, providers)
    capture = with_notes(capture, *_spinning_notes(capture, deployment), *notes)
    if observed.optimized:
        raw = {**capture.raw, "optimized.onnx": observed.optimized.read_bytes}
        capture = replace(capture, raw=raw)
    memory = ProfiledMemory.of(capture)
    capture = _with_graph_facts(capture, deployment, files, memory)
    capture = with_facts(capture, Facts(arena=memory.arena()))
    checks = memory.setting_checks(deployment.settings, observed.version, is_program)
    capture = with_checks(capture, *checks)
    package = observed.package if deployment.target.is_local else None
    library = launch.library or _library_in(package)
    return verify_kleidiai(with_checks(capture, *_setting_checks(deployment, library)), library)


def _library_in(package: Path | None) -> Path | None:
    return next(package.glob("capi/onnxruntime_pybind11_state*"), None) if package else None


def _setting_checks(deployment: OrtDeployment, library: Path | None) -> Iterator[SettingCheck]:
    for key in CONFIG.by_name(deployment.variant.settings):
        if key != kleidiai.CONFIG_KEY and not _names_key(library, key):
            message = (
                f"ONNX Runtime ignores a config key that it does not know, and {key} was not "
                "found in its library. Check the spelling, and that this release has it."
            )
            yield SettingCheck(f"config.{key}", "unverified", "config-unverified", message)
    if deployment.is_ort_format and "optimize" in deployment.variant.settings:
        message = "A .ort file was optimised when it was made, so optimize= may change nothing."
        yield SettingCheck("optimize", "unverified", "already-optimized", message)


def _names_key(library: Path | None, key: str) -> bool:
    """A key that is not found may still be known: a compiler can store a short text in pieces."""
    if library is None or not library.is_file() or not library.stat().st_size:
        return False
    return contains(library, b"\0" + key.encode(errors="replace") + b"\0")


def _spinning_notes(capture: Capture, deployment: OrtDeployment) -> Iterator[Note]:
    if deployment.observed.stayed_busy:
        outcome = (
            "It may have slowed the other variants. Use fewer threads, turn off the provider's "
            "polling, or run each variant by itself."
            if deployment.observed.disturbs_others
            else "From the next load on, its threads were told to sleep after each run, and did. "
            "Waking them can add tens of µs to a run."
        )
        yield Note(
            "threads-stayed-busy",
            f"A thread of this variant was still running seconds after its last run. {outcome}",
            headline=True,
        )
    has_pool = (deployment.observed.threads or deployment.threads) != 1
    durations_ns = capture.runs.column("duration_ns")
    is_short = any(ns and ns < 1000 * DWARFS_A_WAKE_UP_US for ns in durations_ns)
    is_stopped = deployment.is_sampled and STOP_SPINNING not in deployment.settings.config
    if is_stopped and has_pool and is_short:
        yield Note(
            "threads-woken",
            "So that CPU counters cover only the runs, threads sleep after every profiled run. "
            "Waking them can add tens of µs to the first layers. The latency is not affected.",
        )


def _with_graph_facts(
    capture: Capture, deployment: OrtDeployment, files: ModelFiles, memory: ProfiledMemory
) -> Capture:
    model = files.graph if files.signature and file_stamp(files.graph) == files.stamp else None
    if capture.operators:
        capture = _with_layers(capture, deployment, model, memory)
    if model is None:
        return capture
    try:
        weights = _weights(model.absolute(), tuple(map(file_stamp, files.files.values())))
        is_folded = deployment.settings.optimize != "none"
        workload = Workload(
            weights_sha256=weights.sha256,
            subnormal=weights.subnormal_folded if is_folded else weights.subnormal,
        )
        capture = with_manifest(capture, workload=workload)
        first = deployment.input_sets[0]
        skipped = find_skipped_work(capture, model, first.tensors, first.facts.generated)
        return with_manifest(capture, workload=msgspec.structs.replace(workload, skipped=skipped))
    except Exception as error:  # A model that ran has been measured, however odd its file is.
        message = f"The check for subnormal weights and skipped work did not finish: {error!r}."
        return with_notes(capture, Note("model-unchecked", message))


@lru_cache(maxsize=16)
def _weights(model: Path, stamps: object) -> "Weights":
    """Read once for all variants and checkpoints, while the files' `stamps` stay the same."""
    from edgeprof.graphs.onnx.weights import read_weights

    return read_weights(model)


def _with_layers(
    capture: Capture, deployment: OrtDeployment, model: Path | None, memory: ProfiledMemory
) -> Capture:
    from edgeprof.graphs.onnx.attach import attach_sources

    return attach_sources(
        capture,
        model,
        deployment.observed.optimized,
        input_shapes=deployment.input_shapes,
        partitions=deployment.observed.partitions,
        check=False,
        run=memory.largest_run(),
    )


def find_skipped_work(
    capture: Capture, model: Path, inputs: Mapping[str, object], generated: Sequence[str]
) -> SkippedWork | None:
    """Tells whether generated inputs left work undone. `inputs` is one set that it ran on."""
    if not generated or _ran_everything(capture):
        return None
    from onnx.inliner import inline_local_functions

    from edgeprof.graphs.onnx.graph import graph_of, load_model
    from edgeprof.graphs.onnx.skipped import skipped_work

    proto = load_model(model)
    graph = graph_of(inline_local_functions(proto) if proto.functions else proto, str(model))
    arrays = {name: values for name, values in inputs.items() if isinstance(values, np.ndarray)}
    return skipped_work(graph, arrays, generated, _seen(capture), _empty_outputs(capture))


def _ran_everything(capture: Capture) -> bool:
    """Most profiles show so at a glance, which saves reading the model again."""
    return bool(capture.operators) and not any(
        operator.type in ("If", "Loop", "NonMaxSuppression", "NonZero", "Compress", "TopK")
        or operator.output_shapes is None
        or any(0 in shape for shape in operator.output_shapes)
        for operator in capture.operators
    )


def _empty_outputs(capture: Capture) -> list[str]:
    votes: Counter[str] = Counter()
    for output in capture.outputs:
        votes[output.name] += 1 if 0 in output.shape else -1
    return [name for name, lead in votes.items() if lead >= 0]


def _seen(capture: Capture) -> "dict[NodePath, Seen]":
    from edgeprof.graphs.onnx.walk import Seen

    if not capture.spans:
        return {}
    calls = _median_calls(capture)
    inner_calls: Counter[int | None] = Counter()
    for operator in capture.operators:
        inner_calls[operator.parent] = max(inner_calls[operator.parent], calls[operator.id])
    time_ns = np.bincount(
        capture.spans.column("operator"), capture.spans.column("self_ns"), len(capture.operators)
    )
    shares = time_ns / max(time_ns.sum(), 1)
    sources = defaultdict(list)
    for source in capture.sources:
        sources[source.operator].append(source)
    varies = any(operator.output_shapes is None for operator in capture.operators)
    median_outputs = _median_outputs(capture) if varies else {}
    paths: dict[int | None, NodePath] = {None: ()}
    seen: dict[NodePath, Seen] = {}
    for op in capture.operators:
        held = sources[op.id] or [Source(operator=op.id, name=op.name, type=op.type)]
        paths[op.id] = (*paths[op.parent], held[0].name)
        outputs = _outputs(op) or median_outputs.get((op.name, op.type), ())
        for source in held:
            path = (*paths[op.parent], source.name)
            is_own = source is held[0] and (op.type or "").endswith(source.type or "")
            if path not in seen or is_own:
                seen[path] = Seen(
                    calls=calls[op.id],
                    inner_calls=inner_calls[op.id] if is_own else None,
                    outputs=outputs if is_own else (),
                    shapes_vary=op.output_shapes is None,
                    time_share=float(shares[op.id]) / len(held),
                )
    return seen


def _outputs(operator: Operator) -> _Outputs:
    return tuple(zip(operator.output_types or (), operator.output_shapes or (), strict=False))


def _median_calls(capture: Capture) -> Counter[int]:
    """How often each operator ran in its median run."""
    runs = capture.spans.column("run")
    run_count = len(np.unique(runs))
    medians: Counter[int] = Counter()
    for (operator,), rows in groups(capture.spans.column("operator").tolist()).items():
        counts = np.unique(runs[rows], return_counts=True)[1].tolist()
        medians[operator] = statistics.median_high(counts + [0] * (run_count - len(counts)))
    return medians


def _median_outputs(capture: Capture) -> dict[tuple[str, str | None], _Outputs]:
    """By name and type. The tables hold no shapes that vary, so this reads the profiles."""
    profiles = (read for name, read in capture.raw.items() if name.endswith("/profile.json"))
    found: dict[tuple[str, str | None], Counter[_Outputs]] = defaultdict(Counter)
    for read in islice(profiles, _MOST_PROFILES):
        for session in sessions(event_batches(io.BytesIO(read()), Damage())):
            counts = Counter(map(int, session.executions[::4]))
            for id_, kernel in enumerate(session.kernels):
                types, shapes = tensors(kernel.outputs)
                outputs = tuple(zip(types or (), shapes or (), strict=True))
                found[kernel.name, kernel.type][outputs] += counts[id_]
    # Shapes that differ in one size sort by it.
    return {
        key: sorted(counts.elements())[(counts.total() - 1) // 2] for key, counts in found.items()
    }
