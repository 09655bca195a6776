"""What a capture is of, and how it came to be."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from edgeprof.capture.facts import Facts
from edgeprof.capture.layer_check import LayerCheck

# What became of the settings that the user gave.

# `ignored`: what it asks for did not happen. `redundant`: that would have happened without it.
Effect = Literal["ignored", "redundant", "unverified"]
MODEL = "the model"  # As a key, it stands for the choice of the model.


class SettingCheck(Struct, frozen=True):
    """A setting that is not known to have changed what ran. One that worked has no check."""

    key: str
    effect: Effect
    code: str  # Of the note, and of the doubt where it was ignored.
    message: str


# Where a run's inputs came from.


class Fed(Struct, frozen=True, kw_only=True):
    """The shape that one input was given."""

    name: str
    type: int  # An ONNX `TensorProto.DataType`.
    shape: tuple[int, ...]
    dimensions: tuple[str | None, ...]  # The name of each axis that is free.


class GivenSet(Struct, frozen=True):
    """One of several sets of inputs that were timed."""

    shapes: str  # As its runs have them.
    files: tuple[str, ...]  # One for each sample that its runs go through.


class Inputs(Struct, frozen=True, kw_only=True):
    generated: tuple[str, ...] = ()  # The inputs whose values edgeprof made up.
    guessed: tuple[str, ...] = ()  # Those of them that are no data, but a speed or a flag.
    # Those whose values follow from the shapes or the model's files: masks, positions, lengths.
    filled: tuple[str, ...] = ()
    given: tuple[str, ...] = ()  # Those whose values came from a file.
    assumed_sizes: dict[str, int] = {}  # The free dimensions that the user left to edgeprof.
    fed: tuple[Fed, ...] = ()  # In the first set of inputs.
    unused_settings: tuple[str, ...] = ()  # `dim.` and `input.` keys that only another model has.
    sets: tuple[GivenSet, ...] = ()  # In the user's order.

    @property
    def are_real(self) -> bool:
        """Whether the outputs are answers to the user's own data."""
        return bool(self.given) and set(self.generated) <= set(self.guessed)


# What is known of the engines that ran a model, beyond their names.


class Engines(Struct, frozen=True, kw_only=True):
    # What a tool's log says of its delegates, by flag name: they may choose the hardware.
    options: dict[str, str] = {}
    # The engines whose operators' costs (`Span.self_ns`) are their kernels' times on the device.
    # An operator for which the device reported no kernel has 0 there.
    device_timed: tuple[str, ...] = ()
    replayed: bool = False  # Some spans stand for kernels of a recorded graph, not for host calls.


class Harness(Struct, frozen=True, kw_only=True):
    """How another tool ran the model, as far as its output says."""

    batch: int | None = None
    input_shapes: str | None = None  # In the tool's own spelling.
    requests: int | None = None  # The inferences that ran at once.
    requests_inferred: bool = False  # The tool did not say, so `requests` is the fewest that fit.
    times_copies: bool | None = None  # The latency includes copies to and from the device.
    compute_ns: float | None = None  # The mean latency without those copies.


# What a model's graph and weights tell about the work that was measured.


class SubnormalWeights(Struct, frozen=True, kw_only=True):
    """A weight tensor that a layer multiplies by, as the runtime holds it."""

    layer: str  # As in `Source.name`.
    count: int  # Of its `total` values.
    total: int


class Shortcut(Struct, frozen=True, kw_only=True):
    """A node at which generated values decided for less work."""

    layer: str
    # It found few items or none, took the cheaper branch, or ended a loop early.
    kind: Literal["empty", "branch", "steps"]
    assumed: int | None = None  # The items or steps at which the skipped work is counted.


class SkippedWork(Struct, frozen=True, kw_only=True):
    """What generated values left undone in most runs."""

    share: float  # Of the work that ran and the work that did not, together.
    layers: tuple[str, ...]  # Those that hold it, in the graph's order.
    shortcut: Shortcut  # The main one, where there are several.
    inputs: tuple[str, ...]  # The generated inputs that decided it.
    single_inputs: tuple[str, ...] = ()  # Those of them that hold one value, such as a count.


class Workload(Struct, frozen=True, kw_only=True):
    weights_sha256: str | None = None  # Equal for two models with the same learnt values.
    subnormal: tuple[SubnormalWeights, ...] = ()
    skipped: SkippedWork | None = None


# How a model generated. Its runs have the stages, tokens and depths.

# `shared`: one buffer is both the past and the present. `copied`: each step writes a new one.
# `none`: each step computes all the tokens again.
CacheKind = Literal["shared", "copied", "none"]


