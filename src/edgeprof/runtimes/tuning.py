"""What `tune` needs of a runtime: what is worth trying, new model files, and an app's lines."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from edgeprof.capture import Device
from edgeprof.runtimes.settings import CPUS, ENV, THREADS
from edgeprof.targets.cpus import format_cpus, resolve_cpus
from edgeprof.workloads.tensors import Value

_USUAL_THREADS = (1, 2, 4, 8)
_ESCAPES = {code: f"\\{code:03o}" for code in range(32)} | {10: r"\n", 34: r"\"", 92: r"\\"}


class Wish(NamedTuple):
    """What a search cares about, beside speed."""

    less_memory: bool
    may_round: bool  # A floor on agreement allows the answers to change.


class Scheme(NamedTuple):
    """One way to quantise a model."""

    name: str  # In a candidate's label.
    layers: Mapping[str, int]  # Those that it can quantise, with the bytes that each then saves.
    sparing_settings: Mapping[str, str] = {}  # They keep a layer in float that was left so.
    milder: str | None = None  # The name of a scheme that its spared layers can take instead.
    is_static: bool = False  # It is calibrated, and a spared layer needs conversions around it.


class Rewriter(ABC):
    """Makes changed copies of one model, on this computer. Each step has `timeout_s` to finish."""

    @abstractmethod
    def edits(self, wish: Wish) -> Iterator[tuple[str, dict[str, str]]]:
        """The changes that leave the answers alone, by name, each with settings that suit it."""

    @abstractmethod
    def edited(self, model: Path, edit: str, timeout_s: float) -> Path:
        """`model` is the original, or a copy that this made."""

    @abstractmethod
    def check_quantisers(self) -> None:
        """Raises `InputError` if what they need is not installed."""

    @abstractmethod
    def schemes(self, runs: Iterable[Mapping[str, Value]], timeout_s: float) -> Sequence[Scheme]:
        """Prepares to quantise. `runs` are the inputs to calibrate with."""

    @abstractmethod
    def quantised(
        self, scheme: Scheme, spared: Iterable[str], timeout_s: float, *, blends: bool
    ) -> Path:
        """The `spared` layers stay in float. If it `blends`, they take the milder scheme."""

    @abstractmethod
    def noise(
        self, scheme: Scheme, groups: Sequence[Sequence[str]], are_scores: bool, timeout_s: float
    ) -> list[float]:
        """The outputs' squared error over their squares, with each group alone quantised."""

    @abstractmethod
    def keep(self, model: Path, folder: Path) -> Path:
        """Moves a copy, and all that belongs with it, into `folder`. Gives its new path."""

    @abstractmethod
    def discard(self, model: Path) -> None:
        """Frees the room of a copy."""


def thread_changes(device: Device, threads: int | None) -> Iterator[dict[str, str]]:
    """`threads` are those that the runtime takes at the start, where that is known."""
    cpus = sum(len(cluster.cpus) for cluster in device.clusters)
    for count in sorted({*_USUAL_THREADS, cpus // 2, cpus} - {0, threads}):
        if count <= cpus:
            yield {THREADS.key: str(count)}


def cluster_changes(device: Device, *, sets_threads: bool) -> Iterator[dict[str, str]]:
    """The fastest cluster, then the two fastest and so on, since a slow core holds up the rest."""
    chosen: list[int] = []
    for cluster in reversed(device.clusters[1:]):
        chosen += cluster.cpus
        threads = {THREADS.key: str(len(chosen))} if sets_threads else {}
        yield {CPUS.key: format_cpus(chosen), **threads}


def process_lines(settings: Mapping[str, str], device: Device) -> dict[str, list[str]]:
    """By language, what an app must do for the settings that act on its whole process."""
    needs = [f"with {name}={value!r}" for name, value in ENV.by_name(settings).items()]
    needs += [f"on the build {settings['runtime']!r}"] if "runtime" in settings else []
    python, c = ([f"{sign} Run the app {need}." for need in needs] for sign in ("#", "//"))
    if cpus := resolve_cpus(CPUS.get(settings) or "any", device):
        python += ["import os", f"os.sched_setaffinity(0, {list(cpus)})"]
        c += ["cpu_set_t cpus;", "CPU_ZERO(&cpus);", *(f"CPU_SET({cpu}, &cpus);" for cpu in cpus)]
        c.append("sched_setaffinity(0, sizeof cpus, &cpus);")
    return {"python": python, "c": c}


def literal(text: object) -> str:
    """A string in quotes, as both Python and C read it."""
    return f'"{str(text).translate(_ESCAPES)}"'
