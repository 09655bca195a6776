"""The events of LiteRT's profiler, as edgeprof's own processes write them.

Fields are parted by tabs. After the first line, each `run START_NS DURATION_NS` is followed by its
events, in the order in which they began: `TYPE SUBGRAPH INDEX START_NS DURATION_NS TAG`.
A delegate gives no start for its steps, so they are laid end to end.
"""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgeprof.capture import Capture, Manifest, Note, Operator, Run, RuntimeInfo, Span, Table
from edgeprof.capture.model import with_notes
from edgeprof.errors import InputError
from edgeprof.graphs.tflite import xnnpack
from edgeprof.graphs.tflite.attach import attach_sources
from edgeprof.graphs.tflite.model import read_model
from edgeprof.graphs.tflite.placing import BUILT_IN, XNNPACK, is_compiled
from edgeprof.graphs.tflite.schema import OPERATORS
from edgeprof.readers.base import Reader, ReadOptions
from edgeprof.readers.source import InputFile

FORMAT = "litert-events"
FIRST_LINE = "edgeprof LiteRT events 1"
_NODE, _TIMED_STEP = 2, 8  # Types of event. Any but a node is a step inside a delegate.
_BUILT_IN_TYPES = frozenset(OPERATORS) - {"DELEGATE"}
_CALLERS = ("IF", "WHILE", "CALL", "CALL_ONCE", "STABLEHLO_")
_ROUNDING_NS = 1000
_LARGEST_NS = 2**62
_OWN_CLOCK = Note(
    "inner-rows-uncounted",
    "A delegate timed its steps on a clock of its own, so only their partition has a cost.",
)
_TIMED_APART = Note(
    "steps-timed-apart",
    "The delegate runs its kernels again to time them. That time and its copies are not counted "
    "in any operator.",
)


def read_events(path: Path, *, delegate: str | None) -> Capture:
    """`delegate` is the engine of whatever is neither a built-in kernel nor XNNPACK's."""
    file = InputFile(path)
    return with_notes(_read(file, delegate), *file.notes)


def _read(file: InputFile, delegate: str | None) -> Capture:
    profile = _Profile(delegate)
    with file.open_utf8() as stream:
        if stream.readline().strip() != FIRST_LINE.encode():
            raise InputError(f"{file.name} holds no LiteRT events", hint="measure the model again")
        for number, line in enumerate(stream, 2):
            if not line.endswith(b"\n"):
                file.note_incomplete(f"line {number} is cut off")
                profile.drop_last_run()
            elif line.strip():
                try:
                    profile.add(line.rstrip(b"\r\n").decode(errors="replace").split("\t", 5))
                except (ValueError, OverflowError) as error:
                    raise InputError(
                        f"{file.name}: line {number} is not an event of LiteRT's profiler",
                        hint="pass the file as edgeprof wrote it",
                    ) from error
    manifest = Manifest(label=file.label, format=FORMAT, runtime=RuntimeInfo(name="LiteRT"))
    return profile.capture(manifest)


@dataclass(slots=True)
class _Frame:
    """A run, or a node that others may run inside: a loop, a branch or a delegate's node."""

    operator: int | None
    span: int | None
    subgraph: int | None
    end_ns: int
    cursor_ns: int  # Where the last event inside it ended.
    engine: str | None = None  # Of a delegate's node.
    partition: int = 0  # Its own number, or that of the last partition inside it.
    last_step: tuple[str | None, int] | None = None  # The engine and index of the event before.
    inside: int | None = None  # The subgraph of the event before.
    called: set[int] = field(default_factory=set)


