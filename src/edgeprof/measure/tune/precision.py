"""Quantises as far as the floor on agreement allows, sparing the layers that are worth it least."""

import bisect
import itertools
import math
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import fmean, median

from edgeprof.analysis.compare.layers import compare_layers
from edgeprof.analysis.pair import Pair
from edgeprof.analysis.statistics import SAME_WITHIN
from edgeprof.errors import InputError
from edgeprof.measure.tune.candidates import Candidate, Change
from edgeprof.measure.tune.race import floor_text, lose_to
from edgeprof.measure.tune.trials import OutOfTimeError, Trials, misses
from edgeprof.runtimes.tuning import Rewriter, Scheme
from edgeprof.units import plural

_TIMING_ROUNDS = 3
_PROBING_SHARE = 0.4  # Of the time that is left, for finding the errors of one scheme's layers.
_NEARLY_FREE_SHARE = 0.04  # Of all the gain. Layers that gain no more are spared in any case.
# Other samples will show another error, so there are also copies with these shares of it.
_SAFER_SHARES = (0.8, 0.6, 0.35, 0.15)
# Of the mean layer's gain. The profile of a whole copy has no conversions that could be timed.
_CONVERTING_SHARE = 0.5
_MOST_BLENDS = 3
_MOST_FINALISTS = 6


