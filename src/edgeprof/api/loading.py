"""Opens whatever a user names: a capture, a results folder, or another tool's file."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgeprof import folders, progress
from edgeprof.api.finding import Finds, Found, is_stored, newest_run
from edgeprof.capture import Capture, eprof
from edgeprof.capture.model import with_manifest, with_notes
from edgeprof.errors import InputError
from edgeprof.readers.base import ReadOptions
from edgeprof.readers.detect import read_file
from edgeprof.readers.latency_pattern import EXAMPLE, LatencyPattern
from edgeprof.readers.source import InputFile

AnyPath = str | os.PathLike[str]
Paths = AnyPath | Sequence[AnyPath]


def load(
    path: AnyPath,
    *,
    model: AnyPath | None = None,
    optimized: AnyPath | None = None,
    latency: str | None = None,
) -> Capture:
    """Open a `.eprof` or any supported file or folder that holds one capture.

    `model` is the source model of an imported profile, and `optimized` the graph that the runtime
    saved; with them, operators are tied to layers. `latency` is a regular expression whose first
    group finds the time in the log of any tool. Where a file holds several captures, add `#N` to
    its name to pick the Nth.
    """
    if not isinstance(path, str | os.PathLike):
        kind = type(path).__name__
        raise TypeError(f"expected a path or a capture, such as results.captures[0], not a {kind}")
    return load_one(path, ReadOptions(existing(model), existing(optimized), latency=latency))


def load_one(path: AnyPath, read_options: ReadOptions) -> Capture:
    return only_one(path, load_all(path, read_options))


def only_one(path: AnyPath, captures: Sequence[Capture]) -> Capture:
    if len(captures) == 1:
        return captures[0]
    are_files = len({each.origin for each in captures}) == len(captures)
    choices = [
        capture.origin if are_files else f"{os.fspath(path)}#{number}  ({capture.manifest.label})"
        for number, capture in enumerate(captures, 1)
    ]
    raise InputError(
        f"{os.fspath(path)} holds {len(captures)} captures",
        hint="name one of them:\n" + "\n".join(f"    {choice}" for choice in choices),
    )


def load_all(
    path: AnyPath, read_options: ReadOptions | None = None, *, pair: bool = False
) -> list[Capture]:
    """Of a folder of results, those of its newest run. With `pair`, also just two of any runs."""
    read_options = read_options or ReadOptions()
    text = os.fspath(path)
    whole, mark, number = text.rpartition("#")
    if (
        mark
        and number.isdecimal()
        and not os.path.exists(text)
        and (os.path.exists(whole) or whole == "-")
    ):
        captures = load_all(whole, read_options)
        if not 1 <= int(number) <= len(captures):
            raise InputError(f"{whole} has no capture {number}", hint=f"it holds {len(captures)}")
        return [captures[int(number) - 1]]
    file = InputFile.from_argument(text)
    if file.path.is_dir() and (newest := newest_run(file.path, pair=pair)):
        return [each.open() for each in newest]
    if eprof.is_eprof(file.head):
        return [_checked_against(_load_stored(file), read_options.model)]
    if read_options.latency is not None:
        return [replace(_read_by_pattern(file, read_options.latency, read_options), origin=text)]
    return [replace(each, origin=text) for each in read_file(file, read_options)]


def find_all(paths: Sequence[AnyPath], read_options: ReadOptions) -> Finds:
    """Each file's captures, and every capture beneath each folder. A file counts once."""
    finds = Finds()
    for path in [os.fspath(each) for each in paths]:
        if os.path.isdir(path) and read_options.latency is None:
            if not finds.add_folder(Path(path), read_options):
                load_all(path, read_options)  # It says what is wrong with the folder.
        elif is_stored(Path(path)):
            finds.add_file(Path(path))
        else:
            finds.found += map(Found.in_memory, load_all(path, read_options))
    return finds


def _read_by_pattern(file: InputFile, pattern: str, read_options: ReadOptions) -> Capture:
    """As in `run --command`: the pattern's latency, with the operators of a tool that is known."""
    from edgeprof.runtimes.program import results

    finder = LatencyPattern(pattern)
    if file.path.is_dir():
        raise InputError(f"--latency reads a log, and {file.name} is a folder", hint="name the log")
    if (matched := finder.read(file)) is None:
        raise InputError(
            f"--latency matches nothing in {file.name}",
            hint=file.with_fault(f"the pattern is a Python regular expression, as in {EXAMPLE}"),
        )
    details: list[Capture] = []
    with suppress(InputError):  # The user has said where the time is, whatever else is there.
        details = list(filter(results.has_costs, read_file(file, read_options)))
    detail = details[0] if len(details) == 1 else None
    latency = with_manifest(matched, notes=()) if detail else matched  # Not `no-operators`.
    capture = results.joined(results.off_the_timeline(latency), detail)
    return with_notes(with_manifest(capture, label=file.label), *file.notes)


def as_path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{what} is given by its path, not as a {type(path).__name__}")
    return Path(path)


def existing(path: AnyPath | None) -> Path | None:
    if path is not None and not os.path.exists(path):
        raise InputError(f"{os.fspath(path)} does not exist", hint="check the path")
    return None if path is None else Path(path)


def _load_stored(file: InputFile) -> Capture:
    with file.path.open("rb") as stream:
        if eprof.is_eprof(stream.read(64)):
            return eprof.load(file.path, file.name)
    with folders.temporary_folder() as folder:
        unzipped = Path(folder, "capture.eprof")
        unzipped.write_bytes(file.read_bytes())
        return eprof.load(unzipped, file.name, keep_raw=True)


def _checked_against(capture: Capture, model: Path | None) -> Capture:
    """A stored capture already has its layers, so `--model` is not read again."""
    if model is not None and not capture.sources:
        progress.say(f"--model is not used for the stored capture {capture.manifest.label}")
    return capture
