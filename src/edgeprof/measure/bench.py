"""Opens one target, prepares the variants on it once, and runs rounds on any of them."""

import itertools
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial, reduce
from operator import or_
from pathlib import Path

from edgeprof import interrupts, progress
from edgeprof.analysis.compare.comparison import shared_cpus_notes
from edgeprof.analysis.compare.layer_errors import first_fault
from edgeprof.analysis.limits import inapplicable
from edgeprof.capture import Capture, Manifest, Note
from edgeprof.capture.facts import Facts
from edgeprof.capture.layer_check import LayerCheck
from edgeprof.capture.manifest import Engines
from edgeprof.capture.merge import merge
from edgeprof.capture.model import with_facts, with_notes
from edgeprof.capture.sharing import without_secrets
from edgeprof.errors import EdgeprofError, InputError
from edgeprof.measure.budget import Budget
from edgeprof.measure.checkpoint import Checkpoint
from edgeprof.measure.collectors.base import Collectors
from edgeprof.measure.layer_errors import LayerChecker
from edgeprof.measure.layer_values import Checked
from edgeprof.measure.outputs import OutputComparer
from edgeprof.measure.pinning import SharedCpus
from edgeprof.measure.round import PreparedVariant, Round, RunLog, VariantError
from edgeprof.measure.variants import check_flags_are_used, runtime_for
from edgeprof.options import RunOptions
from edgeprof.runtimes.base import BatchRuntime, Variant, file_stamp
from edgeprof.targets.base import Target
from edgeprof.targets.cpus import format_cpus
from edgeprof.units import plural


