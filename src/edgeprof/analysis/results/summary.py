"""What one capture shows. Costs are mean self costs per counted run, in the summary's `unit`."""

from typing import Literal

from msgspec import Struct

from edgeprof.analysis.results.judgements import Doubt, Finding, Gate, Limit, Refusal
from edgeprof.analysis.results.memory import Memory
from edgeprof.analysis.results.sampling import FunctionShare, Sampling
from edgeprof.analysis.results.telemetry import CounterSummary, EventSummary, Telemetry
from edgeprof.capture import Basis, Device, ModelInfo, Note, Role, RuntimeInfo
from edgeprof.capture.facts import LayersFrom
from edgeprof.capture.manifest import CacheKind
from edgeprof.capture.rows import Stage
from edgeprof.families import folded_shapes

CostUnit = Literal["us", "cycles"]


class RunCounts(Struct, frozen=True, kw_only=True):
    counted: int | None  # Behind the latency.
    warmup: int | None
    profiled: int | None = None  # Behind the operator costs.
    rounds: int | None = None


class Latency(Struct, frozen=True, kw_only=True):
    mean_us: float | None = None
    median_us: float | None = None
    min_us: float | None = None
    max_us: float | None = None
    p90_us: float | None = None
    p99_us: float | None = None
    low_us: float | None = None  # The median's 95% interval, from the spread between rounds.
    high_us: float | None = None
    # `timed`: unprofiled runs. `profiled`: it includes the profiler. `stated`: a tool's figure.
    source: Literal["timed", "profiled", "stated"] | None = None


class ProfilerOverhead(Struct, frozen=True, kw_only=True):
    """How much longer a profiled run took than a timed one of the same round."""

    share: float
    low: float | None
    high: float | None
    per_operator_us: float | None


class Figure(Struct, frozen=True, kw_only=True):
    """A metric that analysis has no special place for: its mean over the counted runs."""

    name: str
    value: float
    unit: str
    min: float | None = None
    max: float | None = None


class Location(Struct, frozen=True, kw_only=True):
    file: str
    line: int | None
    line_digest: str | None = None  # A hash of the line's code, by which an editor finds it.
    cost_of: str | None = None  # The module that does the work, if the line was folded into it.


class OperatorCost(Struct, frozen=True, kw_only=True):
    id: int
    name: str  # The runtime's.
    layer: str = ""  # In the user's own words, where the operator is tied to their model.
    type: str | None
    category: str | None = None  # Common to all runtimes: convolution, layout, ...
    engine: str | None
    accelerator: bool | None = None  # As in `EngineCost`.
    role: Role
    overhead: str | None = None
    partition: bool = False
    parent: int | None = None
    cost: float | None
    share: float | None
    inclusive: float | None = None  # With the operators nested in it.
    cost_min: float | None = None  # Over the counted runs, where the format has them.
    cost_max: float | None = None
    calls: float | None = None  # Per run.
    sources: tuple[str, ...] = ()
    source_types: tuple[str | None, ...] = ()
    module: str | None = None
    locations: tuple[Location, ...] = ()
    # None where they vary between runs; each of `Summary.shapes` then has its own.
    input_shapes: tuple[tuple[int, ...], ...] | None = None
    output_shapes: tuple[tuple[int, ...], ...] | None = None
    macs: int | None = None  # Of one call, as are the bytes. Over several shapes, the mean.
    weight_bytes: int | None = None
    activation_bytes: int | None = None
    gflops: float | None = None  # Achieved, counting two operations for each MAC.
    macs_per_cycle: float | None = None
    intensity: float | None = None  # Operations for each byte of weights and activations.
    attributes: dict[str, str] = {}
    metrics: tuple[Figure, ...] = ()


class TypeCost(Struct, frozen=True, kw_only=True):
    type: str | None
    cost: float
    share: float | None
    operators: int


