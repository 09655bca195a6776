"""Building blocks that keep users' text from being read as markup or terminal codes."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from edgeprof.units import UNKNOWN, plural
from edgeprof.unprintable import CONTROLS

_CONTROL = re.compile(rf"(?!\n)[{CONTROLS}\ud800-\udfff]")
_INDENT = 2
_GAP = 2
_MOST_PARTS = 24  # A longer path is a list of names, or no name at all.
_REMARK = re.compile(r"(?: \+\d+| \(\w+\))?$")  # What a table adds after a name.


def plain(text: object, style: str = "") -> Text:
    shown = UNKNOWN if text is None else str(text)
    return Text(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], shown), style=style)


def heading(text: str) -> Text:
    return plain(text, "bold")


def indented(text: str, style: str = "") -> Padding:
    return Padding(plain(text, style), (0, 0, 0, _INDENT), expand=False)


def facts(rows: Iterable[tuple[str, str | Text]]) -> Padding:
    """Labels and values, side by side; long values wrap."""
    grid = Table.grid(padding=(0, _GAP))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        grid.add_row(plain(label), value if isinstance(value, Text) else plain(value))
    return Padding(grid, (0, 0, 0, _INDENT), expand=False)


def bulleted(bullet: Text, text: Text) -> Padding:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(bullet, text)
    return Padding(grid, (0, 0, 0, _INDENT), expand=False)


def command_line(command: str, indent: int) -> Segments:
    """Never broken across lines by us, so that it can be copied."""
    return Segments([Segment(" " * indent + plain(command).plain, Style(color="cyan"))], True)


def left_out(count: int, noun: str) -> str | None:
    """The footer of a table that has `count` further rows."""
    return f"and {plural(count, f'more {noun}')}; --json lists them all" if count > 0 else None


def titled(title: str, shown: int, count: int, remark: str = "") -> str:
    """The title of a table that may have only its first rows: `Layers (5 of 25, remark)`."""
    about = ", ".join(filter(None, (f"{shown} of {count:,}" if shown < count else "", remark)))
    return f"{title} ({about})" if about else title


class Listing:
    """A titled table whose rows never wrap. A header that starts with `>` marks a figure.

    Figures stay whole. Where the rest does not fit, the longest names are shortened.
    """

    def __init__(
        self,
        title: str | None,
        headers: Sequence[str],
        rows: Iterable[Sequence[object]],
        footer: str | None = None,
        *,
        whole: bool = False,
    ) -> None:
        self.whole = whole  # Nothing is shortened, however wide.
        self.title = title
        self.footer = footer
        self.is_figure = [header.startswith(">") for header in headers]
        lines = [[header.removeprefix(">") for header in headers], *rows]
        self.cells = [[plain(cell).plain.replace("\n", "\\n") for cell in line] for line in lines]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = self._widths(sys.maxsize if self.whole else options.max_width)
        if self.title:
            yield heading(self.title)
        columns = map(_fitted, zip(*self.cells, strict=True), widths, self.is_figure)
        for position, cells in enumerate(zip(*columns, strict=True)):
            text = " " * _INDENT + (" " * _GAP).join(cells).rstrip()
            yield Segment(text, None if position else Style(dim=True))
            yield Segment.line()
        if self.footer:
            yield indented(self.footer, "dim")

    def _widths(self, available: int) -> list[int]:
        widths = [max(map(cell_len, column)) for column in zip(*self.cells, strict=True)]
        names = [column for column, figure in enumerate(self.is_figure) if not figure]
        excess = _INDENT + sum(widths) + _GAP * (len(widths) - 1) - available
        for _ in range(excess if names else 0):
            widest = max(names, key=widths.__getitem__)
            widths[widest] = max(widths[widest] - 1, 3)
        return widths


def _fitted(column: Sequence[str], width: int, is_figure: bool) -> list[str]:
    cells = ((text, " " * (width - cell_len(text))) for text in shortened(column, width))
    return [padding + text if is_figure else text + padding for text, padding in cells]


def shortened(names: Sequence[str], width: int) -> list[str]:
    """The names of a column, cut to `width` so that what tells them apart stays.

    A path first loses the parts that most of its neighbours have too, and then its middle.
    """
    if all(cell_len(name) <= width for name in names):
        return list(names)
    uses = Counter(part for name in set(names) for part in set(_split(name)[0]))
    return [_without_middle(_without_common_parts(name, uses, width), width) for name in names]


def _split(name: str) -> tuple[list[str], str]:
    path = _REMARK.sub("", name)
    return path.split("/"), name[len(path) :]


def _without_common_parts(name: str, uses: Counter[str], width: int) -> str:
    parts, remark = _split(name)
    if len(parts) > _MOST_PARTS:
        return name
    shared = [at for at, part in enumerate(parts) if part.strip() and uses[part] > 1]
    shared.sort(key=lambda at: (-uses[parts[at]], -len(parts[at])))
    for at in shared[: sum(map(bool, parts)) - 1]:
        if cell_len(name) <= width:
            break
        parts[at] = "…"
        name = re.sub(r"(?:^/)?…(?:/…)*", "…", "/".join(parts)) + remark
    return name


def _without_middle(name: str, width: int) -> str:
    text, kept = name, width - 1
    while cell_len(text) > width:
        # A layer's name differs from its neighbours' mostly at the end.
        text = name[: kept // 3] + "…" + name[len(name) - (kept - kept // 3) :]
        kept -= 1
    return text
