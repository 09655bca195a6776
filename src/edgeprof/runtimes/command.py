"""`run --command`: any benchmark program, on any target."""

import math
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path

from edgeprof.capture import Capture, Note
from edgeprof.capture.manifest import MODEL, SettingCheck
from edgeprof.errors import InputError
from edgeprof.flags import FlagGroup, flag
from edgeprof.options import RunOptions
from edgeprof.readers.latency_pattern import LatencyPattern
from edgeprof.runtimes.base import CommandWrapper, Variant
from edgeprof.runtimes.program import results
from edgeprof.runtimes.program.base import ProgramRuntime
from edgeprof.runtimes.program.process import Outcome, is_path
from edgeprof.runtimes.settings import CPUS, ENV, THREADS, check_settings

# `${HOME}` and the braces of JSON are left alone; `{{name}}` gives `{name}`.
_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_][\w.-]*\})\}|(?<!\$)\{([A-Za-z_][\w.-]*)\}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|[12]?>>?(?:&[12]|/\S*)?|<")
_SHELL = re.compile(r"(?:.*[/\\])?(?:ba|da|mk|z|k|a)?sh|su")
_AS_ARGUMENT = """sh -c 'PROGRAM "$1" | FILTER' sh {model}"""

_BUILT_IN = ("model", "out", "seconds", "pushed")
_ON_THE_CPU = ("cpu", "xnnpack", "none")


