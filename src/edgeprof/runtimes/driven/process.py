"""One variant's files and inputs on the target, and a live process that runs them."""

import hashlib
import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import ClassVar

import numpy as np

from edgeprof.capture import Capture, Manifest, Note
from edgeprof.capture.shapes import relabelled
from edgeprof.errors import DeviceError, InputError
from edgeprof.families import folded_names
from edgeprof.graphs.onnx.outline import Outline
from edgeprof.options import RunOptions
from edgeprof.quoting import file_argument
from edgeprof.runtimes.base import ModelProcess, Produced, Timing, Variant
from edgeprof.runtimes.driven.launch import Launch
from edgeprof.runtimes.driven.memory import MemoryLog, MemoryWatch
from edgeprof.runtimes.driven.protocol import (
    Channel,
    CrashedError,
    RefusedError,
    Reply,
    input_command,
    read_outputs,
    write_value,
)
from edgeprof.runtimes.driven.sound import Sound, length_of
from edgeprof.runtimes.settings import DIM, INPUT, THREADS
from edgeprof.targets.base import Target
from edgeprof.workloads.inputs import InputRequest, InputSet
from edgeprof.workloads.samples import Samples
from edgeprof.workloads.tensors import Array, Value
from edgeprof.writing import replacing, write_error

# Of the further draws whose outputs are checked, each of which is a copy of all inputs.
_MOST_DRAWS, _MOST_DRAWN_ELEMENTS = 48, 2**25
NO_ROOM = "check that the disk has room; TMPDIR moves the temporary files on this computer"
_OTHER_INPUTS = "set the sizes with --set dim.NAME=SIZE, or give real inputs with --input"
_SAMPLE_SET = (
    4095  # The last number that a process has. One sample after another passes through it.
)
_ROUNDING_NS = 2000
_SLOW_RUN_NS = 250_000_000  # With nothing to compare, further draws are not worth such runs.
LONGEST_SPIN_NS = 2_000_000_000  # A thread pool spins for about 50 ms of CPU time.


@dataclass
class Observed:
    """What the processes reported, since a setting is verified and not assumed."""

    version: str | None = None
    build: str | None = None
    cpus: tuple[int, ...] | None = None
    threads: int | None = None
    python_call_ns: int | None = None  # What Python adds to each run; None for the runner.
    disturbs_others: bool = False  # A thread of it went on running while others had their turn.
    lacks_room: bool = False  # A profile could not be written whole, so no more are made.
    sound_lengths: dict[int, int] = field(default_factory=dict)  # By set, where no run tells.


