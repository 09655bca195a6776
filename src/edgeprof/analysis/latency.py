"""End-to-end figures: latency, load time, first run, memory and the profiler's overhead."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from edgeprof.analysis.counted_runs import CountedRuns, RunIds, run_column
from edgeprof.analysis.results.summary import Latency, ProfilerOverhead, RunCounts
from edgeprof.analysis.statistics import Estimate
from edgeprof.capture import Capture, Metric

Stated = dict[str, list[Metric]]


def stated_figures(capture: Capture) -> Stated:
    """The metrics of the capture as a whole, by name."""
    metrics = capture.metrics
    whole = np.isnan(metrics.column("operator").astype(float))
    whole &= np.isnan(metrics.column("run").astype(float))
    stated: Stated = {}
    for metric in metrics.where(whole):
        stated.setdefault(metric.name, []).append(metric)
    return stated


def latency_runs(capture: Capture, counted: CountedRuns) -> RunIds:
    """The runs behind the latency: timed ones before a tool's own figure before profiled ones."""
    timed = _with_duration(capture, counted.timed)
    if len(timed) or any(name.startswith("latency.") for name in stated_figures(capture)):
        return timed
    return _with_duration(capture, counted.profiled)


def _with_duration(capture: Capture, ids: RunIds) -> RunIds:
    return ids[~np.isnan(run_column(capture, "duration_ns", ids))]


def requests_at_once(capture: Capture) -> int | None:
    """The most inferences that ran together, as the tool says or the runs' own times show."""
    if capture.manifest.harness.requests:
        return capture.manifest.harness.requests
    ids = np.arange(len(capture.runs))
    start_ns, duration_ns = (run_column(capture, name, ids) for name in ("start_ns", "duration_ns"))
    placed, process = ~np.isnan(start_ns + duration_ns), capture.runs.column("process")
    most = None
    for each in np.unique(process[placed]):
        own = placed & (process == each)
        # Runs that only touch, as rounding can make them, are not at once.
        starts, ends = np.sort(start_ns[own]), np.sort(start_ns[own] + 0.9 * duration_ns[own])
        running = np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts, side="right")
        most = max(most or 1, int(running.max()))
    return most


def durations_us(capture: Capture, ids: RunIds) -> NDArray[np.float64]:
    return run_column(capture, "duration_ns", ids) / 1000


def round_medians_us(capture: Capture, ids: RunIds) -> dict[int, float]:
    ids = _with_duration(capture, ids)
    rounds, durations = run_column(capture, "round", ids), durations_us(capture, ids)
    known = np.unique(rounds[~np.isnan(rounds)])
    return {int(index): float(np.median(durations[rounds == index])) for index in known}


def stated_round_figures_us(stated: Stated) -> dict[int, float]:
    metrics = stated.get("latency.median") or stated.get("latency.mean") or []
    return {index: value_ns / 1000 for index, value_ns in by_round(metrics).items()}


def by_round(metrics: Iterable[Metric]) -> dict[int, float]:
    return {metric.round: metric.value for metric in metrics if metric.round is not None}


def summarize_latency(capture: Capture, counted: CountedRuns) -> tuple[RunCounts, Latency]:
    ids = latency_runs(capture, counted)
    stated = stated_figures(capture)
    timed = bool(np.isin(ids[:1], counted.timed).any())
    count: int | None
    if len(ids):
        rounds = round_medians_us(capture, ids)
        latency = _of_runs(durations_us(capture, ids), rounds, timed)
        count, warmup = len(ids), len(counted.timed_warmup if timed else counted.profiled_warmup)
    else:
        rounds = stated_round_figures_us(stated)
        latency = _of_statements(stated, rounds)
        stated_runs = round(sum(metric.value for metric in stated.get("runs", ())))
        count = stated_runs if "runs" in stated else len(counted.profiled) or None
        warmup = len(counted.profiled_warmup)
    counts = RunCounts(
        counted=count,
        warmup=warmup if len(capture.runs) else None,
        profiled=len(counted.profiled) or None,
        rounds=len(rounds) or None,
    )
    return counts, latency


