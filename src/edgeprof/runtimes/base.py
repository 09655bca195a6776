"""What the experiment needs of a runtime.

A `DrivenRuntime` keeps a process alive that obeys "run N times", so variants can take turns in
short blocks. A `BatchRuntime` can only be started and waited for, so variants run one after the
other in random order.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from numpy.typing import NDArray

from edgeprof.capture import Capture, ModelInfo
from edgeprof.capture.rows import Stage
from edgeprof.capture.sharing import secret_mask
from edgeprof.errors import EdgeprofError
from edgeprof.flags import FlagGroup
from edgeprof.options import RunOptions
from edgeprof.redaction import Mask
from edgeprof.runtimes.settings import CPUS, EMULATOR, THREADS, Setting, check_settings
from edgeprof.runtimes.tuning import Rewriter, Wish, cluster_changes, thread_changes
from edgeprof.targets.base import Target, Watch

MAIN_STEP = "main"


class Produced(NamedTuple):
    """One whole output.

    A tensor is one part, and a sequence has the parts of its members in order. A map is two parts,
    its sorted keys and then their values. Text is an array of `str` objects, and a float type that
    NumPy lacks is widened to float32.
    """

    name: str
    parts: list[NDArray[Any]]
    shapes: str  # Of the inputs, as in `Run`.
    inputs_sha256: str


@dataclass(frozen=True)
class Variant:
    """One model with one value for each setting."""

    label: str
    model: Path
    settings: dict[str, str] = field(default_factory=dict, repr=False)
    # Those that it is compared with. A `dim.` or `input.` setting may be meant for one of them.
    other_models: tuple[Path, ...] = ()
    # By key, the placeholders that are stored and shown for the settings that may be secret.
    hidden: dict[str, str] = field(default_factory=dict)


def file_stamp(path: Path) -> tuple[int, int] | None:
    """Gives a value that changes when the file is replaced or removed."""
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns) if path.is_file() else (0, 0)


def model_info(model: Path, files: Sequence[Path]) -> ModelInfo:
    """The hash covers all the model's `files`; for one file it equals `sha256sum`'s."""
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            while chunk := stream.read(2**20):
                digest.update(chunk)
    return ModelInfo(
        name=model.name or model.resolve().name,
        path=str(model),
        sha256=digest.hexdigest(),
        size_bytes=sum(file.stat().st_size for file in files),
    )


class Timing(NamedTuple):
    start_ns: int  # On the target's monotonic clock.
    duration_ns: int
    shapes: str = ""
    # Where the model generates, as in `Run`.
    stage: Stage | None = None
    tokens: int | None = None
    depth: int | None = None
    sound_s: float | None = None


class RunStep(Protocol):
    def __call__(self, count: int, *, period_ns: int = 0) -> list[Timing]: ...


class Runtime(ABC):
    """One variant on one target. The constructor only checks; `prepare` does the slow work."""

    order: ClassVar[int] = 50  # Lower is asked first whether it accepts a variant.
    format: ClassVar[str]  # The manifest's `format`.
    description: ClassVar[str]  # What it takes, such as `a .vgf model`, for `--help` and errors.
    settings: ClassVar[tuple[Setting[object], ...]] = ()
    flags: ClassVar[tuple[type[FlagGroup], ...]] = ()  # Beside those that all runtimes share.
    may_generate: ClassVar[bool] = False  # Whether its captures can have figures in tokens.

    def __init__(self, variant: Variant, options: RunOptions, target: Target, work: Path) -> None:
        self.variant = variant
        self.options = options
        self.target = target
        self.work = work  # A host folder of its own, which lasts until the results are saved.
        # Set before each round: the CPUs to pin to if that can be done, with no change in threads.
        self.shared_cpus: tuple[int, ...] = ()
        self.pinned_to: tuple[int, ...] = ()  # What came of that in the latest round.

    @classmethod
    @abstractmethod
    def accepts(cls, variant: Variant, options: RunOptions) -> bool:
        """Whether this is the runtime for that model and those settings."""

    @classmethod
    def check_settings(cls, variant: Variant, options: RunOptions) -> None:
        """Raises `InputError` for an unknown key or a bad value, before any device is touched."""
        check_settings(variant.settings, cls.settings)

    @property
    def is_emulated(self) -> bool:
        """Whether its times will mean nothing, so that a verdict is not worth further rounds."""
        return EMULATOR in self.settings and EMULATOR.key in self.variant.settings

    @property
    def needs_profile(self) -> bool:
        """Whether only a profile can show that its settings took effect."""
        return False

    @property
    def may_share_cpus(self) -> bool:
        """Whether it may be pinned unasked, which would starve an accelerator's own threads."""
        return CPUS.key not in self.variant.settings

    @property
    def threads(self) -> int:
        """How many threads it was told to use, or 0 where it chooses."""
        return THREADS.get(self.variant.settings) or 0

    @cached_property
    def mask(self) -> Mask:
        """For text that its program wrote, which may echo a secret of its environment."""
        variant = self.variant
        return secret_mask(variant.settings, variant.hidden, self.options.repeated_arguments())

    def mask_error(self, error: EdgeprofError) -> None:
        error.message, error.hint = self.mask(error.message), error.hint and self.mask(error.hint)
        error.args = (error.message,)

    def profiled_run_limit(self) -> int:
        """The most runs of each set of inputs in a live process's profile; 0 for no profile."""
        return 0

    def for_target(self) -> "Runtime":
        """Gives the runtime that serves on the open target, where only that can tell."""
        return self

    @abstractmethod
    def prepare(self) -> None:
        """Stage the files and make the inputs."""

    def describe_model(self) -> ModelInfo:
        """Called after `prepare`."""
        model = self.variant.model
        files = sorted(file for file in model.rglob("*") if file.is_file()) or [model]
        return model_info(model, files)

    def finish(self, capture: Capture) -> Capture:
        """Complete the capture of all rounds: runtime, basis, layers, notes on the settings.

        It also runs after the link was lost, so it does not touch the target.
        """
        return capture

    def worth_trying(self, wish: Wish, start: Capture) -> Iterator[dict[str, str]]:
        """Changes of settings for `tune`, the likeliest first. `start` is a round of this one."""
        device, runtime = self.target.device, start.manifest.runtime
        if THREADS in self.settings:
            yield from thread_changes(device, self.threads or (runtime.threads if runtime else 0))
        if CPUS in self.settings and device.os in ("linux", "android"):
            yield from cluster_changes(device, sets_threads=THREADS in self.settings)

    def rewriter(self, start: Capture, work: Path) -> Rewriter | str:
        """What makes changed copies of the model in the folder `work`, or why nothing can."""
        return "edgeprof changes only ONNX models"

    def app_code(self, model: Path, settings: Mapping[str, str]) -> dict[str, list[str]]:
        """By language, the lines with which an app loads that model with those settings."""
        return {}


