"""What analysis concludes from the figures: doubts, gates and findings."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from edgeprof.capture import Note
from edgeprof.capture.manifest import Affected as Affected

INCONSISTENT = "inconsistent"  # The code of the doubt on figures that contradict each other.
_ROUTINE = ("heat-unchecked", "shared-cpus", "several-graphs", "nx-no-time")


class Doubt(Struct, frozen=True, kw_only=True):
    """A reason why a figure may not describe the user's real work."""

    code: str  # Stable; the wording is not.
    message: str  # The reason, and what removes it.
    affects: tuple[Affected, ...]
    command: str | None = None  # The `edgeprof` command that removes it, where there is one.
    flags: tuple[str, ...] = ()  # What that command adds to the one that was measured.


def doubts_on(affected: Affected, doubts: Iterable[Doubt]) -> list[Doubt]:
    return [doubt for doubt in doubts if affected in doubt.affects]


def contradicted(doubts: Iterable[Doubt]) -> set[Affected]:
    """The figures that other figures of the same capture show to be wrong."""
    failed = (doubt for doubt in doubts if doubt.code in (INCONSISTENT, "file-incomplete"))
    return {affected for doubt in failed for affected in doubt.affects}


def remarks(notes: Iterable[Note], *, routine: bool = False) -> list[Note]:
    """The notes that follow a result, each once. `routine` adds those that any healthy run gets."""
    own = (note for note in notes if not note.headline)
    return list(dict.fromkeys(note for note in own if routine or note.code not in _ROUTINE))


def cautions(notes: Iterable[Note], doubts: Iterable[Doubt]) -> list[Note]:
    """The notes that stand beside the main figure, but for those that a doubt already says."""
    doubted = {doubt.code for doubt in doubts}
    return [note for note in notes if note.headline and note.code not in doubted]


class Refusal(Struct, frozen=True, kw_only=True):
    """Why a capture was not compared with the baseline."""

    baseline: str
    message: str
    hint: str | None


GateResult = Literal["passed", "failed", "undecided"]
WORST_FIRST: tuple[GateResult, ...] = ("failed", "undecided", "passed")


class Gate(Struct, frozen=True, kw_only=True):
    """A pass or fail for CI."""

    limit_percent: float
    result: GateResult
    message: str


class Limit(Struct, frozen=True, kw_only=True):
    """The result of one `--max` or `--min`."""

    name: str
    bound: Literal["max", "min"]
    limit: float  # In `unit`, as are the figures.
    unit: str
    value: float | None  # Of several, such as depths, the one that decides.
    low: float | None = None
    high: float | None = None
    result: GateResult
    message: str


class Finding(Struct, frozen=True, kw_only=True):
    """Something that costs time or makes a figure doubtful, and what to try."""

    code: str  # Stable; the wording is not.
    message: str  # With its evidence.
    # The most that a remedy could save per run, in the result's unit. Findings rank by it.
    saving: float | None = None
    once: bool = False  # The saving comes once in a process, not in every run.
    remedy: str | None = None
    recipe: tuple[str, ...] = ()  # Shell commands that make the model which `command` names.
    command: str | None = None  # The `edgeprof` command that tests the remedy.
    settings: dict[str, str] = {}  # Those that the remedy changes, which `tune` tries.
    operators: tuple[int, ...] = ()  # The `id`s of those concerned.
    file: str | None = None
    line: int | None = None