@dataclass(kw_only=True)
class Deployment:
    """What all the processes of one variant share."""

    variant: Variant
    target: Target
    launch: Launch
    work: Path
    timeout_s: float
    cpus: tuple[int, ...] | None
    sound: Sound | None = None
    # Paths on the target.
    scratch: str
    model: str
    input_sets: list[InputSet] = field(default_factory=list)
    input_commands: list[tuple[object, ...]] = field(default_factory=list)
    samples: Samples | None = None  # All that `--input` gives, of which the sets hold a few.
    sample_files: dict[int, str] = field(default_factory=dict)  # The digests of those in `scratch`.
    # Of the inputs that a process holds, all but the one set that an app would hold.
    spare_input_bytes: int = 0
    memory_logs: list[MemoryLog] = field(default_factory=list)  # One for each process.
    observed: Observed = field(default_factory=Observed)
    copies_inputs: ClassVar[bool] = False  # The runtime holds a set in buffers of its own too.

    @property
    def threads(self) -> int | None:
        """One for each CPU asked for, by default: left to choose, a runtime may start more."""
        return THREADS.get(self.variant.settings) or (len(self.cpus) if self.cpus else None)

    @property
    def input_shapes(self) -> dict[str, dict[str, tuple[int, ...]]]:
        """Those of each set's tensors, by the `shapes` of its runs."""
        return {inputs.shapes: inputs.tensor_shapes for inputs in self.input_sets}

    def stage_inputs(self, input_sets: list[InputSet]) -> None:
        self.input_sets = input_sets
        self.samples = next((each.samples for each in input_sets if each.samples), self.samples)
        given = [
            (index, name, value)
            for index, inputs in enumerate(input_sets)
            for name in inputs.tensors
            for value in _turns(inputs, name)
        ]
        files = [_input_file(value, self.work) for _, _, value in given]
        sizes: dict[tuple[int, str], list[int]] = defaultdict(list)
        for file, (index, name, _) in zip(files, given, strict=True):
            sizes[index, name].append(file.stat().st_size)
        folder = str(self.work.parent)
        if files and not self.target.is_local:
            folder = self.target.stage_inputs({file.name: file for file in files})
        self.input_commands = [
            input_command(*each, f"{folder}/{file.name}")
            for file, each in zip(files, given, strict=True)
        ]
        self.spare_input_bytes = _spare_bytes(input_sets, sizes, self.copies_inputs)

    def send(self, place: int, value: Value) -> str:
        """Puts one input of a sample on the target, over that of the sample before it."""
        file, remote = self.work / "sample.bin", f"{self.scratch}/sample-{place}.bin"
        try:
            write_value(value, Path(remote) if self.target.is_local else file)
        except OSError as error:
            raise write_error(self.work, error) from None
        if not self.target.is_local:
            digest = hashlib.sha256(file.read_bytes()).hexdigest()
            if self.sample_files.get(place) != digest:
                self.target.push(file, remote)
                self.sample_files[place] = digest
        return remote

    def fetch(self, remote: str) -> Path:
        """Gives a host file with that content. It may be overwritten by the next of that name."""
        if self.target.is_local:
            return Path(remote)
        file = self.work / remote.rpartition("/")[2]
        self.target.pull(remote, file)
        return file


