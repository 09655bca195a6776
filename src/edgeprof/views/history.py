"""A history's table as text, for the terminal and for notebooks."""

from collections.abc import Callable, Sequence

from edgeprof import units
from edgeprof.analysis.compare.speedup import ratio_text
from edgeprof.analysis.results.history import History, Point


def table_of(history: History, points: Sequence[Point]) -> tuple[list[str], list[tuple[str, ...]]]:
    """The titles, which start with `>` for figures, and the rows. An empty column is left out."""
    like = min((point.latency_us for point in points if point.latency_us), default=None)
    generates = any(point.tokens_per_s for point in points)
    is_dated = bool(history.by) or not all(point.recorded_utc for point in points)
    cells: dict[str, Callable[[Point], str | None]] = {
        "date (UTC)": lambda point: point.date[:16] if is_dated and point.date else None,
        ">latency": lambda point: None if generates else _duration(point.latency_us, like),
        ">first token": lambda point: _duration(point.ttft_us),
        ">tokens/s": lambda p: units.significant(p.tokens_per_s) if p.tokens_per_s else None,
        ">memory": lambda p: units.size(p.peak_memory_bytes) if p.peak_memory_bytes else None,
        "against": lambda point: point.against,
        "speed": _speed,
        "outputs": _outputs,
        "doubts": lambda point: " ".join(dict.fromkeys(each.code for each in point.every_doubt)),
    }
    first = history.by.lstrip(">") if history.by else "run" if is_dated else "date (UTC)"
    titles, columns = [first], [[point.name for point in points]]
    for title, cell in cells.items():
        if any(texts := [cell(point) for point in points]):
            titles.append(title)
            columns.append([text or (units.UNKNOWN if title[0] == ">" else "") for text in texts])
    return titles, list(zip(*columns, strict=True))


def _duration(microseconds: float | None, like: float | None = None) -> str | None:
    return None if microseconds is None else units.duration(microseconds, like)


def _speed(point: Point) -> str | None:
    """Only a sure change gets its ratio."""
    paired = point.paired
    if paired and paired.verdict in ("faster", "slower") and (value := paired.speedup.value):
        return f"{ratio_text(max(value, 1 / value))}× {paired.verdict}"
    return paired.verdict if paired else None


def _outputs(point: Point) -> str | None:
    outputs = point.paired and point.paired.outputs
    if not outputs:
        return None
    words = outputs.verdict.replace("_", " ")
    if outputs.verdict == "identical":
        return words
    if outputs.top1_percent is not None:
        return f"{words}, top-1 {outputs.top1_percent:.1f}%"
    return words if outputs.sqnr_db is None else f"{words}, {outputs.sqnr_db:.0f} dB"
