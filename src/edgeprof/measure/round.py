"""One round: a fresh process for each variant, timed and then profiled, taking turns."""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

from edgeprof import interrupts
from edgeprof.capture import Capture, Manifest, Metric, ModelInfo, Output, Phase, Run, Table
from edgeprof.capture.merge import in_round
from edgeprof.errors import EdgeprofError
from edgeprof.measure.budget import Budget
from edgeprof.measure.collectors.base import Collectors
from edgeprof.measure.contention import Contention
from edgeprof.measure.outputs import OutputComparer
from edgeprof.measure.pinning import lead_in_runs
from edgeprof.options import RunOptions
from edgeprof.runtimes.base import (
    MAIN_STEP,
    BatchRuntime,
    DrivenRuntime,
    ModelProcess,
    RunStep,
    Runtime,
    Timing,
)
from edgeprof.targets.control_shell import LinkLostError

NO_MANIFEST = Manifest(label="", format="")
_PROFILED_SHARE = 0.3
_MOST_TIMED_RUNS = 5000  # For each variant and round; more add size, not evidence.
_STEADY_BLOCK_S = 0.5
_MEMORY_MARGIN = 1.3
_BLOCK_S = 0.04
_MOST_REPEATS = 6  # Of a short step's block, for each block of the longest step.
_BLOCK_RUNS = range(4, 251)
# A run this long dwarfs what a cold cache costs, and is too dear to throw away.
_SLOW_RUN_S = 0.25
_WARM_UP_S = 0.03
_WORTH_KEEPING_S = 2  # A program that fails sooner has not heated anything.

_Mark = tuple[Phase, int | None, int | None]  # A run's phase, block and place in the block.
RunLog = Callable[[int, Sequence[Timing]], None]  # Takes a block's number and one input set's runs.


class VariantError(Exception):
    """One variant failed, and its `error` says how. The others can go on."""


@dataclass(eq=False)
class PreparedVariant:
    """A variant that is ready to run on one target, with all that its rounds have given."""

    runtime: Runtime
    parts: list[Capture] = field(default_factory=list)  # Of finished rounds only.
    rounds: int = 0
    sustained_s: float = 0  # How much of `--sustain` its results cover.
    error: EdgeprofError | None = None
    model: ModelInfo | None = None
    model_stamp: object = None
    peak_memory_bytes: int | None = None
    shared_cpus: set[int] = field(default_factory=set)  # Those of all finished rounds.
    contention: Contention = field(default_factory=Contention)

    @property
    def label(self) -> str:
        return self.runtime.variant.label

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        """Takes an error in the block as this variant's own, unless the whole link is lost."""
        try:
            yield
        except LinkLostError:
            raise
        except EdgeprofError as error:
            self.runtime.mask_error(error)
            self.error = error
            raise VariantError from error


@dataclass
class Step:
    """What a process times in turns of its own. Most have one; a decoder has one for each depth."""

    run: RunStep
    passes: int = 0  # A pass is one run of each set of inputs.
    pass_s: float = 0.0

    def runs_in(self, seconds: float) -> int:
        return min(math.ceil(seconds / self.pass_s), _BLOCK_RUNS[-1])

    @property
    def block_runs(self) -> int:
        return 1 if self.pass_s >= _SLOW_RUN_S else max(self.runs_in(_BLOCK_S), _BLOCK_RUNS[0])


