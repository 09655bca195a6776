"""Keeps one target's results so far in the results folder, in case edgeprof is killed outright.

`readers/unfinished.py` describes the files. A full disk must not end the measurement, so failures
to write are passed over here; the final save reports them.
"""

import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from edgeprof import interrupts
from edgeprof.capture import Capture, Note, eprof
from edgeprof.capture.model import with_manifest, with_notes
from edgeprof.errors import EdgeprofError
from edgeprof.readers import unfinished
from edgeprof.readers.telemetry.stream import FILE_NAME
from edgeprof.runtimes.base import Timing

INTERVAL_S = 5.0
_TIME_SHARE = 0.05  # At most this much of a long experiment goes on saving.
_TELEMETRY_INTERVAL_S = 0.5
_NOTE = Note(
    "unfinished",
    "This run ended early, and these are the results that it had saved. It lacks the later runs, "
    "the functions, and the notes on heat and clocks.",
    headline=True,
    condition="cut-short",
)

MakeCaptures = Callable[[], Mapping[int, Capture]]  # By the variant's position.


class Checkpoint:
    """It does nothing without a results folder."""

    def __init__(self, results: Path | None, number: int, label_suffix: str = "") -> None:
        self._folder = results and results / unfinished.FOLDER.format(number + 1)
        self._label_suffix = label_suffix
        self._due_s = time.monotonic()

    def save_if_due(self, make_captures: MakeCaptures) -> None:
        if (started_s := time.monotonic()) >= self._due_s:
            self.save(make_captures)
            taken_s = time.monotonic() - started_s
            self._due_s = started_s + max(INTERVAL_S, taken_s / _TIME_SHARE)

    def save(self, make_captures: MakeCaptures) -> None:
        if self._folder is None:
            return
        with interrupts.deferred(), suppress(EdgeprofError, OSError):
            for position, capture in make_captures().items():
                label = capture.manifest.label + self._label_suffix
                capture = with_notes(with_manifest(capture, position=position, label=label), _NOTE)
                eprof.save(capture, self._folder / unfinished.CAPTURE.format(position + 1))

    def add_runs(self, position: int, block: int, timings: Sequence[Timing]) -> None:
        """Only appends, so that a sustained load has no pause, however long it has lasted."""
        if self._folder and timings:
            line = unfinished.Block(
                number=block,
                shapes=timings[0].shapes,
                start_ns=[each.start_ns for each in timings],
                duration_ns=[each.duration_ns for each in timings],
                stage=timings[0].stage,
                tokens=timings[0].tokens,
                depth=timings[0].depth,
                sound_s=[each.sound_s for each in timings if each.sound_s is not None],
            )
            log = self._folder / unfinished.RUNS.format(position + 1)
            with suppress(OSError), log.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode(line))

    @contextmanager
    def copying_telemetry(self, work: Path) -> Iterator[None]:
        """Follows the stream of a collector in `work`, from the first save to the block's end."""
        stream = next(work.glob(f"*/{FILE_NAME}"), None)
        if self._folder is None or stream is None:
            yield
            return
        ended = threading.Event()
        arguments = (stream, self._folder / unfinished.TELEMETRY, ended)
        copier = threading.Thread(target=_follow, args=arguments, daemon=True)
        try:
            copier.start()
            yield
        finally:
            ended.set()
            if copier.is_alive():
                copier.join()

    def discard(self) -> None:
        """Once the whole results are saved."""
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _follow(stream: Path, copy: Path, ended: threading.Event) -> None:
    while not ended.wait(_TELEMETRY_INTERVAL_S):
        with suppress(OSError), copy.open("ab") as copied, stream.open("rb") as source:
            source.seek(copied.tell())
            shutil.copyfileobj(source, copied)
