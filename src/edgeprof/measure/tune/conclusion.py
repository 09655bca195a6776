"""Draws the result of a search from its confirmation, and accounts for every candidate."""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from edgeprof import units
from edgeprof.analysis.compare.speedup import interval_text, speed_text
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.judgements import Limit, cautions
from edgeprof.analysis.results.summary import Summary
from edgeprof.analysis.results.tuning import Choice, Outcome, Result, Trial, Tuning
from edgeprof.measure.tune.candidates import Candidate
from edgeprof.measure.tune.search import Search
from edgeprof.measure.tune.trials import START, Trials, keeps_answers

_OUTCOMES: dict[Result, Outcome] = {
    "confirmed": "winner",
    "nothing-better": "no-gain",
    "unconfirmed": "unconfirmed",
    "outside-limits": "outside-limits",
}
_KEYS = {"top1": "top1_percent", "sqnr": "sqnr_db", "kl": "kl"}
_FAR_OUTSIDE = 1.5  # Times a limit. No further rounds would bring a figure within it.
_ORDER = ("start", "winner", "unconfirmed")
_OFF_THE_FRONTIER = ("in-doubt", "failed")


class Proof(NamedTuple):
    """Fresh rounds of the start and, if it is another, of the favourite."""

    summaries: Sequence[Summary] = ()
    comparison: Comparison | None = None
    obstacle: str | None = None  # Why they did not come to their end.

    @property
    def limits(self) -> tuple[Limit, ...]:
        own = self.summaries[-1].limits if self.summaries else ()
        return (*own, *(self.comparison.limits if self.comparison else ()))


def conclude(search: Search, favourite: Candidate, proof: Proof) -> Tuning:
    trials = search.trials
    result, cause = _result(search, favourite, proof)
    is_start = favourite is trials.start
    choice = None if result == "nothing-better" else _choice(search, favourite)
    if not is_start:
        favourite.lose(_OUTCOMES[result], cause)
    start_us = _latency_us(proof.summaries[0]) if proof.summaries else None
    start_us = start_us or trials.start.readings[0].latency_us
    known = {each: _trial(each, trials, start_us) for each in trials.candidates}
    if proof.summaries:
        known[trials.start] = _confirmed(known[trials.start], proof.summaries[0], 1)
    if proof.comparison:
        speedup = proof.comparison.speedup.value
        factor = speedup / math.exp(favourite.speed_gain) if speedup else 1
        known[favourite] = confirmed = _confirmed(known[favourite], proof.summaries[-1], speedup)
        moved = (each for each in trials.candidates if each.moves_with(favourite))
        known |= {each: _rescaled(known[each], factor, confirmed) for each in moved}
    rows = sorted(known.values(), key=lambda row: _best_first(row, trials.goal))
    by = next((_KEYS[floor.name] for floor in trials.floors), "sqnr_db")
    remarks = list(search.remarks)
    if untried := sum(row.outcome == "not-tried" for row in rows):
        remarks.append(f"There was no time for {units.plural(untried, 'candidate')}.")
    if measured := proof.comparison or next(iter(proof.summaries), None):
        # Such as a busy device, or a size that was assumed: the choice holds only for those.
        told = cautions(measured.notes, measured.doubts)
        remarks += (note.message for note in told if note.code != "inconclusive")
    keeps_start = result == "nothing-better" and proof.summaries
    return Tuning(
        goal=trials.goal,
        result=result,
        headline=_headline(result, favourite.label, cause, rows),
        winner=choice if result == "confirmed" else None,
        nearest=choice
        if result == "outside-limits" or (result != "confirmed" and not is_start)
        else None,
        comparison=proof.comparison,
        limits=proof.summaries[0].limits if keeps_start else proof.limits,
        floors={floor.name: floor.limit for floor in trials.floors},
        candidates=tuple(_with_frontiers(rows, by)),
        agreement_by=by,
        remarks=tuple(remarks),
    )


def _result(search: Search, favourite: Candidate, proof: Proof) -> tuple[Result, str]:
    """With a sentence of evidence."""
    comparison, limits = proof.comparison, proof.limits
    if proof.obstacle:
        return "unconfirmed", proof.obstacle
    if not proof.summaries and (excess := favourite.excess) > _FAR_OUTSIDE:
        return "outside-limits", f"In short rounds, it missed a limit by {excess - 1:.0%}."
    if not proof.summaries:
        return "unconfirmed", "The budget left no time for fresh rounds; raise --budget."
    start_fits = all(each.result == "passed" for each in proof.summaries[0].limits)
    fits = all(each.result == "passed" for each in limits)
    misses = any(each.result == "failed" for each in limits)
    without_winner: Result = "outside-limits" if misses else "unconfirmed"
    if comparison is None:
        return "nothing-better" if fits else without_winner, ""
    evidence, change = _evidence(comparison, search.trials.goal), comparison.memory
    is_for_memory = search.trials.goal == "memory" and change
    verdict = change.verdict if is_for_memory and change else comparison.verdict
    is_better = verdict in ("faster", "smaller")
    outputs = comparison.outputs
    if outputs and (outputs.proof or not (search.trials.floors or keeps_answers(outputs))):
        cause = f"It changes the answers: {outputs.message}."
        return "nothing-better" if start_fits else "outside-limits", cause
    if doubt := search.trials.doubt_on(comparison):
        return "unconfirmed", doubt.message
    if fits and (is_better or not start_fits):
        return "confirmed", evidence
    if comparison.speedup.low is None and not misses:
        return "unconfirmed", f"{evidence} That is from too few rounds; raise --budget."
    if start_fits and (misses or not is_better):
        return "nothing-better", f"{evidence} It misses a limit." if misses else evidence
    return without_winner, evidence


