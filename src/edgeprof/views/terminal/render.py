"""Puts the sections of a result in order."""

import io
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments

from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.summary import Summary
from edgeprof.discovery import discover


def _section_makers(function: str) -> list[Any]:
    makers = discover("edgeprof.views.terminal.sections", function)
    return sorted(makers, key=lambda make: make.__globals__["ORDER"])


def sections(
    result: Summary | Comparison, *, details: bool = False, without: Iterable[ModuleType] = ()
) -> Iterator[RenderableType]:
    """`without` has the modules of `sections/` whose part the caller prints itself."""
    skipped = {module.__name__ for module in without}
    function = "sections" if isinstance(result, Summary) else "comparison_sections"
    for make in _section_makers(function):
        if make.__module__ not in skipped:
            yield from make(result, details=details)


def print_sections(console: Console, renderables: Iterable[RenderableType]) -> None:
    """With a blank line between them, and no padding at the ends of lines."""
    for position, renderable in enumerate(renderables):
        segments = [Segment.line()] if position else []
        for line in Segment.split_lines(console.render(renderable)):
            while line and not line[-1].text.strip():
                line.pop()
            last = [Segment(end.text.rstrip(), end.style) for end in line[-1:]]
            segments += [*line[:-1], *last, Segment.line()]
        console.print(Segments(segments), crop=False, end="")


def as_text(result: Summary | Comparison, *, details: bool = False) -> str:
    text = io.StringIO()
    console = Console(file=text, width=100, force_jupyter=False)
    print_sections(console, sections(result, details=details))
    return text.getvalue()
