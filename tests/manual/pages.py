"""The manual's pages, and the commands that they and `--help` show."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

from edgeprof.discovery import discover

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
COMMANDS = discover("edgeprof.cli.commands", "COMMAND")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def shown_commands():
    """The arguments of each, once, without what the shell would do with the output."""
    lines = [line for command in COMMANDS for line in command.examples if line.startswith("edge")]
    for page in PAGES:
        script = "".join(blocks(page, "sh")).replace("\\\n", " ")
        lines += re.findall(r"""^edgeprof (?:"[^"]*"|'[^']*'|#.*|[^\n])*""", script, re.MULTILINE)
        lines += re.findall(r"\| `(edgeprof \w+ [^`\[]*)` \|", page.read_text(encoding="utf-8"))
    return list(dict.fromkeys(map(_arguments, lines)))


def _arguments(line):
    words = shlex.split(line, comments=True)[1:]
    return tuple(takewhile(lambda word: word.strip(">|"), words))
