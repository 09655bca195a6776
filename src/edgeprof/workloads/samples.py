"""Finds the samples that `--input` names, and reads them one at a time."""

import copy
import glob
import os
import random
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from edgeprof import interrupts, progress
from edgeprof.capture import Note
from edgeprof.errors import InputError
from edgeprof.families import folded_names
from edgeprof.graphs.onnx.axes import words
from edgeprof.units import plural
from edgeprof.workloads.given import Given, numpy_file, read_inputs, split_name
from edgeprof.workloads.media import MissingLibraryError, Prepared, Preparer, Taker
from edgeprof.workloads.media.pictures import Pictures
from edgeprof.workloads.media.sound import Sound
from edgeprof.workloads.media.text import Text, predicts_tokens
from edgeprof.workloads.tensors import InputSpec

if TYPE_CHECKING:
    from edgeprof.workloads.inputs import InputSet

_PREPARERS: dict[str, type[Preparer]] = {
    suffix: kind for kind in (Pictures, Sound, Text) for suffix in kind.suffixes
}
_ARRAYS = (".npy", ".npz")
# What systems, archivers and publishers leave among samples.
_STRAY = re.compile(
    r"\..*|__MACOSX|@eaDir|Thumbs\.db|desktop\.ini|(README|LICEN[CS]E)(\.\w+)?", re.IGNORECASE
)
_MOST_NAMED = 5
_MOST_LISTED_SETS = 8  # So many arrays that were named one by one are all timed.


class Source(NamedTuple):
    """A file, or a folder of ONNX test data."""

    path: Path
    input: str | None  # As in `NAME=FILE`.
    was_found: bool = False  # In a folder or by a pattern.

    @property
    def preparer(self) -> type[Preparer] | None:
        return _PREPARERS.get(self.path.suffix.lower())


class Sample(NamedTuple):
    name: str  # Its path, without the folders that all share.
    number: int  # From 1.
    runs: Iterator["InputSet"]  # One, or one for each part of a long text.


def is_sample_file(path: Path) -> bool:
    return path.suffix.lower() in (*_PREPARERS, *_ARRAYS) or _is_test_data(path)


