"""Threads that do not help."""

from collections.abc import Iterator

from edgeprof import units
from edgeprof.analysis.commands import run_command
from edgeprof.analysis.compare.speedup import range_text, speed_text
from edgeprof.analysis.findings.advice import was_busy
from edgeprof.analysis.pair import Pair
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.judgements import Finding
from edgeprof.analysis.results.summary import Summary
from edgeprof.capture import Capture

WORTHWHILE_SPEEDUP = 1.1


def _threads(summary: Summary) -> int | None:
    asked = summary.settings.get("threads", "")
    return int(asked) or None if asked.isdecimal() else None


def find(capture: Capture, summary: Summary) -> Iterator[Finding]:
    threads = _threads(summary)
    cores = sum(len(cluster.cpus) for cluster in summary.device.clusters) if summary.device else 0
    if threads and 0 < cores < threads:
        yield Finding(
            code="threads-no-gain",
            message=f"{threads} threads share {units.plural(cores, 'core')}, so they wait for "
            "each other. A comparison shows what that costs.",
            remedy="Use at most one thread for each core.",
            command=run_command(capture, "--vary", f"threads={threads},{cores}"),
        )


def find_in_comparison(pair: Pair, comparison: Comparison) -> Iterator[Finding]:
    baseline, candidate = pair.baseline.summary, pair.candidate.summary
    before, after = _threads(baseline), _threads(candidate)
    value, low, high = comparison.speedup.value, comparison.speedup.low, comparison.speedup.high
    if not (before and after and value and low and high) or before == after:
        return
    if comparison.verdict == "invalid" or _other_things(baseline) != _other_things(candidate):
        return
    fewer, more = sorted((before, after))
    sparse, crowded = sorted(
        (pair.baseline, pair.candidate), key=lambda side: _threads(side.summary) or 0
    )
    if was_busy(sparse.summary):
        return  # Other programs held the cores that further threads would have used.
    if after == fewer:
        value, low, high = 1 / value, 1 / high, 1 / low
    latency = crowded.summary.latency.median_us or 0
    if high < WORTHWHILE_SPEEDUP:
        yield Finding(
            code="threads-no-gain",
            message=f"{more} threads are {speed_text(value)} than {fewer} (interval "
            f"{range_text(low, high)}), so the extra threads only use power.",
            saving=max(latency * (1 - value), 0) if comparison.unit == "us" else None,
            remedy=f"Use {units.plural(fewer, 'thread')}.",
            command=run_command(crowded.capture, "--set", f"threads={fewer}"),
        )


def _other_things(summary: Summary) -> tuple[object, ...]:
    settings = {key: value for key, value in summary.settings.items() if key != "threads"}
    return settings, summary.model, summary.device.target if summary.device else None
