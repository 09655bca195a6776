"""The manual's pages, and the commands that they and `--help` show.

Every command in the manual is run by a test, or carries a mark that its reader sees:

    ```sh
    # Needs hardware: a phone with a Qualcomm NPU.
    edgeprof run model.onnx --on adb --set provider=qnn
    ```

A mark covers the lines below it, up to an empty line or the end of the block. In a table, write
"(needs hardware)" in the command's row. Use it for any command that a reader cannot try on a
laptop. The lab still runs a marked command if it has a stand-in for the device (see `PLACES` in
`test_commands.py`); any other marked command is only parsed.

Every block names its language, which says what is done with it:

- `sh`, `powershell`, `yaml`: each `edgeprof` command is run by itself, in a folder where `desk.py`
  has put the files that it names. A shell variable stands for some word. In `sh`, any other
  program needs a mark or a line in `OTHER_PROGRAMS` of `test_examples.py`.
- `python`: the blocks of a page are run in order as one program, with the files that they name.
- `sql`: run by `edgeprof query` on a results folder.
- `text`, `json`, `toml`, `csv`, `markdown`, `c`: output, data or a fragment, which is not run.

Python that needs another project's toolchain, which the lab lacks, starts with the line
`# Needs NAME, which edgeprof's tests do not install.` It is only compiled.
"""

import re
import shlex
import textwrap
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from edgeprof.discovery import discover

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")]
PAGES += sorted(ROOT.glob("docs/**/*.md"))
COMMANDS = discover("edgeprof.cli.commands", "COMMAND")
MARK = re.compile(r"^\s*(#|--) Needs (hardware: \S|.*, which edgeprof's tests do not install)")

_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
# A command goes on over a line's end inside quotes, and after a backslash.
_SHELL_LINE = re.compile(r"""(?:"[^"]*"|'[^']*'|(?<!\S)#.*|\\\n|[^\n])*\n""")
_EDGEPROF = re.compile(r"(?:^|[|&;] |run: |^do )(?:\S*[/\\])?edgeprof (.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$\{\{.*?\}\}|\$\{.*?\}|\$\(.*?\)|\$[A-Za-z_]\w*")


@dataclass(frozen=True)
class Line:
    text: str
    page: str
    is_marked: bool = False

    @property
    def words(self):
        """What edgeprof is given, without what the shell does next; None for another program."""
        found = _EDGEPROF.search(self.text)
        if not found:
            return None
        words = shlex.split(_VARIABLE.sub("value", found[1]), comments=True)
        return tuple(takewhile(lambda word: word.strip("2>|&;") or word == "2", words))


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def all_blocks(page):
    found = _BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, textwrap.dedent(text)) for _, language, text in found]


def blocks(page, language):
    return [text for its_language, text in all_blocks(page) if its_language == language]


def script_lines(script, page):
    is_marked = False
    for line in _SHELL_LINE.findall(script):
        text = line.replace("\\\n", " ").strip()
        is_marked = bool(text) and (is_marked or bool(MARK.match(text)))
        if text and not text.startswith("#"):
            yield Line(text, page, is_marked)


def shell_lines(*languages):
    return [
        line
        for page in PAGES
        for language, script in all_blocks(page)
        if language in languages
        for line in script_lines(script, name_of(page))
    ]


def shown_lines():
    """Each place that shows an edgeprof command."""
    lines = [Line(text, "--help") for command in COMMANDS for text in command.examples]
    lines += shell_lines("sh", "powershell", "yaml")
    for page in PAGES:
        for row in re.findall(r"^\|.*", page.read_text(encoding="utf-8"), re.MULTILINE):
            texts = re.findall(r"\| `(edgeprof \w+ [^`\[]*)`(?: \(needs hardware\))? \|", row)
            lines += [Line(text, name_of(page), "(needs hardware)" in row) for text in texts]
    return [line for line in lines if line.words]


def shown_commands():
    """The arguments of each command, once."""
    return list(dict.fromkeys(line.words for line in shown_lines()))
