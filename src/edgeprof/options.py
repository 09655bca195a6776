"""The flags of `run` and `record`. A runtime or a collector declares its own in its own module."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from edgeprof.errors import InputError
from edgeprof.flags import (
    FlagGroup,
    existing_path,
    flag,
    integer,
    mapping,
    number,
    percent,
    positive,
    several,
    switch,
)
from edgeprof.limits import Bound, bounds

Group = TypeVar("Group", bound=FlagGroup)
TARGETS = "local, adb, adb:SERIAL or ssh:[USER@]HOST[:PORT]"
_paths = several(existing_path)
_count = number("give a whole number from 0", lambda value: value >= 0, integer)


def _sysroot(given: Any) -> str:
    if not (folder := str(os.fspath(given))).isprintable():
        raise ValueError("it holds a control character, so rename the folder")
    return folder


def _one_target(given: Any) -> str:
    if not isinstance(given, str):
        raise TypeError('record takes one target, such as on="adb"')
    return given


@dataclass(frozen=True, kw_only=True)
class Workload(FlagGroup):
    title = "what to measure"
    settings: Mapping[str, object] = flag(
        "--set",
        "KEY=VALUE",
        "fix one of the settings that are listed below",
        mapping,
        {},
        many=True,
    )
    varied: Mapping[str, Any] = flag(
        "--vary",
        "KEY=A,B",
        "try each value of a setting, and compare it with the first; the value `default` leaves "
        "the setting unset",
        mapping,
        {},
        many=True,
    )
    budget_s: float | None = flag(
        "--budget",
        "SECONDS",
        "how long to measure (default: 8 seconds for each variant, or more for a slow model)",
        positive,
    )
    inputs: tuple[Path, ...] = flag(
        "--input",
        "PATH",
        "real inputs: a file, folder or pattern of .npy, .npz, pictures, sound, text or "
        "test_data_set_N folders. NAME=PATH feeds one named input. A .dla model takes a raw file "
        "for each input (default: generated values)",
        several(Path),
        (),
        keyword="inputs",
        many=True,
        repeated=True,
    )
    left_out: int = flag(
        "--leave-out",
        "N",
        "leave out N of the samples, drawn by --seed, such as those that `tune` searched with",
        _count,
        0,
        repeated=True,
    )
    seed: int = flag(
        "--seed",
        "N",
        "the random seed for generated inputs (default: 0)",
        _count,
        0,
        repeated=True,
    )
    layer_error: bool = switch(
        "--layer-error", "find the layers that change the outputs, or the first that makes a NaN"
    )
    sustain_s: float | None = flag(
        "--sustain",
        "SECONDS",
        "run for this long without a pause, to see whether heat slows the model",
        positive,
    )
    pace_hz: float | None = flag(
        "--pace", "HZ", "run at a frame rate and count missed deadlines", positive
    )


class Normalisation(NamedTuple):
    """A picture's bytes become (byte × scale − mean) ÷ std, for red, green and blue."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    scale: float = 1 / 255

    def __str__(self) -> str:
        named = (name for name, each in _NORMALISATIONS.items() if each == self)
        return next(named, "/".join(",".join(map(str, each)) for each in (self.mean, self.std)))


