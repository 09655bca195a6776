"""Latency that depends on when it is taken: drift, and a slow start."""

from collections.abc import Iterator

import numpy as np

from edgeprof import units
from edgeprof.analysis.counted_runs import counted_runs, run_column
from edgeprof.analysis.findings import advice
from edgeprof.analysis.findings.advice import remedy_command, was_busy
from edgeprof.analysis.results.judgements import Finding, doubts_on
from edgeprof.analysis.results.summary import Summary
from edgeprof.capture import Capture

DRIFT = 0.10
_RUNS_FOR_DRIFT = 20
_PARTS = 4
# A start dominates when it is this many steady runs, and also long enough for a person to notice.
FIRST_RUN_TIMES, FIRST_RUN_EXTRA_US = 5, 50_000
LOAD_TIMES, LOAD_US = 100, 1_000_000


def find(capture: Capture, summary: Summary) -> Iterator[Finding]:
    # With several input shapes, runs differ for a good reason.
    if not (summary.shapes or was_busy(summary) or doubts_on("time", summary.doubts)):
        yield from _drift(capture, summary)
        yield from _slow_start(capture, summary)


def _drift(capture: Capture, summary: Summary) -> Iterator[Finding]:
    counted = counted_runs(capture)
    runs = counted.timed if len(counted.timed) else counted.profiled
    runs = runs[np.argsort(run_column(capture, "start_ns", runs), kind="stable")]
    durations = run_column(capture, "duration_ns", runs) / 1000
    if len(runs) < _RUNS_FOR_DRIFT or not (durations > 0).all():
        return
    low, middle, high = np.array(
        [np.percentile(part, (25, 50, 75)) for part in np.array_split(durations, _PARTS)]
    ).T
    # Noise goes up and down. Drift keeps its direction, and ends clear of where it began.
    steps = np.diff(np.log(middle))
    slower = low[-1] > high[0] and middle[-1] > (1 + DRIFT) * middle[0] and steps.min() > -DRIFT / 4
    faster = high[-1] < low[0] and middle[0] > (1 + DRIFT) * middle[-1] and steps.max() < DRIFT / 4
    if slower or faster:
        cause = "Look for heat or other load" if slower else "The device was warming up, or busy"
        # After a sustained run there is no better test left to suggest.
        sustained = capture.manifest.facts.sustain_s
        first, last = (units.duration(middle[end], like=middle[0]) for end in (0, -1))
        yield Finding(
            code="drift",
            message=f"Runs got {'slower' if slower else 'faster'} as they went on: the median is "
            f"{first} in the first quarter of {len(runs):,} runs and {last} in the last.",
            saving=float(abs(middle[-1] - middle[0])) if summary.unit == "us" else None,
            remedy=f"{cause}. If your app runs this long, the later figure is its real speed."
            if sustained
            else f"{cause}. A longer run shows where the latency settles.",
            command=None if sustained else remedy_command(capture, "--sustain", "60"),
        )


def _slow_start(capture: Capture, summary: Summary) -> Iterator[Finding]:
    steady = summary.latency.median_us or summary.latency.mean_us
    if summary.generation:  # It starts with a prompt, which takes as long as many steps.
        steady = summary.generation.ttft_us
    if not steady:
        return
    first, load = summary.first_run_us or 0, summary.load_us or 0
    in_time = summary.unit == "us"
    if first > FIRST_RUN_TIMES * steady and first - steady > FIRST_RUN_EXTRA_US:
        fixed = advice.fixed_shapes(capture)
        yield Finding(
            code="slow-first-run",
            message=f"The first run takes {units.duration(first)}, as long as "
            f"{first / steady:,.0f} later ones.",
            saving=first - steady if in_time else None,
            once=True,
            remedy="In your app, run the model once as a warm-up before its answer is needed."
            + (" Fixed input shapes may move the work to the load." if fixed else ""),
            recipe=fixed.steps if fixed else (),
            command=fixed.command if fixed else None,  # A warm-up needs no test.
        )
    if load > LOAD_TIMES * steady and load > LOAD_US:
        compiled = any(operator.partition for operator in summary.operators)
        optimises = not compiled and summary.settings.get("optimize") != "none"
        optimises &= not advice.is_litert(capture)
        made = advice.optimised(capture) if optimises else None
        remedy = "In your app, load the model once and reuse it."
        if compiled:
            remedy += (
                " Ship the model already compiled, or let the provider cache what it compiles."
            )
        elif any(operator.engine == "XNNPACK" for operator in summary.operators):
            remedy += " XNNPACK's weight cache saves packing the weights at each load."
        elif optimises:
            remedy += " Ship the model already optimised, and compare the load times."
        yield Finding(
            code="slow-load",
            message=f"Loading takes {units.duration(load)}, as long as {load / steady:,.0f} runs.",
            saving=load if in_time else None,
            once=True,
            remedy=remedy,
            recipe=made.steps if made else (),
            command=made.command if made else remedy_command(capture) if compiled else None,
        )
