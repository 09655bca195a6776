"""Each model's figures over many runs."""

from msgspec import Struct

from edgeprof.analysis.results.comparison import ProcessChange, Speedup, Verdict
from edgeprof.analysis.results.judgements import Doubt
from edgeprof.analysis.results.outputs import Agreement, Proof
from edgeprof.capture import Basis


def date_text(recorded_utc: str | None) -> str | None:
    return recorded_utc and recorded_utc.replace("T", " ").removesuffix("Z")


class Answers(Struct, frozen=True, kw_only=True):
    """The main figures of `OutputAgreement`."""

    verdict: Agreement
    proof: Proof | None
    inputs: str  # `real` or `generated`.
    samples: int
    top1_percent: float | None
    sqnr_db: float | None
    kl: float | None


class Paired(Struct, frozen=True, kw_only=True):
    """A capture against the one that it took turns with."""

    speedup: Speedup
    verdict: Verdict
    stages: dict[str, Verdict] = {}  # Where it generates: the first token's, and each depth's.
    memory: ProcessChange | None
    outputs: Answers | None
    doubts: tuple[Doubt, ...]


class Measured(Struct, frozen=True, kw_only=True):
    """The main figures of a summary."""

    latency_us: float | None  # The median or, where a tool states none, the mean.
    low_us: float | None
    high_us: float | None
    tokens_per_s: float | None  # In decoding, at the first depth.
    ttft_us: float | None
    peak_memory_bytes: int | None
    input_shapes: str | None
    doubts: tuple[Doubt, ...]


class Point(Measured, frozen=True, kw_only=True):
    """One capture."""

    name: str  # Its tag's value, or else its date.
    value: str | None  # Of the tag that the history goes by.
    is_before: bool  # It is the old model of that run, which no earlier run had measured.
    recorded_utc: str | None
    tags: dict[str, str]
    path: str
    model: str | None
    sha256: str | None
    against: str | None  # What `paired` compares it with: an earlier point, or another variant.
    against_point: int | None  # That point's position in the series.
    paired: Paired | None
    # What surely changed from that earlier point, in a few words each, such as `1.32× slower`.
    changes: tuple[str, ...]
    changed: tuple[str, ...]  # For each of those, its kind: `time`, `memory` or `outputs`.
    regressed: bool  # One of the changes is for the worse.
    differences: tuple[str, ...]  # What else is not as at the point before: runtime, shapes, ...

    @property
    def date(self) -> str | None:
        return date_text(self.recorded_utc)

    @property
    def every_doubt(self) -> tuple[Doubt, ...]:
        """Those of a comparison include each side's own."""
        return self.paired.doubts if self.paired else self.doubts


class Series(Struct, frozen=True, kw_only=True):
    """One model, with one set of settings, on one device."""

    title: str
    model: str
    settings: dict[str, str]
    tags: dict[str, str]  # Those that tell it from another series of the same model.
    device: str | None
    basis: Basis
    points: tuple[Point, ...]  # Oldest first.

    @property
    def heading(self) -> str:
        where = f" on {self.device}" if self.device else ""
        return self.title + where + ("" if self.basis == "measured" else f" ({self.basis})")


class LeftOut(Struct, frozen=True, kw_only=True):
    path: str
    reason: str
    is_unreadable: bool = False


class History(Struct, frozen=True, kw_only=True):
    schema: int = 1
    by: str | None  # The tag that names the points. None: their dates.
    headline: str
    series: tuple[Series, ...]
    left_out: tuple[LeftOut, ...] = ()
