"""From a profile's events to a capture."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from edgeprof.capture import Capture, Event, Manifest, Metric, Note, Operator, Run, Span, Table
from edgeprof.capture.manifest import RuntimeInfo
from edgeprof.capture.model import with_manifest, with_notes
from edgeprof.capture.shapes import several_shapes, with_shapes
from edgeprof.errors import InputError
from edgeprof.readers.cleanup import with_backslashes
from edgeprof.readers.ort_profile import nesting
from edgeprof.readers.ort_profile.device_times import with_device_times
from edgeprof.readers.ort_profile.events import (
    Damage,
    Kernel,
    Session,
    end_to_end,
    event_batches,
    sessions,
)
from edgeprof.readers.ort_profile.loop import Loop, find_loop
from edgeprof.readers.ort_profile.nesting import Integers, Intervals
from edgeprof.readers.ort_profile.operators import OperatorIndex, shapes_of_runs
from edgeprof.readers.source import InputFile
from edgeprof.units import plural

EVENT_CAP = 1_000_000


def read_profiles(file: InputFile, format_: str, *, loops: bool = False) -> list[Capture]:
    """One capture for each session in the file.

    With `loops`, the runs of a model that generated get their stages, and its operators the shapes
    of the first decoding step.
    """
    # Memory figures came with 1.28, and escaping with 1.31. Between them, only a name that is no
    # JSON shows that the others are raw too.
    found, damage = _sessions(file, raw_names=b'"mem_' not in file.head)
    if damage.unescaped_names and damage.backslashes and not damage.raw_names:
        found, damage = _sessions(file, raw_names=True)
    if not found:
        raise InputError(
            f"{file.name} is an ONNX Runtime profile, but "
            + ("none of its operators can be read" if damage.cut_off else "it has no runs"),
            hint="run the model at least once, call end_profiling(), and copy the whole file",
        )
    if damage.cut_off and found[-1].runs:
        file.note_incomplete(f"it is cut off after {plural(len(found[-1].runs), 'complete run')}")
    # A JSON tool that saved a raw profile again has taken `net\tail` for a name with a tab.
    is_misread = damage.raw_names and b'"name" :"' not in file.head
    if loops and (whole := _of_single_runs(file, format_, found)):
        return [with_notes(whole, *_damage_notes(found[-1], damage))]
    captures = []
    for number, session in enumerate(found, 1):
        label = file.label if len(found) == 1 else f"{file.label} #{number}"
        is_cut = (damage.cut_off and session is found[-1]) or session.event_count == EVENT_CAP
        kernels = _kernels(session, is_misread)
        capture = _capture(_manifest(label, format_), session, kernels, is_cut, loops)
        captures.append(with_notes(capture, *_damage_notes(session, damage)))
    return captures


def read_folder(folder: InputFile, files: Sequence[InputFile], format_: str) -> Capture:
    """The files that onnxruntime-genai writes, one for each step."""
    found: list[Session] = []
    notes: list[Note] = []
    for file in files:
        own, damage = _sessions(file, raw_names=False)
        if damage.cut_off or not own:
            folder.note_incomplete(f"{file.path.name} is cut off, and was left out")
        else:
            found += own
            notes += _damage_notes(own[-1], damage)
    if not (whole := _of_single_runs(folder, format_, found)):
        raise InputError(
            f"{folder.name} holds ONNX Runtime profiles that are not the steps of one generation",
            hint="name one of the files",
        )
    return with_notes(whole, *notes)


def _of_single_runs(file: InputFile, format_: str, found: Sequence[Session]) -> Capture | None:
    """One capture, where each profile is of one run and together they are a loop."""
    if len(found) < 2 or any(len(session.runs) != 1 or session.set_up for session in found):
        return None
    session = end_to_end(found)
    whole = _capture(_manifest(file.label, format_), session, session.kernels, False, loops=True)
    return whole if whole.manifest.generating else None


def _manifest(label: str, format_: str) -> Manifest:
    return Manifest(label=label, format=format_, runtime=RuntimeInfo(name="ONNX Runtime"))


def _sessions(file: InputFile, raw_names: bool) -> tuple[list[Session], Damage]:
    damage = Damage(raw_names=raw_names)
    with file.open_utf8() as stream:
        found = sessions(event_batches(stream, damage))
        return [session for session in found if session.executions or session.runs], damage


def _kernels(session: Session, is_misread: bool) -> list[Kernel]:
    if not is_misread:
        return session.kernels
    return [kernel._replace(name=with_backslashes(kernel.name)) for kernel in session.kernels]


def _nanoseconds(microseconds: ArrayLike) -> Integers:
    rounded: Integers = np.rint(np.multiply(microseconds, 1000)).astype(np.int64)
    return rounded


def _capture(
    manifest: Manifest, session: Session, kernels: list[Kernel], is_cut: bool, loops: bool
) -> Capture:
    start, duration, thread = np.array(sorted(session.runs), dtype=float).reshape(-1, 3).T
    runs = Intervals(thread.astype(np.int64), _nanoseconds(start), _nanoseconds(duration))
    position, kernel, executions = _executions(session)
    run = nesting.enclosing_runs(executions, runs)
    strays = int((run < 0).sum()) if session.runs else 0
    # Only a run that was cut off, at either end of the file, leaves operators outside every run.
    is_amid = (position < session.closed_executions) & (run < 0)
    is_amid &= executions.end_ns > runs.start_ns.min(initial=2**62)
    if strays:
        kernel, executions, run = kernel[run >= 0], executions.pick(run >= 0), run[run >= 0]
    parent = nesting.parents(executions)
    index = OperatorIndex(kernels)
    operator = index.of_executions(kernel, parent, run)
    self_ns = nesting.self_times(executions, parent)
    loop = find_loop(kernels, kernel, run, len(session.runs)) if loops else None
    if loop:
        in_step = run == _first_decoding_run(loop)
        index.rows = index.as_executed(kernel[in_step], operator[in_step])
    capture = Capture(
        manifest,
        operators=Table(Operator, index.rows),
        metrics=Table(Metric, _load_time(session)),
        events=Table(Event, _events(session)),
    )
    if not session.runs:
        return _fragment(capture, operator, self_ns)
    top = parent < 0
    count = len(session.runs)
    kinds: dict[str, object]
    if loop:
        kinds = {"stage": loop.stage, "tokens": loop.tokens, "depth": loop.depth}
        capture = with_manifest(capture, generating=loop.facts)
    else:
        kinds = {"shapes": shapes_of_runs(kernels, kernel[top], operator[top], run[top], count)}
    overlapping = nesting.overlap_within_runs(executions.pick(top), run[top])
    capture = replace(
        with_manifest(capture, overlapping=overlapping),
        runs=Table.from_columns(
            Run, id=np.arange(count), phase=["profiled"] * count, **kinds, **vars(runs)
        ),
        spans=Table.from_columns(
            Span, run=run, operator=operator, self_ns=self_ns, **vars(executions)
        ),
    )  # fmt: skip
    labels = capture.runs.column("shapes")
    masks = ((shapes, (labels == shapes)[run]) for shapes in several_shapes(capture))
    found = {shapes: index.as_executed(kernel[own], operator[own]) for shapes, own in masks}
    capture = with_shapes(capture, found)
    if strays:
        message = f"Left out: {plural(strays, 'operator event')} outside every complete run."
        note = Note("outside-runs", message)
        if is_amid.any() and not (is_cut or session.hit_event_cap):
            message += " Their times do not fit their runs, so the costs are too low."
            note = Note("file-incomplete", message, headline=True, affects=("operators",))
        capture = with_notes(capture, note)
    return with_device_times(capture, session.device_kernels) if capture.spans else capture


def _first_decoding_run(loop: Loop) -> int:
    """At the least depth."""
    decoding = (run for run, stage in enumerate(loop.stage) if stage == "decode")
    return min(decoding, key=loop.depth.__getitem__)


def _executions(session: Session) -> tuple[Integers, Integers, Intervals]:
    """Each one's position in the file, its kernel and its times."""
    kernel, thread, start, duration = np.frombuffer(session.executions).reshape(-1, 4).T
    executions = Intervals(thread.astype(np.int64), _nanoseconds(start), _nanoseconds(duration))
    order = nesting.execution_order(executions)
    return order, kernel.astype(np.int64)[order], executions.pick(order)