class CategoryCost(Struct, frozen=True, kw_only=True):
    category: str | None
    cost: float
    share: float | None


class EngineCost(Struct, frozen=True, kw_only=True):
    engine: str | None
    accelerator: bool | None  # False: the CPU. None: nothing shows where it ran.
    cost: float | None  # None for an engine in `Summary.queueing`.
    share: float | None
    operators: int


class OverheadCost(Struct, frozen=True, kw_only=True):
    """The operators of one kind that the runtime inserted."""

    kind: str | None
    cost: float
    share: float | None


class Work(Struct, frozen=True, kw_only=True):
    """What some operators do in one run. Weights that they share count once."""

    operators: int
    macs: int | None
    weight_bytes: int | None
    activation_bytes: int | None
    partial: tuple[str, ...]  # Which of those three leave out an operator that lacks the figure.


class TypeWork(Work, frozen=True, kw_only=True):
    type: str | None


class ModelWork(Work, frozen=True, kw_only=True):
    gflops: float | None  # Over all operators, where each has its MACs and its time.
    operators_without_macs: int
    shares_weights: bool
    types: tuple[TypeWork, ...]  # Most work first.


class ModuleCost(Struct, frozen=True, kw_only=True):
    """A module with everything under it."""

    path: str
    parent: str | None
    cost: float
    share: float | None


class Breakdown(Struct, frozen=True, kw_only=True):
    """Where a profiled run went. The five add up to it, unless engines overlap.

    With `Summary.queueing`, a part that holds queued work is None, and its time is `unaccounted`.
    """

    accelerator: float | None
    cpu: float | None
    unknown_engine: float | None
    overhead: float | None  # Operators that the runtime inserted, on any engine.
    unaccounted: float | None


class ShapeSummary(Struct, frozen=True, kw_only=True):
    """The figures of the runs that had one set of input shapes."""

    shapes: str
    files: tuple[str, ...] = ()  # Those of `--input` that gave them.
    runs: RunCounts
    latency: Latency
    total: float | None
    remainder: float | None
    profiled_run_us: float | None
    operators: tuple[OperatorCost, ...]  # With their shapes and work on it, for the first 32 sets.
    types: tuple[TypeCost, ...]
    work: ModelWork | None = None


class BlockCost(Struct, frozen=True, kw_only=True):
    """One part of a repeated block, summed over all its copies."""

    path: str  # Such as `layers.*/attn`.
    copies: int
    cost: float
    share: float | None


class TokenRate(Struct, frozen=True, kw_only=True):
    """A prefill or a decoding step, with `depth` tokens already in the cache."""

    depth: int
    last_depth: int | None = None  # Where the figures are of a recorded loop's steps up to it.
    tokens: int  # Those that it takes in.
    tokens_per_s: float
    low: float | None = None  # The rate's 95% interval, from the spread between rounds.
    high: float | None = None
    time_us: float
    runs: int
    cache_bytes: int | None = None
    read_bytes_per_s: float | None = None  # In decoding: the weights and the cache, once a step.
    joules_per_token: float | None = None


class StageProfile(Struct, frozen=True, kw_only=True):
    """Where the time of one stage goes, at its first depth."""

    stage: Stage
    depth: int | None
    time_us: float | None
    clip_share: float | None = None  # For a speech model: of the time that one clip takes.
    total: float | None = None
    operators: tuple[OperatorCost, ...] = ()
    types: tuple[TypeCost, ...] = ()
    blocks: tuple[BlockCost, ...] = ()


class Growth(Struct, frozen=True, kw_only=True):
    """An operator type that costs more in a decoding step at a greater depth, at its best."""

    type: str | None
    from_depth: int
    to_depth: int
    from_cost: float
    to_cost: float
    share: float  # Of all that the step grows by.


