"""Measures candidates on a bench, within the time that a search has."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from edgeprof import progress
from edgeprof.analysis.compare.comparison import compare_sweep
from edgeprof.analysis.compare.outputs import ROUNDING_DB, compare_outputs
from edgeprof.analysis.compare.speedup import paired_estimate, speed_text
from edgeprof.analysis.limits import capture_limits, output_limits
from edgeprof.analysis.pair import Pair, Summarized
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.judgements import Doubt, Limit, doubts_on
from edgeprof.analysis.results.outputs import OutputAgreement
from edgeprof.analysis.results.summary import Summary
from edgeprof.analysis.summary import summarize
from edgeprof.errors import EdgeprofError, InputError
from edgeprof.measure.agreement import compare_on_samples
from edgeprof.measure.bench import Bench
from edgeprof.measure.budget import Budget
from edgeprof.measure.round import PreparedVariant
from edgeprof.measure.tune.candidates import Candidate, Reading
from edgeprof.runtimes.base import Variant
from edgeprof.runtimes.settings import CPUS

START = "the starting point"
_MEASURING_S = 0.17  # For each candidate in a round: about three blocks.
Entries = Mapping[Candidate, PreparedVariant]  # The reference comes first.


class OutOfTimeError(Exception):
    """The search must end now, to leave time for the confirmation."""


class _OneRound(Budget):
    def __init__(self, variants: int, deadline_s: float, *, profiles: bool) -> None:
        super().__init__(None, variants, for_verdict=False)
        self._measuring_s, self._deadline_s = _MEASURING_S * variants, deadline_s
        self._profiles = profiles

    def check(self) -> None:
        if time.monotonic() > self._deadline_s:
            raise OutOfTimeError

    def allows_another_round(self) -> bool:
        return not self.rounds_done

    def start_round(self) -> None:
        super().start_round()
        self.affords_profile = self._profiles

    def measuring_s(self) -> float:
        return self._measuring_s


class Trials:
    """Holds every candidate of one search. The first is the starting point."""

    def __init__(
        self, bench: Bench, varied: Sequence[Variant], goal: str, bar: progress.Task
    ) -> None:
        """`varied` are the combinations of `--vary`, of which the first is the start."""
        self.bench, self.varied, self.goal = bench, varied, goal
        self.start = start = Candidate(varied[0].model, varied[0].settings, label=START)
        self.candidates = [start]
        self.best = start
        self.leader: Candidate | None = None  # It may yet become the best, if its race ends so.
        self.started_s = time.monotonic()
        self.deadline_s = math.inf
        self.round_s = 0.0  # What the start's part in a round takes.
        self.searched = 0  # How many samples the search may see.
        self.floors = [each for each in bench.options.bounds if each.kind.of == "comparison"]
        self._bar, self._said = bar, ""

    @property
    def left_s(self) -> float:
        return self.deadline_s - time.monotonic()

    @property
    def best_so_far(self) -> Candidate:
        rival = self.leader if self.leader and not self.leader.outcome else self.best
        return min(self.best, rival, key=Candidate.rank) if self.best.readings else self.best

    def report(self, doing: str) -> None:
        best = self.best_so_far
        found = "nothing better yet"
        if best is not self.start:
            found = f"best so far: {best.label}, {self.gain_text(best.gain)}"
            if best.label != self._said:
                progress.say(found)
        self._said = best.label
        spent_s = time.monotonic() - self.started_s
        self._bar.update(min(spent_s / max(spent_s + self.left_s, 1e-9), 1), f"{found}; {doing}")

    def gain_text(self, gain: float) -> str:
        if self.goal == "memory":
            return f"{abs(math.expm1(-gain)):.0%} {'less' if gain >= 0 else 'more'} memory"
        return speed_text(math.exp(gain))

    def run_settings(self, candidate: Candidate) -> dict[str, str]:
        """Where cores differ, pinning that an app would not do must not pass for a gain."""
        is_mixed = len(self.bench.target.device.clusters) > 1
        takes_cpus = CPUS in self.bench.variants[0].runtime.settings
        return ({CPUS.key: "any"} if is_mixed and takes_cpus else {}) | candidate.settings

    def shown(self, settings: Mapping[str, str]) -> dict[str, str]:
        """With placeholders for the values that may be secret."""
        hidden = {
            (key, each.settings[key]): placeholder
            for each in self.varied
            for key, placeholder in each.hidden.items()
            if key in each.settings
        }
        return {key: hidden.get((key, value), value) for key, value in settings.items()}

    def add(self, candidate: Candidate) -> Candidate:
        changed = (f"{key}={value}" for key, value in self.shown(candidate.changed).items())
        candidate.label = ", ".join((*candidate.edits, *changed))
        self.candidates.append(candidate)
        return candidate

    def prepare(self, candidate: Candidate) -> bool:
        """A candidate that cannot be prepared has lost."""
        if candidate.prepared is None:
            settings = self.run_settings(candidate)
            hidden = dict(self.shown(settings).items() - settings.items())
            others = (self.start.model,) * (candidate.model != self.start.model)
            variant = Variant(candidate.label, candidate.model, settings, others, hidden)
            try:
                candidate.prepared = self.bench.prepared(variant)
                _lose_to(candidate, candidate.prepared.error)
            except InputError as error:  # Its settings do not go together.
                _lose_to(candidate, error)
        return candidate.outcome != "failed"

    def entries(self, candidates: Iterable[Candidate]) -> dict[Candidate, PreparedVariant]:
        """Fresh records for them, without the rounds and outputs of an earlier race."""
        return {
            each: replace(each.prepared, parts=[], rounds=0, error=None, shared_cpus=set())
            for each in candidates
            if self.prepare(each) and each.prepared
        }

    def round(self, entries: Entries, *, profiles: bool = False) -> dict[Candidate, Summarized]:
        """Lets them take turns once. Gives that round of each that did not fail."""
        before = {candidate: len(entry.parts) for candidate, entry in entries.items()}
        budget = _OneRound(len(entries), self.deadline_s, profiles=profiles)
        self.bench.run_rounds(list(entries.values()), budget)
        if error := next(iter(entries.values())).error:
            raise error
        sides = {}
        for candidate, entry in entries.items():
            _lose_to(candidate, entry.error)
            if not entry.error:
                sides[candidate] = self._summarized(entry, before[candidate])
        return sides

    def _summarized(self, entry: PreparedVariant, first_part: int = 0) -> Summarized:
        capture = self.bench.capture_of(entry, entry.parts[first_part:])
        return Summarized(capture, summarize(capture, None))

    def record(self, candidate: Candidate, pair: Pair) -> None:
        """Adds the reading of the round in which it met its reference."""
        before, own = pair.baseline.summary, pair.candidate.summary
        estimate = paired_estimate(pair)
        gain = speed_gain = estimate.mean if estimate else None
        if self.goal == "memory":
            peaks = before.peak_memory_bytes, own.peak_memory_bytes
            gain = math.log(peaks[0] / peaks[1]) if peaks[0] and peaks[1] else None
        if gain is None or speed_gain is None:
            candidate.lose("failed", f"It gave no {self.goal} to compare.")
            return
        limits = capture_limits(pair.candidate, self.bench.options.bounds)
        latency_us = own.latency.median_us or own.latency.mean_us
        excess = max(map(_excess, limits), default=0)
        candidate.readings.append(
            Reading(gain, speed_gain, latency_us, own.peak_memory_bytes, excess)
        )
        assert candidate.prepared
        stated = own.runtime.threads if own.runtime else None
        candidate.threads = candidate.prepared.runtime.threads or stated or 1

    def screen(self, candidate: Candidate, pair: Pair) -> Comparison:
        """After its first round: it loses if its figures are in doubt."""
        [comparison] = compare_sweep([pair])
        if doubt := self.doubt_on(comparison):
            candidate.lose("in-doubt", doubt.message)
        return comparison

    def doubt_on(self, result: Summary | Comparison) -> Doubt | None:
        """The first that bears on what a search decides by."""
        affected = {"time", "outputs", *(["memory"] if self.goal == "memory" else [])}
        return next((each for each in result.doubts if affected.intersection(each.affects)), None)

    def agree(
        self, candidates: Sequence[Candidate], searched: int | None
    ) -> dict[Candidate, tuple[Limit, ...]]:
        """Sets their agreement with the start, on the held-out samples unless `searched`.

        Gives the floors of each that did not fail. `candidates` may hold the start itself.
        """
        [baseline] = self.entries([self.start]).values()
        entries = self.entries(candidates)
        variants = [baseline, *entries.values()]
        for each in variants:
            each.rounds = 1  # They are known to run, or else the check finds out.
        errors = compare_on_samples(
            variants, together=not self.bench.had_to_queue, searched=searched, strictly=True
        )
        start, floors = self._summarized(baseline), {}
        for candidate, entry in entries.items():
            pair = Pair(start, self._summarized(entry))
            outputs = compare_outputs(pair)
            if outputs is None or doubts_on("outputs", pair.candidate.summary.doubts):
                own = (error for error in errors if candidate.label in error.message)
                error = next(own, errors[0] if errors else InputError("it gave no outputs"))
                if candidate is self.start:
                    raise error
                _lose_to(candidate, error)
                continue
            candidate.agreement, candidate.is_checked = outputs, True
            candidate.is_held_out = not searched
            floors[candidate] = output_limits(outputs, self.floors)
        return floors


def keeps_answers(outputs: OutputAgreement) -> bool:
    """Whether they differ by no more than rounding, or than the reference does from itself."""
    return all(
        each.verdict in ("identical", "not_deterministic")
        or (each.verdict != "broken" and not each.misshapen and (each.sqnr_db or 0) >= ROUNDING_DB)
        or (each.verdict == "close" and each.sqnr_db is None)
        for each in outputs.outputs
    )


def misses(limit: Limit) -> bool:
    """By the bare figure. Without one, only identical outputs meet a floor."""
    if limit.value is None:
        return limit.result != "passed"
    return limit.value > limit.limit if limit.bound == "max" else limit.value < limit.limit


def _excess(limit: Limit) -> float:
    above, below = (limit.value or 0, limit.limit)[:: 1 if limit.bound == "max" else -1]
    return above / max(below, 1e-9) if limit.value is not None else 0


def first_line(error: EdgeprofError) -> str:
    return error.message.splitlines()[0].removesuffix(". It said:").rstrip(".")


def _lose_to(candidate: Candidate, error: EdgeprofError | None) -> None:
    if error:
        cause = first_line(error).replace(str(candidate.model), "the model")
        candidate.lose("failed", f"It failed: {cause}.")
