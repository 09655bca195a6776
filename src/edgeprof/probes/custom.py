"""Nodes and tracepoints that a user describes in a TOML file."""

import json
import math
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from edgeprof.capture.telemetry import COUNTER_UNITS
from edgeprof.errors import InputError
from edgeprof.probes.base import (
    Node,
    Probe,
    Reading,
    Sink,
    Source,
    TraceDecoder,
    TraceLine,
    Tracepoints,
    valid,
)

KIND = "custom"
PROBE_NAME = "probe file"
# Not the digits of a name such as `core0` or `mdla-1`.
_FIRST_NUMBER = r"(?<![\w.-])(0[xX][0-9a-fA-F]+|-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)"
_HINT = "docs/reference/telemetry.md describes the file"
# Other spellings of the standard units, and their size in those.
_UNITS: dict[str, dict[str, float]] = {
    "Hz": {"kHz": 1e3, "MHz": 1e6, "GHz": 1e9},
    "bytes": {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30},
    "bytes/s": {"B/s": 1, "kB/s": 1e3, "MB/s": 1e6, "GB/s": 1e9, "KiB/s": 2**10, "MiB/s": 2**20},
    "W": {"mW": 1e-3, "uW": 1e-6, "µW": 1e-6},
    "°C": {"C": 1},
}


class Rule(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """How to get a counter out of a node's text or an event's payload."""

    name: str
    path: str | None = None
    event: str | None = None
    track: str | None = None
    pattern: str = _FIRST_NUMBER
    unit: str | None = None
    scale: float = 1
    cumulative: bool = False
    intrusive: bool = False

    def readings(self, text: str, track: str) -> list[Reading]:
        pattern = re.compile(self.pattern, re.MULTILINE)
        matches = list(pattern.finditer(text))
        found = []
        for one in matches if "track" in pattern.groupindex else matches[:1]:
            value = _number(one["value"] if "value" in pattern.groupindex else one[1]) * self.scale
            if math.isfinite(value):
                own_track = one.groupdict().get("track") or track
                found.append(Reading(self.name, own_track, value, self.unit, self.cumulative))
        return valid(found)


class _File(msgspec.Struct, forbid_unknown_fields=True):
    node: list[Rule] = []
    tracepoint: list[Rule] = []


def _number(text: str | None) -> float:
    text = (text or "").strip().lower()
    try:
        return float(int(text, 16)) if text.startswith("0x") else float(text)
    except (ValueError, OverflowError):
        return math.nan


def _text(data: bytes) -> str:
    """A probe file's text, without what editors and pasting add."""
    text = data.decode(json.detect_encoding(data), "replace")
    text = re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
    return re.sub(r"^```\w*$", "", text, flags=re.MULTILINE)


def read_rules(file: Path, data: bytes) -> list[Rule]:
    try:
        described = msgspec.convert(tomllib.loads(_text(data)), _File, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{file} is not a valid probe file: {error}", hint=_HINT) from error
    if not described.node and not described.tracepoint:
        raise InputError(f"{file} has no [[node]] and no [[tracepoint]]", hint=_HINT)
    for table, rules in (("node", described.node), ("tracepoint", described.tracepoint)):
        for position, rule in enumerate(rules, 1):
            if problem := _place_problem(table, rule) or problem_of(rule):
                raise InputError(f"{file}, [[{table}]] number {position}: {problem}", hint=_HINT)
    return [_in_standard_unit(rule) for rule in described.node + described.tracepoint]


def _place_problem(table: str, rule: Rule) -> str | None:
    if table == "node":
        if rule.event or not re.fullmatch(r"/[^\x00-\x1f]+", rule.path or ""):
            return "it needs an absolute `path`, and no `event`"
    elif rule.path or rule.cumulative or rule.intrusive:
        return "`path`, `cumulative` and `intrusive` belong to a [[node]]"
    elif not re.fullmatch(r"[\w-]+/[\w-]+", rule.event or ""):
        return "it needs an `event` of the form group/name"
    return None


def problem_of(rule: Rule) -> str | None:
    try:
        pattern = re.compile(rule.pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"`pattern` is not a regular expression: {error}"
    if "value" not in pattern.groupindex and (pattern.groups != 1 or "track" in pattern.groupindex):
        return "`pattern` needs one group in brackets around the number, or one named `value`"
    if not math.isfinite(rule.scale) or not rule.scale:
        return "`scale` must be a number other than 0"
    standard = COUNTER_UNITS.get(rule.name)
    if standard is not None and rule.unit is not None:
        known = [standard, *_UNITS.get(standard, ())]
        if rule.unit not in known:
            return f"the `unit` of {rule.name}, after `scale`, is one of: {', '.join(known)}"
    return None if rule.name.strip() else "`name` is empty"


def _in_standard_unit(rule: Rule) -> Rule:
    standard = COUNTER_UNITS.get(rule.name)
    if standard is None:
        return msgspec.structs.replace(rule, unit=rule.unit or "")
    scale = rule.scale * _UNITS.get(standard, {}).get(rule.unit or "", 1)
    return msgspec.structs.replace(rule, unit=standard, scale=scale)


def node_of(rule: Rule) -> Node:
    path = rule.path or ""

    def track(source: Source) -> str:
        if rule.track:
            return rule.track
        parts = zip(path.split("/"), source.path.split("/"), strict=False)
        matched = [part for wanted, part in parts if wanted != part]
        return "/".join(matched) or path.rpartition("/")[2]

    def decode(text: str, source: Source) -> Iterator[Reading]:
        yield from rule.readings(text, source.track)

    return Node(
        kind=KIND,
        signals=(rule.name,),
        paths=(path,),
        given={"rule": msgspec.json.encode(rule).decode()},
        track=track,
        decode=decode,
        intrusive="its probe file says so" if rule.intrusive else None,
        needs=f"{path} is not there",
    )


def probe_of(rules: list[Rule]) -> Probe:
    return Probe(
        name=PROBE_NAME,
        hardware=("/",),
        nodes=tuple(node_of(rule) for rule in rules if rule.path),
        tracepoints=tuple(
            Tracepoints(
                events=(rule.event,),
                signals=(rule.name,),
                needs=f"the tracepoint {rule.event} is not there",
            )
            for rule in rules
            if rule.event
        ),
    )


class RuleEvents(TraceDecoder):
    def __init__(self, sink: Sink, rule: Rule) -> None:
        super().__init__(sink)
        self._rule = rule
        self.events = ((rule.event or "").rpartition("/")[2],)

    def feed(self, line: TraceLine) -> None:
        for found in self._rule.readings(line.payload, self._rule.track or line.event):
            self.sink.counter(found.name, found.track, found.unit or "", line.time_ns, found.value)
