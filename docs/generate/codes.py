"""The doubts, findings and notes of `codes.toml`."""

from collections.abc import Iterator
from itertools import groupby

from docs.generate.markdown import table
from edgeprof.codes import Entry, catalogue


def codes(kind: str) -> Iterator[str]:
    of_kind = (entry for entry in catalogue() if entry.kind == kind)
    for topic, entries in groupby(of_kind, lambda entry: entry.topic):
        yield f"### {topic}"
        yield table(("Code", "Meaning", "What to do"), map(_row, entries))


def _row(entry: Entry) -> tuple[str, str, str]:
    saving = f" The `saving` is {entry.saving}." if entry.saving else ""
    return f"`{entry.code}`", entry.meaning + saving, entry.remedy
