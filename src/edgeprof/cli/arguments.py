"""What a command is, and the flags that several commands share."""

import argparse
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from edgeprof.errors import InputError
from edgeprof.flags import FlagGroup, pairs
from edgeprof.options import Saving

if TYPE_CHECKING:
    from edgeprof.readers.base import ReadOptions

Parser = argparse.ArgumentParser | argparse._ArgumentGroup
INPUT_HELP = (
    "a .eprof file, a results folder, or another tool's profile or log (- reads standard input)"
)
INPUTS_HELP = f"{INPUT_HELP}. A folder stands for every capture beneath it"


class Command(NamedTuple):
    name: str
    order: int  # In `--help`.
    summary: str
    examples: tuple[str, ...]
    add_arguments: Callable[[argparse.ArgumentParser], None]
    execute: Callable[[argparse.Namespace], int]  # Gives the exit status.


def add_flags(parser: Parser, group: type[FlagGroup], only: Collection[str] = ()) -> None:
    """Adds the group's flags, or `only` those names. `keywords` reads them back."""
    for _, flag in group.flags():
        if only and flag.name not in only:
            continue
        names = filter(None, (flag.short, flag.name))
        if flag.metavar is None:
            is_on = not flag.name.startswith("--no-")
            how: dict[str, Any] = {"action": "store_const", "const": is_on}
        else:
            how = {"action": "append" if flag.many else "store", "metavar": flag.metavar}
        parser.add_argument(*names, dest=flag.keyword, help=flag.help, **how)


def keywords(arguments: argparse.Namespace, *groups: type[FlagGroup]) -> dict[str, Any]:
    """Gives the groups' flags as a Python caller would pass them."""
    found = {}
    for flag in (flag for group in groups for _, flag in group.flags()):
        if (given := getattr(arguments, flag.keyword, None)) is not None:
            takes_pairs = (flag.metavar or "").startswith("KEY=")
            found[flag.keyword] = pairs(flag.name, given) if takes_pairs else given
    return found


def add_measuring_flags(parser: argparse.ArgumentParser, *groups: type[FlagGroup]) -> None:
    """Adds the flags of a command that measures, each under its group's title."""
    sections: dict[str, Parser] = {}
    for part in (part for group in groups for part in group.__mro__ if "title" in vars(part)):
        assert issubclass(part, FlagGroup)
        if part.title not in sections:
            sections[part.title] = parser.add_argument_group(part.title)
        add_flags(sections[part.title], part)
    add_printing_flags(sections[Saving.title])


def add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def add_details(parser: Parser) -> None:
    parser.add_argument(
        "--details", action="store_true", help="print all tables and notes, not only one screen"
    )


def add_printing_flags(parser: Parser) -> None:
    parser.add_argument("--open", action="store_true", help="show the report in a browser")
    add_details(parser)
    add_json(parser)
    parser.add_argument(
        "--progress",
        choices=("auto", "json"),
        default="auto",
        help="with json, print progress as JSON lines, and stop when `cancel` arrives on "
        "standard input",
    )


def add_warmup(parser: Parser) -> None:
    parser.add_argument(
        "--warmup",
        type=int,
        metavar="N",
        help="leave out the first N runs (default: the marked warm-up, else 1); 0 counts all",
    )


def add_by(parser: Parser) -> None:
    parser.add_argument(
        "--by",
        metavar="TAG",
        help="the tag that names the runs of a history, or `date` (default: commit, if there)",
    )


def add_read_options(parser: Parser) -> None:
    parser.add_argument(
        "--model", type=Path, metavar="FILE", help="the source model, to name the layers"
    )
    parser.add_argument(
        "--optimized", type=Path, metavar="FILE", help="the optimised graph that the runtime saved"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="dim.NAME=SIZE",
        help="if the input is a model: the size of a dynamic dimension, or signature=KEY",
    )
    parser.add_argument(
        "--latency", metavar="REGEX", help="a pattern that finds the latency in any tool's log"
    )


def read_options(arguments: argparse.Namespace) -> "ReadOptions":
    from edgeprof.api.loading import existing
    from edgeprof.readers.base import ReadOptions

    dims = {}
    settings = pairs("--set", arguments.set)
    signature = settings.pop("signature", None)
    for key, size in settings.items():
        if not key.startswith("dim.") or not size.isdecimal():
            raise InputError(
                f"--set {key}={size} has no use here", hint="write dim.NAME=SIZE or signature=KEY"
            )
        dims[key.removeprefix("dim.")] = int(size)
    return ReadOptions(
        existing(arguments.model), existing(arguments.optimized), dims, signature, arguments.latency
    )
