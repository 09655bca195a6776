"""What must hold in any capture, whichever tool it came from and whichever release read it.

A capture that breaks one of these was misread, joined or edited. The allowances are wide, since
such faults are whole multiples, while rounding, profilers and parallel work are real.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from edgeprof import units
from edgeprof.analysis.latency import requests_at_once, stated_figures
from edgeprof.analysis.results.judgements import INCONSISTENT, Affected, Doubt
from edgeprof.analysis.results.summary import Summary
from edgeprof.capture import Capture

Breach = tuple[str, tuple[Affected, ...]]  # What cannot be, and the figures that it involves.

_CLOCKS = 1.1  # Between two clocks that time the same work.
_MEANS = 1.25  # Between a mean of operators and one of runs, which may not be of the same runs.
_ROUNDING_US = 10  # The coarsest that a tool prints is a hundredth of a millisecond.
_PROFILER_US = 100  # The most that a profiler adds to an operator, as by waiting for a GPU.
# How many times a run its operators may take, where they were timed in a pass of their own or on
# units that work in parallel.
_APART = 8
_APART_IN_FORMAT = {"trtexec": 4, "rknn": _APART}
_MOST_CYCLES_PER_US = 50_000  # Of all an accelerator's threads together.
_CYCLES_OF_A_RUN = (
    "Accelerator (execute) time (cycles)",
    "Accelerator (critical path execute) time (cycles)",
    "timeline",
)
_LOADS = ("npu.load", "gpu.load", "cpu.load", "dram.load")
_MOST_SHARE = 1.02


def doubt_capture(capture: Capture, summary: Summary) -> Iterator[Doubt]:
    checks = (_signs, _statistics, _wall_time, _operators, _cycles, _nesting, _shares)
    for check in checks:
        for cause, affects in check(capture, summary):
            remedy = "Open the tool's unedited output of a single benchmark"
            if capture.manifest.device:  # edgeprof measured it.
                remedy = "Measure again"
            message = (
                f"{cause}, which is impossible. {remedy}. If it happens again, please report it."
            )
            yield Doubt(code=INCONSISTENT, message=message, affects=affects)


def _signs(capture: Capture, summary: Summary) -> Iterator[Breach]:
    if negative := next((row for row in summary.operators if (row.cost or 0) < 0), None):
        yield f"The cost of {negative.layer} is negative", ("operators",)
    if (summary.latency.min_us or 0) < 0:
        yield "A run's time is negative", ("time",)


def _statistics(capture: Capture, summary: Summary) -> Iterator[Breach]:
    latency = summary.latency
    least, most = ("minimum", latency.min_us), ("maximum", latency.max_us)
    ranks = ("median", latency.median_us), ("p90", latency.p90_us), ("p99", latency.p99_us)
    mean = ("mean", latency.mean_us)
    ordered = (*combinations((least, *ranks, most), 2), (least, mean), (mean, most))
    for (low, low_us), (high, high_us) in ordered:
        if low_us is not None and high_us is not None and low_us > 1.01 * high_us + _ROUNDING_US:
            above = f"is above its {high} ({units.duration(high_us)})"
            yield f"The latency's {low} ({units.duration(low_us)}) {above}", ("time",)
            return


def _wall_time(capture: Capture, summary: Summary) -> Iterator[Breach]:
    wall_us = sum(each.value for each in stated_figures(capture).get("wall_time", ())) / 1000
    latency, runs = summary.latency, summary.runs.counted
    requests = capture.manifest.harness.requests
    if not (wall_us and runs and requests):
        return
    run_us = latency.mean_us or (latency.median_us or 0) / 2  # Half of the runs take the median.
    # One request's copies may go on while the next one computes.
    in_flight = min(runs, requests * (2 if capture.manifest.harness.times_copies else 1))
    if runs * (run_us - _ROUNDING_US) > _MEANS * in_flight * (wall_us + _ROUNDING_US):
        each = units.duration(latency.mean_us or latency.median_us)
        work = f"{units.plural(runs, 'run')} of {each}, {requests} at a time"
        yield f"The benchmark took {units.duration(wall_us)} for {work}", ("time",)


def _operators(capture: Capture, summary: Summary) -> Iterator[Breach]:
    """The operators against the run that they were part of."""
    manifest, latency, total_us = capture.manifest, summary.latency, summary.total
    run_us = summary.profiled_run_us or latency.mean_us or latency.median_us
    # Kernels that outlast their run have a doubt of their own: the run did not wait for them.
    if total_us is None or not run_us or summary.unit != "us" or manifest.engines.device_timed:
        return
    count = sum(row.calls or 1 for row in summary.operators)
    apart = _factor_apart(capture, summary)
    least_us = 0.0
    if apart:
        most_us = apart * run_us + _PROFILER_US * count
    elif summary.profiled_run_us:
        most_us = _CLOCKS * run_us + count  # Each may be rounded to a microsecond.
    else:
        # Some tools count the first run in the operators' means, and not in the latency.
        first_us = (summary.first_run_us or 0) / ((summary.runs.counted or 1) + 1)
        factor = _MEANS if latency.mean_us else 2 * _MEANS
        most_us = factor * (run_us + first_us) + count + _ROUNDING_US
        # No remainder is shown here, so missing rows would pass unseen. Only the CPU never waits.
        on_cpu = all(row.accelerator is False and row.cost is not None for row in summary.operators)
        if on_cpu and (requests_at_once(capture) or 1) == 1:
            least_us = (latency.min_us or run_us) / 2 - _PROFILER_US * (count + 10)
    affects: tuple[Affected, ...] = ("operators",) if manifest.device else ("operators", "time")
    of_run = f"a run of {units.duration(run_us)}"
    if manifest.overlapping:
        dearest = summary.operators[0]
        if (dearest.cost or 0) > most_us * max(dearest.calls or 1, 1):
            yield f"{dearest.layer} takes {units.duration(dearest.cost)} in {of_run}", affects
    elif total_us > most_us:
        yield f"The operators take {units.duration(total_us)} in {of_run}", affects
    elif total_us < least_us:
        yield f"The operators take only {units.duration(total_us)} of {of_run} on the CPU", affects


def _factor_apart(capture: Capture, summary: Summary) -> float | None:
    """None where the operators ran one after another, in the very runs that were timed."""
    if summary.format in _APART_IN_FORMAT:
        return _APART_IN_FORMAT[summary.format]
    if summary.profiled_run_us:
        return None
    in_parallel = summary.format == "openvino" and any(
        row.accelerator is not False for row in summary.engines
    )
    # edgeprof times a program's rounds without its profiler, and then runs it again.
    return _APART if in_parallel or capture.manifest.experiment or summary.runs.rounds else None


def _cycles(capture: Capture, summary: Summary) -> Iterator[Breach]:
    if summary.unit != "cycles" or not summary.total or summary.overlapping:
        return
    taken = f"The operators take {units.cost(summary.total, 'cycles')}"
    stated = (row for row in summary.metrics if row.name in _CYCLES_OF_A_RUN)
    run_us = summary.profiled_run_us or summary.latency.mean_us
    if whole := next((row for row in stated if summary.total > _CLOCKS * row.value > 0), None):
        yield f"{taken} in a run of {units.cost(whole.value, 'cycles')}", ("operators",)
    elif run_us and summary.total > _MOST_CYCLES_PER_US * run_us:
        yield f"{taken} in a run of {units.duration(run_us)}", ("operators",)


def _nesting(capture: Capture, summary: Summary) -> Iterator[Breach]:
    """What ran inside an operator, on any one thread, against that operator."""
    parent = np.nan_to_num(capture.operators.column("parent").astype(float), nan=-1).astype(int)
    if not capture.spans or (parent < 0).all():
        return
    operator, duration_ns = capture.spans.column("operator"), capture.spans.column("duration_ns")
    own_ns = np.bincount(operator, duration_ns, len(parent))
    inner = parent[operator] >= 0
    thread = np.unique(capture.spans.column("thread")[inner], return_inverse=True)[1]
    groups, group = np.unique(thread * len(parent) + parent[operator[inner]], return_inverse=True)
    outer = groups % len(parent)
    inner_ns = np.bincount(group, duration_ns[inner])
    most_ns = _CLOCKS * own_ns[outer] + 1000 * np.bincount(group)
    for position in np.flatnonzero((inner_ns > most_ns) & (own_ns[outer] > 0))[:1].tolist():
        name = capture.operators[int(outer[position])].name
        times = inner_ns[position] / own_ns[outer[position]]
        yield f"The operators inside {name} take {times:.1f} times as long as it", ("operators",)


def _shares(capture: Capture, summary: Summary) -> Iterator[Breach]:
    for load in summary.counters:
        is_load = load.name in _LOADS and load.unit == "%"
        if is_load and not 0 <= load.min <= load.max <= 100 * _MOST_SHARE:
            percent = load.min if load.min < 0 else load.max
            yield f"{load.name} of {load.track} reaches {percent:.0f}%", ("telemetry",)
            break
    sampled = sum(row.share for row in summary.functions)
    if sampled > _MOST_SHARE + 0.00005 * len(summary.functions):
        yield f"The functions have {sampled:.0%} of the samples", ("functions",)
