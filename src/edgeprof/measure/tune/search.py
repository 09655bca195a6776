"""The steps of a search, and how its time and its samples are shared out."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgeprof.analysis.limits import choices_to_exclude
from edgeprof.analysis.pair import Pair, Summarized
from edgeprof.analysis.results.judgements import Limit
from edgeprof.analysis.results.outputs import OutputAgreement
from edgeprof.analysis.statistics import MIN_ROUNDS_FOR_VERDICT, SAME_WITHIN
from edgeprof.errors import InputError
from edgeprof.measure.budget import DEFAULT_S_PER_VARIANT
from edgeprof.measure.tune.candidates import Candidate, Change
from edgeprof.measure.tune.precision import Quantising, held_out_passes
from edgeprof.measure.tune.race import lose_to, race
from edgeprof.measure.tune.trials import OutOfTimeError, Trials, misses
from edgeprof.runtimes.base import Runtime
from edgeprof.runtimes.driven.runtime import DeployedRuntime
from edgeprof.runtimes.settings import CPUS, THREADS, UNSET
from edgeprof.runtimes.tuning import Rewriter, Wish
from edgeprof.targets.process import ProcessTimeoutError
from edgeprof.units import plural
from edgeprof.workloads.samples import Samples

DEFAULT_BUDGET_S = 280
_ROUNDS_OF_A_SLOW_MODEL = 100  # Its default budget is for this many parts in a round.
# Where the model is also quantised: the shares of the time by which the first two steps end.
_SETTINGS_SHARE, _PRECISION_SHARE = 0.2, 0.8
_FEWEST_SEARCHED = _FEWEST_HELD_OUT = 4
_MOST_SEARCHED = 100
# Of the budget, for one model to run once over the searched samples, and over the held-out ones.
_SEARCHED_SHARE, _HELD_OUT_SHARE = 0.008, 0.03


class Search:
    """Leaves what it found in `trials`, however it ends."""

    def __init__(self, trials: Trials, work: Path) -> None:
        self.trials, self._work = trials, work
        self._options = options = trials.bench.options
        self._fixed = {key.rpartition(":")[2] for key in (*options.settings, *options.varied)}
        limited = {bound.name for bound in options.bounds}
        self._wish = Wish(trials.goal == "memory" or "memory" in limited, bool(trials.floors))
        self.budget_s = options.budget_s or DEFAULT_BUDGET_S
        self.first_round: Summarized | None = None
        self.rewriter: Rewriter | None = None
        self.remarks: list[str] = []
        self.left_out = options.left_out
        self.check_s = 0.0  # What the confirmation takes beside its rounds.
        self._pass_s = 0.0  # For one model over the held-out samples.
        self._edited: dict[tuple[Path, str], Path] = {}

    @property
    def runtime(self) -> Runtime:
        assert self.trials.start.prepared
        return self.trials.start.prepared.runtime

    @property
    def _samples(self) -> Samples | None:
        runtime = self.runtime
        return runtime.deployment.samples if isinstance(runtime, DeployedRuntime) else None

    @property
    def confirming_s(self) -> float:
        """For the rounds of the confirmation."""
        needed_s = 2 * (MIN_ROUNDS_FOR_VERDICT + 2) * self.trials.round_s
        return max(needed_s, 2 * DEFAULT_S_PER_VARIANT)

    def run(self) -> None:
        trials = self.trials
        start = self._measure_start()
        rewriter = self.runtime.rewriter(start.capture, self._work)
        self.rewriter = None if isinstance(rewriter, str) else rewriter
        if trials.floors and self.rewriter:
            self.rewriter.check_quantisers()
        elif trials.floors:
            self.remarks.append(f"The model was not quantised, since {rewriter}.")
        self._share_samples()
        reserve_s = min(self.confirming_s + self.check_s, 0.6 * self.budget_s)
        trials.deadline_s = trials.started_s + self.budget_s - reserve_s
        changes = list(self._changes(start))
        try:
            if trials.floors and self.rewriter:
                self._climb(trials.start, changes, self._moment_s(_SETTINGS_SHARE))
                self._quantise(self.rewriter, changes)
            else:
                self._climb(trials.start, changes, trials.deadline_s)
        except (OutOfTimeError, ProcessTimeoutError):
            # A leader that keeps the answers needs no more than the confirmation.
            leader = trials.best_so_far
            self._accept(leader if leader.is_judged else None)
        trials.leader = None

    def _moment_s(self, share: float) -> float:
        return time.monotonic() + share * self.trials.left_s

    def _measure_start(self) -> Summarized:
        """One profiled round gives the findings, and a plain one what a round costs."""
        trials, start = self.trials, self.trials.start
        start.prepared = trials.bench.variants[0]
        if start.prepared.error:
            raise start.prepared.error
        trials.report("measuring the starting point")
        started_s = time.monotonic()
        side = self.first_round = trials.round(trials.entries([start]), profiles=True)[start]
        profiled_s = time.monotonic() - started_s
        self._refuse_if_pointless(side)
        plain = trials.round(trials.entries([start]))[start]
        trials.round_s = time.monotonic() - started_s - profiled_s
        trials.record(start, Pair(plain, plain))
        if start.outcome:
            raise InputError(f"{start.model} gives no {trials.goal}", hint="choose another --for")
        start.is_checked = bool(plain.capture.outputs)
        if not start.is_checked:
            self.remarks.append("The outputs were not compared, since this program keeps none.")
        if not self._options.budget_s:
            self.budget_s = max(self.budget_s, _ROUNDS_OF_A_SLOW_MODEL * trials.round_s)
        # Preparing, profiling and saving two variants.
        self.check_s = 1 + 2 * (time.monotonic() - trials.started_s - trials.round_s)
        # A candidate that hangs must not take the whole search with it.
        patience_s = min(self._options.timeout_s, max(self.budget_s / 4, 10 * profiled_s))
        trials.bench.options = replace(trials.bench.options, timeout_s=patience_s)
        return side

    def _refuse_if_pointless(self, start: Summarized) -> None:
        goal, summary = self.trials.goal, start.summary
        if goal == "decode" and not summary.generation:
            raise InputError(
                f"--for decode is for a model that generates tokens, and {self.trials.start.model} "
                "does not",
                hint="leave it out to tune the latency",
            )
        if doubt := self.trials.doubt_on(summary):
            flags = " ".join(doubt.flags)
            raise InputError(
                f"nothing can be confirmed while the figures are in doubt: {doubt.message}",
                hint=f"run it again with {flags}" if flags else "mend that, and run it again",
            )

    def _start_against_itself(self, count: int) -> tuple[Sequence[Limit], OutputAgreement, float]:
        """On that many samples. Also gives the seconds that one model takes for one of them."""
        trials, start, started_s = self.trials, self.trials.start, time.monotonic()
        floors = trials.agree([start], count)[start]
        own, start.agreement = start.agreement, None
        assert own
        sample_s = max(time.monotonic() - started_s - trials.round_s, 0) / 2 / own.samples
        return floors, own, max(sample_s, (start.readings[0].latency_us or 1) / 1e6)

    def _share_samples(self) -> None:
        """Draws the samples that the search may see, and leaves them out of the confirmation."""
        trials, start, samples = self.trials, self.trials.start, self._samples
        if not samples:
            if trials.floors:
                hint = "leave out the floor, or give runtime= a library"
                raise InputError("this program's outputs cannot be compared", hint=hint)
            return
        total = len(samples)
        floors, own, sample_s = self._start_against_itself(_FEWEST_SEARCHED)
        # On so few, starting the processes can pass for the samples' time, and cost many of them.
        affordable = int(_HELD_OUT_SHARE * self.budget_s / sample_s)
        if total > affordable >= 4 * _FEWEST_SEARCHED:
            *_, sample_s = self._start_against_itself(affordable // 2)
        for floor in filter(misses, floors):
            raise InputError(
                f"not even {start.model} against itself reaches that floor. {floor.message}",
                hint="sqnr suits any numbers, and top1 and kl suit scores; a model that draws "
                "random numbers can only have its settings tuned",
            )
        needed = _FEWEST_HELD_OUT
        for bound in (each for each in trials.floors if each.name == "top1"):
            if bound.limit >= 100:
                hint = "ask for 99.9 or less"
                raise InputError(f"no number of samples can show {bound}", hint=hint)
            choices = choices_to_exclude(bound.limit, 100) * own.samples / (own.choices or 1)
            needed = max(needed, math.ceil(choices))
        searched = 0
        if trials.floors:
            if total < needed + _FEWEST_SEARCHED:
                raise _too_few(total, needed, trials)
            affordable = int(_SEARCHED_SHARE * self.budget_s / sample_s)
            searched = min(total // 3, total - needed, affordable, _MOST_SEARCHED)
            searched = trials.searched = max(searched, _FEWEST_SEARCHED)
        affordable = int(_HELD_OUT_SHARE * self.budget_s / sample_s)
        held_out = min(total - searched, max(affordable, 2 * needed))
        self._pass_s = held_out * sample_s
        self.check_s += 2 * self._pass_s
        self.left_out += total - held_out
        if searched:
            self.remarks.append(
                f"Of the {plural(total, 'sample')}, {searched:,} served to calibrate and to "
                f"search, and {held_out:,} others were held out to judge the agreement."
            )
        elif held_out < total:
            self.remarks.append(f"There was time to check {held_out:,} of the {total:,} samples.")
        if held_out < total:  # From here on, all are timed on the inputs of the confirmation.
            trials.bench.options = replace(trials.bench.options, left_out=self.left_out)
            start.prepared, start.readings = None, []
            side = trials.round(trials.entries([start]))[start]
            trials.record(start, Pair(side, side))

    def _changes(self, start: Summarized) -> Iterator[Change]:
        """What the user asked for comes first, in case the time runs out."""
        first, *others = (variant.settings for variant in self.trials.varied)
        for own in others:
            changed = {key: own.get(key, UNSET) for key in first | own}
            yield Change({k: v for k, v in changed.items() if v != first.get(k, UNSET)})
        found = [Change(each.settings) for each in start.summary.findings if each.settings]
        found += map(Change, self.runtime.worth_trying(self._wish, start.capture))
        edits = self.rewriter.edits(self._wish) if self.rewriter else ()
        found += (Change(settings, edit) for edit, settings in edits)
        for place, change in enumerate(found):
            if change not in found[:place] and self._fixed.isdisjoint(change.settings):
                yield change

    def _climb(self, base: Candidate, changes: Sequence[Change], until_s: float) -> None:
        """Takes the best change, and then races on top of it those that may still add to it."""
        trials = self.trials
        while changes:
            made = dict(self._made(base, changes, until_s))
            winner = race(trials, base, [each for each in made if each.prepared], until_s)
            if not winner:
                return
            taken = made.pop(winner)
            if not (winner.is_judged or held_out_passes(trials, [winner])):
                changes = [made[each] for each in made if each.outcome == "beaten"]
                continue
            self._accept(base := winner)
            changes = [
                change
                for candidate, change in made.items()
                if candidate.outcome in ("beaten", "no-gain", "outside-limits", "worse")
                and change.settings.keys().isdisjoint(taken.settings)
                and not (change.edit and change.edit == taken.edit)
                # Copies of the weights hide each other, so a saving may show only after another.
                and (self._wish.less_memory or candidate.own_gain > SAME_WITHIN / 2)
            ]

    def _made(
        self, base: Candidate, changes: Sequence[Change], until_s: float
    ) -> Iterator[tuple[Candidate, Change]]:
        """Prepares as many as there is time for two rounds of."""
        trials = self.trials
        for count, change in enumerate(changes, 2):
            candidate = trials.add(base.after(change, base.model))
            if count > 2 and time.monotonic() + 2 * count * trials.round_s > until_s:
                continue
            trials.report(f"preparing {candidate.label}")
            try:
                if (edit := change.edit) and self.rewriter:
                    if (base.model, edit) not in self._edited:
                        copy = self.rewriter.edited(base.model, edit, trials.left_s)
                        self._edited[base.model, edit] = copy
                    candidate.model = self._edited[base.model, edit]
            except InputError as error:
                candidate.lose("failed", f"It failed: {error.message}.")
            else:
                trials.prepare(candidate)
                yield candidate, change

    def _accept(self, candidate: Candidate | None) -> None:
        trials = self.trials
        if candidate and candidate is not trials.best:
            loser, trials.best = sorted((trials.best, candidate), key=Candidate.rank)[::-1]
            if loser is not trials.start:
                lose_to(trials, loser, trials.best)
        trials.leader = None

    def _quantise(self, rewriter: Rewriter, changes: Sequence[Change]) -> None:
        trials, samples, in_float = self.trials, self._samples, self.trials.best
        assert samples
        trials.report("preparing to quantise")
        runs = (run.tensors for each in samples.for_search(trials.searched) for run in each.runs)
        try:
            schemes = rewriter.schemes(runs, trials.left_s)
        except InputError as error:
            self.remarks.append(f"The model was not quantised. {error.message}.")
            return
        if not schemes:
            self.remarks.append("The model has no float layer that can be quantised.")
        until_s = self._moment_s(_PRECISION_SHARE) - 4 * self._pass_s
        base = in_float  # Threads and cores suit any precision. Other settings race again later.
        while base.reference and (base.edits or base.changed.keys() - {THREADS.key, CPUS.key}):
            base = base.reference
        quantising = Quantising(trials, base, rewriter, until_s)
        deadline_s, trials.deadline_s = trials.deadline_s, trials.deadline_s - 4 * self._pass_s
        with suppress(OutOfTimeError, ProcessTimeoutError):  # What was made can still be judged.
            quantising.search(schemes)
        trials.deadline_s = deadline_s
        chosen = quantising.judge()
        self._accept(chosen)
        for candidate in quantising.made:
            if candidate is not chosen:
                rewriter.discard(candidate.model)
        if chosen:
            again = [each for each in changes if each.settings != in_float.changed or each.edit]
            again.insert(0, Change(in_float.changed))
            new = [c for c in again if c.edit or c.settings.items() - chosen.changed.items()]
            self._climb(chosen, new, trials.deadline_s)


def _too_few(total: int, needed: int, trials: Trials) -> InputError:
    floors = " and ".join(map(str, trials.floors))
    is_top1 = needed > _FEWEST_HELD_OUT
    return InputError(
        f"{floors} needs at least {needed + _FEWEST_SEARCHED:,} samples, and --input gives "
        f"{total:,}: {_FEWEST_SEARCHED} to search with, and {needed:,} others to judge on"
        + (", even if no top choice changes" if is_top1 else ""),
        hint="give more samples, or use a floor that eight can show, such as --min sqnr=20 or "
        "--max kl=0.05"
        if is_top1
        else "give more; each file is one sample",
    )
