"""Picks the reader for an input, by its content."""

import re
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain

from edgeprof import units
from edgeprof.capture import Capture, Note
from edgeprof.capture.model import with_manifest, with_notes
from edgeprof.discovery import discover
from edgeprof.errors import InputError, refuse_lfs_pointer
from edgeprof.readers import limits
from edgeprof.readers.base import Reader, ReadOptions
from edgeprof.readers.latency_pattern import EXAMPLE
from edgeprof.readers.source import HEAD_BYTES, InputFile

_PROGRESS_FROM_BYTES = 4 * 2**20
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*".{0,200}[,{\[]\s*["{]')
_ARCHIVES = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"BZh": "a bzip2 file",
    b"\xfd7zXZ": "an xz file",
    b"\x28\xb5\x2f\xfd": "a Zstandard file",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"\x1f\x8b": "compressed twice",
}
# What parsing code raises when a file breaks an assumption that the reader did not check.
_PARSING_ERRORS = (ValueError, LookupError, ArithmeticError, RecursionError, struct.error)


def all_readers() -> list[Reader]:
    readers = (reader for module in discover("edgeprof.readers", "READERS") for reader in module)
    return sorted(readers, key=lambda reader: reader.order)


def find_reader(file: InputFile) -> Reader | None:
    return next(find_readers(file), None)


def find_readers(file: InputFile) -> Iterator[Reader]:
    """Its reader and then, for a log, one for each other tool whose output it holds."""
    folder = file.path.is_dir()
    offered = [reader for reader in all_readers() if reader.folders or not folder]
    in_a_log = False
    for view in chain([file], file.later_windows()):
        for reader in list(offered):
            if (reader.in_logs or not in_a_log) and reader.recognises(view):
                yield reader
                if folder or not reader.in_logs or _is_long_json(file):
                    return
                in_a_log = True
                offered.remove(reader)


def _is_long_json(file: InputFile) -> bool:
    """It is no log, and searching it would take longer than reading it."""
    return len(file.head) >= HEAD_BYTES and bool(_JSON_START.match(file.head_text))


def read_file(file: InputFile, read_options: ReadOptions | None = None) -> list[Capture]:
    """Every capture in a file or folder of any outside format."""
    try:
        return read_unguarded(file, read_options or ReadOptions())
    except _PARSING_ERRORS as error:
        raise InputError(
            f"{file.name} is damaged, or in a layout that edgeprof does not know"
            f" ({type(error).__name__}: {str(error)[:200]})",
            hint="if it is just as the tool wrote it, please report this with the file",
        ) from error


def read_unguarded(file: InputFile, read_options: ReadOptions) -> list[Capture]:
    """`read_file` without its last defence, so that tests and fuzzers see a reader's faults."""
    readers = list(find_readers(file))
    if not readers:
        raise _unrecognised(file)
    large = file.path.is_file() and file.path.stat().st_size >= _PROGRESS_FROM_BYTES
    captures: list[Capture] = []
    errors: list[InputError] = []
    with file.reporting_progress() if large else nullcontext():
        for reader in readers:
            try:
                captures += reader.read(file, read_options)
            except InputError as error:
                errors.append(error)
    if not captures:
        raise errors[0] if errors else _unrecognised(file)
    if readers[0].in_logs and not _is_long_json(file) and file.is_searched_in_part:
        message = f"{file.name}: other tools were looked for only in {_searched_part()}."
        file.notes.append(Note("log-searched-in-part", message))
    if readers[0].in_logs and (fault := file.text_fault):
        file.notes.append(Note("not-utf-8", f"{file.name} may have lost letters. {fault}."))
    if errors:
        file.note_incomplete(f"another tool's output in it was left out ({errors[0].message})")
    return [with_notes(capture, *file.notes) for capture in _labelled_apart(captures)]


def _searched_part() -> str:
    size = units.size(limits.MAX_SEARCHED_BYTES)
    return f"its first {size}, the limit on how far into a log a tool's output is looked for"


def _labelled_apart(captures: list[Capture]) -> list[Capture]:
    uses = Counter(capture.manifest.label for capture in captures)
    return [
        with_manifest(capture, label=f"{capture.manifest.label}#{number}")
        if uses[capture.manifest.label] > 1
        else capture
        for number, capture in enumerate(captures, 1)
    ]


def _unrecognised(file: InputFile) -> InputError:
    refuse_lfs_pointer(file.head, file.name)
    if file.path.is_dir():
        return InputError(
            f"{file.name} holds no captures, and is not in a format that edgeprof reads",
            hint="name the folder that `run -o` wrote, or name other tools' files one by one",
        )
    if not file.head_text.strip():
        if file.notes:
            return InputError(f"{file.name} is a gzip file that is cut off", hint="copy it again")
        return InputError(
            f"{file.name} is empty",
            hint="an ONNX Runtime profile stays empty until end_profiling() is called",
        )
    for magic, kind in _ARCHIVES.items():
        if file.head.startswith(magic):
            return InputError(
                f"{file.name} is {kind}, which edgeprof does not open",
                hint="unpack it, or save the sheet as CSV, and pass that file",
            )
    if file.head[4:8] == b"ET12" or file.path.suffix in (".onnx", ".dla"):
        return InputError(
            f"{file.name} is a model, not a profile",
            hint=f"measure it with `edgeprof run {file.name}`",
        )
    if file.is_searched_in_part:
        file.check_size(limits.MAX_WHOLE_BYTES)
        return InputError(
            f"{file.name} shows no tool that edgeprof knows in {_searched_part()}",
            hint=f"keep only the benchmark's own part of the log, or add {EXAMPLE}",
        )
    for reader in all_readers():
        if header := reader.missing_header(file):
            return InputError(
                f"{file.name} has rows as in {reader.description}, but not their header: {header}",
                hint="copy the table again, with its header, or pass the tool's whole output",
            )
    return InputError(
        f"{file.name} is not in a format that edgeprof reads",
        hint=file.with_fault(f"for the log of any tool, say where the time is, as in {EXAMPLE}"),
    )