_NORMALISATIONS = {
    "imagenet": Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "clip": Normalisation(
        (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
    ),
    "unit": Normalisation((0, 0, 0), (1, 1, 1)),
    "signed": Normalisation((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "bytes": Normalisation((0, 0, 0), (1, 1, 1), 1),
}
_OUTPUT_KINDS = ("scores", "embedding", "values")


def _normalisation(given: Any) -> Normalisation:
    if named := _NORMALISATIONS.get(str(given)):
        return named
    with suppress(ValueError):
        mean, std = (tuple(map(float, part.split(","))) for part in str(given).split("/"))
        # A mean for bytes, such as 123.7, is a common slip.
        is_valid = all(0 <= each <= 1 for each in mean) and all(0 < each < math.inf for each in std)
        if is_valid and {len(mean), len(std)} <= {1, 3}:
            return Normalisation((mean * 3)[:3], (std * 3)[:3])
    raise ValueError(
        f"give {', '.join(_NORMALISATIONS)}, or MEAN/STD for values from 0 to 1, such as "
        "0.5,0.5,0.5/0.25,0.25,0.25"
    )


class Resize(NamedTuple):
    mode: str
    share: float = 1  # Of the shorter side, that a crop keeps.

    def __str__(self) -> str:
        return self.mode if self.share == 1 else f"{self.mode}:{self.share}"


def _resize(given: Any) -> Resize:
    if given in ("stretch", "crop", "letterbox"):
        return Resize(given)
    advice = "give stretch, letterbox, crop, or crop:0.875 to keep that share of the shorter side"
    share = str(given).removeprefix("crop:") if str(given).startswith("crop:") else ""
    return Resize("crop", number(advice, lambda value: 0.1 <= value <= 1)(share))


def _output_kind(given: Any) -> str:
    if str(given).rpartition("=")[2] not in _OUTPUT_KINDS:
        raise ValueError(f"give {', '.join(_OUTPUT_KINDS)}, or NAME= and one of those")
    return str(given)


@dataclass(frozen=True, kw_only=True)
class Preparing(FlagGroup):
    title = "real inputs (the default is what the model's own files say)"
    preprocessor: Path | None = flag(
        "--preprocessor",
        "PATH",
        "a preprocessor_config.json, timm's config.json or a tokenizer.json, or their folder",
        existing_path,
        repeated=True,
    )
    normalize: Normalisation | None = flag(
        "--normalize",
        "HOW",
        "for pictures: imagenet, clip, unit (0 to 1), signed (-1 to 1), bytes, or MEAN/STD",
        _normalisation,
        repeated=True,
    )
    resize: Resize | None = flag(
        "--resize",
        "HOW",
        "for pictures: stretch, letterbox, crop or crop:0.875",
        _resize,
        repeated=True,
    )
    bgr: bool = switch("--bgr", "for pictures: the model takes BGR instead of RGB", repeated=True)
    sample_rate_hz: int | None = flag(
        "--sample-rate",
        "HZ",
        "for sound: the rate that the model takes",
        number("give a whole number up to 384000", lambda value: 0 < value <= 384_000, integer),
        repeated=True,
    )
    output_kinds: tuple[str, ...] = flag(
        "--output-kind",
        "[NAME=]KIND",
        "what the outputs hold: scores, embedding or values (default: by name and shape)",
        several(_output_kind),
        (),
        many=True,
        repeated=True,
    )


@dataclass(frozen=True, kw_only=True)
class Saving(FlagGroup):
    title = "results"
    output: Path | None = flag(
        "--output",
        "DIR",
        "the results folder (default: a new one in edgeprof-results)",
        Path,
        short="-o",
    )
    tags: dict[str, str] = flag(
        "--tag",
        "KEY=VALUE",
        "a label to keep with the results",
        lambda given: {key: str(value) for key, value in mapping(given).items()},
        {},
        keyword="tags",
        many=True,
    )


@dataclass(frozen=True, kw_only=True)
class Gates(FlagGroup):
    title = "gates"
    slower_percent: float | None = flag(
        "--fail-slower",
        "PERCENT",
        "exit with 1 if the candidate is slower by more than this, or its outputs are broken; "
        "exit with 4 if the runs vary too much to tell",
        percent,
    )
    fallback_percent: float | None = flag(
        "--fail-fallback",
        "PERCENT",
        "exit with 1 if more than this share of operator time is on the CPU",
        percent,
    )
    most: tuple[Bound, ...] = flag(
        "--max",
        "KEY=VALUE",
        "exit with 1 if a figure is above this limit, or with 4 if that is unclear. Examples: "
        "latency=33ms, ttft=500ms, load=2s, memory=200MiB, kl=0.05",
        bounds("max"),
        (),
        many=True,
    )
    least: tuple[Bound, ...] = flag(
        "--min",
        "KEY=VALUE",
        "like --max, for a lower limit. Examples: decode=30 (tokens a second), top1=99 (percent "
        "agreement with the baseline), sqnr=20 (dB)",
        bounds("min"),
        (),
        many=True,
    )
    ignore_outputs: bool = switch(
        "--ignore-outputs",
        "do not fail a gate because the outputs differ, unless they have new NaN or infinite "
        "values",
    )

    @property
    def bounds(self) -> tuple[Bound, ...]:
        return (*self.most, *self.least)


@dataclass(frozen=True, kw_only=True)
class Root(FlagGroup):
    title = "the device"
    root: bool = switch(
        "--root", "ask the device for root, which most NPU sources need", repeated=True
    )


@dataclass(frozen=True, kw_only=True)
class Devices(FlagGroup):
    title = Root.title
    on: tuple[str, ...] = flag(
        "--on",
        "TARGET",
        f"{TARGETS}; may be repeated (default: local)",
        lambda given: several(str)(given) or ("local",),
        ("local",),
        many=True,
    )
    push: tuple[Path, ...] = flag(
        "--push",
        "FILE",
        "copy a file that the runtime needs to the device",
        _paths,
        (),
        many=True,
        repeated=True,
    )
    lock_clocks: bool = switch(
        "--lock-clocks",
        "hold the CPU clocks steady; without root, Android's fixed-performance mode is used",
        repeated=True,
    )
    cool_limit_s: float = flag(
        "--cool-limit",
        "SECONDS",
        "how long to wait for a hot device to cool before each round (default: 60)",
        number("give a number from 0", lambda value: value >= 0),
        60,
    )
    timeout_s: float = flag(
        "--timeout",
        "SECONDS",
        "how long to wait for the model before treating it as hung (default: 600)",
        positive,
        600,
    )


@dataclass(frozen=True, kw_only=True)
class Nodes(FlagGroup):
    title = "telemetry and functions"
    probes: tuple[Path, ...] = flag(
        "--probes",
        "FILE",
        "a TOML file that names more /sys or /proc files to record",
        _paths,
        (),
        many=True,
    )
    sysroot: str | None = flag(
        "--sysroot", "DIR", "a folder to put before every /sys and /proc path", _sysroot
    )

    @cached_property
    def probe_files(self) -> dict[Path, bytes]:
        """Each is read once, since a pipe is empty the second time."""
        try:
            return {file: file.read_bytes() for file in dict.fromkeys(self.probes)}
        except OSError as error:
            message = f"cannot read {error.filename}: {error.strerror}"
            raise InputError(message, hint="check the path") from error


@dataclass(frozen=True, kw_only=True)
class Collecting(FlagGroup):
    title = Nodes.title
    rate_hz: float | None = flag(
        "--rate",
        "HZ",
        "telemetry readings a second (default: 10, or fewer for slow sources)",
        number("give 0.01 to 1000 readings a second", lambda value: 0.01 <= value <= 1000),
    )
    intrusive: bool = switch(
        "--intrusive", "also read sources that wake the hardware, which can change the times"
    )
    functions: bool = switch(
        "--functions", "find the functions that take the CPU time, with perf or simpleperf"
    )
    symbols: tuple[Path, ...] = flag(
        "--symbols",
        "FILE",
        "an unstripped copy of a library, which gives its functions' names",
        _paths,
        (),
        many=True,
    )


@dataclass(frozen=True, kw_only=True)
class OptionalTelemetry(FlagGroup):
    title = Nodes.title
    telemetry: bool = switch("--no-telemetry", "do not record load, clocks or temperature")


@dataclass(frozen=True, kw_only=True)
class Subject(FlagGroup):
    title = "what to record"
    on: str = flag("--on", "TARGET", f"{TARGETS} (default: local)", _one_target, "local")
    duration_s: float | None = flag(
        "--duration", "SECONDS", "how long to record (default: until Ctrl-C or Enter)", positive
    )
    app: str | None = flag("--app", "PACKAGE", "an Android app, for --functions or --layer")


@dataclass(frozen=True, kw_only=True)
class Options(Saving, Root, Collecting, Nodes):
    """What `run` and `record` share."""

    others: tuple[FlagGroup, ...] = field(default=())  # The runtimes' and the collectors' own.

    def of(self, group: type[Group]) -> Group:
        return next((each for each in self.others if isinstance(each, group)), group())

    @classmethod
    def with_groups(
        cls, groups: Iterable[type[FlagGroup]], keywords: Mapping[str, Any], **more: Any
    ) -> Self:
        groups = tuple(groups)
        every: list[type[FlagGroup]] = [cls, *groups]
        known = {declared.keyword for group in every for _, declared in group.flags()}
        for unknown in sorted(keywords.keys() - known):
            raise TypeError(f"unexpected keyword argument {unknown!r}")
        others = tuple(group.from_keywords(keywords) for group in groups)
        return cls.from_keywords(keywords, others=others, **more)

    def repeated_arguments(self) -> Iterator[str]:
        yield from FlagGroup.repeated_arguments(self)
        for group in self.others:
            yield from group.repeated_arguments()


@dataclass(frozen=True, kw_only=True)
class RunOptions(Workload, Preparing, Gates, Devices, Options, OptionalTelemetry):
    pass


def _goal(given: Any) -> str:
    if given not in ("latency", "memory", "decode"):
        raise ValueError("give latency, memory or decode")
    return str(given)


@dataclass(frozen=True, kw_only=True)
class Aim(FlagGroup):
    title = Workload.title
    goal: str = flag(
        "--for",
        "GOAL",
        "what to improve: latency, memory, or a language model's decode (default: latency)",
        _goal,
        "latency",
        keyword="goal",
    )


@dataclass(frozen=True, kw_only=True)
class RecordOptions(Subject, Options):
    command: tuple[str, ...] = ()  # Runs on the target; the recording ends with it.
