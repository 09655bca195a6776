"""Figures as people read them. An unknown figure prints as a dash, never as zero."""

import math

UNKNOWN = "–"


def significant(value: float, digits: int = 3) -> str:
    """About `digits` significant digits, with no exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    rounded = float(f"{value:.{digits}g}")
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(rounded))))
    return f"{value:,.{min(decimals, 6)}f}"


def _time_unit(microseconds: float) -> tuple[float, str]:
    size = abs(microseconds)
    return (1e6, "s") if size >= 1e6 else (1e3, "ms") if size >= 1e3 else (1, "µs")


def duration(microseconds: float | None, like: float | None = None) -> str:
    """`like` picks the unit, so that a block of figures can share one."""
    if microseconds is None:
        return UNKNOWN
    scale, name = _time_unit(microseconds if like is None else like)
    return f"{significant(microseconds / scale)} {name}"


def durations(*microseconds: float | None) -> list[str]:
    """For one row or table. Figures that would have different units are all in milliseconds."""
    scales = {_time_unit(value)[0] for value in microseconds if value}
    like = scales.pop() if len(scales) == 1 else 1e3
    return [duration(value, like) for value in microseconds]


def time_interval(low_us: float | None, high_us: float | None, like: float | None) -> str | None:
    if low_us is None or high_us is None:
        return None
    return f"95% interval {duration(low_us, like).split()[0]} to {duration(high_us, like)}"


def cost(value: float | None, unit: str, like: float | None = None) -> str:
    """An operator's cost, in a summary's unit: `us` or `cycles`."""
    if value is None or unit == "us":
        return duration(value, like)
    return f"{value:,.0f} {unit}"


def cost_in_column(
    value: float | None, unit: str, whole: float | None, largest: float | None, sign: str = ""
) -> str:
    """Every table of a result takes its unit from the `whole`, so that they can be read together.

    The decimals are those of the column's `largest`, so that the points line up.
    """
    if value is None or unit != "us" or not largest:
        return UNKNOWN if value is None else f"{value:{sign},.0f} {cost(0, unit).split()[-1]}"
    scale, name = _time_unit(min(whole or largest, 1e3))  # In seconds, most rows would be 0.00.
    decimals = min(3, max(0, 3 - math.floor(math.log10(abs(largest) / scale))))
    if value and not sign and round(value / scale, decimals) == 0:
        return f"<{10**-decimals:.{decimals}f} {name}"
    return f"{value / scale:{sign}z,.{decimals}f} {name}"


def size(byte_count: float | None, like: float | None = None) -> str:
    """`like` picks the unit, as for `duration`."""
    if byte_count is None:
        return UNKNOWN
    for scale, name in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if abs(like or byte_count) >= scale:
            amount = byte_count / scale
            if 0 < amount < 1:
                return f"{amount:.2f} {name}" if amount >= 0.005 else f"<0.01 {name}"
            return f"{significant(amount)} {name}"
    return f"{byte_count:.0f} B"


def sizes(*byte_counts: float | None) -> list[str]:
    """For one row or column: all take the unit of the largest."""
    like = max((abs(count) for count in byte_counts if count), default=None)
    return [size(count, like) for count in byte_counts]


def metric(value: float | None, unit: str = "", like: float | None = None) -> str:
    """With a decimal prefix: `4.09 G`, `900 MHz`."""
    if value is None:
        return UNKNOWN
    for scale, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(like or value) >= scale:
            return f"{significant(value / scale)} {prefix}{unit}"
    return f"{value:.3g} {unit}".rstrip()


def percent(share: float | None) -> str:
    """From a fraction of one."""
    return UNKNOWN if share is None else f"{100 * share:.1f}%"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
