"""Fills in the parts of the reference that come from the code: `python -m docs.generate`.

A page asks for such a part with two lines, and everything between them is replaced:

    <!-- generated: commands -->
    <!-- end of generated -->

The first word names a function in `PARTS`, and any further words are its arguments.
"""

import re
from pathlib import Path

from docs.generate import codes, commands, formats, keys, signals

REFERENCE = Path(__file__).parents[1] / "reference"
PARTS = {
    "codes": codes.codes,
    "commands": commands.commands,
    "settings": commands.settings,
    "keys": keys.keys,
    "formats": formats.formats,
    "size-limits": formats.size_limits,
    "sources": signals.sources,
    "intrusive-reads": signals.intrusive_reads,
}
_PART = re.compile(r"(<!-- generated: (.*?) -->\n).*?(<!-- end of generated -->)", re.DOTALL)


def pages() -> list[Path]:
    return [page for page in sorted(REFERENCE.glob("*.md")) if _PART.search(_read(page))]


def filled(page: Path) -> str:
    def fill(found: re.Match[str]) -> str:
        name, *arguments = found[2].split()
        text = "\n\n".join(PARTS[name](*arguments))
        return f"{found[1]}\n{text}\n\n{found[3]}"

    return _PART.sub(fill, _read(page))


def _read(page: Path) -> str:
    return page.read_text(encoding="utf-8")