class DrivenProcess(ModelProcess):
    """Starts and pins a process, gives it inputs and runs it. A subclass sets it up and loads."""

    runtime: ClassVar[str]  # Its name in errors.
    install_hint: ClassVar[str]
    crash_hint: ClassVar[str]
    tells_lengths: ClassVar[bool] = False  # Of an output, after each run.

    def __init__(self, deployment: Deployment, shared_cpus: tuple[int, ...] = ()) -> None:
        self._deployment = deployment
        self._model = deployment.variant.model
        self._shared_cpus = shared_cpus
        try:
            self._start()
        except (InputError, CrashedError) as error:
            self._fall_back(error)

    @abstractmethod
    def _configure(self, hello: Reply) -> None:
        """Sends the variant's settings to a process that has just started."""

    @abstractmethod
    def _load_model(self, profiled: bool, alone: bool) -> Reply:
        """Gives the reply to `load`."""

    def _fall_back(self, error: InputError | CrashedError) -> None:
        """Starts again in the variant's other way, which it then keeps. Raises if it has none."""
        fallback = self._deployment.launch.fallback
        if fallback is None:
            raise error
        self._channel.process.kill()
        self._deployment.launch = fallback(f"with the runner, {error.message}")
        self._start()

    def _start(self) -> None:
        deployment, launch = self._deployment, self._deployment.launch
        process = deployment.target.start(launch.argv, env=launch.env, cwd=launch.pushed_folder)
        self._channel = Channel(
            process,
            deployment.variant.label,
            deployment.timeout_s,
            deployment.target,
            runtime=self.runtime,
            crash_hint=self.crash_hint,
        )
        self._has_inputs = False
        self._last_run_ns = 0
        try:
            self._memory = MemoryWatch(
                self._channel, deployment.spare_input_bytes, deployment.memory_logs
            )
            self._pin(deployment.cpus or self._shared_cpus)
            hello = self._greet()
            self.pid = hello.number("pid") or process.pid
            self._realtime_lead_ns = hello.numbers("realtime_ns")[0]
            self._realtime_lead_ns -= hello.numbers("monotonic_ns")[0]
            self._configure(hello)
        except BaseException:
            process.kill()
            raise

    def __exit__(self, error_type: object, *details: object) -> None:
        if error_type is None:
            self._channel.close()
        else:
            self._channel.process.kill()

    def _pin(self, cpus: tuple[int, ...]) -> None:
        if cpus:
            with suppress(RefusedError):  # The read-back then tells that it did not take effect.
                reply = self._channel.ask("cpus", ",".join(map(str, cpus)))
                self.cpus = tuple(reply.numbers("cpus"))
        if self._deployment.cpus:
            self._deployment.observed.cpus = self.cpus

    def _greet(self) -> Reply:
        try:
            hello = self._channel.ask("hello")
        except RefusedError as refusal:
            raise DeviceError(
                f"cannot load {self.runtime}: {refusal.message}",
                hint=self.install_hint,
            ) from None
        observed = self._deployment.observed
        observed.version, observed.build = hello.text("version"), hello.text("build")
        return hello

    def load(self, *, profiled: bool, alone: bool = True) -> int:
        self._is_alone = alone
        try:
            load_ns = self._load_with_inputs(profiled, alone)
        except (InputError, CrashedError) as error:
            self._fall_back(error)
            load_ns = self._load_with_inputs(profiled, alone)
        # All rounds of a variant must be measured in one way.
        self._deployment.launch = replace(self._deployment.launch, fallback=None)
        return load_ns

    def _load_with_inputs(self, profiled: bool, alone: bool) -> int:
        self._memory.before_load()
        reply = self._load_model(profiled, alone)
        self._memory.after_load()
        if not self._has_inputs:
            self._give_inputs()
        return reply.numbers("load_ns")[0]

    def _give_inputs(self) -> None:
        for command, input_set, name, *arguments in self._deployment.input_commands:
            try:
                self._channel.ask(str(command), input_set, name, *arguments)
            except RefusedError as refusal:
                raise InputError(
                    f"{self.runtime} {self._deployment.observed.version} cannot take the input "
                    f"{name!r} of {self._model}: {refusal.message}",
                    hint="name a later release with --set runtime=, or use smaller inputs",
                ) from None
        self._has_inputs = True

    def run(self, count: int, *, period_ns: int = 0) -> list[Timing]:
        timings = []
        sound = self._deployment.sound
        watched = [sound.tensor] if sound and self.tells_lengths else []
        for index, inputs in enumerate(self._deployment.input_sets):
            try:
                paced_s = count * period_ns / 1e9
                reply = self._channel.ask(
                    "run", index, count, period_ns, *watched, longer_s=paced_s
                )
            except RefusedError as refusal:
                raise self._run_error(inputs, refusal) from None
            times = zip(reply.numbers("start_ns"), reply.numbers("duration_ns"), strict=True)
            shapes = inputs.shapes
            own = [Timing(start_ns, duration_ns, shapes) for start_ns, duration_ns in times]
            if sound:
                lengths = reply.numbers("length") or [self._fixed_length(sound, index)] * count
                pairs = zip(own, lengths, strict=True)
                own = [each._replace(sound_s=length / sound.rate_hz) for each, length in pairs]
            timings += own
        self._memory.after_runs([timing.duration_ns for timing in timings])
        self._last_run_ns = max(timings[-1].duration_ns, 1) if timings else 0
        return timings

    def _fixed_length(self, sound: Sound, input_set: int) -> int:
        """Of an input, or of an output whose length the runs do not tell."""
        known = self._deployment.observed.sound_lengths
        if input_set not in known:
            shapes = self._deployment.input_sets[input_set].tensor_shapes
            if sound.tensor not in shapes:
                made = self._outputs_of(input_set)
                shapes |= {name: parts[0].shape for name, parts in made if len(parts) == 1}
            if sound.tensor not in shapes:
                raise InputError(
                    f"--realtime: {self._model} has no tensor named {sound.tensor!r}",
                    hint=f"its inputs and outputs are {', '.join(folded_names(shapes))}",
                )
            known[input_set] = length_of(shapes[sound.tensor])
        return known[input_set]

    def _run_error(self, inputs: InputSet, refusal: RefusedError) -> InputError | DeviceError:
        message = f"{self.runtime} cannot run {self._model} on {inputs.shapes}: {refusal.message}"
        return InputError(message, hint=_OTHER_INPUTS)

    def _stays_busy(self, longest_ns: int) -> bool:
        """Waits at most that long for its other threads to sleep, and tells if one did not."""
        reply = self._channel.ask("settle", longest_ns, longer_s=longest_ns / 1e9)
        return bool(reply.number("busy"))

    def peak_memory_bytes(self) -> int | None:
        """Without the further inputs that edgeprof keeps there, or the writing of outputs."""
        return self._memory.peak_bytes()

    def outputs(self) -> Iterator[Produced]:
        """The first call after the runs also covers the other draws that they went through."""
        input_sets = self._deployment.input_sets
        wanted = [(index, inputs, inputs.sha256) for index, inputs in enumerate(input_sets)]
        if self._last_run_ns and not self._memory.is_stopped:
            self._memory.stop()
            is_dear = self._is_alone and self._last_run_ns >= _SLOW_RUN_NS
            wanted += () if is_dear else self._give_other_draws()
        for index, inputs, sha256 in wanted:
            for name, parts in self._outputs_of(index):
                yield Produced(name, parts, inputs.shapes, sha256)

    def answer(self, tensors: Mapping[str, Value]) -> list[tuple[str, list[Array]]]:
        """Runs once, untimed, in place of the sample before. Gives the outputs by name."""
        self._memory.stop()
        self._channel.ask("forget", _SAMPLE_SET)
        for place, (name, value) in enumerate(tensors.items()):
            path = self._deployment.send(place, value)
            command, *arguments = input_command(_SAMPLE_SET, name, value, path)
            self._channel.ask(str(command), *arguments)
        return self._outputs_of(_SAMPLE_SET)

    def _outputs_of(self, input_set: int) -> list[tuple[str, list[Array]]]:
        """All are read at once, since another process of this variant may write that file."""
        path = f"{self._deployment.scratch}/outputs.bin"
        try:
            reply = self._channel.ask("outputs", input_set, path)
        except RefusedError as refusal:
            if input_set == _SAMPLE_SET:
                raise
            message = f"cannot keep the outputs of {self._model}: {refusal.message}"
            raise InputError(message, hint=NO_ROOM) from None
        file = self._deployment.fetch(path)
        outputs = list(read_outputs(reply, file))
        file.unlink()
        return outputs

    def _without_profile(self, format: str) -> Capture:
        """Stands for a profile that did not fit on the disk, so that the latency is still kept."""
        self._deployment.observed.lacks_room = True
        message = (
            f"{self.runtime} could not write a whole profile of {self._model}, so the operators "
            "are missing or come from fewer rounds. The latency is not affected. For the "
            f"operators, {NO_ROOM}."
        )
        note = Note("no-room-for-profile", message, headline=True)
        return Capture(Manifest(label="", format=format, notes=(note,)))

    def _give_other_draws(self) -> Iterator[tuple[int, InputSet, str]]:
        """Gives each as a set of its own, since `outputs` takes a set's first values."""
        input_sets = self._deployment.input_sets
        turns = defaultdict(list)
        for command in self._deployment.input_commands:
            turns[command[1], command[2]].append(command)
        draws = (
            (index, inputs, draw)
            for index, inputs in enumerate(input_sets)
            for draw in range(1, 1 + len(inputs.variations))
        )
        elements = 0
        for number, (index, inputs, draw) in enumerate(islice(draws, _MOST_DRAWS), len(input_sets)):
            elements += sum(map(math.prod, inputs.tensor_shapes.values()))
            if elements > _MOST_DRAWN_ELEMENTS:
                return
            for name in inputs.tensors:
                kind, _, *arguments = turns[index, name][draw % len(turns[index, name])]
                self._channel.ask(str(kind), number, *arguments)
            yield number, inputs, hashlib.sha256(f"{inputs.sha256} {draw}".encode()).hexdigest()