class Generating(Struct, frozen=True, kw_only=True):
    cache: CacheKind | None = None
    cache_bytes: dict[int, int] = {}  # By depth: what that many tokens fill, not what is reserved.
    reserved_bytes: int | None = None  # The size of a shared buffer.
    context_tokens: int | None = None  # The most that the model allows.
    step_weight_bytes: int | None = None  # What a decoding step reads, where no operator tells.
    # For a speech model: the length of one clip, and the decoding steps that its text takes.
    sound_s: float | None = None
    clip_steps: int | None = None


# What a capture is of, and how it came to be.

Basis = Literal["measured", "emulated", "estimated"]
Affected = Literal["time", "operators", "memory", "outputs", "telemetry", "functions"]
Condition = Literal[
    "busy",  # The model had to wait for a CPU.
    "cut-short",  # The experiment ended before its budget did.
    "test-data",  # The inputs are the model's own.
    "event-cap",  # The runtime's profiler stopped recording.
    "cpu-unlisted",  # The tool lists no operator that runs on the CPU.
    "npu-load-lags",
    "npu-load-counts-calls",
    "npu-silent",  # A tracepoint for jobs exists, and never fired.
]


class Note(Struct, frozen=True):
    """Why a figure is missing or needs care. `code` is stable; the wording is not."""

    code: str
    message: str
    headline: bool = False  # It changes what the main figure means, so views show it beside it.
    affects: tuple[Affected, ...] = ()  # The figures that it spoils, which makes it a doubt too.
    command: str | None = None  # An `edgeprof` command that the message leads up to.
    condition: Condition | None = None  # What analysis must allow for.


def has_condition(notes: Iterable[Note], condition: Condition) -> bool:
    return any(note.condition == condition for note in notes)


class ModelInfo(Struct, frozen=True, kw_only=True):
    name: str
    path: str | None = None  # As the user gave it, for the commands that findings suggest.
    sha256: str | None = None
    size_bytes: int | None = None


class RuntimeInfo(Struct, frozen=True, kw_only=True):
    name: str
    version: str | None = None
    providers: tuple[str, ...] = ()  # Those that the session registered, in priority order.
    threads: int | None = None  # Read back from the process, where it can be.
    # Where Python called the runtime: what such a call adds to each run's time.
    python_call_ns: int | None = None
    details: dict[str, str] = {}


class Cluster(Struct, frozen=True, kw_only=True):
    """Cores of one kind."""

    cpus: tuple[int, ...]
    core: str | None = None
    max_hz: int | None = None


class Device(Struct, frozen=True, kw_only=True):
    target: str  # As `--on` takes it.
    name: str | None = None
    soc: str | None = None
    os: str | None = None  # linux, android, macos or windows
    os_version: str | None = None
    architecture: str | None = None  # aarch64, armv7 or x86_64
    root: bool | None = None
    clusters: tuple[Cluster, ...] = ()  # Slowest first.
    features: tuple[str, ...] = ()  # dotprod, i8mm, bf16, sve2, sme2, avx2, ...
    memory_bytes: int | None = None
    state: dict[str, str] = {}  # While measuring: screen, charging, governor, ...


class Manifest(Struct, frozen=True, kw_only=True):
    label: str
    format: str  # Where the figures came from, such as `onnxruntime-profile`.
    basis: Basis = "measured"
    model: ModelInfo | None = None
    runtime: RuntimeInfo | None = None
    settings: dict[str, str] = {}
    setting_checks: tuple[SettingCheck, ...] = ()
    shared_cpus: tuple[int, ...] = ()  # Those that edgeprof pinned it to, in any of the rounds.
    disturbed_others: bool = False  # It used a CPU while other variants had their turn.
    device: Device | None = None
    recorded_utc: str | None = None
    tags: dict[str, str] = {}
    experiment: str | None = None  # Shared by captures whose rounds took turns on one device.
    position: int = 0  # Among the captures of its results folder; the baseline comes first.
    command: tuple[str, ...] = ()  # The `edgeprof run` arguments that repeat this variant alone.
    warmup_excluded: bool = False  # The tool left its warm-up out, so the first run counts.
    overlapping: bool = False  # Engines ran at once, so costs need not add up to a run.
    # How costs were counted. Captures that differ in it are never compared.
    cost_method: str | None = None
    inputs: Inputs | None = None  # None: edgeprof did not feed the model.
    engines: Engines = Engines()
    harness: Harness = Harness()
    workload: Workload = Workload()
    layer_check: LayerCheck | None = None  # With `--layer-error`.
    generating: Generating | None = None
    facts: Facts = Facts()  # Set them with `with_facts`.
    attributes: dict[str, str] = {}  # For people to read. Nothing is decided by them.
    notes: tuple[Note, ...] = ()
