"""The speed-up of one capture over another, and its verdict."""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from edgeprof.analysis import latency
from edgeprof.analysis.counted_runs import RunIds, counted_runs
from edgeprof.analysis.pair import Pair, Summarized
from edgeprof.analysis.results import Sides
from edgeprof.analysis.results.comparison import Comparison, Speedup, Verdict
from edgeprof.analysis.results.judgements import Doubt, doubts_on
from edgeprof.analysis.results.summary import Latency
from edgeprof.analysis.statistics import MIN_ROUNDS_FOR_VERDICT, SAME_WITHIN, Estimate
from edgeprof.capture import Capture
from edgeprof.units import plural, significant

# The speed-up of one capture over another.
#
# Neighbours in time are compared: a round's figure is the median, over its pairs of blocks, of the
# log ratio of the two block medians. The interval comes from the spread between rounds.

Blocks = dict[int, dict[int | None, float]]  # Times by round, and then by block.


def paired_estimate(pair: Pair, shapes: str | None = None) -> Estimate | None:
    """Of the log speed-up; None without shared rounds. `shapes` limits it to those runs."""
    if not pair.shares_rounds:
        return None
    return estimate_between(_blocks(pair.baseline, shapes), _blocks(pair.candidate, shapes))


def estimate_between(baseline: Blocks, candidate: Blocks) -> Estimate | None:
    figures = []
    for index in sorted(baseline.keys() & candidate.keys()):
        before, after = baseline[index], candidate[index]
        ratios = [before[block] / after[block] for block in before.keys() & after.keys()]
        # Where the two could not take turns, their whole rounds are the nearest neighbours.
        ratios = ratios or [median(before.values()) / median(after.values())]
        figures.append(median(map(math.log, ratios)))
    return Estimate.trimmed_of(figures) if figures else None


def _blocks(side: Summarized, only_shapes: str | None) -> Blocks:
    capture = side.capture
    ids = latency.latency_runs(capture, counted_runs(capture, side.warmup))
    if not len(ids):
        stated = latency.stated_round_figures_us(latency.stated_figures(capture))
        return {index: {None: value} for index, value in stated.items() if value > 0}
    return block_medians(capture, ids, only_shapes)


def block_medians(capture: Capture, ids: RunIds, only_shapes: str | None = None) -> Blocks:
    """With several input shapes, a block has the sum of each shape's median."""
    columns = [capture.runs.column(name)[ids] for name in ("round", "block", "shapes")]
    durations = latency.durations_us(capture, ids).tolist()
    groups: dict[tuple[int, int | None, str], list[float]] = {}
    for index, block, shapes, duration_us in zip(*columns, durations, strict=True):
        if index is not None and duration_us > 0 and only_shapes in (None, shapes):
            groups.setdefault((index, block, shapes), []).append(duration_us)
    rounds: Blocks = {}
    for (index, block, _), values in groups.items():
        blocks = rounds.setdefault(index, {})
        blocks[block] = blocks.get(block, 0) + median(values)
    return rounds


def paired_speedup(estimate: Estimate, alpha: float) -> Speedup:
    """With too few rounds for a verdict, an interval would claim more than is known."""
    is_enough = estimate.rounds >= MIN_ROUNDS_FOR_VERDICT
    low, high = estimate.ratio_interval(alpha) if is_enough else (None, None)
    return Speedup(
        value=math.exp(estimate.mean),
        low=low,
        high=high,
        method="paired",
        rounds=estimate.rounds,
        confidence=None if low is None else 1 - alpha,
    )


def unpaired_speedup(baseline: Latency, candidate: Latency) -> tuple[Speedup, Sides]:
    """The bare ratio, and the two figures behind it. A median is never set against a mean."""
    medians = Sides(baseline=baseline.median_us, candidate=candidate.median_us)
    means = Sides(baseline=baseline.mean_us, candidate=candidate.mean_us)
    if medians.baseline and medians.candidate:
        return Speedup(value=medians.baseline / medians.candidate, method="medians"), medians
    if means.baseline and means.candidate:
        return Speedup(value=means.baseline / means.candidate, method="means"), means
    return Speedup(value=None, method=None), medians


# What a speed-up and its doubts allow one to say: the verdict and the headline.


def verdict_of(speedup: Speedup, doubts: Sequence[Doubt]) -> Verdict:
    if doubts_on("time", doubts):
        return "invalid"
    if speedup.method != "paired":
        return "unconfirmed"
    low, high = speedup.low, speedup.high
    if low is None or high is None:
        return "inconclusive"
    if low >= 1 - SAME_WITHIN and high <= 1 + SAME_WITHIN:
        return "same"
    return "faster" if low > 1 else "slower" if high < 1 else "inconclusive"


def time_factor_needed(estimate: Estimate, alpha: float) -> float:
    """About how many times as long to run for a verdict, if the estimate is right."""
    if estimate.rounds < MIN_ROUNDS_FOR_VERDICT:
        return 1.2 * MIN_ROUNDS_FOR_VERDICT / estimate.rounds
    change = abs(estimate.mean)
    decisive_half_width = max(change, SAME_WITHIN - change)
    # Twice the bare need, since an interval that just reaches it does so half of the time.
    return max(2.0, 2 * (estimate.half_width(alpha) / decisive_half_width) ** 2)


def ratio_text(value: float, digits: int = 3) -> str:
    return f"{value:.{digits - 1}f}" if 0.1 <= value < 10 else significant(value, digits)