def interval(median_us: float | None, rounds: dict[int, float]) -> tuple[float | None, ...]:
    """Runs of one process are not independent, so only the spread between rounds counts."""
    if median_us is None or len(rounds) < 3 or min(rounds.values()) <= 0:
        return None, None
    factor = math.exp(Estimate.of(np.log(list(rounds.values()))).half_width())
    return median_us / factor, median_us * factor


def _of_runs(durations: NDArray[np.float64], rounds: dict[int, float], timed: bool) -> Latency:
    ordered = np.sort(durations)
    median_us = float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
    low_us, high_us = interval(median_us, rounds)
    return Latency(
        mean_us=float(ordered.mean()),
        median_us=median_us,
        min_us=float(ordered[0]),
        max_us=float(ordered[-1]),
        p90_us=_percentile(ordered, 90),
        p99_us=_percentile(ordered, 99),
        low_us=low_us,
        high_us=high_us,
        source="timed" if timed else "profiled",
    )


def _percentile(ordered: NDArray[np.float64], percent: int) -> float | None:
    """Unknown until there are enough runs for one to lie beyond it."""
    if len(ordered) * (100 - percent) < 100:
        return None
    return float(np.interp((len(ordered) - 1) * percent / 100, np.arange(len(ordered)), ordered))


def _of_statements(stated: Stated, rounds: dict[int, float]) -> Latency:
    """Several rounds may each state their own statistics."""
    if not any(name.startswith("latency.") for name in stated):
        return Latency()
    means, medians, lows, highs, p90s, p99s = (
        [metric.value / 1000 for metric in stated.get(f"latency.{statistic}", ())]
        for statistic in ("mean", "median", "min", "max", "p90", "p99")
    )
    counts = [metric.value for metric in stated.get("runs", ())]
    weights = counts if len(counts) == len(means) and sum(counts) > 0 else None
    median_us = float(np.median(medians)) if medians else None
    low_us, high_us = interval(median_us, rounds)
    return Latency(
        mean_us=float(np.average(means, weights=weights)) if means else None,
        median_us=median_us,
        min_us=min(lows, default=None),
        max_us=max(highs, default=None),
        p90_us=p90s[0] if len(p90s) == 1 else None,  # Percentiles cannot be pooled.
        p99_us=p99s[0] if len(p99s) == 1 else None,
        low_us=low_us,
        high_us=high_us,
        source="stated",
    )


def typical_us(stated: Stated, name: str) -> float | None:
    """The median over the processes."""
    values = [metric.value / 1000 for metric in stated.get(name, ())]
    return float(np.median(values)) if values else None


def first_run_us(capture: Capture, counted: CountedRuns, stated: Stated) -> float | None:
    if "first_run" in stated or capture.manifest.warmup_excluded:
        return typical_us(stated, "first_run")
    counted = counted.whole or counted  # The first run of a generating model is not a step.
    ids = np.union1d(counted.timed, counted.timed_warmup)
    if not len(ids):
        ids = np.union1d(counted.profiled, counted.profiled_warmup)
    firsts = ids[np.unique(capture.runs.column("process")[ids], return_index=True)[1]]
    durations = durations_us(capture, _with_duration(capture, firsts))
    return float(np.median(durations)) if len(durations) else None


def profiler_overhead(
    capture: Capture, counted: CountedRuns, calls_per_run: float | None
) -> ProfilerOverhead | None:
    log_ratios: dict[int, list[float]] = {}
    extra_us = []
    for shapes in counted.shapes(capture):
        alike = counted.of_shapes(capture, shapes)
        timed = round_medians_us(capture, alike.timed)
        for index, profiled_us in round_medians_us(capture, alike.profiled).items():
            if timed.get(index, 0) > 0 and profiled_us > 0:
                log_ratios.setdefault(index, []).append(math.log(profiled_us / timed[index]))
                extra_us.append(profiled_us - timed[index])
    if not log_ratios:
        return None
    estimate = Estimate.of([np.mean(ratios) for ratios in log_ratios.values()])
    low, high = estimate.ratio_interval()
    typical_extra_us = float(np.median(extra_us))
    # Per operator it is known only where it stands out from the noise.
    clear = low is not None and low > 1 and typical_extra_us > 0
    return ProfilerOverhead(
        share=math.expm1(estimate.mean),
        low=None if low is None else low - 1,
        high=None if high is None else high - 1,
        per_operator_us=typical_extra_us / calls_per_run if clear and calls_per_run else None,
    )
