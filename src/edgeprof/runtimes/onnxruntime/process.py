"""One live ONNX Runtime process: its settings, its threads, loading and profiles."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgeprof.capture import Capture, Metric, Table
from edgeprof.capture.manifest import has_condition
from edgeprof.errors import DeviceError, InputError
from edgeprof.readers.ort_profile import FORMAT
from edgeprof.readers.ort_profile.build import EVENT_CAP, read_profiles
from edgeprof.readers.source import InputFile
from edgeprof.runtimes.base import Timing
from edgeprof.runtimes.driven.process import (
    LONGEST_SPIN_NS,
    Deployment,
    DrivenProcess,
    Observed,
    on_run_clock,
)
from edgeprof.runtimes.driven.protocol import Channel, RefusedError, Reply
from edgeprof.runtimes.driven.runtime import usual_threads
from edgeprof.runtimes.onnxruntime.builds import BACKEND, TEST_MODEL
from edgeprof.runtimes.onnxruntime.saved_graph import keep_graph, saving_graph
from edgeprof.runtimes.onnxruntime.settings import (
    CPU,
    OPTIMIZATION_LEVELS,
    STOP_SPINNING,
    XNNPACK_THREADS,
    Settings,
    for_xnnpack,
    full_provider_name,
    uses_xnnpack,
)

_ASSIGNMENT_KEY = "session.record_ep_graph_assignment_info"
_SPIN_US = "session.intra_op.spin_duration_us"  # Before 1.26 it is ignored.
DWARFS_A_WAKE_UP_US = 5000  # A wake-up takes about 50 µs.


@dataclass
class OrtObserved(Observed):
    package: Path | None = None  # The folder of the Python package, where the worker runs it.
    provider: str | None = None  # The full name of the one that was asked for.
    providers: tuple[str, ...] = ()
    available: tuple[str, ...] = ()  # All the providers of the build.
    default_threads: int | None = None  # The CPU provider's own choice, where that was needed.
    partitions: list[tuple[str, list[str]]] = field(default_factory=list)
    optimized: Path | None = None
    optimized_refusal: str | None = None
    stayed_busy: bool = False  # A thread went on running long after the runs, at least once.
    resists_stopping: bool = False  # It was told, and went on. Waiting for it is of no use.


@dataclass(kw_only=True)
class OrtDeployment(Deployment):
    settings: Settings
    plugin: str | None  # A path on the target, as is `custom_ops`.
    custom_ops: str | None
    is_ort_format: bool
    is_sampled: bool = False  # In the profiled runs.
    is_paced: bool = False
    observed: OrtObserved = field(default_factory=OrtObserved)


class OrtProcess(DrivenProcess):
    runtime = BACKEND.name
    tells_lengths = True
    install_hint = "run `pip install onnxruntime`, or name your own build with --set runtime="
    crash_hint = "try --set optimize=none, another provider, or another version with runtime="
    _deployment: OrtDeployment

    @property
    def _observed(self) -> OrtObserved:
        return self._deployment.observed

    def _configure(self, hello: Reply) -> None:
        self._spinning_keys: set[str] = set()
        self._gave_up_waiting = False
        self._observed.package = next(map(Path, hello.all("package")), None)
        available = self._observed.available = tuple(hello.all("provider"))
        deployment, settings = self._deployment, self._deployment.settings
        commands: list[tuple[object, ...]] = [("optimize", OPTIMIZATION_LEVELS[settings.optimize])]
        if deployment.threads:
            commands.append(("threads", deployment.threads))
        commands += [("config", key, value) for key, value in settings.config.items()]
        commands += [(f"no_{key}",) for key in settings.switched_off]
        if deployment.is_ort_format:
            commands.append(("config", "session.load_model_format", "ORT"))
        if deployment.custom_ops:
            commands.append(("custom_ops", deployment.custom_ops))
        if settings.provider:
            name = full_provider_name(settings.provider, available, bool(deployment.plugin))
            self._observed.provider = name
            if deployment.plugin:
                commands.append(("plugin", name, deployment.plugin))
            provider_options = settings.provider_options
            if uses_xnnpack(settings):
                provider_options, config = for_xnnpack(settings, self._threads())
                commands += [("config", key, value) for key, value in config.items()]
            options = (part for pair in provider_options.items() for part in pair)
            if name != CPU:
                commands.append(("provider", name, *options))
        for command, *arguments in commands:
            try:
                self._channel.ask(str(command), *arguments)
            except RefusedError as refusal:
                setting = " ".join(map(str, (command, *arguments[:1])))
                raise InputError(
                    f"ONNX Runtime refuses the setting {setting}: {refusal.message}",
                    hint="correct the setting, or name another build with --set runtime=",
                ) from None

    def _threads(self) -> int:
        """Those of ONNX Runtime's own pool."""
        deployment, observed = self._deployment, self._observed
        if deployment.threads:
            return deployment.threads
        observed.default_threads = observed.default_threads or _default_threads(deployment)
        return observed.default_threads

    def _load_model(self, profiled: bool, alone: bool) -> Reply:
        self._gave_up_waiting = False
        wanted = _spinning_config(self._deployment, profiled=profiled, alone=alone)
        for key in wanted.keys() - self._spinning_keys:  # ONNX Runtime warns of one set twice.
            self._channel.ask("config", key, wanted[key])
            self._spinning_keys.add(key)
        prefix = f"{self._deployment.scratch}/profile" if profiled else ""
        first_profile = not (self._observed.optimized or self._observed.optimized_refusal)
        reply = self._load_first_profiled(prefix) if profiled and first_profile else None
        reply = reply or self._load(prefix, "")
        if not profiled:
            self._verify(reply)
        if self._observed.package and self._observed.python_call_ns is None:
            with suppress(RefusedError):
                self._observed.python_call_ns = self._channel.ask("python_call").number("call_ns")
        return reply

    def _load(self, profile_prefix: str, optimized_path: str) -> Reply:
        try:
            return self._channel.ask("load", self._deployment.model, profile_prefix, optimized_path)
        except RefusedError as refusal:
            raise InputError(
                f"ONNX Runtime {self._observed.version} rejects {self._model}: {refusal.message}",
                hint="export the model again for this version, or name another with --set runtime=",
            ) from None

    def _load_first_profiled(self, profile_prefix: str) -> Reply:
        """The first profiled session also tells what became of the graph."""
        accelerated = self._observed.provider not in (None, CPU)
        if accelerated:
            self._channel.ask("config", _ASSIGNMENT_KEY, "1")
        reply = None
        target, work = self._deployment.target, self._deployment.work
        if self._deployment.is_ort_format:
            self._observed.optimized_refusal = "a .ort file has no source graph"
        else:
            with saving_graph(target, self._deployment.scratch) as (path, config):
                for key, value in config.items():
                    self._channel.ask("config", key, value)
                try:
                    reply = self._load(profile_prefix, path)
                    self._observed.optimized = keep_graph(target, path, work)
                except InputError as error:  # A graph with compiled partitions cannot be saved.
                    self._observed.optimized_refusal = error.message
        reply = reply or self._load(profile_prefix, "")
        if accelerated:
            with suppress(RefusedError):
                for key, value in self._channel.ask("partitions").pairs:
                    if key == "provider":
                        self._observed.partitions.append((value, []))
                    else:
                        self._observed.partitions[-1][1].append(value)
        return reply

    def _verify(self, loaded: Reply) -> None:
        self._observed.providers = tuple(loaded.all("provider"))
        asked = self._observed.provider
        if asked and self._observed.providers and asked not in self._observed.providers:
            raise DeviceError(
                f"ONNX Runtime could not start {asked}{self._channel.last_words()}",
                hint="check that provider's driver and libraries; --push and env.NAME supply them",
            )
        new_threads = loaded.number("new_threads")
        settings = self._deployment.settings
        if new_threads is None:
            return
        if asked in (None, CPU):
            self._observed.threads = new_threads + 1
        elif uses_xnnpack(settings) and not self._has_two_counts:
            self._observed.threads = max(1, new_threads + 1 - (self._threads() - 1))

    @property
    def _has_two_counts(self) -> bool:
        """The user gave XNNPACK one number of threads, and ONNX Runtime another."""
        threads = self._deployment.threads
        own = self._deployment.settings.provider_options.get(XNNPACK_THREADS)
        return bool(threads and own and own != str(threads))

    def settle(self) -> None:
        observed = self._observed
        has_no_pool = self._deployment.threads == 1 and observed.provider in (None, CPU)
        if has_no_pool or self._gave_up_waiting or observed.resists_stopping:
            return
        # The remedy comes with the next load, unless the user's own value rules it out.
        has_remedy = STOP_SPINNING in {*self._spinning_keys, *self._deployment.settings.config}
        if self._stays_busy(LONGEST_SPIN_NS):
            self._gave_up_waiting = observed.stayed_busy = observed.disturbs_others = True
            observed.resists_stopping = has_remedy
        elif has_remedy:
            observed.disturbs_others = False

    def end_profile(self, timings: list[Timing]) -> Capture:
        reply = self._channel.ask("end_profile")
        # Before version 1.25, the next profile may get the same name.
        kept = self._deployment.work / f"profile-{timings[0].start_ns}.json"
        try:
            shutil.move(self._deployment.fetch(reply.text("path") or ""), kept)
            file = InputFile(kept)
            profile = read_profiles(file, FORMAT, loops=timings[0].stage is not None)[0]
        except (InputError, OSError):
            profile = None
        if profile and not profile.runs and has_condition(profile.manifest.notes, "event-cap"):
            raise InputError(
                f"one run of {self._model} has more operator calls than the {EVENT_CAP:,} events "
                "that ONNX Runtime's profiler can record",
                hint="give its Loop or Scan fewer steps, with --set input.NAME= or dim.NAME=",
            )
        if not profile or not profile.runs or file.notes:
            kept.unlink(missing_ok=True)  # The timed runs need the room.
            return self._without_profile(FORMAT)
        start_ns = reply.number("start_ns") or 0
        profile = on_run_clock(profile, timings, (start_ns, start_ns - self._realtime_lead_ns))
        # The load time that counts is the unprofiled one.
        return replace(profile, metrics=Table(Metric), raw={"profile.json": kept.read_bytes})


