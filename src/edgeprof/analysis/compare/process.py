"""The change in peak memory and in load time, which each round measures once."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from edgeprof.analysis import latency
from edgeprof.analysis.compare.speedup import paired_speedup, range_text, speed_text, verdict_of
from edgeprof.analysis.pair import Pair, Summarized
from edgeprof.analysis.results.comparison import Comparison, ProcessChange, Speedup
from edgeprof.analysis.results.judgements import Affected, Doubt, doubts_on
from edgeprof.analysis.statistics import ALPHA, SAME_WITHIN, Estimate

_WORTH_NAMING = 1.1  # A ratio of memory, either way.
_OF_MEMORY: dict[str, Literal["smaller", "larger"]] = {"faster": "smaller", "slower": "larger"}


def memory_change(pair: Pair, doubts: Sequence[Doubt], alpha: float) -> ProcessChange | None:
    before, after = (side.summary.peak_memory_bytes for side in (pair.baseline, pair.candidate))
    return _change(pair, "peak_memory", before, after, "memory", doubts, alpha)


def load_change(pair: Pair, doubts: Sequence[Doubt], alpha: float) -> ProcessChange | None:
    before, after = (side.summary.load_us for side in (pair.baseline, pair.candidate))
    return _change(pair, "load_time", before, after, "time", doubts, alpha)


def _by_round(side: Summarized, name: str) -> dict[int, float]:
    metrics = latency.stated_figures(side.capture).get(name, ())
    return latency.by_round(each for each in metrics if each.value > 0)


def _change(
    pair: Pair,
    metric: str,
    baseline: float | None,
    candidate: float | None,
    affected: Affected,
    doubts: Sequence[Doubt],
    alpha: float,
) -> ProcessChange | None:
    if not baseline or not candidate:
        return None
    before, after = (_by_round(side, metric) for side in (pair.baseline, pair.candidate))
    shared = sorted(before.keys() & after.keys()) if pair.shares_rounds else []
    gain = Speedup(value=baseline / candidate, method="medians")
    if shared:
        estimate = Estimate.trimmed_of([math.log(before[each] / after[each]) for each in shared])
        gain = paired_speedup(estimate, ALPHA if math.isnan(alpha) else alpha)
    verdict = "invalid" if doubts_on(affected, doubts) else verdict_of(gain, ())
    return ProcessChange(
        baseline=baseline,
        candidate=candidate,
        ratio=1 / (gain.value or 1),
        low=gain.high and 1 / gain.high,
        high=gain.low and 1 / gain.low,
        verdict=_OF_MEMORY.get(verdict, verdict) if affected == "memory" else verdict,
    )


def trade(comparison: Comparison) -> Iterator[str]:
    """The headline's sentence on memory, where that surely changed by enough to matter."""
    memory = comparison.memory
    if not memory or memory.verdict not in _OF_MEMORY.values():
        return
    if 1 / _WORTH_NAMING < memory.ratio < _WORTH_NAMING:
        return
    subject = {("slower", "smaller"): "In return, it", ("faster", "larger"): "But it"}.get(
        (comparison.verdict, memory.verdict), "It"
    )
    yield f"{subject} needs {_amount(memory.ratio)} memory."


def _amount(ratio: float) -> str:
    for named, words in ((0.5, "half the"), (2, "twice the")):
        if abs(ratio / named - 1) <= 0.05:
            return words
    return _more_or_less(ratio)


def _more_or_less(ratio: float) -> str:
    if ratio >= 2:
        return f"{ratio:.1f}× as much"
    change = abs(ratio - 1)
    return f"{change:.{0 if change >= _WORTH_NAMING - 1 else 1}%} {'less' if ratio < 1 else 'more'}"


def memory_text(change: ProcessChange, *, interval: bool) -> str:
    """Such as `12% less`, with its verdict where that is not a plain one."""
    low, high = (_more_or_less(end) if end else "" for end in (change.low, change.high))
    ends = "" if low == high else f"{low} to {high}"
    return _judged(change, _more_or_less(change.ratio), ends, interval)


def time_text(change: ProcessChange, *, interval: bool) -> str:
    """Such as `1.52× slower`, likewise."""
    ends = range_text(1 / change.high, 1 / change.low) if change.low and change.high else ""
    return _judged(change, speed_text(1 / change.ratio), ends, interval)


def _judged(change: ProcessChange, amount: str, ends: str, interval: bool) -> str:
    if change.verdict == "same":
        return f"the same within {SAME_WITHIN:.0%}"
    is_plain = change.verdict in (*_OF_MEMORY, *_OF_MEMORY.values())
    parts = ("" if is_plain else change.verdict, f"interval {ends}" if interval and ends else "")
    return f"{amount} ({'; '.join(filter(None, parts))})" if any(parts) else amount
