"""From a capture to its summary."""

from array import array
from collections.abc import Iterator

import msgspec
import numpy as np

from edgeprof.analysis import doubts, findings, latency, operators, telemetry
from edgeprof.analysis.blocks import by_block
from edgeprof.analysis.costs import Costs, mean_run_us, operator_costs
from edgeprof.analysis.counted_runs import CountedRuns, counted_runs
from edgeprof.analysis.generation import Steps, realtime_of, summarize_generation, those_run
from edgeprof.analysis.memory import with_memory
from edgeprof.analysis.next_step import next_step
from edgeprof.analysis.results.summary import Figure, Latency, ShapeSummary, Summary
from edgeprof.analysis.sampling import summarize_sampling
from edgeprof.analysis.work import as_run, model_work
from edgeprof.capture import Capture, Note
from edgeprof.capture.memory import MEMORY_PREFIX
from edgeprof.capture.samples import PMU_PREFIX

_SHOWN_ELSEWHERE = ("cost", "runs", "load_time", "first_run", "peak_memory", "wall_time")
_AT_ONCE = "concurrent-requests"
_ONE_AT_A_TIME = {
    "openvino": "run benchmark_app with -hint latency",
    "trtexec": "run trtexec with one stream",
    "onnxruntime-perf-test": "run onnxruntime_perf_test without -c",
}
# A profile may have a new shape in every run.
_MOST_OPERATOR_ROWS_IN_SHAPES = 2_000_000


def summarize(capture: Capture, warmup: int | None = None) -> Summary:
    manifest = capture.manifest
    counted = counted_runs(capture, warmup)
    costs = operator_costs(capture, counted.profiled)
    figures = _figures_by_operator(capture, counted)
    stated = latency.stated_figures(capture)
    runs, latency_figures = latency.summarize_latency(capture, counted)
    total, remainder, profiled_run_us = _totals(capture, counted, costs)
    listed = operators.operator_costs_listed(
        as_run(capture, counted.profiled), costs, profiled_run_us, figures
    )
    steps = Steps(capture, warmup)
    listed = those_run(listed) if steps.counted else listed
    realtime = realtime_of(steps, latency.latency_runs(capture, counted))
    ranked = () if costs.queueing else listed  # Totals by kind would leave the queued work out.
    shapes = _in_given_order(capture, counted.shapes(capture))
    functions, sampling = summarize_sampling(capture)
    peaks = [round(metric.value) for metric in stated.get("peak_memory", ())]
    calls_per_run = None if costs.calls is None else float(costs.calls.sum())
    summary = Summary(
        label=manifest.label,
        format=manifest.format,
        basis=manifest.basis,
        model=manifest.model,
        runtime=manifest.runtime,
        device=manifest.device,
        settings=manifest.settings,
        tags=manifest.tags,
        attributes=manifest.attributes,
        layers_from=manifest.facts.layers_from,
        recorded_utc=manifest.recorded_utc,
        input_shapes=(shapes[0] or None) if len(shapes) == 1 else None,
        output_shapes=_output_shapes(capture, shapes),
        runs=runs,
        latency=latency_figures,
        realtime_factor=realtime.factor if realtime else None,
        realtime=realtime,
        generation=summarize_generation(steps, listed),
        load_us=latency.typical_us(stated, "load_time"),
        first_run_us=latency.first_run_us(capture, counted, stated),
        peak_memory_bytes=max(peaks, default=None),
        profiler_overhead=latency.profiler_overhead(capture, counted, calls_per_run)
        if listed
        else None,
        unit=costs.unit,
        total=total,
        remainder=remainder,
        profiled_run_us=profiled_run_us,
        overlapping=manifest.overlapping,
        queueing=costs.queueing,
        breakdown=operators.breakdown(listed, costs.queueing, remainder, profiled_run_us),
        matched_share=operators.matched_share(ranked),
        operators=listed,
        types=operators.by_type(ranked),
        categories=operators.by_category(ranked),
        engines=operators.by_engine(listed, costs.queueing),
        overheads=operators.by_overhead(ranked),
        modules=operators.by_module(ranked),
        blocks=by_block(ranked),
        work=model_work(listed, manifest.facts, total if costs.unit == "us" else None),
        shapes=tuple(_of_each_shape(capture, counted, shapes)),
        metrics=figures.get(None, ()),
        counters=telemetry.summarize_counters(capture),
        events=telemetry.summarize_events(capture),
        telemetry=telemetry.summarize_telemetry(capture),
        functions=functions,
        sampling=sampling,
        notes=(
            # A stored note of this code says that the costs are the host's times.
            *(note for note in manifest.notes if note.code != "host-side-times"),
            *_notes_on_device(capture, costs),
            *_notes(capture, counted, latency_figures, shapes, warmup),
            *_notes_on_steps(steps),
        ),
    )
    summary = with_memory(capture, summary)
    summary = msgspec.structs.replace(summary, doubts=doubts.of_capture(capture, summary))
    return msgspec.structs.replace(
        summary,
        findings=findings.of_capture(capture, summary),
        next_step=next_step(capture, summary),
    )


