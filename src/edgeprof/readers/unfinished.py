"""What a run that was killed leaves in its results folder. `measure/checkpoint.py` writes it.

Each target has a folder `unfinished-N`, which holds:

    variant-N.part   the variant's capture, as last saved
    variant-N.runs   with `--sustain`, the runs timed since then, as a `Block` to a line
    telemetry.part   the telemetry stream so far
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from edgeprof.capture import Capture, Note, Run, Table, eprof
from edgeprof.capture.model import with_facts, with_manifest, with_notes
from edgeprof.capture.rows import Stage
from edgeprof.capture.series import joined_counters
from edgeprof.errors import InputError
from edgeprof.folders import IN_USE
from edgeprof.readers.base import Reader, ReadOptions
from edgeprof.readers.source import InputFile
from edgeprof.readers.telemetry.stream import read_stream

FOLDER = "unfinished-{}"
CAPTURE = "variant-{}.part"
RUNS = "variant-{}.runs"
TELEMETRY = "telemetry.part"


class Block(msgspec.Struct, omit_defaults=True):
    """Timed runs that followed each other on one set of inputs."""

    number: int
    shapes: str
    start_ns: list[int]
    duration_ns: list[int]
    stage: Stage | None = None
    tokens: int | None = None
    depth: int | None = None
    sound_s: list[float] = []


def with_telemetry(capture: Capture, recorded: Capture) -> Capture:
    """Adds what was recorded beside the runs."""
    capture = replace(
        capture,
        counters=joined_counters(capture.counters, recorded.counters),
        events=capture.events + recorded.events,
        raw={**capture.raw, **recorded.raw},
    )
    attributes = capture.manifest.attributes | recorded.manifest.attributes
    # What befell the telemetry does not change what the latency means.
    notes = (
        Note(note.code, note.message, condition=note.condition) for note in recorded.manifest.notes
    )
    capture = with_facts(with_manifest(capture, attributes=attributes), recorded.manifest.facts)
    return with_notes(capture, *notes)


def _target_folders(folder: Path) -> list[Path]:
    candidates = [folder, *sorted(folder.glob(FOLDER.format("[0-9]*")))]
    return [each for each in candidates if any(each.glob(CAPTURE.format("[0-9]*")))]


def _recognises(file: InputFile) -> bool:
    return file.path.is_dir() and (
        bool(_target_folders(file.path)) or (file.path / IN_USE).exists()
    )


def _read(file: InputFile, read_options: ReadOptions) -> list[Capture]:
    captures = [capture for folder in _target_folders(file.path) for capture in _captures(folder)]
    if not captures:
        raise InputError(
            f"{file.name} holds no results: its run has not measured anything, or was killed first",
            hint="wait for it, or run again",
        )
    return captures


def _captures(folder: Path) -> Iterator[Capture]:
    recorded = None
    if (folder / TELEMETRY).is_file():
        with suppress(InputError):  # Its first line had not been written.
            recorded = read_stream(InputFile(folder / TELEMETRY))
    saved = map(eprof.load, folder.glob(CAPTURE.format("[0-9]*")))
    for capture in sorted(saved, key=lambda capture: capture.manifest.position):
        if _has_only_warmed_up(capture):
            log = folder / RUNS.format(capture.manifest.position + 1)
            runs = Table(Run, _logged_runs(log, len(capture.runs)))
            capture = replace(capture, runs=capture.runs + runs)
        if recorded:
            capture = with_telemetry(capture, recorded)
        if not _has_only_warmed_up(capture) and (
            capture.runs or capture.metrics or capture.counters
        ):
            yield capture


def _has_only_warmed_up(capture: Capture) -> bool:
    return set(capture.runs.column("phase")) == {"warmup"}


def _logged_runs(log: Path, first_id: int) -> Iterator[Run]:
    ids = itertools.count(first_id)
    with suppress(FileNotFoundError), log.open("rb") as lines:
        for line in lines:
            try:
                block = msgspec.json.decode(line, type=Block)
            except msgspec.DecodeError:  # The kill, or a full disk, cut it off.
                continue
            for place, times in enumerate(zip(block.start_ns, block.duration_ns, strict=True)):
                yield Run(
                    id=next(ids),
                    phase="timed",
                    round=0,
                    block=block.number,
                    place=place,
                    shapes=block.shapes,
                    start_ns=times[0],
                    duration_ns=times[1],
                    stage=block.stage,
                    tokens=block.tokens,
                    depth=block.depth,
                    sound_s=block.sound_s[place] if place < len(block.sound_s) else None,
                )


READERS = (
    Reader(
        "edgeprof-unfinished",
        "the results folder of a run that was killed",
        _recognises,
        _read,
        order=80,
        folders=True,
    ),
)