def input_request(
    variant: Variant, options: RunOptions, others: Sequence[Outline | None]
) -> InputRequest:
    """Gathers what the flags and settings say of the inputs. `others` are the other models."""
    flags = [("--set", f"{key}={value}") for key, value in variant.settings.items()]
    flags += [("--input", str(path)) for path in options.inputs]
    flags += [("--on", name) for name in options.on if options.on != ("local",)]
    flags += [("--push", str(path)) for path in options.push]
    models = (file_argument(str(model)) for model in (variant.model, *variant.other_models))
    return InputRequest(
        variant.model,
        options.inputs,
        DIM.by_name(variant.settings),
        INPUT.by_name(variant.settings),
        options.seed,
        others,
        ["edgeprof", "run", *models, *(part for flag in flags for part in flag)],
        options,
        options.left_out,
    )


def _input_file(value: Value, work: Path) -> Path:
    """Writes it beside the variants' folders, named by its content, so that they share one copy."""
    with replacing(written := work / "input.bin") as temporary:
        write_value(value, temporary)
    with written.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    return written.replace(work.parent / f"input-{digest[:32]}.bin")


def _turns(inputs: InputSet, name: str) -> list[Value]:
    """The values that successive runs give that input."""
    first = inputs.tensors[name]
    if not any(name in variation for variation in inputs.variations):
        return [first]
    return [first, *(variation.get(name, first) for variation in inputs.variations)]


