"""What changed between two captures, and how surely."""

from typing import Literal

from msgspec import Struct

from edgeprof import units
from edgeprof.analysis.results import Sides
from edgeprof.analysis.results.judgements import Doubt, Finding, Gate, Limit
from edgeprof.analysis.results.layer_errors import LayerError, LayerSearch
from edgeprof.analysis.results.outputs import OutputAgreement
from edgeprof.analysis.results.sampling import SamplingChange
from edgeprof.analysis.results.summary import CostUnit
from edgeprof.capture import Basis, Note
from edgeprof.capture.rows import Stage


class LayerChange(Struct, frozen=True, kw_only=True):
    """The operators of both sides that share source nodes, as one group."""

    name: str
    candidate_name: str | None = None  # Where the candidate calls that node otherwise.
    type: str | None
    role: str = "layer"  # Or `overhead`, or `interruptions`: what slower runs add to the rest.
    sources: tuple[str, ...]
    # The usual costs, which the verdict rests on. Without shared rounds, the means.
    baseline: float | None
    candidate: float | None
    verdict: str
    # Baseline over candidate, with a 95% interval for this layer alone where the verdict agrees.
    speedup: float | None = None
    low: float | None = None
    high: float | None = None
    baseline_operators: tuple[int, ...] = ()
    candidate_operators: tuple[int, ...] = ()
    below_profiler_cost: bool = False


class Step(Struct, frozen=True, kw_only=True):
    """One row of the short account of what changed: a layer, or a cost outside those listed."""

    name: str
    baseline: float | None
    candidate: float | None
    change: float | None
    layer: int | None = None  # Its position in `Comparison.layers`.


Verdict = Literal["faster", "slower", "same", "inconclusive", "unconfirmed", "invalid"]


class Speedup(Struct, frozen=True, kw_only=True):
    """Baseline time over candidate time. Only `paired` has an interval, from five rounds."""

    value: float | None
    low: float | None = None
    high: float | None = None
    # `totals`: of operator costs, for formats that give no latency.
    method: Literal["paired", "medians", "means", "totals"] | None
    rounds: int | None = None
    confidence: float | None = None  # Above 0.95 where a sweep was corrected for.


class StageChange(Struct, frozen=True, kw_only=True):
    """The time to the first token, or a decoding step at one depth, on both sides."""

    depth: int | None = None  # None for the first token.
    speedup: Speedup
    verdict: Verdict
    time_us: Sides

    @property
    def name(self) -> str:
        return "the first token" if self.depth is None else f"decoding at depth {self.depth:,}"

    def texts(self) -> list[str]:
        """Both sides, as a time for the first token and as a rate for decoding."""
        times_us = self.time_us.baseline or 0, self.time_us.candidate or 0
        if self.depth is None:
            return units.durations(*times_us)
        return [f"{units.significant(1e6 / time_us)} tokens/s" for time_us in times_us]


class BlockChange(Struct, frozen=True, kw_only=True):
    """The profiled cost of a repeated block in one stage. A side without that block has None."""

    stage: Stage
    path: str
    baseline: float | None
    candidate: float | None


class GenerationChange(Struct, frozen=True, kw_only=True):
    ttft: StageChange | None
    decode: tuple[StageChange, ...]  # The depths that both sides have.
    blocks: tuple[BlockChange, ...] = ()  # First those that changed most, for their stage.

    @property
    def stages(self) -> list[StageChange]:
        return [stage for stage in (self.ttft, *self.decode) if stage]


class ProcessChange(Struct, frozen=True, kw_only=True):
    """Of a figure that each process has once. The ratio is the candidate's over the baseline's."""

    baseline: float
    candidate: float
    ratio: float
    low: float | None = None
    high: float | None = None
    verdict: Verdict | Literal["smaller", "larger"]


class TypeChange(Struct, frozen=True, kw_only=True):
    """A side that has operators, but none of this type, has a cost of 0."""

    type: str | None
    baseline: float
    candidate: float


class CategoryChange(Struct, frozen=True, kw_only=True):
    category: str | None
    baseline: float
    candidate: float


class ShapeChange(Struct, frozen=True, kw_only=True):
    """The runs of both sides that had one set of input shapes."""

    shapes: str
    files: tuple[str, ...] = ()  # Those of `--input` that gave them.
    latency_us: Sides
    speedup: Speedup
    verdict: Verdict


class Difference(Struct, frozen=True, kw_only=True):
    """Something else that is not the same on both sides."""

    what: str
    baseline: str | None
    candidate: str | None


class Best(Struct, frozen=True, kw_only=True):
    """The fastest variant of a sweep that has no broken output, no doubt and no failed gate."""

    label: str | None  # It may be the baseline. None where the variants cannot be ranked.
    message: str
    tied: tuple[str, ...] = ()  # The variants that the intervals do not show to be slower.
    ruled_out: dict[str, str] = {}  # Those that cannot be best, each with the reason.


class Comparison(Struct, frozen=True, kw_only=True):
    schema: int = 1
    baseline: str
    candidate: str
    basis: Basis
    verdict: Verdict
    headline: str  # The speed-up and the verdict, as a sentence.
    speedup: Speedup
    latency_us: Sides  # The medians or, where `method` says so, the means.
    doubts: tuple[Doubt, ...] = ()
    gate: Gate | None = None
    limits: tuple[Limit, ...] = ()
    best: Best | None = None  # In a sweep; the same for all comparisons with this baseline.
    generation: GenerationChange | None = None
    memory: ProcessChange | None = None  # Of the peak, in bytes.
    load: ProcessChange | None = None  # In microseconds.
    unit: CostUnit
    total: Sides
    remainder: Sides
    types: tuple[TypeChange, ...] = ()  # Largest change first, as are the layers.
    categories: tuple[CategoryChange, ...] = ()
    # Two runtimes spell their types differently, and then only categories line up.
    lines_up_by: Literal["type", "category"] = "type"
    layers: tuple[LayerChange, ...] = ()
    unmatched: Sides
    steps: tuple[Step, ...] = ()  # They add up to `total`, and `remainder` where both have one.
    shapes: tuple[ShapeChange, ...] = ()
    outputs: OutputAgreement | None = None
    layer_errors: tuple[LayerError, ...] = ()  # With `--layer-error`. Worst first, by their own.
    layer_search: LayerSearch | None = None
    sampling: SamplingChange | None = None
    differences: tuple[Difference, ...] = ()
    findings: tuple[Finding, ...] = ()
    notes: tuple[Note, ...] = ()

    def changes_by_kind(self) -> list[tuple[str | None, float, float]]:
        """The name and both costs of each type or category, whichever lines up."""
        if self.lines_up_by == "category":
            return [(row.category, row.baseline, row.candidate) for row in self.categories]
        return [(row.type, row.baseline, row.candidate) for row in self.types]