def _files_by_shapes(capture: Capture) -> dict[str, tuple[str, ...]]:
    inputs = capture.manifest.inputs
    return {each.shapes: each.files for each in inputs.sets} if inputs else {}


def _in_given_order(capture: Capture, shapes: list[str]) -> list[str]:
    places = {each: place for place, each in enumerate(_files_by_shapes(capture))}
    return sorted(shapes, key=lambda each: places.get(each, len(places)))


def _output_shapes(capture: Capture, shapes: list[str]) -> dict[str, tuple[int, ...]] | None:
    """The first of each name, on the first input shapes that have a latency if those were kept."""
    outputs = capture.outputs
    rows = list(zip(*map(outputs.column, ("shapes", "name", "shape")), strict=True))
    found: dict[str, tuple[int, ...]] = {}
    for _, name, shape in [row for row in rows if row[0] in shapes[:1]] or rows:
        found.setdefault(name, shape)
    return found or None


def _figures_by_operator(
    capture: Capture, counted: CountedRuns
) -> dict[int | None, tuple[Figure, ...]]:
    """The means of the metrics that have no special place. Under None, the whole capture's."""
    warmup = {*counted.timed_warmup.tolist(), *counted.profiled_warmup.tolist()}
    columns = (
        capture.metrics.column(name) for name in ("operator", "name", "unit", "run", "value")
    )
    values: dict[tuple[int | None, str, str], array[float]] = {}
    for operator, name, unit, run, value in zip(*columns, strict=True):
        if run not in warmup:
            values.setdefault((operator, name, unit), array("d")).append(value)
    figures: dict[int | None, list[Figure]] = {}
    for (operator, name, unit), own in values.items():
        if name not in _SHOWN_ELSEWHERE and not name.startswith(
            ("latency.", PMU_PREFIX, MEMORY_PREFIX)
        ):
            low, high = (float(min(own)), float(max(own))) if len(own) > 1 else (None, None)
            figure = Figure(name=name, value=float(np.mean(own)), unit=unit, min=low, max=high)
            figures.setdefault(operator, []).append(figure)
    return {operator: tuple(own) for operator, own in figures.items()}


def _totals(
    capture: Capture, counted: CountedRuns, costs: Costs
) -> tuple[float | None, float | None, float | None]:
    """The operators' total, the remainder, and the mean profiled run that they add up to."""
    total = operators.total_cost(costs)
    run_us = mean_run_us(capture, counted.profiled)
    if run_us is None:
        return total, None, None
    adds_up = costs.unit == "us" and costs.per_run and not capture.manifest.overlapping
    if total is None or not adds_up or total > run_us * (1 + 1e-9):
        return total, None, run_us
    return total, max(run_us - total, 0.0), run_us


