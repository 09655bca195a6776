"""Pieces of Markdown."""

import re
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def sentence(text: str) -> str:
    """Of a line of `--help`. A first word that is a value, as in `json: ...`, keeps its case."""
    text = " ".join(text.split())
    if re.match(r"[a-z]+(?: |$)|default:", text):
        text = text[0].upper() + text[1:]
    return text if not text or text.endswith(".") else text + "."


def anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