class Quantising:
    """Makes quantised candidates with the settings of `base`, and times them against it."""

    def __init__(self, trials: Trials, base: Candidate, rewriter: Rewriter, until_s: float) -> None:
        self._trials, self._base, self._rewriter, self._until_s = trials, base, rewriter, until_s
        self.made: list[Candidate] = []
        self._build_s: dict[str, float] = {}

    @property
    def _left_s(self) -> float:
        return self._until_s - time.monotonic()

    @property
    def _passing(self) -> list[Candidate]:
        return [each for each in self.made if not each.outcome and each.readings]

    def search(self, schemes: Sequence[Scheme]) -> None:
        """Tries each scheme on all layers, and then spares layers in those that gain most."""
        trials, whole = self._trials, list[Candidate]()
        for scheme in schemes:
            if self._left_s > (len(whole) + 2) * 2 * trials.round_s:
                whole.append(self._build(scheme, ()))
            else:
                trials.add(self._base.after(Change({}, scheme.name), self._base.model))
        self._check(whole)
        self._time(whole, _TIMING_ROUNDS - 1)
        usable = [c for c in whole if c.readings and c.outcome in (None, "below-floor")]
        for candidate in sorted(usable, key=Candidate.rank):
            best = min([self._base, *self._passing], key=Candidate.rank)
            is_surpassed = any(
                loss(each) <= loss(candidate) and each.rank(2 * SAME_WITHIN) < candidate.rank()
                for each in usable
                if each is not candidate
            )
            if candidate.rank(2 * SAME_WITHIN) < best.rank() and not is_surpassed:
                self._refine(candidate)

    def _build(
        self, scheme: Scheme, spared: Sequence[str], blended: Sequence[str] = ()
    ) -> Candidate:
        trials, started_s = self._trials, time.monotonic()
        counts = {scheme.milder: len(blended), "float": len(spared) - len(blended)}
        parts = " and ".join(f"{plural(n, 'layer')} in {how}" for how, n in counts.items() if n)
        name = f"{scheme.name} with {parts}" if parts else scheme.name
        trials.report(f"making {name}")
        candidate = trials.add(self._base.after(Change({}, name), self._base.model))
        candidate.scheme = scheme
        candidate.spared, candidate.blended = tuple(spared), tuple(blended)
        candidate.settings |= scheme.sparing_settings if spared else {}
        try:
            candidate.model = self._rewriter.quantised(
                scheme, spared, trials.left_s, blends=bool(blended)
            )
            self.made.append(candidate)
        except InputError as error:
            candidate.lose("failed", f"It failed: {error.message}.")
        self._build_s.setdefault(scheme.name, time.monotonic() - started_s)
        return candidate

    def _check(self, candidates: Sequence[Candidate]) -> None:
        """On the searched samples, by the bare figures.

        A few top choices are too coarse for that, so a floor on them must be surely missed.
        """
        trials = self._trials
        trials.report("checking the answers")
        waiting = [each for each in candidates if not each.outcome]
        for candidate, floors in trials.agree(waiting, trials.searched).items():
            missed = (f.result == "failed" if f.name == "top1" else misses(f) for f in floors)
            if any(missed) or (candidate.agreement and candidate.agreement.proof):
                candidate.lose("below-floor", floor_text(candidate))

    def _time(self, candidates: Sequence[Candidate], rounds: int) -> None:
        """Those below the floor get one round, for the frontier."""
        trials = self._trials
        entries = trials.entries([self._base, *(c for c in candidates if c.outcome != "failed")])
        for number in range(rounds):
            if len(entries) == 1 or (number and self._left_s < len(entries) * trials.round_s):
                return
            trials.report(f"timing {plural(len(entries) - 1, 'quantised model')}")
            sides = trials.round(entries)
            for candidate in list(sides)[1:]:
                if not number:
                    candidate.reference, candidate.readings = self._base, []
                trials.record(candidate, pair := Pair(sides[self._base], sides[candidate]))
                if not number and not candidate.outcome:
                    trials.screen(candidate, pair)
            trials.leader = min(self._passing, key=Candidate.rank, default=None)
            entries = {c: entries[c] for c in sides if not (c.spared and c.outcome)}

    def _refine(self, whole: Candidate) -> None:
        """Finds by bisection how many of the worst layers must be spared to reach the floor."""
        scheme = whole.scheme
        assert scheme
        build_s = self._later_build_s(scheme)
        groups = _grouped(list(scheme.layers), int(_PROBING_SHARE * self._left_s / build_s))
        if len(groups) < 2:
            return
        gains = self._gains(scheme, whole)
        self._trials.report(f"finding the error of each layer in {scheme.name}")
        are_scores = any(floor.name != "sqnr" for floor in self._trials.floors)
        try:
            errors = self._rewriter.noise(scheme, groups, are_scores, self._trials.left_s)
        except InputError as error:
            whole.reason += f" Its layers could not be ranked: {error.message}."
            return
        ladder = Ladder(groups, errors, gains)
        rungs, copies = {0: whole}, list[Candidate]()

        def checked(spared: Sequence[str], blended: Sequence[str] = ()) -> Candidate:
            if self._left_s < 2 * build_s + (len(copies) + 2) * 2 * self._trials.round_s:
                raise OutOfTimeError
            copies.append(self._build(scheme, spared, blended))
            self._check(copies[-1:])
            return copies[-1]

        def passes(count: int) -> bool:
            if count not in rungs:
                rungs[count] = checked(ladder.spared(count))
            return not rungs[count].outcome

        try:
            counts = range(len(groups))
            least = bisect.bisect_left(counts, True, lo=1, key=passes) if whole.outcome else 0
            for count in ladder.safer_than(least):
                passes(count)
            milder = self._milder_layers(scheme)
            for count in sorted(n for n in rungs if n and passes(n))[:_MOST_BLENDS]:
                if blended := [name for name in rungs[count].spared if name in milder]:
                    checked(rungs[count].spared, blended)
        except OutOfTimeError:
            pass  # Those that were made are still worth timing.
        if copies:  # The whole copy is timed afresh, since only the same rounds compare fairly.
            self._time([whole, *copies], _TIMING_ROUNDS)

    def _later_build_s(self, scheme: Scheme) -> float:
        """The first copy may have paid for a calibration, which the others reuse."""
        build_s, started_s = self._build_s[scheme.name], time.monotonic()
        if scheme.is_static and len(scheme.layers) * build_s > _PROBING_SHARE * self._left_s:
            with suppress(InputError):  # The probes themselves will tell of it.
                self._rewriter.noise(scheme, [list(scheme.layers)[:1]], False, self._trials.left_s)
                return min(build_s, time.monotonic() - started_s)
        return build_s

    def _milder_layers(self, scheme: Scheme) -> Collection[str]:
        """Those that its milder scheme takes. There are none unless that scheme beats float."""
        for candidate in self.made:
            gains = not candidate.spared and candidate.readings and candidate.own_gain > SAME_WITHIN
            if gains and (own := candidate.scheme) and own.name == scheme.milder:
                return own.layers
        return ()

    def _gains(self, scheme: Scheme, whole: Candidate) -> Mapping[str, float]:
        """What quantising each layer saves: bytes, or its time on the target."""
        trials = self._trials
        if trials.goal == "memory":
            return scheme.layers
        trials.report(f"timing the layers in {scheme.name}")
        sides = trials.round(trials.entries([self._base, whole]), profiles=True)
        if whole not in sides:
            return scheme.layers
        found: dict[str, float] = {}
        for layer in compare_layers(Pair(sides[self._base], sides[whole]))[0]:
            own = [name for name in layer.sources if name in scheme.layers]
            if layer.baseline is not None and layer.candidate is not None:
                found |= dict.fromkeys(own, (layer.baseline - layer.candidate) / (len(own) or 1))
        # One round's times are rough, so layers of one role and size stand in for each other.
        alike = defaultdict(list)
        for name, gain in found.items():
            alike[_role(name), scheme.layers[name]].append(gain)
        every = list(found.values()) or [1]
        converting = _CONVERTING_SHARE * max(fmean(every), 0) * scheme.is_static
        return {
            name: median(alike[_role(name), size] or every) + converting
            for name, size in scheme.layers.items()
        }

    def _risk(self, candidate: Candidate) -> tuple[float, float]:
        """A few samples may flatter a copy, but one that spares more layers is never riskier."""
        bolder = (
            each
            for each in self._passing
            if each.scheme is candidate.scheme
            and len(each.spared) <= len(candidate.spared)
            and bool(each.blended) >= bool(candidate.blended)
        )
        return min(map(loss, bolder)), len(candidate.blended) / 2 - len(candidate.spared)

    def judge(self) -> Candidate | None:
        """Gives the best that the held-out samples show to reach the floor.

        They are judged in a fixed order, from the safest, up to the first that fails. So the chance
        of a false pass stays that of one test, however many there are.
        """
        trials, finalists = self._trials, list[Candidate]()
        for candidate in sorted(self._passing, key=self._risk):
            rival = min([self._base, *finalists], key=Candidate.rank)
            if candidate.rank(-SAME_WITHIN * bool(finalists), -SAME_WITHIN) < rival.rank():
                finalists.append(candidate)
            else:
                lose_to(trials, candidate, rival)
        while len(finalists) > _MOST_FINALISTS:  # The safest stays, in case all others fail.
            _, least = min(itertools.pairwise(finalists), key=lambda two: two[1].gain - two[0].gain)
            finalists.remove(least)
            least.lose("no-gain", "It gains too little over a more accurate copy to be judged.")
        passed = held_out_passes(trials, finalists)
        for candidate in passed[:-1]:
            lose_to(trials, candidate, passed[-1])
        return passed[-1] if passed else None