def _fragment(capture: Capture, operator: Integers, self_ns: Integers) -> Capture:
    mean_ns = np.bincount(operator, self_ns) / np.bincount(operator)
    costs = (
        Metric(name="cost", value=value, unit="ns", operator=id_)
        for id_, value in enumerate(mean_ns.tolist())
    )
    no_runs = Metric(name="runs", value=0, unit="count")
    note = Note(
        "no-complete-run",
        "The file holds no complete run. Costs are per call, of the operators that it does hold.",
        headline=True,
    )
    return with_notes(
        replace(capture, metrics=capture.metrics + Table(Metric, [*costs, no_runs])), note
    )


def _load_time(session: Session) -> Iterator[Metric]:
    stages = {re.sub("_(uri|array|proto)$", "", event.name) for event in session.set_up}
    if len(stages) == len(session.set_up) == 2:
        total_ns = 1000 * sum(event.dur for event in session.set_up)
        yield Metric(name="load_time", value=total_ns, unit="ns")


def _events(session: Session) -> Iterator[Event]:
    for event in session.set_up:
        start_ns, duration_ns = round(event.ts * 1000), round(event.dur * 1000)
        yield Event(track="session", name=event.name, start_ns=start_ns, duration_ns=duration_ns)


def _damage_notes(session: Session, damage: Damage) -> Iterator[Note]:
    runs = plural(len(session.runs), "complete run")
    if damage.unescaped_names:
        yield Note(
            "unescaped-names",
            "ONNX Runtime before 1.31 does not escape node names, so a JSON parser fails on this "
            "file or changes them. The names were recovered, and nothing is lost.",
        )
    if unreadable := damage.unreadable_events + session.impossible_events:
        yield Note(
            "file-incomplete",
            f"{plural(unreadable, 'event')} could not be read, so some costs may be too low.",
            headline=True,
            affects=("operators",),
        )
    if session.hit_event_cap or session.event_count == EVENT_CAP:
        yield Note(
            "event-cap",
            f"ONNX Runtime stopped recording at its cap on events, after {runs}.",
            condition="event-cap",
        )