def _spinning_config(deployment: OrtDeployment, *, profiled: bool, alone: bool) -> dict[str, str]:
    """The config entries that say how long idle threads spin, other than the user's own.

    Spinning threads slow the variant whose turn is next, but sleeping ones cost a run a wake-up.
    """
    config = {}
    # Waiting out the default 50 ms after each turn would leave half the runs, and wider intervals.
    # But paced runs have long gaps in which an app's threads spin, and samples must show spinning.
    if not (alone or deployment.is_paced or deployment.is_sampled):
        config[_SPIN_US] = str(DWARFS_A_WAKE_UP_US)
    # Counters would add the spinning after a block to its runs, and an emulator spins for long.
    is_counted = profiled and deployment.is_sampled
    if is_counted or "emulator" in deployment.variant.settings or deployment.observed.stayed_busy:
        config[STOP_SPINNING] = "1"
    return {key: value for key, value in config.items() if key not in deployment.settings.config}


def _default_threads(deployment: Deployment) -> int:
    """How many the CPU provider takes when it is not told, as a process of that build shows."""
    launch, target = deployment.launch, deployment.target
    model = f"{BACKEND.stage_test_model(target, deployment.work)}/{TEST_MODEL}"
    with suppress(DeviceError), target.start(launch.argv, env=launch.env) as process:
        channel = Channel(process, "a one-node model", deployment.timeout_s)
        channel.ask("hello")
        if (started := channel.ask("load", model, "", "").number("new_threads")) is not None:
            return started + 1
    return usual_threads(target)
