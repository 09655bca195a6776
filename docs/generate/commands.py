"""The commands with their flags, and the settings that each runtime declares."""

import argparse
from collections.abc import Iterator

from docs.generate.markdown import anchor, listed, sentence, table
from edgeprof.cli.parser import build_parser
from edgeprof.discovery import discover
from edgeprof.measure.variants import runtime_kinds


def commands() -> Iterator[str]:
    declared = sorted(discover("edgeprof.cli.commands", "COMMAND"), key=lambda each: each.order)
    rows = [(f"[`{each.name}`](#{each.name})", sentence(each.summary)) for each in declared]
    yield table(("Command", "What it does"), rows)

    actions = build_parser()._actions
    [parsers] = (each.choices for each in actions if isinstance(each, argparse._SubParsersAction))
    for command in declared:
        yield f"## {command.name}"
        yield sentence(command.summary)
        yield from _arguments(parsers[command.name])


def _arguments(parser: argparse.ArgumentParser) -> Iterator[str]:
    given = [_name(action) for action in parser._actions if not action.option_strings]
    yield f"```text\n{' '.join([parser.prog, '[OPTIONS]', *given])}\n```"

    # Without a terminal's headings, the arguments and the ungrouped flags are one table.
    positional, plain, *titled = parser._action_groups
    groups = [("argument", positional._group_actions + plain._group_actions)]
    groups += [(group.title, group._group_actions) for group in titled]
    for title, actions in groups:
        rows = [
            (f"`{_name(action)}`", _help(action))
            for action in actions
            if action.help is not argparse.SUPPRESS and action.dest != "help"
        ]
        if any(meaning for _, meaning in rows):
            yield table((title[0].upper() + title[1:], "Meaning"), rows)


def _help(action: argparse.Action) -> str:
    text = sentence((action.help or "") % vars(action))
    return text.replace("listed below", "listed under [Settings](settings.md)")


def _name(action: argparse.Action) -> str:
    value = action.metavar or "|".join(map(str, action.choices or [action.dest.upper()]))
    if not action.option_strings:
        forms = {"?": "[{}]", "+": "{}...", "*": "[{}...]", argparse.REMAINDER: "[-- {}...]"}
        return forms.get(action.nargs, "{}").format(value)
    flags = ", ".join(action.option_strings)
    return flags if action.nargs == 0 else f"{flags} {value}"


def settings() -> Iterator[str]:
    # As in `--help`: runtimes with the same keys stand once, and the commonest comes first.
    kinds = list(reversed({kind.settings: kind for kind in runtime_kinds()}.values()))
    headings = [f"For {kind.description}" for kind in kinds]
    yield "\n".join(f"- [{heading}](#{anchor(heading)})" for heading in headings)
    for heading, kind in zip(headings, kinds, strict=True):
        yield f"## {heading}"
        rows = [(f"`{one.key}`", sentence(one.help), listed(one.choices)) for one in kind.settings]
        yield table(("Key", "Meaning", "Choices"), rows)
