"""Starts and stops the tools around a process, and reads what they wrote."""

import shlex
import time
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from edgeprof import progress
from edgeprof.capture import Note
from edgeprof.capture.samples import KERNEL, library_name
from edgeprof.errors import DeviceError, InputError
from edgeprof.measure.sampling.events import BUSY_TIME, Counts
from edgeprof.measure.sampling.processes import SampledProcess
from edgeprof.measure.sampling.tools import (
    LINGER,
    SAMPLED_EVENT,
    USER_SPACE_EVENT,
    Access,
    Simpleperf,
    complaint,
    find_access,
)
from edgeprof.readers.machine_code.elf import Elf
from edgeprof.readers.machine_code.library import Library
from edgeprof.readers.perf import data, symbolize
from edgeprof.runtimes.base import CommandWrapper
from edgeprof.targets.base import Target
from edgeprof.targets.process import Process, ProcessTimeoutError

_IN_ARCHIVE = "!/"  # How simpleperf names a library that is mapped straight from an APK.
_LARGEST_LIBRARY_BYTES = 2**31
_START_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 120
_APP_START_S = 1.0
_LEAST_FETCHED_SHARE = 0.001  # A library with fewer samples is not worth its transfer.
_LEAST_NOTED_SHARE = 0.02
_NO_FILE = "the tool wrote no file"

# The tools start this once they are measuring, and stop when it ends, as it does with the link.
_HOLD = f"echo ready; read line; {LINGER}"
# Neither tool reliably passes on its program's exit status, so it goes through a file. The traps
# keep both shells waiting through an interrupt, until the tools have written their files.
# The command is one word, since simpleperf takes any `-h`, `--log` or `--version` for its own.
_SAVE_STATUS = f'trap : INT; eval "($2)"; echo $? >"$1"; {LINGER}'
_PASS_STATUS = 'trap : INT; file=$1; shift; "$@"; exit "$(cat "$file" 2>/dev/null || echo 1)"'
# simpleperf would wait for the app too, but as the app's user, and then it cannot be stopped.
_AWAIT_APP = 'until pidof "$1" >/dev/null; do sleep 0.1; done; shift; exec "$@"'


class UnstrippedCopies:
    """What `--symbols` names: files, or folders to search."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._files = {path: Elf.read(path) for path in paths if not path.is_dir()}
        self._folders = [path for path in paths if path.is_dir()]
        self._unused = list(paths)

    def match(self, name: str, elf: Elf) -> Elf | None:
        """Finds a copy of the very same build. Another's symbols would name the wrong code."""
        for given, candidate in self._candidates(name):
            if _same_build(elf, candidate):
                self._unused = [path for path in self._unused if path != given]
                return candidate
        return None

    def notes(self) -> list[Note]:
        message = "{} holds no copy of a sampled library's build, so it named no functions."
        return [Note("symbols-unused", message.format(path)) for path in self._unused]

    def _candidates(self, name: str) -> Iterator[tuple[Path, Elf]]:
        yield from self._files.items()
        stem = name.partition(".")[0]
        for folder in self._folders:
            for path in folder.rglob("*"):
                if path.name.partition(".")[0] == stem and path.is_file():
                    try:
                        yield folder, Elf.read(path)
                    except InputError:
                        continue


def _same_build(sampled: Elf, copy: Elf) -> bool:
    if sampled.build_id and copy.build_id:
        return sampled.build_id == copy.build_id
    extents = sampled.code_extents
    return bool(extents) and all(sampled.bytes_at(code) == copy.bytes_at(code) for code in extents)


class Libraries:
    """Fetches the libraries that were sampled, and pairs them with unstripped copies."""

    def __init__(self, target: Target, work: Path, copies: UnstrippedCopies) -> None:
        self._target = target
        self._work = work
        self._copies = copies
        self._fetched = 0
        self._fetch = cache(self._fetch_once)
        self.open = cache(self._open_once)

    def _open_once(self, path: str) -> Library | None:
        """The library, or None for what is no ELF file, is gone, or may not be read."""
        file, _, member = path.partition(_IN_ARCHIVE)
        local = self._fetch(file)
        if local is None:
            return None
        try:
            elf = Elf(_unpack(local, member), path) if member else Elf.read(local)
        except (InputError, OSError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error):
            return None
        name = library_name(path)
        return Library(name, elf, self._copies.match(name, elf))

    def _fetch_once(self, path: str) -> Path | None:
        # Code made at run time lies in anonymous or shared memory.
        if path.startswith(("//", "/memfd:", "/dev/")) and not path.startswith("/dev/shm/"):
            return None
        if self._target.is_local:
            return Path(path) if Path(path).is_file() else None
        self._fetched += 1
        local = self._work / f"library-{self._fetched}"
        try:
            self._target.pull(path, local)
        except (DeviceError, OSError):
            return None
        return local


