"""Finds the captures beneath a folder, and tells which run is the newest."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from edgeprof import progress
from edgeprof.capture import Capture, Manifest, eprof
from edgeprof.errors import InputError
from edgeprof.readers import unfinished
from edgeprof.readers.base import ReadOptions
from edgeprof.readers.detect import find_reader, read_file
from edgeprof.readers.nx.layer_capture import capture_roots
from edgeprof.readers.source import InputFile
from edgeprof.units import plural

_OWN_FORMATS = "edgeprof-"  # What a `run` or `record` that was killed leaves in its folder.
_NOT_PROFILES = (".onnx", ".ort", ".tflite", ".vgf", ".gguf", ".html")
_MOST_FAULTS_NAMED = 5
_STARTED_TOGETHER_S = 2  # The experiments of one run on several targets.


@dataclass(frozen=True)
class Found:
    """A capture that may not have been opened yet."""

    manifest: Manifest
    origin: str
    source: eprof.Cover | Capture

    @classmethod
    def in_memory(cls, capture: Capture) -> "Found":
        return cls(capture.manifest, capture.origin or capture.manifest.label, capture)

    @property
    def folder(self) -> Path:
        return Path(self.origin) if os.path.isdir(self.origin) else Path(self.origin).parent

    def open(self) -> Capture:
        return self.source if isinstance(self.source, Capture) else eprof.load(Path(self.origin))

    def age(self) -> tuple[str, int, float]:
        """Sorts the oldest first. A date has whole seconds, so its folder and file break ties."""
        if not self.manifest.recorded_utc:
            return "", 0, 0
        return self.manifest.recorded_utc, _run_number(self.folder), _written_s(self.origin)


@dataclass
class Finds:
    """What cannot be read is kept as a fault, so that one bad file spoils no others."""

    found: list[Found] = field(default_factory=list)
    faults: dict[str, InputError] = field(default_factory=dict)  # By the file or folder.
    _seen: set[str] = field(default_factory=set)

    def add_file(self, path: Path) -> None:
        if self._is_new(path):
            try:
                cover = eprof.cover(path)
                self.found.append(Found(cover.manifest, str(path), cover))
            except InputError as error:
                self.faults[str(path)] = error

    def add_folder(self, folder: Path, read_options: ReadOptions | None) -> bool:
        """Whether it holds anything. Without `read_options`, other tools' output is left out.

        Their loose files count only where there is no `.eprof`, beside which they are its exports.
        """
        with progress.task(f"looking through {folder}"):
            loose: list[Path] = []
            paths = list(self._beneath(folder, loose, read_options is not None, set(), ask=True))
            if read_options and not any(path.suffix == ".eprof" for path in paths):
                paths += filter(_is_profile, loose)
        first = len(self.found)
        with progress.task(f"reading {folder}", len(paths)) as task:
            for done, path in enumerate(paths):
                task.update(done)
                if path.suffix == ".eprof" and not path.is_dir():
                    self.add_file(path)
                elif self._is_new(path):
                    self._add_whole(path, read_options)
        added = sorted(self.found[first:], key=lambda each: each.manifest.position)
        self.found[first:] = [each for run in runs_of(added) for each in run]
        return bool(paths)

    def say_faults(self) -> None:
        """Raises the first where nothing else was found."""
        errors = list(self.faults.values())
        if errors and not self.found:
            raise errors[0]
        for error in errors[:_MOST_FAULTS_NAMED]:
            progress.say(f"left out: {error.message}")
        if (more := len(errors) - _MOST_FAULTS_NAMED) > 0:
            progress.say(f"left out: {plural(more, 'more input')} that cannot be read")

    def _is_new(self, path: Path) -> bool:
        count = len(self._seen)
        self._seen.add(os.path.realpath(path))
        return len(self._seen) > count

    def _add_whole(self, path: Path, read_options: ReadOptions | None) -> None:
        try:
            captures = read_file(InputFile.from_argument(path), read_options)
            self.found += (Found.in_memory(replace(one, origin=str(path))) for one in captures)
        except InputError as error:
            # Unrelated profiles of ONNX Runtime look like the steps of one generation at first.
            files = sorted(path.glob("[!.]*"), key=lambda each: _naturally(each.name))
            profiles = [each for each in files if each.is_file() and _is_profile(each)]
            if read_options is None or len(profiles) < 2:
                self.faults[str(path)] = error
                return
            for file in filter(self._is_new, profiles):
                self._add_whole(file, read_options)

    def _beneath(
        self, folder: Path, loose: list[Path], foreign: bool, visited: set[str], *, ask: bool
    ) -> Iterator[Path]:
        """Each `.eprof` and, with `ask`, each folder that a reader takes as one input.

        The other files outside such folders are added to `loose`.
        """
        if (real := os.path.realpath(folder)) in visited:
            return
        visited.add(real)
        try:
            with os.scandir(folder) as listed:
                # Hidden names include half-written captures, and the `._` files of macOS.
                entries = [each for each in listed if not each.name.startswith(".")]
            entries.sort(key=lambda each: _naturally(each.name))
            files = [each for each in entries if each.name.endswith(".eprof") and each.is_file()]
            children = [each for each in entries if each.is_dir()]
            whole = _format_of(folder) if ask and not files else None
        except OSError as error:
            message = f"cannot read {folder}: {error.strerror or error}"
            self.faults[str(folder)] = InputError(message, hint="check its permissions")
            return
        yield from (folder / each.name for each in files)
        loose += (folder / each.name for each in entries if ask and not whole and each.is_file())
        is_own = bool(whole and whole.startswith(_OWN_FORMATS))
        if whole and (is_own or foreign):
            yield folder
        for child in (folder / each.name for each in children):
            if not child.match(unfinished.FOLDER.format("[0-9]*")):
                asks = ask and (is_own or not whole)
                yield from self._beneath(child, loose, foreign, visited, ask=asks)


def _format_of(folder: Path) -> str | None:
    """Where it is one input. A folder that only has NX captures further down is none."""
    try:
        reader = find_reader(InputFile(folder))
    except InputError:  # A file in it cannot be opened, and may well be no profile.
        return None
    if reader and reader.format == "nx-capture" and capture_roots(folder) not in ([], [folder]):
        return None
    return reader.format if reader else None


def _is_profile(path: Path) -> bool:
    try:
        return path.suffix.lower() not in _NOT_PROFILES and bool(find_reader(InputFile(path)))
    except (InputError, OSError):
        return False


def is_stored(path: Path) -> bool:
    """Whether it is a plain `.eprof` file, or one that was cut off."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(64)
    except OSError:
        return False
    return eprof.is_eprof(head) or (path.suffix == ".eprof" and len(head) < 64)


