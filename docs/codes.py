"""Writes `docs/reference/codes.md` from the catalogue: `python -m docs.codes`."""

from itertools import groupby
from pathlib import Path

from edgeprof.codes import Entry, catalogue

PAGE = Path(__file__).parent / "reference" / "codes.md"
_HEAD = """\
<!-- Written by `python -m docs.codes` from src/edgeprof/codes.toml. -->
# Doubts, findings and notes

Each has a stable `code`, and a message that gives the particulars.

- A [doubt](../concepts/verdicts.md#doubts) says that a figure cannot be acted on. Those that were found while
  measuring or reading a file are among the notes too.
- A [finding](findings.md) names something that costs time.
- A note says why a figure is missing or needs care.
"""


def _row(entry: Entry) -> str:
    saving = f" The `saving` is {entry.saving}." if entry.saving else ""
    return f"| `{entry.code}` | {entry.meaning}{saving} | {entry.remedy} |"


def page() -> str:
    lines = [_HEAD]
    for kind, of_kind in groupby(catalogue(), lambda entry: entry.kind):
        lines += [f"## {kind.title()}s", ""]
        for topic, entries in groupby(of_kind, lambda entry: entry.topic):
            lines += [f"### {topic}", "", "| Code | Meaning | Remedy |", "| --- | --- | --- |"]
            lines += [*map(_row, entries), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