class Generation(Struct, frozen=True, kw_only=True):
    cache: CacheKind | None
    prompt_tokens: int | None
    # The model's work up to the first token's logits: the encoder, if there is one, and prefill.
    ttft_us: float | None
    ttft_low_us: float | None = None
    ttft_high_us: float | None = None
    prefill_tokens_per_s: float | None
    prefill: tuple[TokenRate, ...] = ()
    decode: tuple[TokenRate, ...] = ()  # By rising depth.
    reserved_cache_bytes: int | None = None
    power_sensor: str | None = None  # The one behind the joules, which include the idle draw.
    energy_is_rough: bool = False  # The stages took turns too quickly for a sensor to follow.
    stages: tuple[StageProfile, ...] = ()
    growth: tuple[Growth, ...] = ()


class Realtime(Struct, frozen=True, kw_only=True):
    """Computing time over the length of the sound. Under 1 is faster than real time."""

    factor: float
    low: float | None = None
    high: float | None = None
    sound_s: float  # Of a run or a clip, on average.
    decoding_steps: int | None = None  # Those that a clip's time counts.
    steps_assumed: bool = False  # No real sound was given, so they follow from its length.


class Summary(Struct, frozen=True, kw_only=True):
    """Lists are complete, dearest first."""

    schema: int = 1
    label: str
    format: str
    basis: Basis
    model: ModelInfo | None
    runtime: RuntimeInfo | None
    device: Device | None
    settings: dict[str, str]
    tags: dict[str, str]
    attributes: dict[str, str]
    layers_from: LayersFrom | None = None
    recorded_utc: str | None
    input_shapes: str | None  # None when they are unknown or vary; then see `shapes`.
    output_shapes: dict[str, tuple[int, ...]] | None = None  # On the first set of inputs.
    runs: RunCounts
    latency: Latency  # Where a model generates, of a decoding step at the first depth.
    realtime_factor: float | None = None
    realtime: Realtime | None = None
    generation: Generation | None = None
    load_us: float | None
    first_run_us: float | None
    peak_memory_bytes: int | None
    memory: Memory | None = None
    profiler_overhead: ProfilerOverhead | None
    unit: CostUnit
    total: float | None
    remainder: float | None  # Of a profiled run, what no operator accounts for.
    profiled_run_us: float | None
    overlapping: bool
    # The engines for which only the queueing of work was timed. With any, `total` is unknown,
    # and shares are of a profiled run.
    queueing: tuple[str, ...] = ()
    breakdown: Breakdown | None
    matched_share: float | None  # Of `total`, what is tied to source nodes or named overhead.
    operators: tuple[OperatorCost, ...]
    types: tuple[TypeCost, ...]
    categories: tuple[CategoryCost, ...]
    engines: tuple[EngineCost, ...]
    overheads: tuple[OverheadCost, ...] = ()
    modules: tuple[ModuleCost, ...] = ()
    blocks: tuple[BlockCost, ...] = ()
    work: ModelWork | None = None
    shapes: tuple[ShapeSummary, ...] = ()
    metrics: tuple[Figure, ...] = ()
    counters: tuple[CounterSummary, ...] = ()
    events: tuple[EventSummary, ...] = ()
    telemetry: Telemetry | None = None
    functions: tuple[FunctionShare, ...] = ()
    sampling: Sampling | None = None
    doubts: tuple[Doubt, ...] = ()
    gate: Gate | None = None  # From `--fail-fallback`.
    limits: tuple[Limit, ...] = ()  # From `--max` and `--min`.
    refusal: Refusal | None = None  # From `run` and `report`, where it could not be compared.
    findings: tuple[Finding, ...] = ()
    next_step: Finding | None = None  # A `tune` command, for a float model that would gain.
    notes: tuple[Note, ...] = ()

    def folded_outputs(self) -> list[str]:
        """Each output with its shape, and each family of them once."""
        shapes = (self.output_shapes or {}).items()
        return folded_shapes((name, "×".join(map(str, of)) or "scalar") for name, of in shapes)