def _of_each_shape(
    capture: Capture, counted: CountedRuns, all_shapes: list[str]
) -> Iterator[ShapeSummary]:
    if len(all_shapes) < 2:
        return
    for shapes in all_shapes[: _shape_limit(capture)]:
        alike = counted.of_shapes(capture, shapes)
        costs = operator_costs(capture, alike.profiled)
        runs, latency_figures = latency.summarize_latency(capture, alike)
        total, remainder, profiled_run_us = _totals(capture, alike, costs)
        listed = operators.operator_costs_listed(
            as_run(capture, alike.profiled), costs, profiled_run_us, {}
        )
        yield ShapeSummary(
            shapes=shapes,
            files=_files_by_shapes(capture).get(shapes, ()),
            runs=runs,
            latency=latency_figures,
            total=total,
            remainder=remainder,
            profiled_run_us=profiled_run_us,
            operators=listed,
            types=() if costs.queueing else operators.by_type(listed),
            work=model_work(listed, capture.manifest.facts, total if costs.unit == "us" else None),
        )


def _shape_limit(capture: Capture) -> int:
    return max(2, min(2000, _MOST_OPERATOR_ROWS_IN_SHAPES // max(len(capture.operators), 1)))


def _notes_on_device(capture: Capture, costs: Costs) -> Iterator[Note]:
    engines = " and ".join(costs.queueing)
    if costs.replayed:
        message = (
            f"{engines} replays a recorded graph, so the runs time no operator. For operator "
            "costs, profile without graph capture."
        )
        yield Note("host-side-times", message, headline=True)
    elif engines:
        message = (
            f"{engines} only queues work, and the profile lacks the device's own times, so the "
            "cost of its operators is unknown."
        )
        yield Note("host-side-times", message, headline=True)
    elif timed := " and ".join(capture.manifest.engines.device_timed):
        yield Note(
            "device-times",
            f"The costs on {timed} are its kernels' times on the device. An operator with no "
            "kernel, such as a reshape or an untimed copy, has no cost.",
        )


def _notes_on_steps(steps: Steps) -> Iterator[Note]:
    was_cold = not steps.capture.manifest.warmup_excluded
    if was_cold and any(steps.runs[step].tolist() == [0] for step in steps.to_first_token()):
        yield Note(
            "single-run",
            "The first token is from the first run of all, which is often slower than later ones.",
            headline=True,
        )


def _notes(
    capture: Capture, counted: CountedRuns, figures: Latency, shapes: list[str], warmup: int | None
) -> Iterator[Note]:
    if len(shapes) > 1:
        limit = _shape_limit(capture)
        yield Note(
            "several-shapes",
            f"The runs have {len(shapes)} different inputs. The overall figures mix them, so read "
            "those for each input"
            + (f" (given for the first {limit})." if len(shapes) > limit else "."),
            headline=True,
        )
    noted = {note.code for note in capture.manifest.notes}
    if (requests := latency.requests_at_once(capture) or 1) > 1 and _AT_ONCE not in noted:
        count = f"At least {requests}" if capture.manifest.harness.requests_inferred else requests
        advice = _ONE_AT_A_TIME.get(capture.manifest.format, "run them one at a time")
        yield Note(
            _AT_ONCE,
            f"{count} inferences ran at once, which lengthens each. For the latency of one alone, "
            f"{advice}.",
            headline=True,
        )
    if figures.source == "profiled" and "profiled-latency" not in noted:
        yield Note(
            "profiled-latency",
            "The latency is of profiled runs, which include the profiler's own cost. "
            "`edgeprof run MODEL` times the model without it.",
        )
    dropped = len(counted.timed_warmup) + len(counted.profiled_warmup)
    if figures.source == "profiled" and len(capture.runs) == 1:
        yield Note(
            "single-run",
            "There is only one run, and a first run is often much slower than later ones.",
            headline=True,
        )
    elif warmup and dropped < warmup and len(capture.runs):
        yield Note(
            "short-warmup",
            f"There are too few runs to leave out {warmup} as warm-up, so the last one counts.",
        )
    if capture.manifest.overlapping:
        yield Note(
            "overlapping",
            "Operators ran at the same time, so their costs do not add up to a run.",
        )