def held_out_passes(trials: Trials, safest_first: Sequence[Candidate]) -> list[Candidate]:
    """Those that surely reach the floor, up to the first that does not."""
    trials.report("checking the answers on the held-out samples")
    floors = trials.agree(safest_first, None) if safest_first else {}
    passed: list[Candidate] = []
    stopped_at = None
    for candidate, own in floors.items():
        unmet = next((floor for floor in own if floor.result != "passed"), None)
        if unmet or (candidate.agreement and candidate.agreement.proof):
            stopped_at = stopped_at or candidate
            is_near = unmet and not misses(unmet)
            reason = floor_text(candidate)
            candidate.lose("below-floor", unmet.message if unmet and is_near else reason)
        elif stopped_at:
            reason = f"It met the floor, but may owe that to luck: {stopped_at.label} did not."
            candidate.lose("below-floor", reason)
        else:
            passed.append(candidate)
    return passed


def loss(candidate: Candidate) -> float:
    """How far its answers are from the start's: by their divergence, or else by their error."""
    outputs = candidate.agreement
    if outputs is None or outputs.verdict == "identical":
        return 0
    if outputs.kl is not None:
        return outputs.kl
    return math.inf if outputs.sqnr_db is None else 10 ** (-outputs.sqnr_db / 10)


class Ladder:
    """Groups of layers in the order in which to spare them: most error for their gain first."""

    def __init__(
        self, groups: Sequence[Sequence[str]], errors: Sequence[float], gains: Mapping[str, float]
    ) -> None:
        saved = [max(sum(gains[name] for name in group), 0) for group in groups]
        least = 1e-3 * sum(saved) / len(saved) or 1
        rows = sorted(zip(groups, errors, saved, strict=True), key=lambda r: -r[1] / (r[2] + least))
        self._groups = [group for group, _, _ in rows]
        # With each number of groups spared: the error that is left, and the gain that is lost.
        self._errors = [*itertools.accumulate(error for _, error, _ in rows[::-1])][::-1]
        self._losses = [0, *itertools.accumulate(gain for _, _, gain in rows)]

    def spared(self, count: int) -> list[str]:
        return [name for group in self._groups[:count] for name in group]

    def safer_than(self, count: int) -> Iterator[int]:
        """Further numbers of groups to spare."""
        counts = range(count + 1, len(self._groups))
        free = _NEARLY_FREE_SHARE * self._losses[-1]
        yield from [each for each in counts if self._losses[each] - self._losses[count] <= free][
            -1:
        ]
        for share in _SAFER_SHARES:
            yield from [n for n in counts if self._errors[n] <= share * self._errors[count]][:1]


def _role(layer: str) -> str:
    """Its name, without the number of its block."""
    return re.sub(r"\d+", "", layer)


def _grouped(layers: Sequence[str], most: int) -> list[list[str]]:
    """Where there is no time to probe each layer, those of one role go together."""
    if len(layers) <= most:
        return [[layer] for layer in layers]
    roles = defaultdict(list)
    for layer in layers:
        roles[_role(layer)].append(layer)
    lists = list(roles.values()) if len(roles) <= most else [list(layers)]
    sizes = [math.ceil(len(own) / max(most // len(lists), 1)) for own in lists]
    return [
        own[first : first + size]
        for own, size in zip(lists, sizes, strict=True)
        for first in range(0, len(own), size)
    ]