class Samples:
    """All that `--input` gives one model. Only their paths are held."""

    def __init__(
        self,
        arguments: Sequence[Path],
        taker: Taker,
        make: Callable[[Mapping[str, Given], Prepared], "InputSet"],
    ) -> None:
        self._taker, self._make = taker, make
        self._names = [spec.name for spec in taker.specs]
        self._passed_over: Counter[str] = Counter()
        self._preparers: dict[tuple[type[Preparer], str | None], Preparer] = {}
        listed = [self._sources(argument) for argument in arguments]
        sources = [source for each in listed for source in each]
        for source in sources:
            self._preparer(source)  # What is missing for all files is told first.
        self._groups = list(self._grouped(_in_turn(listed)))
        self._left_out: list[tuple[Source, ...]] = []
        self.are_few_arrays = len(self) <= _MOST_LISTED_SETS and not any(
            source.was_found or source.preparer for source in sources
        )
        if not self.are_few_arrays:
            _check(tuple(source.path for source in sources), hash(tuple(map(_stamp, sources))))

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[Sample]:
        folders = {_main_path(group).absolute().parent.parts for group in self._groups}
        levels = zip(*folders, strict=False)
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        for number, group in enumerate(self._groups, 1):
            name = "/".join(_main_path(group).absolute().parts[shared:])
            yield Sample(name, number, self._runs(group))

    def leave_out(self, count: int, seed: int) -> None:
        """They are drawn at random, since a folder is often sorted by class."""
        if count >= len(self):
            raise InputError(
                f"--leave-out {count} leaves none of the {plural(len(self), 'sample')}",
                hint="leave out fewer, or give the same --input as `tune` had",
            )
        # Only `random` itself is the same in every version of Python.
        draw = random.Random(seed).random
        drawn = sorted(range(len(self)), key=lambda _: draw())[:count]
        self._left_out = [self._groups[place] for place in drawn]
        self._groups = [self._groups[place] for place in sorted({*range(len(self))} - {*drawn})]

    def for_search(self, count: int) -> "Samples":
        """That many of those that were left out or, if none was, of its own."""
        part = copy.copy(self)
        part._groups = (self._left_out or self._groups)[:count]
        return part

    def first(self, count: int) -> list["InputSet"]:
        return [replace(next(each.runs), files=(each.name,)) for each in islice(self, count)]

    @cached_property
    def token_input(self) -> str | None:
        """The input of a model that may be a language model."""
        texts = [each for each in self._preparers.values() if isinstance(each, Text)]
        may_be = texts[0].is_language_model if texts else predicts_tokens(self._taker) is not False
        tokens = (spec.name for spec in self._taker.data_inputs if Text.suits(spec))
        return next(tokens, None) if may_be else None

    @property
    def vocabulary(self) -> int | None:
        """How many tokens that input can tell apart, where the model shows it."""
        name = self.token_input
        return next((spec.table_rows for spec in self._taker.specs if spec.name == name), None)

    def notes(self, timed: int | None = None) -> Iterator[Note]:
        for preparer in self._preparers.values():
            message = f"Prepared each {preparer.noun}: {preparer.description}."
            yield Note("inputs-prepared", message, headline=True)
        if timed and timed < len(self):
            message = f"The times are for the first {timed} of {plural(len(self), 'sample')}."
            yield Note("samples-timed", message)
        if self._left_out:
            total = plural(len(self) + len(self._left_out), "sample")
            yield Note("samples-left-out", f"{len(self._left_out):,} of the {total} were left out.")
        if self._passed_over:
            counts = ", ".join(f"{n:,} {kind}" for kind, n in self._passed_over.most_common(5))
            message = f"Files that the model cannot take were passed over: {counts}."
            yield Note("files-passed-over", message, headline=True)

    def _sources(self, argument: Path) -> list[Source]:
        name, path = split_name(argument)
        if name is not None and name not in self._names and len(self._names) == 1:
            name = None if self._taker.others else name  # It may be another model's name for it.
        if path.exists() and not (path.is_dir() and not _is_test_data(path)):
            return [Source(path, name)]
        matches = [path] if path.exists() else _matches(path)
        found = [file for match in matches for file in _files_in(match)]
        sources = [Source(file, name, True) for file in found]
        known = [source for source in sources if is_sample_file(source.path)]
        if not known:
            raise InputError(
                f"{path} holds no input_N.pb file, and no arrays, pictures, sound or text",
                hint="name a folder of .npy, .npz, .jpg, .png, .wav or .txt files",
            )
        kinds = {kind for each in known if (kind := each.preparer)}
        refused = {kind for kind in kinds if not self._suited(kind, name)}
        usable = [source for source in known if source.preparer not in refused] or known
        for source in set(sources) - set(usable):
            suffix = source.path.suffix.lower()
            self._passed_over[suffix if len(suffix) in range(2, 7) else "other"] += 1
        return usable

    def _suited(self, kind: type[Preparer], name: str | None) -> list[InputSpec]:
        specs = self._taker.specs if name else self._taker.data_inputs
        return [spec for spec in specs if name in (None, spec.name) and kind.suits(spec)]

    def _preparer(self, source: Source) -> Preparer | None:
        if (kind := source.preparer) is None:
            return None
        if (kind, source.input) not in self._preparers:
            spec = self._only(self._suited(kind, source.input), source, f"a {kind.noun}")
            self._preparers[kind, source.input] = kind(self._taker, spec)
        return self._preparers[kind, source.input]

    def _only(self, specs: Sequence[InputSpec], source: Source, noun: str) -> InputSpec:
        model = self._taker.outline.name
        if len(specs) > 1:  # Beside its data, a model may take a few numbers or a state.
            usual = {"input", "audio", "image", "images", "pixel", "x"}
            specs = [spec for spec in specs if words(spec.name) & usual] or specs
        if len(specs) > 1:
            raise InputError(
                f"{source.path} is {noun}, which several inputs of {model} could take: "
                + ", ".join(spec.name for spec in specs),
                hint="write --input NAME=PATH",
            )
        if not specs:
            inputs = (
                repr(source.input) if source.input else "of " + ", ".join(folded_names(self._names))
            )
            raise InputError(
                f"{source.path} is {noun}, but {model} has no input {inputs} that takes one",
                hint="prepare it with the model's own code, and give .npy files",
            )
        return specs[0]

    def _grouped(self, sources: Iterable[Source]) -> Iterator[tuple[Source, ...]]:
        """Files join one sample until an input comes again, which starts the next."""
        group: list[Source] = []
        taken: set[str | None] = set()
        for source in sources:
            if (inputs := self._inputs_of(source)) & taken:
                yield tuple(group)
                group, taken = [], set()
            group.append(source)
            taken |= inputs
        yield tuple(group)

    def _inputs_of(self, source: Source) -> set[str | None]:
        """None stands for the input that takes the data."""
        path, names = source.path, self._names
        if source.input or len(names) == 1:
            return {source.input if len(names) > 1 else None}
        if source.preparer:
            return {source.preparer.noun}
        held = {path.stem}
        if path.is_dir():
            held = set(read_inputs(path, None, names, self._sequences))
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                held |= {name.removesuffix(".npy") for name in archive.namelist()}
        return {*held.intersection(names)} or {None}

    @property
    def _sequences(self) -> list[str]:
        return [spec.name for spec in self._taker.specs if spec.is_sequence]

    def _runs(self, group: Sequence[Source]) -> Iterator["InputSet"]:
        given: dict[str, Given] = {}
        media = []
        for source in group:
            if preparer := self._preparer(source):
                media.append((source, preparer.runs(source.path)))
                continue
            name, data = source.input, self._taker.data_inputs
            is_unnamed = source.path.suffix.lower() == ".npy" and None in self._inputs_of(source)
            if is_unnamed and source.was_found and len(data) == 1:
                name = data[0].name
            tensors = read_inputs(source.path, name, self._names, self._sequences)
            given |= {name: Given(values, str(source.path)) for name, values in tensors.items()}
        for parts in zip(*(runs for _, runs in media), strict=False) if media else [()]:
            for (source, _), part in zip(media, parts, strict=True):
                given |= {name: Given(t, str(source.path)) for name, t in part.tensors.items()}
            yield self._make(given, parts[0] if parts else Prepared({}))


