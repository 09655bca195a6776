"""A candidate, what was measured of it, and the order from the best to the worst."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from edgeprof.analysis.results.outputs import OutputAgreement
from edgeprof.analysis.results.tuning import Outcome
from edgeprof.analysis.statistics import SAME_WITHIN
from edgeprof.measure.round import PreparedVariant
from edgeprof.runtimes.settings import UNSET
from edgeprof.runtimes.tuning import Scheme

# As log ratios: what a further change must gain to be worth it, and twice the threads.
_WORTH_A_CHANGE, _WORTH_TWICE_THE_THREADS = SAME_WITHIN, SAME_WITHIN / 2
_SAFELY_WITHIN = 0.97  # Nearer to a limit than this, fresh rounds often cannot show that it holds.


class Change(NamedTuple):
    settings: Mapping[str, str]  # `default` unsets a key.
    edit: str | None = None  # Of the model's file.


class Reading(NamedTuple):
    """Of one round. The gains are log ratios, over the reference that it took turns with."""

    gain: float  # In the goal.
    speed_gain: float
    latency_us: float | None
    memory_bytes: int | None
    excess: float  # Its figure over the limit, for the limit that it meets worst; else 0.


@dataclass(eq=False)
class Candidate:
    model: Path
    settings: dict[str, str]
    edits: tuple[str, ...] = ()  # What was done to the model, in order.
    changed: dict[str, str] = field(default_factory=dict)  # The settings that are not the start's.
    spared: tuple[str, ...] = ()  # The layers that its scheme leaves out.
    blended: tuple[str, ...] = ()  # Those of them that take a milder scheme. The rest are float.
    scheme: Scheme | None = None  # Of a quantised copy itself, and not of changes on top of it.
    label: str = ""
    prepared: PreparedVariant | None = None
    threads: int = 1
    reference: "Candidate | None" = None
    readings: list[Reading] = field(default_factory=list)
    agreement: OutputAgreement | None = None  # With the start. None where it gives its answers.
    is_checked: bool = False  # Its outputs could be compared at all.
    is_held_out: bool = False  # That agreement is on samples which the search never saw.
    outcome: Outcome | None = None  # None while it may still win.
    reason: str = ""

    def after(self, change: Change, model: Path) -> "Candidate":
        settings = {k: v for k, v in (self.settings | dict(change.settings)).items() if v != UNSET}
        edits = (*self.edits, *filter(None, [change.edit]))
        changed = self.changed | dict(change.settings)
        return Candidate(model, settings, edits, changed, self.spared, self.blended)

    def lose(self, outcome: Outcome, reason: str) -> None:
        self.outcome, self.reason = outcome, reason

    def moves_with(self, other: "Candidate") -> bool:
        """Whether it was timed on top of the other, or beside it as a copy of the same scheme."""
        if self.scheme and self.scheme == other.scheme:
            return self is not other
        return self.reference is other or bool(self.reference and self.reference.moves_with(other))

    @property
    def is_judged(self) -> bool:
        """Whether its answers need no further check before the confirmation."""
        return self.is_held_out or not self.agreement

    @property
    def own_gain(self) -> float:
        """Over its reference."""
        return fmean(each.gain for each in self.readings) if self.reference else 0

    @property
    def gain(self) -> float:
        """Over the start."""
        return self.own_gain + self.reference.gain if self.reference else 0

    @property
    def speed_gain(self) -> float:
        if not self.reference:
            return 0
        return fmean(each.speed_gain for each in self.readings) + self.reference.speed_gain

    @property
    def excess(self) -> float:
        return median(each.excess for each in self.readings)

    def rank(self, luck: float = 0, luck_in_limits: float = 0) -> tuple[int, float]:
        """Lower is better. The luck is a log ratio, by which its figures are taken to be better."""
        excess = self.excess * math.exp(-luck_in_limits)
        if excess > 1:
            return 2, excess
        cost = _WORTH_A_CHANGE * (len(self.edits) + len(self.changed))
        cost += _WORTH_TWICE_THE_THREADS * math.log2(self.threads)
        return int(excess > _SAFELY_WITHIN), cost - self.gain - luck
