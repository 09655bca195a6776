"""Decides which captures are one model's history.

Captures belong together when they ran in the same way on one device, and their models are one
line of descent. Two models that merely share a file name are kept apart.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeVar

from edgeprof.analysis.figures import Figures
from edgeprof.capture import Device, Manifest

_SHORTEST_VALUE_IN_SETTING = 4  # A shorter one may be in a path by chance.
_OLD = frozenset(("old", "before", "previous", "prev", "parent"))  # As words in a model's path.
_Item = TypeVar("_Item")


@dataclass(eq=False)
class Entry:
    """One capture."""

    manifest: Manifest
    path: str
    figures: Figures
    run: int = 0  # Oldest first.
    place: int = 0  # Along the history. Runs with one value of the tag share it.
    value: str | None = None  # Of that tag.
    earlier_value: str | None = None  # At the place before.
    content: str | None = None  # Equal for one file, and for another export of the same model.
    baseline: "Entry | None" = None  # What it took turns with, and was compared with.

    @property
    def sha256(self) -> str | None:
        return self.manifest.model.sha256 if self.manifest.model else None

    @property
    def model_name(self) -> str:
        return self.manifest.model.name if self.manifest.model else self.manifest.format

    @property
    def model_path(self) -> str:
        return (self.manifest.model and self.manifest.model.path) or self.model_name

    @property
    def subject(self) -> Hashable:
        """Equal where the very same thing was measured."""
        return self.content or self, frozenset(self.manifest.settings.items())


class Conditions(NamedTuple):
    device: Hashable
    kind: tuple[str, str]  # The format and the basis.
    settings: tuple[tuple[str, str], ...]
    tags: tuple[tuple[str, str], ...] = ()


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def lines_of(entries: Sequence[Entry], by: str | None) -> Iterator[tuple[Conditions, list[Entry]]]:
    """The entries come in the history's order, and keep it."""
    contents: dict[str, str] = {}
    for each in entries:
        if known := list(filter(None, (each.sha256, each.figures.network))):
            each.content = next((contents[key] for key in known if key in contents), known[0])
            for key in known:
                contents.setdefault(key, each.content)
    devices = _devices(entries)
    conditions = {each: _conditions(each, devices[each], by) for each in entries}
    for alike in grouped(entries, conditions.__getitem__):
        keys = _parting_tags(alike, by)
        for each in alike:
            tags = tuple((k, v) for k, v in sorted(each.manifest.tags.items()) if k in keys)
            conditions[each] = conditions[each]._replace(tags=tags)
        for part in grouped(alike, conditions.__getitem__):
            yield from ((conditions[part[0]], line) for line in _Descent(part).lines())


def _devices(entries: Sequence[Entry]) -> dict[Entry, Hashable]:
    """A CI service names its machine anew for each job, so such machines of one kind are one."""

    def kind(device: Device | None) -> Hashable:
        if device is None:
            return None
        cpus = sum(len(cluster.cpus) for cluster in device.clusters)
        return device.target, device.soc, device.os, device.architecture, cpus

    keys: dict[Entry, Hashable] = {}
    for alike in grouped(entries, lambda each: kind(each.manifest.device)):
        device = alike[0].manifest.device
        machines = grouped(alike, lambda each: each.manifest.device and each.manifest.device.name)
        once = [own for own in machines if len({each.place for each in own}) == 1]
        is_pool = device and device.target == "local" and len({own[0].place for own in once}) > 1
        for number, own in enumerate(machines):
            is_pooled = is_pool and len({each.place for each in own}) == 1
            keys |= dict.fromkeys(own, (kind(device), None if is_pooled else number))
    return keys


def _conditions(entry: Entry, device: Hashable, by: str | None) -> Conditions:
    manifest = entry.manifest
    settings = {
        key: _without_tag(value, entry, f"{{{by}}}", _SHORTEST_VALUE_IN_SETTING)
        if re.search(r"[/\\.]", value)
        else value
        for key, value in manifest.settings.items()
    }
    ways = {
        "sustain": manifest.facts.sustain_s and f"{manifest.facts.sustain_s:g}",
        "pace": manifest.facts.pace_hz and f"{manifest.facts.pace_hz:g}",
        "latency": entry.figures.method,
        "batch": manifest.harness.batch,
        "requests": (manifest.harness.requests or 1) > 1 and manifest.harness.requests,
        # Without a device, another tool ran it, and no setting says how.
        "threads": not manifest.device and manifest.runtime and manifest.runtime.threads,
        "delegates": not manifest.device
        and manifest.runtime
        and manifest.runtime.details.get("delegates"),
    }
    settings = {key: str(value) for key, value in ways.items() if value} | settings
    return Conditions(device, (manifest.format, manifest.basis), tuple(sorted(settings.items())))