class ModelProcess(AbstractContextManager["ModelProcess"], ABC):
    """A live process. Leaving the block ends it."""

    pid: int  # On the target.
    cpus: tuple[int, ...] = ()  # Those that it is pinned to, as read back.

    @abstractmethod
    def load(self, *, profiled: bool, alone: bool = True) -> int:
        """Load the model afresh, in place of any loaded before. Gives the nanoseconds taken.

        Unless `alone`, it takes turns with other processes, and is told to `settle` after each.
        """

    @abstractmethod
    def run(self, count: int, *, period_ns: int = 0) -> list[Timing]:
        """Run `count` times for each set of inputs; with a period, start one run in each."""

    def steps(self) -> Mapping[str, RunStep]:
        """What is timed in turns of its own, in the order in which each must first run.

        Variants' steps of one name are neighbours in time. `MAIN_STEP` gives the latency.
        """
        return {MAIN_STEP: self.run}

    def settle(self) -> None:
        """Wait until it uses no CPU. A thread pool spins for a while after a run."""

    def peak_memory_bytes(self) -> int | None:
        return None

    def outputs(self) -> Iterator[Produced]:
        """Runs once more, untimed, on each set of inputs and each draw of generated values."""
        return iter(())

    def end_profile(self, timings: list[Timing]) -> Capture:
        """The profile of all runs since `load`, one run per timing, on the timings' clock."""
        raise NotImplementedError("a runtime with a `profiled_run_limit` must give profiles")


class DrivenRuntime(Runtime):
    @abstractmethod
    def start(self, shared_cpus: tuple[int, ...] = ()) -> ModelProcess:
        """With `shared_cpus` it is pinned to those if it can be. Its threads stay as many."""


CommandWrapper = Callable[[list[str]], list[str]]


class BatchRuntime(Runtime):
    """Each call runs the program once. In its capture, runs have phases but no round."""

    watch: Watch = nullcontext  # To pass to `Target.run` for the program.

    @abstractmethod
    def timed(self, seconds: float) -> Capture:
        """Latency from about `seconds` of unprofiled runs: as runs, or as `latency.*` metrics."""

    def profiled(self, seconds: float, wrap: CommandWrapper) -> Capture | None:
        """Operator costs, where it can give them. Start the program as `wrap(argv)`."""
        return None