@dataclass(frozen=True)
class Template:
    """The text of `--command`. It is split first and filled after, so a value stays text."""

    assignments: tuple[str, ...]  # `NAME=value` before the program, as in a shell.
    words: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Template":
        lexer = shlex.shlex(text, posix=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        if sys.platform == "win32":
            lexer.escape = ""  # A backslash parts a path.
        try:
            words = list(lexer)
        except ValueError as error:
            raise InputError(f"--command: {str(error).lower()}", hint="check its quotes") from None
        assignments = tuple(takewhile(_ASSIGNMENT.match, words))
        if len(words) == len(assignments):
            raise InputError("--command names no program", hint="try 'PROGRAM {model}'")
        if operator := next(filter(_SHELL_OPERATOR.fullmatch, words), None):
            raise InputError(
                f"--command has {operator}, but no shell runs it",
                hint=f"both output streams are read anyway; for a shell, write: {_AS_ARGUMENT}",
            )
        return cls(assignments, tuple(words[len(assignments) :]))

    @property
    def names(self) -> set[str]:
        return {name for word in self.assignments + self.words for name in _names_in(word)}

    def arguments(self, values: Mapping[str, str]) -> list[str]:
        self._refuse_code(values)
        return [_filled(word, values) for word in self.words]

    def environment(self, values: Mapping[str, str]) -> dict[str, str]:
        pairs = (assignment.partition("=") for assignment in self.assignments)
        return {name: _filled(value, values) for name, _, value in pairs}

    def _refuse_code(self, values: Mapping[str, str]) -> None:
        """Refuses a value that a shell's script would run, which no quoting could prevent."""
        if not any(map(_SHELL.fullmatch, self.words)):
            return
        scripts = (word for flag, word in pairwise(self.words) if re.fullmatch("-[a-z]*c", flag))
        for name in (name for script in scripts for name in _names_in(script)):
            if shlex.quote(values[name]) != values[name]:
                raise InputError(
                    f"{{{name}}} is {values[name]!r}, which the shell would read as code",
                    hint=f"pass it to the script as an argument: {_AS_ARGUMENT}",
                )


def _names_in(word: str) -> list[str]:
    return [name for _, name in _PLACEHOLDER.findall(word) if name]


def _filled(word: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: match[1] or values[match[2]], word)


@dataclass(frozen=True, kw_only=True)
class CommandFlags(FlagGroup):
    title = "any benchmark program"
    command: str | None = flag(
        "--command", "TEMPLATE", "the program, as in 'bench {model} -t {threads}'", repeated=True
    )
    latency: str | None = flag(
        "--latency",
        "REGEX",
        "a pattern that finds the latency in that program's output",
        repeated=True,
    )


class CommandRuntime(ProgramRuntime):
    order = 10
    format = "command"
    description = "--command, beside a key for each {NAME} in it"
    settings = (CPUS, ENV)
    flags = (CommandFlags,)
    may_generate = True

    @classmethod
    def accepts(cls, variant: Variant, options: RunOptions) -> bool:
        return options.of(CommandFlags) != CommandFlags()

    @classmethod
    def check_settings(cls, variant: Variant, options: RunOptions) -> None:
        given = options.of(CommandFlags)
        if given.command is None:
            raise InputError("--latency needs --command", hint="add --command 'PROGRAM {model}'")
        names = Template.parse(given.command).names
        if given.latency is not None:
            LatencyPattern(given.latency)
        if options.inputs:
            raise InputError(
                "--command makes no inputs",
                hint="send the program's own input files with --push, and name them in the command",
            )
        if "pushed" in names and not options.push:
            raise InputError(
                "--command has {pushed}, but nothing is pushed", hint="add --push FILE"
            )
        for name in sorted(names - {*_BUILT_IN, *variant.settings}):
            raise InputError(
                f"--command has {{{name}}}, which has no value",
                hint=f"add --set {name}=VALUE or --vary {name}=A,B; {{{{{name}}}}} is plain text",
            )
        for key in variant.settings:
            _check_key(key, names)
        others = {key: value for key, value in variant.settings.items() if key not in names}
        check_settings(others, cls.settings)

    @property
    def threads(self) -> int:
        given = self.variant.settings.get(THREADS.key, "")  # Any text, for the template.
        return int(given[:6]) if given.isdecimal() else 0

    @property
    def may_share_cpus(self) -> bool:
        engines = (self.variant.settings.get(key, "cpu") for key in ("provider", "delegate"))
        return super().may_share_cpus and all(each.lower() in _ON_THE_CPU for each in engines)

    def host_files(self) -> list[Path]:
        """The program, where a relative path names it: that is a file of this computer."""
        placeholders = dict.fromkeys(_BUILT_IN, "x") | self.variant.settings
        program = self._template.arguments(placeholders)[0]
        relative = is_path(program) and not Path(program).is_absolute()
        return [Path(program)] if relative and Path(program).is_file() else []

    def prepare(self) -> None:
        self._template = Template.parse(self.options.of(CommandFlags).command or "")
        self.pins_itself = CPUS.key in self._template.names
        super().prepare()
        if "model" not in self._template.names:
            message = "The command has no {model}, so the program was not told which model to run."
            if self.variant.other_models:
                self.checks.append(SettingCheck(MODEL, "ignored", "model-not-passed", message))
            else:  # The program may know its one model by itself.
                self.notes.append(Note("model-not-passed", message, headline=True))

    def timed(self, seconds: float) -> Capture:
        outcome = self._execute(seconds)
        found = self.read(outcome)
        latency = self._latency(outcome, found)
        # A report has whole names where a console may shorten them.
        with_costs = [list(filter(results.has_costs, captures)) for captures in reversed(found)]
        details = next(filter(None, with_costs), [])
        if len(details) > 1:
            message = f"The program profiled {len(details)} graphs; the operators are the first's."
            self.notes.append(
                Note("operators-missing", message, headline=True, affects=("operators",))
            )
        if details and all(note.code != "profiled-latency" for note in latency.manifest.notes):
            message = "The program profiled its operators in the same runs that gave the latency."
            self.notes.append(Note("profiled-latency", message))
        detail = details[0] if details else None
        return self.kept(results.joined(latency, detail), outcome, latency, detail)

    def profiled(self, seconds: float, wrap: CommandWrapper) -> Capture | None:
        """Runs it again for `--functions`. Sampling slows it, so its figures are not used."""
        if self.options.functions:
            self._execute(seconds, wrap)
        return None

    def _execute(self, seconds: float, wrap: CommandWrapper = list) -> Outcome:
        folder = self.target.scratch()
        values = {
            **self.variant.settings,
            "model": self.model,
            "out": folder,
            "seconds": str(max(1, math.ceil(seconds))),
            "pushed": self.program.pushed_folder or "",
        }
        return self.execute(
            [self._with_pushed_files(word) for word in self._template.arguments(values)],
            folder,
            seconds,
            env=self._template.environment(values),
            # On this computer, the user's relative paths keep their meaning.
            in_folder=not self.target.is_local,
            wrap=wrap,
        )

    def _with_pushed_files(self, word: str) -> str:
        flag, equals, value = word.partition("=")
        on_target = self.program.on_target
        return flag + equals + on_target(value) if equals else on_target(word)

    def _latency(self, outcome: Outcome, found: list[list[Capture]]) -> Capture:
        if (pattern := self.options.of(CommandFlags).latency) is not None:
            if matched := LatencyPattern(pattern).read(outcome.console):
                return results.off_the_timeline(matched)
            raise InputError(
                f"--latency matches nothing in {outcome.console.name}, which ends:{outcome.tail}",
                hint="the pattern is a Python regular expression, tried on both output streams",
            )
        timed = (list(filter(results.has_latency, captures)) for captures in found)
        candidates = next(filter(None, timed), [])
        if len(candidates) == 1:
            return candidates[0]
        problem = (
            f"{len(candidates)} benchmarks" if candidates else "no latency that edgeprof knows"
        )
        raise InputError(
            f"{outcome.console.name} holds {problem}; it ends:{outcome.tail}",
            hint="say where the time is, as in --latency 'mean: ([0-9.]+) ms'",
        )


def _check_key(key: str, names: set[str]) -> None:
    if key in _BUILT_IN:
        raise InputError(
            f"{{{key}}} is filled in by edgeprof", hint="give the setting another name"
        )
    if key not in names and not (CPUS.matches(key) or ENV.matches(key)):
        raise InputError(
            f"the setting {key!r} would have no effect: --command has no {{{key}}}",
            hint="put it where the program takes that value; only cpus and env.NAME need no place",
        )


RUNTIME = CommandRuntime
