"""What the page's history receives: the result as `--json` prints it, without the files' paths."""

from typing import Any

from msgspec.structs import asdict

from edgeprof.analysis.results.history import History, Point


def history_data(history: History) -> dict[str, Any]:
    series = [
        asdict(each) | {"heading": each.heading, "points": list(map(_point_data, each.points))}
        for each in history.series
    ]
    return asdict(history) | {"series": series, "left_out": len(history.left_out)}


def _point_data(point: Point) -> dict[str, Any]:
    return asdict(point) | {"path": None, "date": point.date, "every_doubt": point.every_doubt}
