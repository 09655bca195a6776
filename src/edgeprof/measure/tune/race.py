"""Races candidates against the best so far, and drops the losers as soon as they are clear.

A race only picks a favourite. It peeks at its results, so no verdict may rest on it.
"""

import math
import time
from collections.abc import Callable, Sequence
from statistics import fmean, median, variance

from edgeprof.analysis.pair import Pair
from edgeprof.analysis.results.tuning import Outcome
from edgeprof.analysis.statistics import SAME_WITHIN
from edgeprof.measure.tune.candidates import Candidate, Reading
from edgeprof.measure.tune.trials import Trials, keeps_answers, misses
from edgeprof.units import plural

_MOST_ROUNDS = 6
_LEAST_ROUNDS = 2  # Of a winner. One process may be quick as a whole, by chance.
_FEWEST_KEPT = 3  # By halving.
# The spread of a log ratio between rounds: as assumed before there are two, and at the least.
_UNKNOWN_SPREAD, _LEAST_SPREAD = 0.1, 0.005
_TO_DROP, _TO_WIN = 2.5, 1.5  # In standard errors of a difference.


def race(
    trials: Trials, reference: Candidate, candidates: Sequence[Candidate], until_s: float
) -> Candidate | None:
    """Gives the one that beats the reference, if any does. All others have an outcome after it."""
    entries = trials.entries([reference, *candidates])
    alive = [each for each in entries if each is not reference]
    each_s = reference_s = trials.round_s
    for number in range(1, _MOST_ROUNDS + 1):
        if not alive or (number > 1 and time.monotonic() + each_s * (len(alive) + 1) > until_s):
            break
        trials.report(f"round {number} among {plural(len(alive), 'candidate')}")
        started_s = time.monotonic()
        needs_profile = number == 1 and any(entries[each].runtime.needs_profile for each in alive)
        sides = trials.round({c: entries[c] for c in (reference, *alive)}, profiles=needs_profile)
        each_s = reference_s if needs_profile else (time.monotonic() - started_s) / len(sides)
        for candidate in (each for each in alive if each in sides):
            candidate.reference = reference
            trials.record(candidate, pair := Pair(sides[reference], sides[candidate]))
            if number == 1 and not candidate.outcome:
                _check_answers(trials, candidate, pair)
        alive = _thinned(trials, reference, [each for each in alive if not each.outcome])
        luck = _luck(alive, _TO_DROP)
        trials.leader = next(
            (c for c in alive if c.rank(-luck[0], -luck[1]) < reference.rank()), None
        )
        if number >= _LEAST_ROUNDS and alive == [trials.leader]:
            break
    luck = _luck(alive, _TO_WIN)
    is_ahead = (c for c in alive if c.rank(-luck[0], -max(luck[1], SAME_WITHIN)) < reference.rank())
    winner = trials.leader = next(is_ahead, None)
    for candidate in alive:
        if candidate is not winner:
            lose_to(trials, candidate, winner or reference)
    return winner


def _check_answers(trials: Trials, candidate: Candidate, pair: Pair) -> None:
    assert candidate.reference
    outputs, reference = trials.screen(candidate, pair).outputs, candidate.reference
    if candidate.outcome:
        return
    if not outputs or not outputs.outputs:
        if trials.start.is_checked:
            candidate.lose("in-doubt", f"Its outputs could not be compared with {reference.label}.")
        return
    candidate.is_checked = True
    if keeps_answers(outputs):
        candidate.agreement, candidate.is_held_out = reference.agreement, reference.is_held_out
    elif not trials.floors or outputs.verdict == "broken":
        candidate.agreement = outputs if reference is trials.start else None
        candidate.is_checked = reference is trials.start
        candidate.lose("changes-answers", f"It changes the answers: {outputs.message}.")
    else:
        for floor in trials.agree([candidate], trials.searched).get(candidate, ()):
            if misses(floor):
                candidate.lose("below-floor", floor_text(candidate))


def floor_text(candidate: Candidate) -> str:
    assert candidate.agreement
    which = "held-out" if candidate.is_held_out else "searched"
    samples = plural(candidate.agreement.samples, f"{which} sample")
    return f"It does not reach the floor on {samples}: {candidate.agreement.message}."


def _thinned(trials: Trials, reference: Candidate, alive: list[Candidate]) -> list[Candidate]:
    """Those that may still win, the best first. From the second round, at most half go on."""
    ranked = sorted(alive, key=Candidate.rank)
    if not ranked:
        return []
    leader, luck = min(reference, ranked[0], key=Candidate.rank), _luck(alive, _TO_DROP)
    room = len(ranked) if len(ranked[0].readings) == 1 else max(len(ranked) // 2, _FEWEST_KEPT)
    for place, candidate in enumerate(ranked):
        if place >= room or candidate.rank(*luck) > leader.rank():
            lose_to(trials, candidate, leader)
    return [each for each in ranked if not each.outcome]


def _luck(alive: Sequence[Candidate], errors: float) -> tuple[float, float]:
    """How far chance can move a gain in the goal, and one in speed, which bears on the limits."""

    def of(figure: Callable[[Reading], float]) -> float:
        rows = [[figure(reading) for reading in each.readings] for each in alive]
        if not rows or len(rows[0]) == 1:
            return errors * math.sqrt(2) * _UNKNOWN_SPREAD
        # Each figure is a difference already, of a candidate and the reference.
        spreads = [variance(row) for row in rows]
        spread = math.sqrt(max(median(spreads), fmean(spreads) / 2))
        return errors * max(spread, _LEAST_SPREAD) / math.sqrt(len(rows[0]))

    return of(lambda reading: reading.gain), of(lambda reading: reading.speed_gain)


def lose_to(trials: Trials, candidate: Candidate, better: Candidate) -> None:
    """Says why it lost."""
    gain = candidate.gain - better.gain
    name = better.label
    if candidate.excess > 1:
        candidate.lose("outside-limits", f"It misses a limit by {candidate.excess - 1:.0%}.")
    elif gain > -SAME_WITHIN:
        candidate.lose("no-gain", f"It gains too little over {name} to be worth the change.")
    else:
        outcome: Outcome = "worse" if candidate.gain < -SAME_WITHIN else "beaten"
        verb = "needs" if trials.goal == "memory" else "is"
        candidate.lose(outcome, f"It {verb} {trials.gain_text(gain)} than {name}.")