def _evidence(comparison: Comparison, goal: str) -> str:
    speedup, memory, generation = comparison.speedup, comparison.memory, comparison.generation
    interval = f" ({text})" if (text := interval_text(speedup)) else ""
    speed = speed_text(speedup.value or 1)
    is_sure = comparison.verdict in ("faster", "slower")
    if goal == "memory" and memory:
        sizes = " in place of ".join(units.sizes(memory.candidate, memory.baseline))
        change = f"is {speed}{interval}" if is_sure else "shows no sure change in speed"
        return f"It needs {sizes}, and {change}."
    sentence = f"It {'is' if is_sure else 'seems'} {speed} than {START}{interval}."
    stages = generation.stages if generation and comparison.verdict == "faster" else ()
    slower = " and ".join(stage.name for stage in stages if stage.verdict == "slower")
    return f"{sentence} But it is slower for {slower}." if slower else sentence


def _headline(result: Result, favourite: str, cause: str, rows: Sequence[Trial]) -> str:
    tried = units.plural(sum(row.outcome != "not-tried" for row in rows) - 1, "candidate")
    refuted = f" Fresh rounds did not bear out the favourite, {favourite}." * (favourite != START)
    opening = {
        "confirmed": f"Ship {favourite}.",
        "nothing-better": f"Nothing better was found among {tried}.{refuted}",
        "unconfirmed": f"Unconfirmed: the best so far is {favourite}.",
        "outside-limits": f"No candidate is within the limits. The nearest is {favourite}.",
    }[result]
    return f"{opening} {cause}".strip()


def _choice(search: Search, candidate: Candidate) -> Choice:
    settings = search.trials.shown(candidate.settings)
    code = search.runtime.app_code(candidate.model, settings)
    return Choice(
        label=candidate.label,
        model=str(candidate.model),
        settings=settings,
        float_layers=tuple(name for name in candidate.spared if name not in candidate.blended),
        code={language: "\n".join(lines) for language, lines in code.items()},
    )


def _best_first(row: Trial, goal: str) -> tuple[float, ...]:
    figure = row.memory_bytes if goal == "memory" else row.latency_us
    return (_ORDER.index(row.outcome) if row.outcome in _ORDER else len(_ORDER)), figure or math.inf


def _trial(candidate: Candidate, trials: Trials, start_us: float | None) -> Trial:
    outcome, reason = candidate.outcome, candidate.reason
    if candidate is trials.start:
        outcome, reason = "start", "It is the starting point."
    elif outcome is None and candidate.readings:
        outcome, reason = "unconfirmed", "The search ended before it was judged."
    elif outcome is None:
        outcome, reason = "not-tried", "The search ended before its turn."
    speedup = math.exp(candidate.speed_gain) if candidate.readings else None
    peaks = [each.memory_bytes for each in candidate.readings if each.memory_bytes]
    outputs = candidate.agreement
    return Trial(
        label=candidate.label,
        settings=trials.shown(candidate.settings),
        outcome=outcome,
        reason=reason,
        latency_us=start_us / speedup if start_us and speedup else None,
        speedup=speedup,
        memory_bytes=round(median(peaks)) if peaks else None,
        same_answers=candidate.is_checked and (not outputs or keeps_answers(outputs)),
        top1_percent=outputs.top1_percent if outputs else None,
        sqnr_db=outputs.sqnr_db if outputs else None,
        kl=outputs.kl if outputs else None,
        held_out=bool(outputs and candidate.is_held_out),
    )


def _latency_us(summary: Summary) -> float | None:
    return summary.latency.median_us or summary.latency.mean_us


def _confirmed(row: Trial, summary: Summary, speedup: float | None) -> Trial:
    """With the figures of the fresh rounds, as the headline has them."""
    peak_bytes = summary.peak_memory_bytes
    return replace(row, latency_us=_latency_us(summary), memory_bytes=peak_bytes, speedup=speedup)


def _rescaled(row: Trial, factor: float, favourite: Trial) -> Trial:
    """Keeps its distance from the favourite, whose speed the fresh rounds have corrected."""
    if not (row.speedup and favourite.speedup):
        return row
    speedup = row.speedup * factor
    latency_us = favourite.latency_us and favourite.latency_us * favourite.speedup / speedup
    return replace(row, speedup=speedup, latency_us=latency_us)


def _with_frontiers(rows: Sequence[Trial], by: str) -> Iterator[Trial]:
    def agreement(row: Trial) -> float | None:
        value: float | None = getattr(row, by)
        return math.inf if row.same_answers else value and (-value if by == "kl" else value)

    merits: dict[str, Callable[[Trial], float | None]] = {
        "agreement": agreement,
        "memory": lambda row: row.memory_bytes and -row.memory_bytes,
    }
    points = {
        name: {
            place: (row.speedup, value)
            for place, row in enumerate(rows)
            if row.speedup and (value := merit(row)) is not None
            if row.outcome not in _OFF_THE_FRONTIER
        }
        for name, merit in merits.items()
    }
    for place, row in enumerate(rows):
        own = (
            name
            for name, known in points.items()
            if (point := known.get(place))
            if not any(p != point and p[0] >= point[0] and p[1] >= point[1] for p in known.values())
        )
        yield replace(row, frontiers=tuple(own))