def _unpack(archive_path: Path, member: str) -> bytes:
    with zipfile.ZipFile(archive_path) as archive, archive.open(member) as stream:
        return stream.read(_LARGEST_LIBRARY_BYTES)


class CpuRecorder:
    """Fills in a `SampledProcess` for each process, ready once `session` has been left."""

    def __init__(self, target: Target, work: Path, symbols: Sequence[Path]) -> None:
        self.notes: list[Note] = []
        self._target = target
        self._work = work
        self._copies = UnstrippedCopies(symbols)
        self._access = Access()
        self._processes: list[SampledProcess] = []
        self._folder = ""

    @contextmanager
    def session(self) -> Iterator[None]:
        with ExitStack() as cleanup:
            self._access = find_access(self._target, cleanup)
            self.notes += self._access.notes
            if self._access.record_choice is None:
                progress.say(self.notes[0].message)
            self._folder = self._target.scratch() if self._access.tool else ""
            try:
                yield
            finally:
                self._read_samples()

    @contextmanager
    def attached(self, pid: int) -> Iterator[SampledProcess]:
        """Measures a live process for the length of the block."""
        sampled = self._new_process()
        lines = self._command_lines(sampled, ["-p", str(pid)])
        if not lines:
            yield sampled
            return
        with self._target.start([*_nested(lines), "sh", "-c", _HOLD]) as tools:
            with suppress(ProcessTimeoutError):
                tools.read_line(_START_TIMEOUT_S)
            yield sampled
            tools.write(b"\n")
            self._finish(sampled, [tools])

    @contextmanager
    def wrapping(self) -> Iterator[tuple[SampledProcess, CommandWrapper]]:
        """Measures the command that is wrapped, and run to its end, within the block."""
        sampled = self._new_process()
        lines = self._command_lines(sampled, [])
        status = self._remote(sampled, "status")
        wrapped = []

        def wrap(argv: list[str]) -> list[str]:
            wrapped.append(argv)
            command = shlex.join(["exec", *argv])
            measured = [*_nested(lines), "sh", "-c", _SAVE_STATUS, "sh", status, command]
            return ["sh", "-c", _PASS_STATUS, "sh", status, *measured] if lines else argv

        yield sampled, wrap
        if wrapped:
            self._finish(sampled, [])

    @contextmanager
    def following_app(self, package: str) -> Iterator[SampledProcess]:
        """Measures an Android app through the block. simpleperf is then stopped by a signal."""
        sampled = self._new_process()
        if not isinstance(self._access.tool, Simpleperf):
            self.notes.append(Note("sampler-missing", "Only simpleperf can sample an app."))
            yield sampled
            return
        if choice := self._access.record_choice:
            # An app may not see the kernel, even where the shell may.
            self._access.record_choice = [
                USER_SPACE_EVENT if option == SAMPLED_EVENT else option for option in choice
            ]
        with ExitStack() as started:
            lines = self._command_lines(sampled, ["--app", package])
            if lines and self._target.run(["pidof", package]).status != 0:
                progress.say(f"{package} is not running; sampling begins when it starts")
            waiting = ["sh", "-c", _AWAIT_APP, "sh", package]
            tools = [started.enter_context(self._target.start([*waiting, *line])) for line in lines]
            time.sleep(_APP_START_S)
            if tools and tools[0].poll() is not None:
                progress.say(f"simpleperf could not attach to {package}")
            yield sampled
            for tool in tools:
                tool.interrupt()
            self._finish(sampled, tools)
        if lines and sampled.recording is None:
            message = (
                f"{package} was not sampled. It must be running, and be debuggable or have "
                '<profileable android:shell="true"/> in its manifest.'
            )
            self.notes = [note for note in self.notes if note != _failure(_NO_FILE)]
            self.notes.append(Note("app-not-sampled", message))

    def _new_process(self) -> SampledProcess:
        self._processes.append(SampledProcess(number=len(self._processes)))
        return self._processes[-1]

    def _remote(self, sampled: SampledProcess, suffix: str) -> str:
        return f"{self._folder}/process-{sampled.number}.{suffix}"

    def _command_lines(self, sampled: SampledProcess, scope: list[str]) -> list[list[str]]:
        access, lines = self._access, []
        if access.tool and access.record_choice:
            lines.append(
                access.tool.record(access.record_choice, self._remote(sampled, "data"), scope)
            )
        if access.tool and access.selectors:
            counted = [BUSY_TIME, *access.selectors]
            lines.append(access.tool.count(counted, self._remote(sampled, "csv"), scope))
        return lines

    def _finish(self, sampled: SampledProcess, tools: list[Process]) -> None:
        access = self._access
        for tool in tools:
            try:
                failed = tool.wait(_STOP_TIMEOUT_S) != 0 and bool(tool.stderr.strip())
            except ProcessTimeoutError:
                failed = True
            if failed:
                self.notes.append(_failure(complaint(tool.stderr)))
        if access.record_choice:
            sampled.recording = self._pull(sampled, "data")
        if access.tool and access.selectors and (file := self._pull(sampled, "csv")):
            text = file.read_text(encoding="utf-8", errors="replace")
            sampled.counts = Counts(access.tool.read_counts(text), access.events)

    def _pull(self, sampled: SampledProcess, suffix: str) -> Path | None:
        remote = self._remote(sampled, suffix)
        local = self._work / remote.rpartition("/")[2]
        if self._target.run(["test", "-s", remote]).status != 0:
            self.notes.append(_failure(_NO_FILE))
            return None
        self._target.pull(remote, local)
        self._target.run(["rm", "-f", remote])
        sampled.files.append(local)
        return local

    def _read_samples(self) -> None:
        located = {
            sampled: found for sampled in self._processes if (found := self._locate(sampled))
        }
        total = sum(len(found.stack) for found in located.values())
        if not total:
            return
        by_file = sum((found.samples_by_file() for found in located.values()), Counter[str]())
        libraries = Libraries(self._target, self._work, self._copies)

        def open_library(path: str) -> Library | None:
            worthwhile = self._target.is_local or by_file[path] >= _LEAST_FETCHED_SHARE * total
            return libraries.open(path) if worthwhile else None

        with progress.task("naming the sampled functions"):
            kallsyms = None
            with suppress(DeviceError):
                kallsyms = self._target.read_text("/proc/kallsyms") if by_file[KERNEL] else None
            symbolizer = symbolize.Symbolizer(open_library, kallsyms or "")
            for sampled, found in located.items():
                sampled.samples = symbolizer.samples(found)
        for path, count in by_file.items():
            if path.startswith("/") and count >= _LEAST_NOTED_SHARE * total:
                self.notes += _library_notes(library_name(path), open_library(path))
        self.notes += self._copies.notes()

    def _locate(self, sampled: SampledProcess) -> symbolize.Located | None:
        if sampled.recording is None:
            return None
        try:
            recorded = data.parse(sampled.recording.read_bytes(), "the recorded file")
        except InputError as error:
            self.notes.append(_failure(error.message))
            return None
        sampled.lost, sampled.excludes_kernel = recorded.lost, recorded.excludes_kernel
        return symbolize.locate(recorded)


def _nested(lines: list[list[str]]) -> list[str]:
    """Each tool runs the next as its program."""
    return [argument for line in lines for argument in line]


def _failure(cause: str) -> Note:
    return Note("sampling-failed", f"Samples or counts are missing for a process: {cause}.")


def _library_notes(name: str, library: Library | None) -> list[Note]:
    if library is None:
        message = f"{name} could not be read, so its functions and instruction sets are unknown."
        return [Note("library-unreadable", message)]
    if not library.can_classify:
        return [
            Note("isa-unknown", "Instruction sets are recognised only in aarch64 and x86-64 code.")
        ]
    return []
