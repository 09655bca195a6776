"""Runs every sample through the variants after the rounds, and keeps only sums of the results."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edgeprof import interrupts, progress
from edgeprof.analysis.compare.tally import Tallier, is_cache, output_kind, paired_names
from edgeprof.capture import Capture, Manifest, Note, Table
from edgeprof.capture.agreement import OutputKind, Tally
from edgeprof.errors import EdgeprofError, InputError
from edgeprof.measure.outputs import whole_outputs
from edgeprof.measure.round import PreparedVariant
from edgeprof.runtimes.driven.process import Deployment, DrivenProcess
from edgeprof.runtimes.driven.protocol import RefusedError
from edgeprof.runtimes.driven.runtime import DeployedRuntime
from edgeprof.runtimes.settings import DIM, INPUT
from edgeprof.units import plural
from edgeprof.workloads.inputs import InputSet
from edgeprof.workloads.samples import Sample

Array = NDArray[Any]
# Of the baseline's outputs, held while it makes room on the target for a candidate.
_MOST_HELD_BYTES = 2**27


@dataclass
class _Answer:
    """The outputs of one run, without a batch's copies or a text's padding."""

    name: str  # Of the sample.
    number: int
    outputs: dict[str, Array]
    types: dict[str, str]
    tokens: Array | None  # Those that a language model read.


class _Answerer:
    """One variant. Its process starts when it is needed."""

    def __init__(self, variant: PreparedVariant, searched: int | None) -> None:
        assert isinstance(variant.runtime, DeployedRuntime)
        self.variant, self.runtime = variant, variant.runtime
        deployment: Deployment = variant.runtime.deployment
        assert deployment.samples
        self.samples = deployment.samples.for_search(searched) if searched else deployment.samples
        self._stack = ExitStack()
        self._process: DrivenProcess | None = None

    def __enter__(self) -> "_Answerer":
        return self

    def __exit__(self, *error: Any) -> None:
        self._process = None
        self._stack.__exit__(*error)

    @cached_property
    def first(self) -> InputSet:
        return self.samples.first(1)[0]

    def end_process(self) -> None:
        self.__exit__(None, None, None)

    def answer(self, sample: Sample, inputs: InputSet) -> _Answer:
        interrupts.check()
        if self.runtime.target.cancelled.is_set():  # Ctrl-C itself reaches only the main thread.
            raise KeyboardInterrupt
        try:
            if self._process is None:
                process = self._stack.enter_context(self.runtime.start())
                assert isinstance(process, DrivenProcess)
                process.load(profiled=False, alone=False)
                self._process = process
            produced = self._process.answer(inputs.tensors)
        except RefusedError as refusal:
            raise InputError(
                f"{self.variant.label} cannot run on {sample.name} ({inputs.shapes}): "
                + self.runtime.mask(refusal.message),
                hint="remove that sample, or give all samples one size with --set dim.NAME=SIZE",
            ) from None
        except EdgeprofError as error:
            self.runtime.mask_error(error)
            raise
        kept, used = _positions(inputs), self.samples.token_input
        outputs, types = {}, {}
        for name, type_, values in whole_outputs(
            each for each in produced if not is_cache(each[0])
        ):
            outputs[name], types[name] = _trimmed(values, inputs.copies, kept), type_
        tokens = None
        if used and used in inputs.facts.given and inputs.tensors[used].ndim == 2:
            tokens = _trimmed(inputs.tensors[used], inputs.copies, kept)
        return _Answer(sample.name, sample.number, outputs, types, tokens)

    def answers(self) -> Iterator[_Answer]:
        return (self.answer(sample, inputs) for sample in self.samples for inputs in sample.runs)


class _Candidate(_Answerer):
    """A variant with its sums against the baseline."""

    def __init__(self, variant: PreparedVariant, searched: int | None) -> None:
        super().__init__(variant, searched)
        self._waiting = iter(self.samples)
        self._sample: Sample | None = None
        self._talliers: dict[str, tuple[str, Tallier]] | None = None  # By the baseline's names.

    def meet(self, theirs: _Answer) -> None:
        if self._sample is None or self._sample.number != theirs.number:
            self._sample = next(self._waiting)
        inputs = next(self._sample.runs, None)
        own = self.answer(self._sample, inputs).outputs if inputs else {}
        if self._talliers is None:
            self._talliers = self._start(theirs, own)
        for name, (own_name, tallier) in self._talliers.items():
            if (values := theirs.outputs.get(name)) is not None:
                tokens = theirs.tokens if _are_logits_of(values, theirs.tokens) else None
                row = tokens[0] if tokens is not None and len(tokens) == 1 else None
                tallier.add(theirs.name, theirs.number, values, own.get(own_name), row)

    def _start(self, theirs: _Answer, own: dict[str, Array]) -> dict[str, tuple[str, Tallier]]:
        sizes = ({n: v.size for n, v in outputs.items()} for outputs in (theirs.outputs, own))
        pair = uuid.uuid4().hex
        return {
            name: (own_name, Tallier(pair, self._kind(name, theirs), name, own_name))
            for name, own_name in paired_names(*sizes).items()
        }

    def _kind(self, name: str, answer: _Answer) -> OutputKind:
        values = answer.outputs[name]
        kind = output_kind(name, answer.types[name], values.shape, values, answer.outputs)
        told: dict[str, Any] = dict(
            k.rpartition("=")[::2] for k in self.runtime.options.output_kinds
        )
        if unknown := sorted(told.keys() - {"", *answer.outputs}):
            raise InputError(
                f"--output-kind names {unknown[0]!r}, but the outputs are "
                + ", ".join(answer.outputs),
                hint="write NAME=KIND with one of them",
            )
        if kind != "labels":
            kind = told.get(name) or told.get("") or kind
        rows = self.samples.vocabulary
        may_be_tokens = kind == "scores" or (kind == "values" and not told and rows is not None)
        is_wide = values.ndim and values.shape[-1] >= (rows or 0)
        return (
            "tokens"
            if may_be_tokens and is_wide and _are_logits_of(values, answer.tokens)
            else kind
        )

    def tallies(self) -> list[Tally]:
        return [tallier.finished() for _, tallier in (self._talliers or {}).values()]


def compare_on_samples(
    variants: Sequence[PreparedVariant],
    *,
    together: bool = True,
    searched: int | None = None,
    strictly: bool = False,
) -> list[EdgeprofError]:
    """Adds to the variants' parts how each agrees with the first, however it ends.

    Unless they fit in the target's memory `together`, one process runs at a time. With
    `searched`, it takes that many of the samples that a search may see. `strictly` raises an error
    that is no candidate's own, such as a sample that the baseline refuses.
    """
    ready = [variant for variant in variants if _has_samples(variant)]
    if len(ready) < 2 or ready[0] is not variants[0]:
        return []
    baseline = _Answerer(ready[0], searched)
    total, done, errors = len(baseline.samples), 0, []
    candidates: list[_Candidate] = []
    working: list[_Candidate] = []
    try:
        others = (_Candidate(variant, searched) for variant in ready[1:])
        candidates += (each for each in others if _are_comparable(baseline, each))
        working += candidates
        with ExitStack() as stack, progress.task("checking the outputs", total) as bar:
            for each in (baseline, *candidates):
                stack.enter_context(each)
            answers = baseline.answers()
            while working and (held := _next_answers(answers, 0 if together else _MOST_HELD_BYTES)):
                if not together:
                    baseline.end_process()
                for candidate in list(working):
                    try:
                        for answer in held:
                            candidate.meet(answer)
                    except EdgeprofError as error:
                        errors.append(error)
                        working.remove(candidate)
                    if not together or candidate not in working:
                        candidate.end_process()
                done = held[-1].number - 1
                held.clear()
                bar.update(done + 1)
            done = total
    except EdgeprofError as error:
        if strictly:
            raise
        errors.append(error)
    finally:
        with interrupts.deferred():
            for candidate in candidates:
                _keep(baseline, candidate, is_whole=done == total and candidate in working)
    return list({str(error): error for error in errors}.values())


def _has_samples(variant: PreparedVariant) -> bool:
    runtime = variant.runtime
    is_ready = variant.rounds and not variant.error
    return bool(is_ready and isinstance(runtime, DeployedRuntime) and runtime.deployment.samples)


def _are_comparable(baseline: _Answerer, candidate: _Answerer) -> bool:
    """Each may prepare a sample in its own way, but the user may not have set other values."""
    ours, theirs = baseline.first, candidate.first
    settings = [each.runtime.variant.settings for each in (baseline, candidate)]
    is_set_alike = all(key.by_name(settings[0]) == key.by_name(settings[1]) for key in (DIM, INPUT))
    are_real = ours.facts.are_real and theirs.facts.are_real
    is_alike = ours.sha256 == theirs.sha256 or (are_real and is_set_alike)
    return is_alike and len(baseline.samples) == len(candidate.samples)


def _next_answers(answers: Iterator[_Answer], room_bytes: int) -> list[_Answer]:
    """At least one, while there are any."""
    held = []
    for answer in answers:
        held.append(answer)
        room_bytes -= 1024 + sum(values.nbytes for values in answer.outputs.values())
        if room_bytes < 0:
            break
    return held


def _keep(baseline: _Answerer, candidate: _Candidate, *, is_whole: bool) -> None:
    are_real = baseline.first.facts.are_real and candidate.first.facts.are_real
    tallies = [replace(tally, are_real=are_real) for tally in candidate.tallies()]
    done = min((tally.samples for tally in tallies), default=0)
    message = (
        f"The check of the outputs ended after {done:,} of "
        f"{plural(len(baseline.samples), 'sample')}."
    )
    notes = () if is_whole else (Note("samples-unchecked", message, True, affects=("outputs",)),)
    for side, rows, own_notes in (
        (baseline, tallies, ()),
        (candidate, [tally.reversed() for tally in tallies], notes),
    ):
        manifest = Manifest(label="", format="", notes=(*side.samples.notes(), *own_notes))
        side.variant.parts.append(Capture(manifest, agreements=Table(Tally, rows)))


def _positions(inputs: InputSet) -> Array | None:
    """Which positions of one text are no padding; None where all count."""
    for name in inputs.facts.given:
        values = inputs.tensors[name]
        if not isinstance(values, list) and values.ndim == 2 and len(values) == inputs.copies:
            if inputs.length is not None:
                return np.arange(values.shape[1]) < inputs.length
            if name.endswith("attention_mask"):
                return np.asarray(values[0] != 0)
    return None


def _trimmed(values: Array, copies: int, kept: Array | None) -> Array:
    if copies > 1 and values.shape[:1] == (copies,):
        values = values[:1]
    if kept is None or kept.all() or values.shape[:2] != (1, len(kept)):
        return values
    return values[:, kept] if values.ndim > 2 or values.dtype.kind in "iu" else values


def _are_logits_of(values: Array, tokens: Array | None) -> bool:
    if tokens is None or not tokens.size or values.shape[:-1] != tokens.shape:
        return False
    return bool(0 <= tokens.min() <= tokens.max() < values.shape[-1])
