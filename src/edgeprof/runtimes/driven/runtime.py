"""What driven runtimes share: reading each other's models, and completing a capture."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

from edgeprof.capture import Capture, Note, RuntimeInfo
from edgeprof.capture.facts import Facts
from edgeprof.capture.manifest import SettingCheck
from edgeprof.capture.model import with_checks, with_facts, with_manifest, with_notes
from edgeprof.discovery import discover
from edgeprof.graphs.onnx.outline import Outline
from edgeprof.runtimes.base import DrivenRuntime, Variant
from edgeprof.runtimes.driven.memory import with_memory
from edgeprof.runtimes.driven.process import Deployment
from edgeprof.runtimes.driven.sound import SoundFlags
from edgeprof.targets.base import Target
from edgeprof.targets.cpus import format_cpus
from edgeprof.units import plural
from edgeprof.workloads.inputs import inputs_facts

Deployed = TypeVar("Deployed", bound=Deployment)
_EVENTS_PER_PROFILE = 8000
_LIST_CORES = "cat /sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list"


class DeployedRuntime(DrivenRuntime, Generic[Deployed]):
    flags = (SoundFlags,)
    _deployment: Deployed  # Made by `prepare`.

    @staticmethod
    @abstractmethod
    def outline(model: Path) -> Outline | None:
        """The inputs of a model of its kind. Any other file speaks for itself in its turn."""

    @property
    def deployment(self) -> Deployed:
        return self._deployment

    def _runs_in_profile(self, nodes: int) -> int:
        if self._deployment.observed.lacks_room:
            return 0
        return min(200, max(8, _EVENTS_PER_PROFILE // nodes // len(self._deployment.input_sets)))

    def finish(self, capture: Capture) -> Capture:
        first, *others = (inputs.dimensions for inputs in self._deployment.input_sets)
        is_one_size = all(other == first for other in others)
        return with_facts(capture, Facts(sizes=dict(first))) if is_one_size else capture


def with_setup(
    capture: Capture, deployment: Deployment, name: str, providers: tuple[str, ...] = ()
) -> Capture:
    """Adds what was learnt of the runtime, the inputs, the pinning and the threads."""
    launch, observed = deployment.launch, deployment.observed
    cpus = {"cpus": format_cpus(observed.cpus)} if observed.cpus else {}
    capture = with_manifest(
        capture,
        runtime=RuntimeInfo(
            name=name,
            version=observed.version,
            providers=providers,
            threads=observed.threads,
            python_call_ns=observed.python_call_ns,
            details=launch.details | ({"build": observed.build} if observed.build else {}),
        ),
        basis=launch.basis,
        disturbed_others=observed.disturbs_others,
        inputs=inputs_facts(deployment.input_sets),
        attributes=capture.manifest.attributes | cpus,
    )
    notes = (note for inputs in deployment.input_sets for note in inputs.notes)
    capture = with_notes(capture, *notes, *launch.notes, *_crowding_notes(deployment))
    return with_checks(with_memory(capture, deployment.memory_logs), *_checks(deployment))


def other_outlines(variant: Variant) -> list[Outline | None]:
    """Those of the models that it is compared with, whatever runs them."""
    kinds = discover("edgeprof.runtimes", "RUNTIME")
    readers = [kind.outline for kind in kinds if issubclass(kind, DeployedRuntime)]
    found = ((outline(model) for outline in readers) for model in variant.other_models)
    return [next(filter(None, outlines), None) for outlines in found]


def usual_threads(target: Target) -> int:
    """ONNX Runtime's own rule: a thread for each physical core, or else for every other CPU."""
    if target.device.os == "linux" and (cores := set(target.shell(_LIST_CORES).text.split())):
        return len(cores)
    return max(1, sum(len(cluster.cpus) for cluster in target.device.clusters) // 2)


def _checks(deployment: Deployment) -> Iterator[SettingCheck]:
    observed, asked_cpus, threads = deployment.observed, deployment.cpus, deployment.threads
    if asked_cpus and observed.cpus != asked_cpus:
        outcome = (
            f"it may use {format_cpus(observed.cpus)}" if observed.cpus else "the system refused"
        )
        message = f"The process was not pinned to CPUs {format_cpus(asked_cpus)}: {outcome}."
        yield SettingCheck("cpus", "ignored", "pinning-ignored", message)
    if threads and observed.threads and observed.threads != threads:
        message = f"threads={threads} was requested, but the session has {observed.threads}."
        yield SettingCheck("threads", "ignored", "threads-ignored", message)


def _crowding_notes(deployment: Deployment) -> Iterator[Note]:
    threads = deployment.threads
    usable = len(deployment.observed.cpus or ()) or sum(
        len(cluster.cpus) for cluster in deployment.target.device.clusters
    )
    if threads and usable and threads > usable:
        message = f"{threads} threads share {plural(usable, 'CPU')}, so they wait for each other."
        yield Note("more-threads-than-cpus", message, headline=True)