def speed_text(speedup: float, digits: int = 3) -> str:
    """`1.50× faster` or `3.80× slower`, and never a ratio below one."""
    ratio = ratio_text(max(speedup, 1 / speedup), digits)
    return f"{ratio}× {'faster' if speedup >= 1 else 'slower'}"


def range_text(low: float, high: float, digits: int = 3) -> str:
    """The ends of a speed-up's interval. Where both are on one side of 1, they need no words."""
    if low < 1 <= high:
        return f"{speed_text(low, digits)} to {speed_text(high, digits)}"
    ends = (low, high) if low >= 1 else (1 / high, 1 / low)
    return " to ".join(f"{ratio_text(end, digits)}×" for end in ends)


def interval_text(speedup: Speedup) -> str | None:
    if speedup.low is None or speedup.high is None or speedup.confidence is None:
        return None
    ends = range_text(speedup.low, speedup.high, _digits(speedup))
    return f"{100 * speedup.confidence:.3g}% interval {ends}"


def verdict_cells(speedup: Speedup, verdict: Verdict) -> tuple[str, str]:
    """For a table: the change, and then its interval or the reason not to rely on it."""
    if speedup.value is None:
        return "no result", verdict
    if verdict == "same":
        return "same", f"within {SAME_WITHIN:.0%}"
    if verdict in ("faster", "slower") and speedup.low and speedup.high:
        digits = _digits(speedup)
        return speed_text(speedup.value, digits), range_text(speedup.low, speedup.high, digits)
    return speed_text(speedup.value), verdict


def remarks_of(comparison: Comparison) -> str:
    """The headline's sentences after the one on speed, for a view that has that in a table."""
    return comparison.headline.partition(_speed_sentence(comparison))[2].strip()


def headline(comparison: Comparison, disclaimers: Iterable[str]) -> str:
    sentence = _speed_sentence(comparison)
    if comparison.basis != "measured" and comparison.speedup.value is not None:
        sentence = f"{comparison.basis.capitalize()}, not measured on the hardware: {sentence}"
    outputs, on_outputs = comparison.outputs, []
    if outputs and outputs.proof:
        on_outputs = ["But its outputs are broken."]
    elif outputs and outputs.verdict == "broken":
        on_outputs = [
            "Its outputs look broken, but its weights differ, so only real inputs can tell."
        ]
    elif outputs and outputs.top1_percent is not None and outputs.top1_percent < 100:
        on_outputs = [f"It changes {100 - outputs.top1_percent:.3g}% of the top choices."]
    elif outputs and outputs.verdict == "differs" and outputs.inputs == "generated":
        on_outputs = [
            "Its outputs differ; to see whether that matters, add real data with --input."
        ]
    elif outputs and outputs.verdict == "differs":
        on_outputs = ["Its outputs differ."]
    return " ".join((sentence, *_other_stages(comparison), *disclaimers, *on_outputs))


def _other_stages(comparison: Comparison) -> Iterator[str]:
    """The first sentence is of one depth, and must not hide a stage that went the other way."""
    if generation := comparison.generation:
        for verdict in ("slower", "faster"):
            names = [stage.name for stage in generation.stages if stage.verdict == verdict]
            if names and verdict != comparison.verdict:
                yield f"It is {verdict} for {' and '.join(names)}."


def _speed_sentence(comparison: Comparison) -> str:
    baseline, candidate = comparison.baseline, comparison.candidate
    speedup, verdict = comparison.speedup, comparison.verdict
    if verdict == "invalid":
        return _invalid_sentence(comparison)
    if speedup.value is None:
        return f"No speed-up can be given for {candidate} against {baseline}."
    evidence = interval_text(speedup) or {
        "paired": f"from only {plural(speedup.rounds or 0, 'round')}",
        "totals": "comparing the sums of their operators",
    }.get(speedup.method or "", f"comparing their {speedup.method}")
    decode = comparison.generation.decode if comparison.generation else ()
    is_main = decode and decode[0].time_us == comparison.latency_us
    where = f"{baseline} in {decode[0].name}" if is_main else baseline
    if verdict == "same":
        return f"{candidate} is the same speed as {where}, within {SAME_WITHIN:.0%} ({evidence})."
    speed = speed_text(speedup.value, _digits(speedup))
    change = (
        f"{speed} than" if float(speed.partition("×")[0].replace(",", "")) > 1 else "as fast as"
    )
    if verdict in ("faster", "slower"):
        return f"{candidate} is {change} {where} ({evidence})."
    return f"{candidate} seems {change} {where} ({evidence}), but the result is {verdict}."


def _invalid_sentence(comparison: Comparison) -> str:
    """Without the words of a verdict, which would be quoted without the warning."""
    sides, value = (comparison.baseline, comparison.candidate), comparison.speedup.value
    sentence = f"The comparison of {sides[1]} with {sides[0]} is invalid"
    if value is None:
        return f"{sentence}, and has no result."
    longer, shorter = sides if value >= 1 else sides[::-1]
    ratio = ratio_text(max(value, 1 / value))
    return f"{sentence}, so do not act on it: {longer} took {ratio}× as long as {shorter}."


def _digits(speedup: Speedup) -> int:
    """Enough that a rounded bound does not seem to touch 1, or the margin, when it does not."""
    bounds = [bound for bound in (speedup.low, speedup.high) if bound]
    gaps = [abs(bound - 1 - side * SAME_WITHIN) for bound in bounds for side in (-1, 0, 1)]
    nearest = min(gaps, default=1)
    return 5 if nearest < 0.0005 else 4 if nearest < SAME_WITHIN else 3