class _Profile:
    def __init__(self, delegate: str | None) -> None:
        self._delegate = delegate
        self._runs: list[Run] = []
        self._operators: list[Operator] = []
        self._ids: dict[tuple[object, ...], int] = {}
        self._spans = array("q")  # Each is a run, an operator, a start, a duration and a parent.
        self._frames: list[_Frame] = []
        # Delegates' nodes whose time is mostly the profiler's, as a GPU's is.
        self._timed_apart: set[int] = set()

    def add(self, cells: list[str]) -> None:
        if cells[0] == "run":
            start_ns, duration_ns = _times(cells[1:])
            run = Run(
                id=len(self._runs), phase="profiled", start_ns=start_ns, duration_ns=duration_ns
            )
            self._runs.append(run)
            self._frames = [_Frame(None, None, None, start_ns + duration_ns, start_ns)]
            return
        type, subgraph, index, start, duration, tag = cells
        if not self._runs:
            raise ValueError("no run has begun")
        self._event(int(type), int(subgraph), int(index), *_times((start, duration)), tag)

    def drop_last_run(self) -> None:
        self._runs = self._runs[:-1]

    def _event(
        self, type: int, subgraph: int, index: int, start_ns: int, duration_ns: int, tag: str
    ) -> None:
        is_node = type == _NODE
        engine = self._engine(is_node, tag)
        while len(self._frames) > 1 and not self._is_inside(is_node, subgraph, start_ns, engine):
            self._frames.pop()
        frame = self._frames[-1]
        if type == _TIMED_STEP and frame.engine not in (None, XNNPACK):
            self._timed_apart.add(frame.operator or 0)
        partition = self._partition(frame, is_node, subgraph, index, engine)
        key = frame.operator, subgraph, partition, is_node, index, tag
        if (operator := self._ids.get(key)) is None:
            operator = self._ids[key] = len(self._operators)
            place = f"{partition}.{index}" if partition and not is_node else index
            attributes = {"subgraph": subgraph} | ({"partition": partition} if partition else {})
            self._operators.append(
                Operator(
                    id=operator,
                    name=f"{tag} #{place}",
                    type=tag,
                    engine=engine,
                    parent=frame.operator,
                    index=index,
                    partition=is_node and bool(partition),
                    attributes={name: str(value) for name, value in attributes.items()},
                )
            )
        start_ns = start_ns or frame.cursor_ns
        frame.cursor_ns = end_ns = start_ns + duration_ns
        span, parent = len(self._spans) // 5, -1 if frame.span is None else frame.span
        self._spans.extend((len(self._runs) - 1, operator, start_ns, duration_ns, parent))
        if is_node and (partition or tag.startswith(_CALLERS)):
            inner = _Frame(operator, span, subgraph, end_ns, start_ns)
            inner.engine, inner.partition = (engine, partition) if partition else (None, 0)
            self._frames.append(inner)

    def _engine(self, is_node: bool, tag: str) -> str | None:
        if xnnpack.is_step(tag) or "xnnpack" in tag.lower():
            return XNNPACK
        if not is_node:
            return self._delegate
        if tag in _BUILT_IN_TYPES or "flex" in tag.lower():
            return BUILT_IN
        return self._delegate or (tag if is_compiled(tag) else BUILT_IN)

    def _is_inside(self, is_node: bool, subgraph: int, start_ns: int, engine: str | None) -> bool:
        *outer, frame = self._frames
        if frame.engine:
            return not is_node and subgraph == frame.subgraph and engine in (frame.engine, None)
        has_ended = start_ns > frame.end_ns + _ROUNDING_NS
        return not has_ended and all(subgraph not in each.called for each in outer)

    def _partition(
        self, frame: _Frame, is_node: bool, subgraph: int, index: int, engine: str | None
    ) -> int:
        """Its number within this call of its subgraph, from 1. A built-in kernel has 0."""
        if frame.engine:
            return frame.partition
        if subgraph != frame.inside:
            frame.inside, frame.partition, frame.last_step = subgraph, 0, None
            frame.called.add(subgraph)
        before, frame.last_step = frame.last_step, None if is_node else (engine, index)
        if is_node and engine == BUILT_IN:
            return 0
        # XNNPACK counts from 0 again in each partition. A GPU gives that index to several steps.
        restarts = before and (before[0] != engine or (engine == XNNPACK and index <= before[1]))
        frame.partition += bool(is_node or not before or restarts)
        return frame.partition

    def capture(self, manifest: Manifest) -> Capture:
        spans = np.array(self._spans, np.int64).reshape(-1, 5)
        run, operator, start_ns, duration_ns, parent = spans[spans[:, 0] < len(self._runs)].T
        inner_ns = np.bincount(parent + 1, duration_ns, len(run) + 1)[1:].astype(np.int64)
        own_ns, held_ns = (
            np.bincount(operator, ns, len(self._operators)) for ns in (duration_ns, inner_ns)
        )
        parents = {op.parent for op in self._operators}
        opened = {op.id for op in self._operators if op.partition and op.id in parents}
        opaque = [id_ for id_ in opened if held_ns[id_] > 1.02 * own_ns[id_]]
        dropped = self._timed_apart.difference(opaque)
        operators, new_ids = self._listed(opened.difference(opaque), dropped)
        self_ns = np.where(np.isin(operator, opaque), duration_ns, (duration_ns - inner_ns).clip(0))
        in_opaque = (parent >= 0) & np.isin(operator[parent], opaque)
        counted = Table.from_columns(
            Span, run=run, operator=np.array(new_ids, np.int64)[operator], start_ns=start_ns,
            thread=np.zeros_like(run), duration_ns=duration_ns, self_ns=self_ns,
        ).where(~in_opaque & ~np.isin(operator, list(dropped)))  # fmt: skip
        capture = Capture(manifest, Table(Run, self._runs), operators, spans=counted)
        return with_notes(capture, *[_OWN_CLOCK] * bool(opaque), *[_TIMED_APART] * bool(dropped))

    def _listed(self, opened: set[int], dropped: set[int]) -> tuple[Table[Operator], list[int]]:
        """The operators that stay, and each one's new id: for a dropped one, its parent's."""
        rows: list[Operator] = []
        ids: list[int] = []
        for operator in self._operators:
            parent = -1 if operator.parent is None else ids[operator.parent]
            ids.append(parent if operator.id in dropped else len(rows))
            changes: dict[str, Any] = {"id": len(rows), "parent": None if parent < 0 else parent}
            if operator.id in opened:  # What its steps leave is the hand-over.
                changes |= {"partition": False, "role": "overhead", "overhead": "copy"}
            if operator.id not in dropped:
                rows.append(msgspec.structs.replace(operator, **changes))
        return Table(Operator, rows), ids


def _times(cells: Iterable[str]) -> tuple[int, int]:
    start_ns, duration_ns = map(int, cells)
    if not (0 <= start_ns < _LARGEST_NS and 0 <= duration_ns < _LARGEST_NS):
        raise ValueError("an impossible time")
    return start_ns, duration_ns


def _read_brought(file: InputFile, read_options: ReadOptions) -> list[Capture]:
    capture = _read(file, None)
    if not capture.runs:
        raise InputError(f"{file.name} holds no complete run", hint="measure the model again")
    if read_options.model is None or not capture.operators:
        return [capture]
    subgraph = int(capture.operators[0].attributes["subgraph"])
    signatures = read_model(read_options.model).signatures
    key = next((each.key for each in signatures if each.subgraph == subgraph), "")
    return [
        attach_sources(capture, read_options.model, signature=key, input_shapes=None, check=True)
    ]


READERS = (
    Reader(
        FORMAT,
        "edgeprof's LiteRT events",
        lambda file: file.head_text.lstrip().startswith(FIRST_LINE),
        _read_brought,
    ),
)