def manifests_of(found: Sequence[Found]) -> list[Capture]:
    """As captures without tables."""
    return [Capture(each.manifest, origin=each.origin) for each in found]


def runs_of(found: Sequence[Found]) -> list[list[Found]]:
    """The captures of each experiment, oldest first. Those without a date keep their order."""
    runs: dict[object, list[Found]] = {}
    for number, each in enumerate(found):
        runs.setdefault(each.manifest.experiment or number, []).append(each)
    return sorted(runs.values(), key=lambda run: max(each.age() for each in run))


def without_copies(found: Sequence[Found]) -> list[Found]:
    """One of each measurement. The original is the one with figures, or the least deep."""

    def is_copy(each: Found) -> tuple[bool, int]:
        has_figures = isinstance(each.source, eprof.Cover) and each.source.figures
        return not has_figures, len(Path(each.origin).parts)

    originals: dict[object, Found] = {}
    for each in sorted(found, key=is_copy):
        manifest = each.manifest
        key = (manifest.experiment, manifest.position, manifest.recorded_utc, str(manifest.tags))
        originals.setdefault(key if manifest.experiment else id(each), each)
    kept = set(map(id, originals.values()))
    return [each for each in found if id(each) in kept]


def newest_run(folder: Path, *, pair: bool = False) -> list[Found]:
    """Empty for another tool's folder. With `pair`, a folder of just two files gives both.

    A job that reuses its folder must never be shown an earlier job's answer, so it is an error
    when what was written last cannot be read.
    """
    finds = Finds()
    own = _format_of(folder) if not any(folder.glob("*.eprof")) else None
    if (own and not own.startswith(_OWN_FORMATS)) or not finds.add_folder(folder, None):
        return []
    found = without_copies(finds.found)
    if not found:
        finds.say_faults()
    last = found[-1]
    newest = [each for each in found if _is_one_run(each, last)]
    if pair and len(found) == 2 and all(each.folder == folder for each in found):
        newest = found
    for origin, error in finds.faults.items():
        if _is_as_new(Path(origin), last):
            raise error
    finds.say_faults()
    if len(newest) < len(found) or last.folder != folder:
        progress.say(f"using the newest run in {folder}: {_described(last)}")
    return sorted(newest, key=lambda each: each.manifest.position)


def _is_one_run(one: Found, other: Found) -> bool:
    first, second = one.manifest, other.manifest
    if one is other or (first.experiment and first.experiment == second.experiment):
        return True
    if one.folder != other.folder:
        return False
    if not first.recorded_utc or not second.recorded_utc:  # Imports that were saved together.
        return first.recorded_utc == second.recorded_utc
    targets = {each.device and each.device.target for each in (first, second)}
    try:
        apart = datetime.fromisoformat(first.recorded_utc) - datetime.fromisoformat(
            second.recorded_utc
        )
    except (ValueError, TypeError):
        return False
    is_together = abs(apart.total_seconds()) <= _STARTED_TOGETHER_S
    return is_together and len(targets) > 1 and first.tags == second.tags


def _is_as_new(damaged: Path, last: Found) -> bool:
    """Its date cannot be read, and copying changes files' times, so run numbers come first."""
    folder = damaged if damaged.is_dir() else damaged.parent
    if folder == last.folder:
        return True
    later_s = _written_s(str(damaged)) - _written_s(last.origin)
    numbers = _run_number(folder), _run_number(last.folder)
    if numbers[0] > numbers[1]:
        return later_s > -60
    return later_s > (60 if numbers[0] < numbers[1] else 0)


def _described(found: Found) -> str:
    manifest = found.manifest
    about = [manifest.recorded_utc, *(f"{key}={value}" for key, value in manifest.tags.items())]
    return f"{found.folder} ({', '.join(filter(None, about))})".removesuffix(" ()")


def _run_number(folder: Path) -> int:
    numbered = re.fullmatch(r"(?:run|\d{8}-\d{6})-(\d+)", folder.name, re.ASCII)
    return int(numbered[1]) if numbered else 1


def _written_s(origin: str) -> float:
    try:
        return os.stat(origin).st_mtime
    except (OSError, ValueError):
        return 0


def _naturally(name: str) -> list[str | int]:
    """Sorts `run-2` before `run-10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