def _spare_bytes(
    input_sets: list[InputSet], sizes: dict[tuple[int, str], list[int]], are_copied: bool
) -> int:
    """`sizes` are those of each input's turns, by its set and name."""
    held_bytes, set_bytes = 0, [0] * len(input_sets)
    for (index, name), turns in sizes.items():
        value = input_sets[index].tensors[name]
        has_buffer = len(turns) > 1 and not isinstance(value, list) and value.dtype != object
        held_bytes += sum(turns) + has_buffer * turns[0]
        set_bytes[index] += turns[0]
    return held_bytes if are_copied else held_bytes - max(set_bytes, default=0)


def on_run_clock(profile: Capture, timings: Sequence[Timing], likely_ns: Sequence[int]) -> Capture:
    """Puts a profile on the clock of the timed runs.

    `likely_ns` are the profile's start on each clock that a build might use. Each profiled run lies
    within its timing, so the timings tell which is right; if none is, they bound the start closely.
    """
    profile = with_run_count(profile, len(timings))
    pairs = list(zip(profile.runs, timings, strict=False))
    earliest = max(timing.start_ns - (run.start_ns or 0) for run, timing in pairs)
    latest = min(
        timing.start_ns + timing.duration_ns - (run.start_ns or 0) - (run.duration_ns or 0)
        for run, timing in pairs
    )
    fitting = (ns for ns in likely_ns if earliest - _ROUNDING_NS <= ns <= latest + _ROUNDING_NS)
    offset_ns = next(fitting, (earliest + latest) // 2)
    profile = relabelled(profile, (timing.shapes for _, timing in pairs))
    return replace(
        profile,
        runs=profile.runs.with_columns(start_ns=profile.runs.column("start_ns") + offset_ns),
        spans=profile.spans.with_columns(start_ns=profile.spans.column("start_ns") + offset_ns),
        events=profile.events.with_columns(start_ns=profile.events.column("start_ns") + offset_ns),
    )


def with_run_count(profile: Capture, calls: int) -> Capture:
    """At most one run for each call. To record a graph, the first call runs it several times."""
    extra = len(profile.runs) - calls
    if extra <= 0:
        return profile
    start_ns = profile.runs.column("start_ns")[extra:].copy()
    duration_ns = profile.runs.column("duration_ns")[extra:].copy()
    duration_ns[0] += start_ns[0] - profile.runs[0].start_ns
    start_ns[0] = profile.runs[0].start_ns
    runs = profile.runs.where(np.arange(len(profile.runs)) >= extra)
    return replace(
        profile,
        runs=runs.with_columns(id=np.arange(calls), start_ns=start_ns, duration_ns=duration_ns),
        spans=profile.spans.with_columns(run=np.maximum(profile.spans.column("run") - extra, 0)),
    )
