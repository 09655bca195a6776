"""Counters as people read them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from edgeprof import units
from edgeprof.capture.telemetry import DATA_RATE

_BLOCKS = "▁▂▃▄▅▆▇█"
_ASCII_BLOCKS = "_.-=+*#@"


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Row = TypeVar("Row", bound=_Named)


def counter_values(values: Sequence[float], unit: str, track: str = "") -> list[str]:
    """For one row: all take the unit of the largest."""
    like = max(map(abs, values), default=0)
    return [counter_value(value, unit, track, like) for value in values]


def counter_value(value: float, unit: str, track: str = "", like: float | None = None) -> str:
    if unit == "Hz" and track == DATA_RATE:
        return f"{value / 1e6:,.0f} MT/s"
    if unit == "bytes":
        return units.size(value, like)
    if unit == "/s":
        return f"{units.metric(value, like=like)}/s"
    if unit == "Hz" or unit.endswith("/s"):
        return units.metric(value, "B/s" if unit == "bytes/s" else unit, like)
    if unit in ("%", "°C"):
        return f"{value:.1f}{unit}" if unit == "%" else f"{value:.1f} {unit}"
    if abs(value) >= 1e12:
        return f"{value:.3g} {unit}".rstrip()
    return f"{f'{value:,.0f}' if value == int(value) else units.significant(value)} {unit}".rstrip()


def highest_of_each(rows: Sequence[Row], most: int, height: Callable[[Row], float]) -> list[Row]:
    """Of each counter, the `most` highest tracks, in their given order."""
    by_name: dict[str, list[int]] = defaultdict(list)
    for position, row in enumerate(rows):
        by_name[row.name].append(position)
    kept = (sorted(at, key=lambda one: -height(rows[one]))[:most] for at in by_name.values())
    return [rows[position] for position in sorted(one for at in kept for one in at)]


def sparkline(values: Sequence[float], unit: str, *, ascii_only: bool = False) -> str:
    """A load is drawn from 0 to 100, and anything else over its own range."""
    if not values:
        return ""
    blocks = _ASCII_BLOCKS if ascii_only else _BLOCKS
    low, high = (0, 100) if unit == "%" else (min(values), max(values))
    # A change of under a twentieth is not blown up to the full height.
    span = max(high - low, abs(high) / 20) or 1
    steps = (round((value - low) / span * (len(blocks) - 1)) for value in values)
    return "".join(blocks[max(0, min(step, len(blocks) - 1))] for step in steps)