def _main_path(group: Sequence[Source]) -> Path:
    return next((each for each in group if each.was_found or each.preparer), group[0]).path


def _in_turn(listed: Sequence[list[Source]]) -> Iterator[Source]:
    """Folders for several inputs go side by side, and a lone file for one serves every sample."""
    columns: dict[str | None, list[Source]] = {}
    for sources in listed:
        columns.setdefault(sources[0].input, []).extend(sources)
    has_many = any(each.was_found or each.preparer for own in listed for each in own)
    if len(columns) < 2 or not has_many:
        yield from (source for sources in listed for source in sources)
        return
    counts = {len(sources) for sources in columns.values()}
    if len(counts - {1}) > 1:
        each = ", ".join(f"{len(own):,} for {name or 'the data'}" for name, own in columns.items())
        raise InputError(
            f"--input gives unequal numbers of files: {each}",
            hint="give each input one file, or as many as the others",
        )
    for position in range(max(counts)):
        yield from (sources[position % len(sources)] for sources in columns.values())


def _is_test_data(path: Path) -> bool:
    return path.is_dir() and any(path.glob("input_*.pb"))


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """By name, with 2 before 10, and alike on every system."""

    def key(path: Path) -> tuple[str, str]:
        text = path.as_posix()
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold()), text

    return sorted(paths, key=key)


def _matches(pattern: Path) -> list[Path]:
    text = os.path.expanduser(pattern)
    found = _in_order(map(Path, glob.glob(text, recursive=True)))
    if not found:
        cause = "matches no file" if re.search(r"[*?[]", text) else "does not exist"
        raise InputError(f"the input {pattern} {cause}", hint="check the path")
    # `**` also matches the files inside the folders that it matches.
    folders = {path for path in found if path.is_dir()}
    is_stray = _STRAY.fullmatch
    return [p for p in found if not is_stray(p.name) and not folders.intersection(p.parents)]


def _files_in(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if not path.is_dir() or _is_test_data(path):
        yield path
    elif (real := path.resolve()) not in above:  # A link may lead back up.
        try:
            inner = _in_order(each for each in path.iterdir() if not _STRAY.fullmatch(each.name))
        except OSError as error:
            hint = "check its permissions"
            raise InputError(f"cannot read {path}: {error.strerror}", hint=hint) from None
        yield from (file for each in inner for file in _files_in(each, above | {real}))


def _stamp(source: Source) -> tuple[int, int] | None:
    status = source.path.stat() if source.path.exists() else None
    return status and (status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=1)  # Every variant has the same files.
def _check(paths: tuple[Path, ...], stamps: int) -> None:
    """Reads every file before anything is measured, and names those that cannot be read."""
    faults = []
    with progress.task("checking the inputs", len(paths)) as bar:
        for done, path in enumerate(paths):
            interrupts.check()
            bar.update(done)
            try:
                if kind := _PREPARERS.get(path.suffix.lower()):
                    kind.check(path)
                elif not path.is_dir():
                    numpy_file(path)
            except MissingLibraryError:
                raise
            except InputError as error:
                faults.append(error)
    if faults:
        lines = [fault.message for fault in faults[:_MOST_NAMED]]
        if more := len(faults) - len(lines):
            lines.append(f"and {plural(more, 'more file')} cannot be read")
        raise InputError("\n".join(lines), hint=faults[0].hint)
