"""Each model's figures over many runs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding

from edgeprof import units
from edgeprof.analysis.results.history import History, Point, Series
from edgeprof.views.history import table_of
from edgeprof.views.terminal.tables import Listing, heading, plain

_LATEST = 12  # Of a long series, these are shown, and as many of the steps before them.


def history_sections(history: History, *, everything: bool = False) -> Iterator[RenderableType]:
    is_worse = any(point.regressed for series in history.series for point in series.points)
    yield plain(history.headline, "bold red" if is_worse else "bold")
    for series in history.series:
        points = series.points if everything else _latest(series.points)
        yield Group(heading(series.heading), _table(history, series, points), *_remarks(points))
    # A file that cannot be read has been named already.
    reasons = Counter(each.reason for each in history.left_out if not each.is_unreadable)
    for reason, count in reasons.items():
        yield plain(f"Left out: {units.plural(count, 'capture')} ({reason}).", "dim")


def _latest(points: Sequence[Point]) -> list[Point]:
    steps = [point for point in points[:-_LATEST] if point.changes]
    return [*steps[-_LATEST:], *points[-_LATEST:]]


def _table(history: History, series: Series, points: Sequence[Point]) -> Listing:
    titles, rows = table_of(history, points)
    if any(point.changes for point in points):
        marks = ["!" if point.regressed else "*" if point.changes else "" for point in points]
        titles = [">", *titles]
        rows = [(mark, *row) for mark, row in zip(marks, rows, strict=True)]
    hidden = len(series.points) - len(points)
    footer = (
        f"{units.plural(hidden, 'earlier run')} not shown; --details prints them"
        if hidden
        else None
    )
    return Listing(None, titles, rows, footer, whole=True)


def _remarks(points: Sequence[Point]) -> Iterator[RenderableType]:
    lines = [
        plain(
            f"{'!' if point.regressed else '*'} {point.name} against {point.against}: "
            f"{', '.join(point.changes)}.",
            "red" if point.regressed else "green",
        )
        for point in points
        if point.changes
    ]
    lines += [
        plain(f"From {point.name} on: {'; '.join(point.differences)}.", "dim")
        for point in points
        if point.differences
    ]
    doubted: dict[str, tuple[str, list[str]]] = {}
    for point in points:
        for doubt in point.every_doubt:
            doubted.setdefault(doubt.code, (doubt.message, []))[1].append(point.name)
    for code, (message, names) in doubted.items():
        lines.append(plain(f"Doubt {code}, first at {names[0]}: {message}", "yellow"))
    yield from (Padding(line, (0, 0, 0, 2), expand=False) for line in lines)