def _without_tag(path: str, entry: Entry, mark: str, shortest: int = 1) -> str:
    """`builds/3f2a/model.onnx` and `builds/9c1e/model.onnx` are one path, at those commits."""
    for value in filter(None, (entry.value, entry.earlier_value)):
        if len(value) >= shortest and value in path:
            pattern = rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"
            path = mark.join(re.split(pattern, path))
    return path


def _parting_tags(entries: Sequence[Entry], by: str | None) -> set[str]:
    """Those of a job's matrix, such as `board`: two of their values go on side by side."""
    places: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for each in entries:
        for key, value in each.manifest.tags.items():
            places[key][value].add(each.place)
    parting = set()
    for key in places.keys() - {by}:
        lasting = [own for own in places[key].values() if len(own) > 1]
        if by:
            is_parting = sum(map(len, lasting)) > len(set().union(*lasting))
        else:  # No two runs share a place, but these values take turns.
            spans = sorted((min(own), max(own)) for own in lasting)
            is_parting = any(first[1] > second[0] for first, second in pairwise(spans))
        parting |= {key} if is_parting else set()
    return parting


@dataclass(eq=False)
class _Line:
    entries: list[Entry]
    # By place, what it measured for its own sake, and not only as the baseline of a pair.
    own: dict[int, list[Entry]] = field(default_factory=dict)

    def clashes_with(self, other: "_Line") -> bool:
        """Two models that were measured side by side are not one."""
        return any(
            ours.run == theirs.run or ours.sha256 != theirs.sha256
            for place in self.own.keys() & other.own.keys()
            for ours in self.own[place]
            for theirs in other.own[place]
        )


class _Descent:
    """Joins the files of one model, from the surest evidence to the least sure."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._line_of: dict[Entry, _Line] = {}
        present = set(entries)
        self._pairs = [(each.baseline, each) for each in entries if each.baseline in present]
        baselines = {baseline for baseline, _ in self._pairs}
        for same_file in grouped(entries, lambda each: (each.model_path, _input_names(each))):
            line = _Line(same_file)
            for each in same_file:
                self._line_of[each] = line
                if each not in baselines:
                    line.own.setdefault(each.place, []).append(each)

    def lines(self) -> list[list[Entry]]:
        keys: list[Callable[[Entry], Hashable]] = [
            lambda each: (_without_tag(each.model_path, each, "\0"), _input_names(each)),
            lambda each: each.content or each,  # Today's `old.onnx` was yesterday's `new.onnx`.
        ]
        for key in keys:
            for alike in grouped(self._entries, key):
                self._join(alike)
        for baseline, candidate in self._pairs:
            if baseline and _OLD & (_words(baseline) - _words(candidate)):
                self._join((baseline, candidate))
        self._join_successors()
        self._join_moved()
        return grouped(self._entries, self._line_of.__getitem__)

    def _join(self, entries: Iterable[Entry]) -> None:
        for ours, theirs in pairwise(entries):
            lines = self._line_of[ours], self._line_of[theirs]
            small, large = sorted(lines, key=lambda line: len(line.entries))
            if small is not large and not small.clashes_with(large):
                large.entries += small.entries
                for place, own in small.own.items():
                    large.own.setdefault(place, []).extend(own)
                self._line_of |= dict.fromkeys(small.entries, large)

    def _join_successors(self) -> None:
        """`run v1 v2`, then `run v2 v3`: each model hands over to the next, and is then retired."""
        places = {line: [each.place for each in line.entries] for line in self._lines()}
        spans = {line: (min(own), max(own)) for line, own in places.items()}
        handovers = [
            (baseline, candidate)
            for baseline, candidate in self._pairs
            if baseline
            and self._line_of[baseline] is not self._line_of[candidate]
            and spans[self._line_of[baseline]][1] == spans[self._line_of[candidate]][0]
        ]
        # One pair by itself may as well be two variants, such as float and int8.
        givers = {self._line_of[baseline] for baseline, _ in handovers}
        takers = {self._line_of[candidate] for _, candidate in handovers}
        for pair in [p for p in handovers if {self._line_of[e] for e in p} & givers & takers]:
            self._join(pair)

    def _join_moved(self) -> None:
        """Files of one name in each job's own folder, of which no two were in use at once."""
        for namesakes in grouped(self._entries, lambda each: (each.model_name, _input_names(each))):
            lines = grouped(namesakes, self._line_of.__getitem__)
            is_in_turn = all(one[-1].place < other[0].place for one, other in pairwise(lines))
            if is_in_turn and all(each.value for each in namesakes):
                self._join(line[0] for line in lines)

    def _lines(self) -> list[_Line]:
        return list(dict.fromkeys(self._line_of.values()))


def _words(entry: Entry) -> set[str]:
    return set(re.findall(r"[a-z]+", entry.model_path.lower()))


def _input_names(entry: Entry) -> frozenset[str]:
    inputs = entry.manifest.inputs
    return frozenset(each.name for each in inputs.fed) if inputs else frozenset()
