"""Shares the time out over rounds. Only the clock decides how many there are, never the results.

Stopping when an interval looks narrow would double the false verdicts.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from edgeprof.analysis.statistics import MIN_ROUNDS_FOR_VERDICT

DEFAULT_S_PER_VARIANT = 8.0
# With no budget given, a slow model may take this long to reach enough whole rounds. Past it, a
# comparison goes on without profiles until it has a verdict.
_PATIENCE_S_PER_VARIANT = 45.0
_ROUND_S_PER_VARIANT = 1.2
_PLANNED_ROUNDS = range(6, 41)
_ROUNDS_FOR_AN_INTERVAL = 3
# However dear starting a process is, it then measures for at least this share of that.
_LEAST_MEASURING_SHARE = 0.25
_OVERRUN = 1.05  # A verdict is worth passing the budget by this much.


class Budget:
    """The rounds that a verdict needs come first: before long rounds, and before their profiles."""

    def __init__(
        self,
        total_s: float | None,
        variants: int,
        clock: Callable[[], float] = time.monotonic,
        *,
        for_verdict: bool = True,
    ) -> None:
        self.is_strict = total_s is not None
        self.total_s = DEFAULT_S_PER_VARIANT * variants if total_s is None else total_s
        self.rounds_done = 0
        self.last_round_s = 0.0
        self.affords_profile = True  # In this round.
        self._for_verdict = for_verdict and variants > 1
        self._least_rounds = (
            MIN_ROUNDS_FOR_VERDICT if self._for_verdict else _ROUNDS_FOR_AN_INTERVAL
        )
        self._patience_s = self.total_s if self.is_strict else _PATIENCE_S_PER_VARIANT * variants
        self._clock = clock
        self._start_s = self._round_start_s = clock()
        fitting = int(self.total_s / (_ROUND_S_PER_VARIANT * variants))
        self._planned = min(max(fitting, _PLANNED_ROUNDS[0]), _PLANNED_ROUNDS[-1])
        # What the two halves of a round cost with the fewest runs.
        self._timing_s = self._profiling_s = 0.0

    @property
    def elapsed_s(self) -> float:
        return self._clock() - self._start_s

    @property
    def remaining_s(self) -> float:
        return self.total_s - self.elapsed_s

    @property
    def expected_s(self) -> float:
        """How long the whole experiment will take, as far as can be told."""
        least_s = min(self._least_rounds * self.last_round_s, self._patience_s)
        if self._always_reaches_verdict:
            least_s = max(least_s, self._least_rounds * self._timing_s + self._profiling_s)
        return max(self.total_s, least_s)

    @property
    def _always_reaches_verdict(self) -> bool:
        return self._for_verdict and not self.is_strict

    @property
    def _missing_rounds(self) -> int:
        return max(self._least_rounds - self.rounds_done, 0)

    @contextmanager
    def paused(self) -> Iterator[None]:
        before_s = self._clock()
        try:
            yield
        finally:
            self._start_s += self._clock() - before_s

    def check(self) -> None:
        """Is called all through a round. A budget that must cut one short raises here."""

    def allows_another_round(self) -> bool:
        if not self.rounds_done:
            return True
        if self._missing_rounds and (self._always_reaches_verdict or self._can_reach_verdict()):
            return True
        limit_s = self._patience_s if self._missing_rounds else self.total_s
        shortest_s = (self._timing_s + self._profiling_s) * (1 + _LEAST_MEASURING_SHARE)
        return self.rounds_done < self._planned and self.elapsed_s + shortest_s <= limit_s

    def _can_reach_verdict(self) -> bool:
        needed_s = self._missing_rounds * self._timing_s
        return self._for_verdict and self.elapsed_s + needed_s <= self._patience_s * _OVERRUN

    def start_round(self) -> None:
        self._round_start_s = self._clock()
        needed_s = self._missing_rounds * self._timing_s + self._profiling_s
        is_tight = bool(self._missing_rounds) and self.elapsed_s + needed_s > self._patience_s
        may_save = self._always_reaches_verdict or self._can_reach_verdict()
        self.affords_profile = not (is_tight and may_save)

    def measuring_s(self) -> float:
        """How long this round may measure, over and above what any round costs."""
        spent_s = self._clock() - self._round_start_s
        # Until a round has shown that cost, the profiled half is taken to be like the first.
        fixed_s = self._timing_s + self._profiling_s if self.rounds_done else 2 * spent_s
        share_s = (self.remaining_s + spent_s) / (self._planned - self.rounds_done)
        least_s = _LEAST_MEASURING_SHARE * min(fixed_s, share_s)
        if self._for_verdict and self._missing_rounds:
            left_s = self._patience_s - self.elapsed_s + spent_s
            least_s = min(least_s, left_s / self._missing_rounds - fixed_s)
        return max(share_s - fixed_s, least_s, 0)

    def discard_round(self) -> None:
        """Gives back the time of a round that failed, which may have waited for a hung model."""
        self._start_s += self._clock() - self._round_start_s

    def end_round(self, optional_s: float, profiling_s: float | None) -> None:
        """`optional_s` went on runs beyond the fewest; `profiling_s` on the rest of a profile."""
        self.last_round_s = self._clock() - self._round_start_s
        self._timing_s = max(self.last_round_s - optional_s - (profiling_s or 0), 0)
        self._profiling_s = self._profiling_s if profiling_s is None else profiling_s
        self.rounds_done += 1