class LoadedModel:
    """One load of a variant's model in a live process, with every run that it made."""

    def __init__(
        self, variant: PreparedVariant, process: ModelProcess, *, profiled: bool, alone: bool
    ) -> None:
        self.variant = variant
        self.process = process
        self._alone = alone
        self._phase: Phase = "profiled" if profiled else "timed"
        self._timings: list[Timing] = []
        self._marks: list[_Mark] = []
        with self._turn():
            self.load_ns = process.load(profiled=profiled, alone=alone)
            self.steps = {name: Step(run) for name, run in process.steps().items()}
            for step in self.steps.values():
                self._warm_up(step, 1)
                # The second run is cold too: ONNX Runtime then first touches its planned memory.
                self._warm_up(step, 2 if step.pass_s < _SLOW_RUN_S else 1)
                if not profiled and step.pass_s < _WARM_UP_S:
                    self._warm_up(step, step.runs_in(_WARM_UP_S))

    @property
    def pass_s(self) -> float:
        """Of all its steps, once each."""
        return sum(step.pass_s for step in self.steps.values())

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Ends once its threads sleep, since they would slow the variant whose turn is next."""
        with self.variant.failing_alone():
            yield
            if not self._alone:
                self.process.settle()

    def _warm_up(self, step: Step, count: int) -> None:
        timings = step.run(count)
        self._record(step, timings, [("warmup", None, None)] * len(timings), count)

    def _record(self, step: Step, timings: list[Timing], marks: list[_Mark], count: int) -> None:
        self._timings += timings
        self._marks += marks
        step.passes += count
        passes_ns = (sum(t.duration_ns for t in timings[place::count]) for place in range(count))
        step.pass_s = max(median(passes_ns), 1) / 1e9

    def run_block(
        self, name: str, block: int, count: int, *, period_ns: int = 0, cold: bool = True
    ) -> list[Timing]:
        """In a `cold` block the first run meets the caches as a neighbour left them."""
        step, lead_in = self.steps[name], 0
        if cold and self._phase == "timed":  # A profile must have a timing for each of its runs.
            lead_in = lead_in_runs(self.variant.runtime.target.device, step.pass_s)
        with self._turn():
            timings = step.run(lead_in + count, period_ns=period_ns)
        timings = [each for at, each in enumerate(timings) if at % (lead_in + count) >= lead_in]
        places = [position % count for position in range(len(timings))]
        skipped = 1 if cold and count > 1 else 0
        marks: list[_Mark] = [
            ("warmup" if place < skipped else self._phase, block, place) for place in places
        ]
        self._record(step, timings, marks, count)
        return timings

    def runs_capture(self) -> Capture:
        """What needs nothing more from the process, which may be gone."""
        # An interrupt may have come between the two lists.
        recorded = zip(self._timings, self._marks, strict=False)
        runs = (
            Run(id=id_, phase=phase, block=block, place=place, **timing._asdict())
            for id_, (timing, (phase, block, place)) in enumerate(recorded)
        )
        metrics = [Metric(name="load_time", value=self.load_ns, unit="ns")]
        return Capture(NO_MANIFEST, runs=Table(Run, runs), metrics=Table(Metric, metrics))

    def timed_capture(self, comparer: OutputComparer, repeats: int) -> Capture:
        """It also holds the outputs of `repeats` further runs."""
        outputs: list[Output] = []
        with self._turn():
            self.variant.peak_memory_bytes = peak_bytes = self.process.peak_memory_bytes()
            for repeat in range(repeats):
                outputs += comparer.keep(self.process.outputs(), repeat=repeat)
        capture = self.runs_capture()
        metrics = list(capture.metrics)
        if peak_bytes:
            metrics.append(Metric(name="peak_memory", value=peak_bytes, unit="bytes"))
        return replace(capture, metrics=Table(Metric, metrics), outputs=Table(Output, outputs))

    def profiled_capture(self) -> Capture:
        with self.variant.failing_alone():
            profile = self.process.end_profile(self._timings)
        if not profile.runs:  # There was no room for it, as its note says.
            return profile
        # The runtime may have stopped recording before the last run.
        phase, block, place = zip(*self._marks[: len(profile.runs)], strict=True)
        return replace(
            profile, runs=profile.runs.with_columns(phase=phase, block=block, place=place)
        )


@dataclass
class Round:
    index: int
    variants: Sequence[PreparedVariant]
    collectors: Collectors
    options: RunOptions
    budget: Budget
    tick: Callable[[str], None]  # Reports what happens now; raises if the user has cancelled.
    output_comparer: OutputComparer
    # Called before a variant's sustained runs, with what it has given by then.
    start_log: Callable[[PreparedVariant, Capture], RunLog]
    had_to_queue: bool = False  # The processes did not fit in memory together.
    _parts: list[tuple[PreparedVariant, Capture]] = field(default_factory=list)
    _blocks: Iterator[int] = field(default_factory=itertools.count)
    _shuffler: random.Random = field(default_factory=random.Random)
    _optional_s: float = 0
    _profiling_s: float | None = None  # What profiling cost, beside its optional runs.
    _measuring_s: float | None = None

    def run(self) -> None:
        """The variants get its captures once it is whole, or with `--sustain` however it ends."""
        self.budget.start_round()
        waiting = list(self.variants)
        if all(each.rounds for each in waiting):  # Else the baseline's outputs must come first.
            self._shuffler.shuffle(waiting)
        while waiting:
            if self.options.sustain_s and len(waiting) < len(self.variants):
                with self.budget.paused():  # To let the device cool.
                    self.collectors.before_round(self.index)
            try:
                if isinstance(waiting[0].runtime, BatchRuntime):
                    self._run_batch(waiting.pop(0))
                else:
                    self._run_together(waiting)
            finally:
                if self.options.sustain_s:
                    self._hand_over()
        self.budget.end_round(self._optional_s, self._profiling_s)
        self._hand_over()

    def _hand_over(self) -> None:
        with interrupts.deferred():
            for variant, capture in self._parts:
                variant.parts.append(in_round(capture, self.index))
            for variant in {variant for variant, _ in self._parts}:
                variant.rounds += 1
                if variant.runtime.shared_cpus:
                    variant.shared_cpus.update(variant.runtime.pinned_to)
            self._parts.clear()

    @property
    def _is_lone(self) -> bool:
        """Whether no two processes are ever alive together."""
        return len(self.variants) == 1 or bool(self.options.sustain_s)

    def _allowance_s(self, variants: int) -> float:
        if self._measuring_s is None:
            self._measuring_s = self.budget.measuring_s()
        return self._measuring_s * variants / len(self.variants)

    def _run_batch(self, variant: PreparedVariant) -> None:
        runtime = variant.runtime
        assert isinstance(runtime, BatchRuntime)
        timing_s = self._allowance_s(1) * (1 - _PROFILED_SHARE)
        profiling_s = self._allowance_s(1) * _PROFILED_SHARE
        self.tick(f"timing {variant.label}")
        runtime.watch = partial(variant.contention.watching_program, runtime.target)
        with (
            self._sustaining_program(variant),
            variant.failing_alone(),
            self._program_call(timing_s),
        ):
            self._parts.append((variant, runtime.timed(self.options.sustain_s or timing_s)))
        runtime.watch = nullcontext
        if not self.budget.affords_profile:
            return
        self.tick(f"profiling {variant.label}")
        with (
            self._profiling(),
            self._program_call(profiling_s),
            self.collectors.around_command(variant.label) as wrap,
            variant.failing_alone(),
        ):
            if profiled := runtime.profiled(profiling_s, wrap):
                self._parts.append((variant, profiled))

    @contextmanager
    def _sustaining_program(self, variant: PreparedVariant) -> Iterator[None]:
        """A program that is cut off gives no figures, but the telemetry beside it is kept."""
        if not self.options.sustain_s:
            yield
            return
        self.start_log(variant, Capture(NO_MANIFEST))
        started_s = time.monotonic()
        try:
            yield
        finally:
            variant.sustained_s = time.monotonic() - started_s
            if not self._parts and variant.sustained_s >= _WORTH_KEEPING_S:
                self._parts.append((variant, Capture(NO_MANIFEST)))

    @contextmanager
    def _program_call(self, given_s: float) -> Iterator[None]:
        """Counts most of a call as fixed, since a program may ignore the time that it is given."""
        started_s = time.monotonic()
        with interrupts.on_any_thread():
            yield
        self._optional_s += min(given_s, (time.monotonic() - started_s) / 2)

    def _run_together(self, waiting: list[PreparedVariant]) -> None:
        """Takes from `waiting` as many driven variants as can be alive at once."""
        with ExitStack() as processes:
            models: list[LoadedModel] = []
            for variant in list(waiting):
                runtime = variant.runtime
                if isinstance(runtime, DrivenRuntime) and self._may_join(variant, models):
                    waiting.remove(variant)
                    self.tick(f"loading {variant.label}")
                    with variant.failing_alone():
                        process = processes.enter_context(runtime.start(runtime.shared_cpus))
                    runtime.pinned_to = process.cpus
                    models.append(
                        LoadedModel(variant, process, profiled=False, alone=self._is_lone)
                    )
            allowance_s = self._allowance_s(len(models))
            try:
                self._time(models, allowance_s * (1 - _PROFILED_SHARE))
            finally:
                if models[0].variant.sustained_s and not self._parts:  # It was cut off.
                    with interrupts.deferred():
                        self._parts.append((models[0].variant, models[0].runs_capture()))
            if self._has_time_to_profile(models):
                with self._profiling():
                    self._profile(models, allowance_s * _PROFILED_SHARE)

    @contextmanager
    def _profiling(self) -> Iterator[None]:
        """Counts its fixed cost, which a later round can save by leaving the profile out."""
        started_s, optional_before_s = time.monotonic(), self._optional_s
        yield
        fixed_s = time.monotonic() - started_s - (self._optional_s - optional_before_s)
        self._profiling_s = (self._profiling_s or 0) + fixed_s

    def _may_join(self, variant: PreparedVariant, models: Sequence[LoadedModel]) -> bool:
        if not models:
            return True
        if self.options.sustain_s:  # Each variant heats the device by itself.
            return False
        free_bytes = variant.runtime.target.available_memory_bytes()
        needed_bytes = variant.peak_memory_bytes or models[-1].process.peak_memory_bytes() or 0
        fits = free_bytes is None or free_bytes >= _MEMORY_MARGIN * needed_bytes
        self.had_to_queue |= not fits
        return fits

    def _time(self, models: Sequence[LoadedModel], seconds: float) -> None:
        log = None
        if self.options.sustain_s:
            log = self.start_log(models[0].variant, in_round(models[0].runs_capture(), self.index))
        with ExitStack() as stack:
            for model in models:
                variant, pid = model.variant, model.process.pid
                stack.enter_context(variant.contention.watching(variant.runtime.target, pid))
            if self.options.sustain_s or self.options.pace_hz:
                self._run_steadily(models, self.options.sustain_s or seconds, log)
            else:
                limits = dict.fromkeys(models, _MOST_TIMED_RUNS)
                names = [*_other_steps(models), MAIN_STEP]
                self._take_turns(limits, names, seconds, "timing", _MOST_REPEATS)
        for model in models:
            # A slow model by itself is run for its outputs only once, and if there is time.
            is_cheap_or_needed = len(self.variants) > 1 or model.pass_s < _SLOW_RUN_S
            has_time = not self.budget.is_strict or model.pass_s < self.budget.remaining_s
            repeats = 0 if model.variant.rounds else 2 if is_cheap_or_needed else int(has_time)
            started_s = time.monotonic()
            capture = model.timed_capture(self.output_comparer, repeats)
            self._parts.append((model.variant, capture))
            self._optional_s += time.monotonic() - started_s if repeats else 0

    def _has_time_to_profile(self, models: Sequence[LoadedModel]) -> bool:
        if not self.budget.affords_profile:
            return False
        needed_s = sum(model.load_ns / 1e9 + 3 * model.pass_s for model in models)
        is_cheap = needed_s < 1  # Not worth losing the operators for.
        is_bound = self.budget.is_strict and not self.options.sustain_s
        # Under emulation times mean nothing, and the operators are the whole point.
        is_needed = any(
            variant.runtime.is_emulated or (variant.runtime.needs_profile and not variant.rounds)
            for variant in (model.variant for model in models)
        )
        return is_cheap or is_needed or not is_bound or needed_s <= self.budget.remaining_s

    def _profile(self, timed: Sequence[LoadedModel], seconds: float) -> None:
        limits: dict[LoadedModel, int] = {}
        for earlier in timed:
            variant, process = earlier.variant, earlier.process
            assert isinstance(variant.runtime, DrivenRuntime)
            if limit := variant.runtime.profiled_run_limit():
                self.tick(f"loading {variant.label} with the profiler")
                limits[LoadedModel(variant, process, profiled=True, alone=self._is_lone)] = limit
        if others := _other_steps(limits):  # Samples and counters are of the main step alone.
            seconds /= 2
            self._take_turns(limits, others, seconds, "profiling")
        with ExitStack() as stack:
            for model in limits:
                label, pid = model.variant.label, model.process.pid
                stack.enter_context(self.collectors.around_process(label, self.index, pid))
            if limits:
                self._take_turns(limits, [MAIN_STEP], seconds, "profiling")
        self._parts += [(model.variant, model.profiled_capture()) for model in limits]

    def _take_turns(
        self,
        limits: Mapping[LoadedModel, int],
        names: Sequence[str],
        seconds: float,
        doing: str,
        most_repeats: int = 1,
    ) -> None:
        """Runs blocks in a new random order each time, so that heat and load hit all alike.

        `limits` are the most passes of each of a model's steps. A step with short blocks has up to
        `most_repeats` of them in a cycle, so that a long one does not take nearly all the time.
        """
        turns = {
            name: [
                (model, min(model.steps[name].block_runs, max(4, limit // 4)))
                for model, limit in limits.items()
                if name in model.steps
            ]
            for name in names
        }
        lengths_s = {
            name: sum(model.steps[name].pass_s * count for model, count in turns[name])
            for name in names
        }
        repeats = {
            name: min(math.ceil(max(lengths_s.values()) / length_s / 2), most_repeats)
            for name, length_s in lengths_s.items()
        }
        cycle = [name for turn in range(most_repeats) for name in names if turn < repeats[name]]
        started_s = time.monotonic()
        for cycles in itertools.count(1):
            for name in cycle:
                block = next(self._blocks)
                for model, count in self._shuffler.sample(turns[name], len(turns[name])):
                    self.tick(doing)
                    model.run_block(name, block, count)
            spent_s = time.monotonic() - started_s
            full = any(
                model.steps[name].passes + count > limits[model]
                for name in names
                for model, count in turns[name]
            )
            if full or spent_s * (1 + 0.5 / cycles) > seconds:
                self._optional_s += spent_s * (1 - 1 / cycles)
                return

    def _run_steadily(
        self, models: Sequence[LoadedModel], seconds: float, log: RunLog | None
    ) -> None:
        """Runs the main step without pauses or, with `--pace`, at an app's frame rate.

        Any other step has one block first.
        """
        unlogged: list[tuple[int, list[Timing]]] = []  # They wait until there is a latency too.
        for name in _other_steps(models):
            block = next(self._blocks)
            for model in self._shuffler.sample(list(models), len(models)):
                if name in model.steps:
                    sets = self._steady_block(model, name, block, seconds)
                    unlogged += [(block, runs) for runs in sets]
        started_s, is_first = time.monotonic(), True
        while is_first or time.monotonic() - started_s < seconds:  # Loading may have used the time.
            is_first = False
            block = next(self._blocks)
            for model in self._shuffler.sample(list(models), len(models)):
                for runs in self._steady_block(model, MAIN_STEP, block, seconds):
                    if log:
                        model.variant.sustained_s = time.monotonic() - started_s
                        for each in (*unlogged, (block, runs)):
                            log(*each)
                        unlogged.clear()
                time.sleep(max(0, self._period_s - model.steps[MAIN_STEP].pass_s))
        self._optional_s += max(0, seconds - _STEADY_BLOCK_S * len(models))

    @property
    def _period_s(self) -> float:
        return 1 / self.options.pace_hz if self.options.pace_hz else 0

    def _steady_block(
        self, model: LoadedModel, name: str, block: int, seconds: float
    ) -> list[list[Timing]]:
        """Gives the runs of each set of inputs."""
        self.tick("timing")
        run_s = max(self._period_s, model.steps[name].pass_s)
        count = max(1, round(min(_STEADY_BLOCK_S, seconds) / run_s))
        runs = model.run_block(
            name, block, count, period_ns=round(self._period_s * 1e9), cold=False
        )
        return [runs[first : first + count] for first in range(0, len(runs), count)]


def _other_steps(models: Iterable[LoadedModel]) -> list[str]:
    """The names of their steps, other than the main one."""
    names = dict.fromkeys(name for model in models for name in model.steps)
    return [name for name in names if name != MAIN_STEP]
