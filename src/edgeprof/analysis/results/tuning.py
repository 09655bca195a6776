"""What a search tried, and what it found."""

from typing import Literal

from msgspec import Struct

from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.judgements import Limit

Outcome = Literal[
    "start",
    "winner",
    "unconfirmed",
    "beaten",
    "no-gain",
    "worse",
    "outside-limits",
    "changes-answers",
    "below-floor",
    "in-doubt",
    "failed",
    "not-tried",
]
Result = Literal["confirmed", "nothing-better", "unconfirmed", "outside-limits"]


class Choice(Struct, frozen=True, kw_only=True):
    """A model with its settings, ready to ship."""

    label: str  # What it changes from the starting point.
    model: str  # The user's own file, where only settings change.
    settings: dict[str, str]  # All of them, as `--set` takes them.
    float_layers: tuple[str, ...] = ()  # Those that were spared, in a quantised model.
    code: dict[str, str] = {}  # The lines that load it so in an app, under `python` and `c`.


class Trial(Struct, frozen=True, kw_only=True):
    """One candidate. Only the winner's and the start's figures are confirmed; others are rough."""

    label: str  # What it changes from the starting point.
    settings: dict[str, str]  # All of them, as `--set` takes them.
    outcome: Outcome  # What became of it.
    reason: str  # The same as a sentence, with the evidence.
    latency_us: float | None = None  # The starting point's median, divided by `speedup`.
    speedup: float | None = None  # Over the starting point, from runs that took turns.
    memory_bytes: int | None = None  # The peak.
    same_answers: bool = False  # Its outputs are the starting point's, but for rounding.
    top1_percent: float | None = None  # Otherwise: the top choices that it keeps.
    sqnr_db: float | None = None  # Otherwise: the signal over the error, in its main output.
    kl: float | None = None  # Otherwise: the divergence of its scores, in nats.
    held_out: bool = False  # Those three are from samples that the search never saw.
    frontiers: tuple[str, ...] = ()  # In `agreement` or `memory`, none is both better and faster.


class Tuning(Struct, frozen=True, kw_only=True):
    """The answer of `edgeprof tune`."""

    schema: int = 1
    goal: str  # As `--for` gave it.
    result: Result  # Whether something better was found, and how surely.
    headline: str  # The result, as a sentence.
    winner: Choice | None = None  # Only where fresh rounds confirmed it.
    nearest: Choice | None = None  # Else the best found, which is unconfirmed or outside a limit.
    comparison: Comparison | None = None  # Of either with the starting point, in fresh rounds.
    limits: tuple[Limit, ...] = ()  # Each `--max` and `--min`, for the best that was found.
    floors: dict[str, float] = {}  # The limits on agreement, by name.
    command: str | None = None  # The `edgeprof run` that repeats that comparison.
    candidates: tuple[Trial, ...] = ()  # The starting point, and then the others, best first.
    agreement_by: str = "sqnr_db"  # The key of a candidate by which agreement was ranked.
    remarks: tuple[str, ...] = ()  # How the samples were shared out, and what was not tried.
    elapsed_s: float = 0  # From the start of the search to the end of the confirmation.
    captures: tuple[str, ...] = ()  # The `.eprof` files of the confirmation.
    report: str | None = None  # The page, with every candidate.