class Bench:
    """A variant that fails keeps its error and its finished rounds, and the others go on.

    The constructor only checks the settings and flags. Captures can be made at any time, also
    after the link is lost.
    """

    def __init__(
        self, variants: Sequence[Variant], options: RunOptions, target: Target, work: Path
    ) -> None:
        self.target = target
        self.options = options
        self.work = work
        self._id = uuid.uuid4().hex
        self._recorded_utc = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self._folder_numbers = itertools.count()
        self.variants = list(map(self._unprepared, variants))
        runtimes = [variant.runtime for variant in self.variants]
        check_flags_are_used(runtimes, options)
        if options.pace_hz and any(isinstance(runtime, BatchRuntime) for runtime in runtimes):
            raise InputError(
                "--pace needs a runtime that edgeprof can drive run by run",
                hint="use it with an ONNX model and an ONNX Runtime library, or leave it out",
            )
        self._collectors = Collectors(options)
        self._output_comparer = OutputComparer(self._folder("outputs"))
        self._budget = Budget(options.budget_s, len(variants))
        self._rounds = 0
        self._measured_s = 0.0
        self.had_to_queue = False
        self._saved_rounds: dict[PreparedVariant, int] = {}
        self._layer_checks: dict[PreparedVariant, LayerCheck] = {}

    def _folder(self, name: object) -> Path:
        folder = self.work / str(name)
        folder.mkdir(parents=True)
        return folder

    def _unprepared(self, variant: Variant) -> PreparedVariant:
        kind, work = runtime_for(variant, self.options), self._folder(next(self._folder_numbers))
        return PreparedVariant(kind(variant, self.options, self.target, work))

    def _prepare(self, variant: PreparedVariant) -> None:
        with (
            suppress(VariantError),
            variant.failing_alone(),
            progress.task(f"preparing {variant.label}"),
        ):
            variant.model_stamp = file_stamp(variant.runtime.variant.model)
            variant.runtime = variant.runtime.for_target()
            variant.runtime.prepare()
            variant.model = variant.runtime.describe_model()

    def prepared(self, variant: Variant) -> PreparedVariant:
        """A further variant on the open target. It is the caller's, and not among `variants`."""
        self._prepare(added := self._unprepared(variant))
        return added

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Connects and prepares. Leaving puts back whatever was changed on the target."""
        with self.target:
            self._device = self.target.device
            for variant in self.variants:
                self._prepare(variant)
            generates = any(each.error or each.runtime.may_generate for each in self.variants)
            if refusal := inapplicable(self.options.bounds, compares=True, generates=generates):
                raise refusal
            yield

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Telemetry and the other collectors run within this block, which holds all rounds."""
        with self._collectors.collecting(self.target, self.work):
            yield

    def run_rounds(
        self,
        variants: Sequence[PreparedVariant],
        budget: Budget | float | None,
        goes_on: Callable[[], bool] = lambda: True,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """Lets those variants take turns until the budget is spent.

        `goes_on` is asked before each round, outside the budget. A round in which a variant failed
        is run again without it. `checkpoint` is given the runs of `--sustain` as they come.
        """
        working = [variant for variant in variants if not variant.error]
        if budget is None or isinstance(budget, float | int):  # Seconds, or the default.
            for_verdict = not any(variant.runtime.is_emulated for variant in working)
            budget = Budget(budget, len(working) or 1, for_verdict=for_verdict)
        self._budget = budget
        shared_cpus = SharedCpus([variant.runtime for variant in working], self.target)
        earlier_s = self._measured_s
        start_log = partial(self._start_log, checkpoint or Checkpoint(None, 0))
        with progress.task("measuring", 1.0) as bar:
            while working and budget.allows_another_round():
                with budget.paused():
                    if (self.options.sustain_s and budget.rounds_done) or not goes_on():
                        return
                    self._collectors.before_round(self._rounds)
                    shared_cpus.choose()
                try:
                    self._run_round(working, partial(self._tick, bar, working), start_log)
                except VariantError:
                    budget.discard_round()
                    working = [variant for variant in working if not variant.error]
                    if self.options.sustain_s:  # Each ran alone, so what they gave stands.
                        working = [variant for variant in working if not variant.rounds]
                    shared_cpus = SharedCpus([each.runtime for each in working], self.target)
                else:
                    shared_cpus.check()
                    self._measured_s = earlier_s + budget.elapsed_s

    def _run_round(
        self,
        variants: Sequence[PreparedVariant],
        tick: Callable[[str], None],
        start_log: Callable[[PreparedVariant, Capture], RunLog],
    ) -> None:
        round_ = Round(
            self._rounds,
            variants,
            self._collectors,
            self.options,
            self._budget,
            tick,
            self._output_comparer,
            start_log,
        )
        round_.run()
        self._rounds += 1
        self.had_to_queue |= round_.had_to_queue

    def _start_log(
        self, checkpoint: Checkpoint, starting: PreparedVariant, part: Capture
    ) -> RunLog:
        """Saves a variant as it is before its sustained runs, and those that have finished."""
        position = self.variants.index(starting)
        checkpoint.save(
            lambda: self.captures_so_far() | {position: self.capture_of(starting, [part])}
        )
        return partial(checkpoint.add_runs, position)

    def _tick(self, bar: progress.Task, variants: Sequence[PreparedVariant], doing: str) -> None:
        interrupts.check()
        self._budget.check()
        if self.target.cancelled.is_set():  # Ctrl-C itself reaches only the main thread.
            raise KeyboardInterrupt
        for variant in variants:
            if file_stamp(model := variant.runtime.variant.model) != variant.model_stamp:
                raise InputError(f"{model} changed while it was measured", hint="run again")
        expected_s = self._budget.expected_s
        if self.options.sustain_s:
            expected_s = (self.options.sustain_s + 1) * len(variants)
        where = "" if self.target.is_local else f"{self.target.name}, "
        done = min(self._budget.elapsed_s / expected_s, 0.99)
        bar.update(done, f"{where}round {self._rounds + 1}: {doing}")

    def check_layers(
        self, baseline: PreparedVariant, candidates: Sequence[PreparedVariant]
    ) -> dict[PreparedVariant, LayerCheck]:
        """Finds the error of each layer of those that have finished a round, outside the timing.

        Their captures then hold it too. One that cannot be checked has an `obstacle`.
        """

        def checked(variant: PreparedVariant) -> Checked:
            capture = self._merged(variant, variant.parts)
            return Checked(self.variants.index(variant), variant.runtime, capture)

        folder, checks = self._folder("layers"), {}
        try:
            with progress.task(f"reading the layers of {baseline.label}"):
                checker = LayerChecker(checked(baseline), folder)
            checks[baseline] = checker.baseline_check
            for variant in (each for each in candidates if each.rounds and not each.error):
                with progress.task(f"checking the layers of {variant.label}"):
                    checks[variant] = checker.check(checked(variant))
        finally:
            self._layer_checks |= checks
            shutil.rmtree(folder, ignore_errors=True)
        return checks

    def captures_so_far(self) -> dict[int, Capture]:
        """Gives, by position, the variants that have finished a round since this was last called.

        They lack what the collectors are still recording.
        """
        captures = {}
        for position, variant in enumerate(self.variants):
            if variant.rounds > self._saved_rounds.get(variant, 0):
                self._saved_rounds[variant] = variant.rounds
                captures[position] = self.capture_of(variant, variant.parts)
        return captures

    def capture_of(self, variant: PreparedVariant, parts: Sequence[Capture]) -> Capture:
        """Of those of its parts, without what the collectors record."""
        return without_secrets(self._merged(variant, parts), variant.runtime.variant.hidden)

    def captures(self, ended_by: BaseException | None = None) -> list[Capture]:
        """Gives a capture for each variant that finished a round, once collecting has ended."""
        captures = []
        for variant in (each for each in self.variants if each.rounds):
            capture = self._collectors.annotate(variant.label, self._merged(variant, variant.parts))
            notes = self._notes(variant, capture, variant.error or ended_by)
            if capture.runs or capture.metrics or capture.counters:
                hidden = variant.runtime.variant.hidden
                captures.append(without_secrets(with_notes(capture, *notes), hidden))
        return captures

    def _merged(self, prepared: PreparedVariant, captures: Sequence[Capture]) -> Capture:
        runtime, options, variant = prepared.runtime, self.options, prepared.runtime.variant
        parts = [part.manifest for part in captures]
        manifest = Manifest(
            label=variant.label,
            format=runtime.format,
            model=prepared.model,
            settings=variant.settings,
            shared_cpus=tuple(sorted(prepared.shared_cpus)),
            device=self._device,
            recorded_utc=self._recorded_utc,
            tags=options.tags,
            experiment=self._id,
            command=tuple(self._arguments(variant)),
            engines=next((part.engines for part in parts if part.engines != Engines()), Engines()),
            layer_check=self._layer_checks.get(prepared),
            overlapping=any(part.overlapping for part in parts),
            cost_method=next((part.cost_method for part in parts if part.cost_method), None),
            attributes={key: value for part in parts for key, value in part.attributes.items()}
            | ({"cpus": format_cpus(prepared.shared_cpus)} if prepared.shared_cpus else {}),
        )
        schedule = Facts(
            sustain_s=options.sustain_s,
            pace_hz=options.pace_hz,
            measured_s=round(self._measured_s, 1),
        )
        facts = reduce(or_, (part.facts for part in parts), schedule)
        capture = with_facts(merge(manifest, captures), facts)
        # A program that was cut off has said nothing that its runtime could complete.
        return runtime.finish(capture) if capture.runs or capture.metrics else capture

    def _arguments(self, variant: Variant) -> Iterator[str]:
        yield str(variant.model)
        if not self.target.is_local:
            yield from ("--on", self.target.name)
        for key, value in variant.settings.items():
            yield from ("--set", f"{key}={value}")
        yield from self.options.repeated_arguments()

    def _notes(
        self, variant: PreparedVariant, capture: Capture, ended_by: BaseException | None
    ) -> Iterator[Note]:
        budget, rounds = self._budget, plural(variant.rounds, "finished round")
        if asked_s := self.options.sustain_s:
            rounds = f"{min(variant.sustained_s, asked_s):.1f} s of the {asked_s:g} s asked for"
            if not capture.runs and not capture.metrics:
                rounds += ", without a latency, which the program reports only at its end"
        if isinstance(ended_by, EdgeprofError):
            cause = ended_by.message.splitlines()[0].removesuffix(". It said:")
            message = f"The figures are from {rounds}. Then: {cause}."
            yield Note("ended-early", message, headline=True, condition="cut-short")
        elif ended_by:
            message = f"Stopped early; the figures are from {rounds}."
            yield Note("interrupted", message, headline=True, condition="cut-short")
        if missing := [each.label for each in self.variants if each.error and not each.rounds]:
            message = f"There are no figures for {', '.join(missing)}, which failed."
            yield Note("variant-failed", message, headline=True)
        if len(self.variants) == 1 and (check := self._layer_checks.get(variant)):
            found = check.obstacle or first_fault(check) or "No layer makes a NaN."
            message = f"{found} For each layer's error, name a second model or use --vary."
            yield Note("layer-error-alone", message, headline=True)
        runtime = capture.manifest.runtime
        yield from variant.contention.notes(one_thread=bool(runtime and runtime.threads == 1))
        if variant.shared_cpus:
            yield from shared_cpus_notes(cpu for each in self.variants for cpu in each.shared_cpus)
        if self.had_to_queue:
            yield Note(
                "one-after-the-other",
                "The variants did not fit in memory together, so they ran one after the other, "
                "which needs more rounds for a verdict.",
            )
        if budget.is_strict and not self.options.sustain_s:
            was_profiled = "profiled" in capture.runs.column("phase")
            if not was_profiled and variant.runtime.profiled_run_limit():
                yield Note(
                    "no-operators",
                    "The budget left no time to profile the operators. For them, use "
                    f"--budget {2 * budget.last_round_s + 1:.0f} or more.",
                    headline=True,
                )
            if self._measured_s > 1.2 * budget.total_s + 1 and self._rounds == 1:
                message = f"The shortest possible round took {self._measured_s:.0f} s."
                yield Note("over-budget", f"{message} That is more than the budget.")
