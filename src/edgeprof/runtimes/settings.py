"""Declares a key of `--set` and `--vary` once. Its checks and its line in `--help` follow."""

import difflib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from edgeprof.errors import InputError
from edgeprof.targets.cpus import check_cpus

Value = TypeVar("Value", covariant=True)
UNSET = "default"  # As a value, it leaves the key unset, so that `--vary` can compare with that.
_MOST_THREADS = 1024
_MOST_TOKENS = 2**24


def as_text(value: object) -> str:
    """A Python caller's value, as the command line would have it."""
    if value is None:
        return UNSET
    if isinstance(value, bool):
        return str(int(value))
    return str(os.fspath(value)) if isinstance(value, os.PathLike) else str(value)


@dataclass(frozen=True)
class Setting(Generic[Value]):
    key: str  # One with a dot, such as `env.NAME`, stands for any name after that dot.
    help: str
    parse: Callable[[str], Value]  # Its `ValueError` says what to give instead.
    choices: tuple[str, ...] = ()  # In any letter case.
    from_python: Callable[[object], str] = as_text

    def matches(self, key: str) -> bool:
        prefix, dot, _ = self.key.partition(".")
        return key.startswith(prefix + dot) and key != prefix + dot if dot else key == self.key

    def get(self, settings: Mapping[str, str]) -> Value | None:
        return self._parsed(self.key, settings[self.key]) if self.key in settings else None

    def by_name(self, settings: Mapping[str, str]) -> dict[str, Value]:
        """The values of a key with a dot, by what follows the dot."""
        given = filter(self.matches, settings)
        return {key.partition(".")[2]: self._parsed(key, settings[key]) for key in given}

    def _parsed(self, key: str, text: str) -> Value:
        try:
            if self.choices and text.lower() not in self.choices:
                raise ValueError("use one of " + ", ".join(self.choices))
            return self.parse(text.lower() if self.choices else text)
        except ValueError as error:
            several = "; to compare several values, use --vary" if "," in text else ""
            raise InputError(f"{key} cannot be {text!r}", hint=f"{error}{several}") from None


def check_settings(settings: Mapping[str, str], declared: Iterable[Setting[object]]) -> None:
    """Refuses an unknown key, which would have no effect, and a bad value."""
    known = {setting.key: setting for setting in declared}
    for key in settings:
        if not any(setting.matches(key) for setting in known.values()):
            close = difflib.get_close_matches(key, known, n=1)
            raise InputError(
                f"unknown setting {key!r}" + (f"; did you mean {close[0]}?" if close else ""),
                hint="for this model the keys are " + ", ".join(known),
            )
    for setting in known.values():
        setting.by_name(settings)


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if text.isdecimal() and len(text) < 20 and least <= int(text) <= most:
            return int(text)
        raise ValueError(f"use a whole number from {least} to {most}")

    return parse


def existing_file(text: str) -> Path:
    if not (path := Path(text).expanduser()).is_file():
        raise ValueError("that file does not exist; name one on this computer")
    return path


def on_off(key: str, help: str) -> Setting[bool]:
    def from_python(value: object) -> str:
        return ("off", "on")[value] if isinstance(value, bool) else as_text(value)

    return Setting(key, help, lambda text: text == "on", ("on", "off"), from_python)


def _cpus(text: str) -> str:
    check_cpus(text)
    return text


def _listed_from_python(value: object) -> str:
    return "+".join(map(str, value)) if isinstance(value, list | tuple | range) else as_text(value)


def _depths(text: str) -> tuple[int, ...]:
    try:
        return tuple(sorted(set(map(whole_number(1, _MOST_TOKENS), text.split("+")))))
    except ValueError as error:
        raise ValueError(f"{error}, or several such as 128+1024") from None


THREADS = Setting("threads", "threads on the CPU", whole_number(1, _MOST_THREADS))
CPUS = Setting(
    "cpus",
    "the CPUs to run on: 4-7, 0+2, big, little, or any",
    _cpus,
    from_python=_listed_from_python,
)
ENV = Setting("env.NAME", "an environment variable", str)
DIM = Setting("dim.NAME", "the size of a free dimension", whole_number(0, 2**31))
INPUT = Setting("input.NAME", "a file with the values of that input", str)
PROMPT = Setting(
    "prompt", "the length of a language model's prompt, in tokens", whole_number(1, _MOST_TOKENS)
)
DEPTH = Setting(
    "depth",
    "the context lengths at which to time decoding, such as 128+1024",
    _depths,
    from_python=_listed_from_python,
)
WORKLOAD = Setting("workload", "whether a decoder generates", str, ("generate", "single"))
CACHE = Setting("cache", "how a decoder's cache is kept", str, ("shared", "copied"))
FLAG = Setting("flag.NAME", "a further flag of the program", str)
EMULATOR = Setting("emulator", "a command that runs Arm code here, such as qemu-aarch64", str)
