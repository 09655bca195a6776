"""Doubts a comparison in which Python called the runtime on one side only."""

from collections.abc import Iterator

from edgeprof import units
from edgeprof.analysis.commands import comparison_command
from edgeprof.analysis.pair import Pair, Summarized
from edgeprof.analysis.results.comparison import Speedup
from edgeprof.analysis.results.judgements import Doubt
from edgeprof.analysis.statistics import SAME_WITHIN

# The call is timed with warm caches. After a real run it took up to about four times as long.
_COLD_FACTOR = 5
_USUAL_CALL_NS = 5000  # For a capture that does not tell.
# A package's extension module is linked apart from its library, so the two differ a little.
_LINKING_SHARE = 0.05


def doubt_pair(pair: Pair, speedup: Speedup) -> Iterator[Doubt]:
    processes = [_process(side) for side in (pair.baseline, pair.candidate)]
    if None in processes or processes.count("Python") != 1 or not speedup.value:
        return
    # The other side's time over that of the side with Python.
    low, high = speedup.low or speedup.value, speedup.high or speedup.value
    python, other = pair.candidate, pair.baseline
    if processes[0] == "Python":
        python, other, low, high = other, python, 1 / high, 1 / low
    runtime, latency = python.capture.manifest.runtime, python.summary.latency
    run_us = latency and (latency.median_us or latency.mean_us)
    if not runtime or not run_us:
        return
    call_us = (runtime.python_call_ns or _USUAL_CALL_NS) / 1000
    call_share = _COLD_FACTOR * call_us / run_us
    least_change = max(0, low - 1, 1 - high)
    could_decide = call_share >= SAME_WITHIN / 2 and least_change < 2 * call_share
    is_slower = high < 1 and low < 1 - SAME_WITHIN
    is_close = least_change < call_share + _LINKING_SHARE
    if could_decide or (is_slower and is_close and _is_same_release(python, other)):
        # A capture that gives no reason for Python is from a release that always used it.
        is_stale = "why_python" not in runtime.details and not pair.shares_rounds
        remedy = "Set runtime= to a libonnxruntime.so for both."
        if is_stale:
            remedy = f"Measure {python.summary.label} again, together with the other."
        yield Doubt(
            code="python-on-one-side",
            message=f"{python.summary.label} ran through Python and {other.summary.label} did not. "
            f"Python adds {units.duration(call_us)} or more to each run, which could explain or "
            f"hide this change. {remedy}",
            affects=("time",),
            command=comparison_command(pair) if is_stale else None,
        )


def _process(side: Summarized) -> str | None:
    """What called the runtime, where edgeprof started it."""
    runtime = side.capture.manifest.runtime
    return runtime.details.get("process") if runtime else None


def _is_same_release(*sides: Summarized) -> bool:
    first, second = (side.capture.manifest.runtime for side in sides)
    return bool(first and second and first.version == second.version)
