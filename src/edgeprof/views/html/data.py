"""What the page's scripts receive: the results as `--json` prints them, and raw series."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeprof.analysis.chains import chains_of
from edgeprof.analysis.counted_runs import RunIds, counted_runs, main_step, steps_of
from edgeprof.analysis.latency import latency_runs
from edgeprof.analysis.operators import hardware_parts
from edgeprof.analysis.pair import Summarized
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.judgements import cautions
from edgeprof.analysis.results.summary import Summary
from edgeprof.capture import Run, Table
from edgeprof.capture.samples import ARM_ISAS, X86_ISAS, isa_title, short_name
from edgeprof.codes import catalogue
from edgeprof.probes import arm_nx
from edgeprof.version import VERSION
from edgeprof.views.html.thinning import keep_peaks
from edgeprof.views.html.timeline import known, timeline

# A language model has a shape for each token, and each shape repeats every operator.
_SHAPE_OPERATOR_LIMIT = 40_000

_POINT_LIMIT = 3_000  # For each phase of each capture.
_MOST_BINS = 60


def page_data(captures: Sequence[Summarized], comparisons: Sequence[Comparison]) -> dict[str, Any]:
    results: list[Summary | Comparison] = [*(each.summary for each in captures), *comparisons]
    noted = {note.code for result in results for note in result.notes}
    return {
        "version": VERSION,
        "captures": [_capture_data(each, share=1 / len(captures)) for each in captures],
        "comparisons": [_comparison_data(comparison) for comparison in comparisons],
        "remedies": {each.code: each.remedy for each in catalogue() if each.code in noted},
        "isas": [(isa, isa_title(isa)) for isa in dict.fromkeys((*ARM_ISAS, *X86_ISAS))],
    }


def _result_data(result: Summary | Comparison) -> dict[str, Any]:
    return msgspec.structs.asdict(result) | {"cautions": cautions(result.notes, result.doubts)}


def _comparison_data(comparison: Comparison) -> dict[str, Any]:
    kinds = [
        {comparison.lines_up_by: name, "baseline": before, "candidate": after}
        for name, before, after in comparison.changes_by_kind()
    ]
    return _result_data(comparison) | {"kinds": kinds}


def _summary_data(summary: Summary, share: float) -> dict[str, Any]:
    parts = [part._asdict() for part in hardware_parts(summary)]
    shown = _with_fewer_shape_operators(summary, int(_SHAPE_OPERATOR_LIMIT * share))
    return _result_data(shown) | {
        "outputs_text": ", ".join(summary.folded_outputs()),
        "parts": parts,
    }


def _capture_data(summarized: Summarized, share: float) -> dict[str, Any]:
    runs = _runs_as_counted(summarized)
    steps = steps_of(summarized.capture)
    functions = dict.fromkeys(function.name for function in summarized.summary.functions)
    return {
        "summary": _summary_data(summarized.summary, share),
        "experiment": summarized.capture.manifest.experiment,
        "short_names": _short_names(functions),
        "nx": {"counters": _nx_counters(summarized.summary), "remark": arm_nx.INFERRED},
        "latency": _latency_series(
            runs.where(steps[main_step(steps)]) if steps else runs,
            summarized.summary.latency.source,
        ),
        "timeline": timeline(summarized.capture, runs, _notable_runs(summarized), share),
    }


def _short_names(functions: Iterable[str]) -> list[tuple[str, str]]:
    """Functions that only their template arguments or parameters tell apart keep those."""
    short = {name: short_name(name) for name in functions}
    uses = Counter(short.values())
    return [(name, own if uses[own] == 1 else name) for name, own in short.items()]


def _nx_counters(summary: Summary) -> list[tuple[str, str | None]]:
    """The activity and stall counters, each with its meaning where one is inferred."""
    names = {figure.name for chain in chains_of(summary) for figure in chain.metrics}
    counters = sorted(name for name in names if name.endswith(("_active", "_stall")))
    return [(name, arm_nx.describe(name)) for name in counters]


def _with_fewer_shape_operators(summary: Summary, limit: int) -> Summary:
    """Every shape keeps its latency; only the first ones keep their operators."""
    shapes = []
    for shape in summary.shapes:
        limit -= len(shape.operators)
        shapes.append(shape if limit >= 0 else msgspec.structs.replace(shape, operators=()))
    return msgspec.structs.replace(summary, shapes=tuple(shapes))


# The runs behind the latency: their distribution, and their course over time.


def _runs_as_counted(summarized: Summarized) -> Table[Run]:
    """With the phase that analysis gave each run: an imported file does not mark its warm-up."""
    counted = counted_runs(summarized.capture, summarized.warmup)
    phase = np.full(len(summarized.capture.runs), "warmup", dtype=object)
    phase[(counted.whole or counted).timed] = "timed"
    phase[(counted.whole or counted).profiled] = "profiled"
    return summarized.capture.runs.with_columns(phase=phase)


def _notable_runs(summarized: Summarized) -> dict[str, int]:
    """By their titles. The slowest is the one whose time the summary gives as the longest."""
    capture = summarized.capture
    counted = counted_runs(capture, summarized.warmup)
    durations_ns = capture.runs.column("duration_ns")
    is_placed = known(capture.runs.column("start_ns")) & known(durations_ns)

    def fastest_first(ids: RunIds) -> list[int]:
        return sorted(ids[is_placed[ids]].tolist(), key=durations_ns.__getitem__)

    behind_latency = fastest_first(latency_runs(capture, counted))
    profiled = fastest_first(counted.profiled) if capture.spans else []
    notable = {}
    if typical := profiled or behind_latency:  # Only a profiled run has operators to look at.
        kind = "run" if typical == behind_latency else "profiled run"
        notable[f"Typical {kind}"] = typical[len(typical) // 2]
        if len(typical) > 1:
            notable[f"Slowest {kind}"] = typical[-1]
    if len(behind_latency) > 1:
        notable["Slowest run"] = behind_latency[-1]
    return notable


def _latency_series(runs: Table[Run], counted_phase: str | None) -> dict[str, Any] | None:
    runs = runs.where(known(runs.column("duration_ns")))
    if len(runs) < 2:
        return None
    has_clock = bool(known(runs.column("start_ns")).all())
    order = runs.column("start_ns" if has_clock else "id").astype(np.int64)
    origin_ns = int(order.min())
    position = (order - origin_ns) / 1e9 if has_clock else order + 1
    duration_us = runs.column("duration_ns").astype(np.float64) / 1e3
    phases = {}
    for phase in ("warmup", "profiled", "timed"):
        rows = np.flatnonzero(runs.column("phase") == phase)
        rows = rows[np.argsort(position[rows], kind="stable")]
        kept = rows[keep_peaks(duration_us[rows], _POINT_LIMIT)]
        if len(kept):
            phases[phase] = {
                "total": len(rows),
                "position": position[kept].tolist(),
                "duration_us": duration_us[kept].tolist(),
                "round": runs.column("round")[kept].tolist(),
                "shapes": runs.column("shapes")[kept].tolist(),
            }
    counted_us = duration_us[runs.column("phase") == counted_phase]
    return {
        "origin_s": origin_ns / 1e9 if has_clock else None,
        "phases": phases,
        "histogram": _histogram(counted_us),
    }


def _histogram(duration_us: NDArray[np.float64]) -> dict[str, Any] | None:
    """A few far outliers would squeeze the rest into one bar, so they are counted instead."""
    if len(duration_us) < 5:
        return None
    low, high = np.percentile(duration_us, (5, 95))
    near = duration_us[duration_us <= high + 2 * (high - low)]
    bins = int(np.clip(2 * np.sqrt(len(near)), 8, _MOST_BINS))
    counts, edges = np.histogram(near, bins=bins)
    return {
        "edges_us": edges.tolist(),
        "counts": counts.tolist(),
        "beyond": len(duration_us) - len(near),
    }
