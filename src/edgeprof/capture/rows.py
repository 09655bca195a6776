"""The rows of a capture's tables.

Times are integer nanoseconds on one clock of the device (the monotonic one when edgeprof
measures). Unknown is None, never 0. An `id` equals the row's position in its table.
"""

from typing import Literal

from msgspec import Struct

Phase = Literal["warmup", "timed", "profiled"]
Role = Literal["layer", "overhead", "unmatched"]
Stage = Literal["encode", "prefill", "decode"]
Shape = tuple[int, ...]


class Run(Struct, frozen=True, kw_only=True, gc=False):
    """One inference. A file that does not mark its warm-up has no run in that phase."""

    id: int
    phase: Phase
    process: int = 0  # Each freshly loaded copy of the model has its own number.
    round: int | None = None
    block: int | None = None  # Runs that share a round and a block were neighbours in time.
    place: int | None = None  # Within the block, from 0.
    shapes: str = ""  # Runs with different input shapes are never averaged alone.
    thread: int | None = None
    start_ns: int | None = None
    duration_ns: int | None = None
    # Where a model generates. Runs that differ in these three are never averaged together.
    stage: Stage | None = None
    tokens: int | None = None  # The new ones that it took in.
    depth: int | None = None  # The tokens that were in the cache before it.
    sound_s: float | None = None  # With `--realtime`: how much sound it took in or gave out.


class OnShapes(Struct, frozen=True, kw_only=True):
    """An operator's own shapes and work in the runs that had one set of input shapes."""

    shapes: str  # As in `Run`.
    input_shapes: tuple[Shape, ...] | None = None
    output_shapes: tuple[Shape, ...] | None = None
    macs: int | None = None
    activation_bytes: int | None = None


class Operator(Struct, frozen=True, kw_only=True):
    """What the runtime executed: a kernel, a fused group, a partition or a chain."""

    id: int
    name: str
    type: str | None = None  # In the runtime's own spelling.
    engine: str | None = None  # Provider, delegate or hardware unit.
    parent: int | None = None  # The operator that it ran inside.
    index: int | None = None  # The runtime's own number for it.
    role: Role = "layer"
    overhead: str | None = None  # For that role: layout, cast, quantisation or copy.
    partition: bool = False  # Opaque: nothing is known of the time inside it.
    input_shapes: tuple[Shape, ...] | None = None  # None also when they vary between runs.
    output_shapes: tuple[Shape, ...] | None = None
    input_types: tuple[str, ...] | None = None
    output_types: tuple[str, ...] | None = None
    macs: int | None = None  # Of one execution, as are the bytes.
    weight_bytes: int | None = None
    activation_bytes: int | None = None
    by_shapes: tuple[OnShapes, ...] | None = None  # Where those depend on the input shapes.
    attributes: dict[str, str] = {}


class Source(Struct, frozen=True, kw_only=True):
    """Ties an operator to a node of the user's own model; many to many."""

    operator: int
    name: str
    type: str | None = None
    key: str | None = None  # Pairs it with a node of a related model, where `name` does not.
    module: str | None = None  # A path such as `/encoder/layer.3/attention`.
    file: str | None = None
    line: int | None = None
    # What the node is, so that it still pairs where an exporter has renumbered the names.
    position: int | None = None  # Among the model's nodes.
    follows: str | None = None  # The key of the node that feeds it; empty after an input.
    kernel_shape: Shape | None = None  # Of its largest weight, or of its pooling window.
    output_shape: Shape | None = None
    weight_digest: str | None = None  # A hash of a sample of that weight.
    line_digest: str | None = None  # A hash of the code on `line`, by which an editor finds it.
    # The node's own module, such as `block.conv`, where `line` is not its call but that of a
    # normalisation which the exporter folded into it.
    cost_of: str | None = None


class Span(Struct, frozen=True, kw_only=True, gc=False):
    """One execution of an operator."""

    run: int
    operator: int
    thread: int
    start_ns: int
    duration_ns: int
    self_ns: int  # Without the operators nested in it.


class Metric(Struct, frozen=True, kw_only=True, gc=False):
    """A figure of an operator, a run, both, or (with neither) the whole capture.

    Names that analysis knows; any other is shown as it is:

    - `cost` (`ns` or `cycles`), of an operator, for formats without spans: its self cost in
      that run or, with no run, its mean per run. An operator without one has unknown cost.
    - `latency.mean`, `.median`, `.min`, `.max`, `.p90`, `.p99` (`ns`) and `runs` (`count`), for
      formats that state statistics and not the runs. `wall_time` (`ns`) is how long they all took.
    - `load_time`, `first_run` (`ns`) and `peak_memory` (`bytes`): one row per process.
    """

    name: str
    value: float
    unit: str
    operator: int | None = None
    run: int | None = None
    round: int | None = None


class Event(Struct, frozen=True, kw_only=True):
    """Other activity: NPU jobs, session set-up, marks. Events on a track may overlap."""

    track: str
    name: str
    start_ns: int
    duration_ns: int
    process: str | None = None
    attributes: dict[str, str | int | float] = {}


class Counter(Struct, frozen=True, kw_only=True, gc=False):
    """One telemetry reading, which holds until the next of its name and track."""

    name: str  # npu.frequency, npu.load, dram.used, temperature, ...
    track: str
    unit: str  # Hz, %, bytes, bytes/s, °C or W
    time_ns: int
    value: float
