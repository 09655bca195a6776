"""The raw series on one axis, in microseconds since the capture's first time.

Each series of bars carries its `total`, so that the page can say when it shows a part.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeprof.capture import Capture, Run, Table
from edgeprof.capture.series import SeriesStore, series_of
from edgeprof.capture.table import groups
from edgeprof.capture.telemetry import NOT_TIMED, PROCESS_MEMORY
from edgeprof.views.html.thinning import fair_limit, keep_longest, keep_peaks, keep_ranges

# For a whole page, which its captures share.
SPAN_LIMIT = 60_000
EVENT_LIMIT = 30_000
READING_LIMIT = 120_000
RUN_LIMIT = 20_000

Series = dict[str, Any]


def timeline(
    capture: Capture, runs: Table[Run], notable: Mapping[str, int], share: float
) -> Series | None:
    """`notable` are runs to offer, by title. `share` is this capture's part of the limits."""
    placed = runs.where(known(runs.column("start_ns")) & known(runs.column("duration_ns")))
    counters = series_of(capture.counters)
    times = (
        placed.column("start_ns"),
        capture.spans.column("start_ns"),
        capture.events.column("start_ns"),
        np.array(counters.extent_ns()),
    )
    if not any(len(column) for column in times):
        return None

    # Telemetry on a clock of its own starts at zero too, and the page says so.
    has_own_clock = capture.manifest.facts.telemetry_clock is not None
    telemetry_origin_ns = origin_ns = _earliest(times)
    if has_own_clock:
        process = [counters.read(key).times_ns for key in counters if key[0] == PROCESS_MEMORY]
        signals = np.array(counters.extent_ns(without=PROCESS_MEMORY))
        events = capture.events.where(capture.events.column("name") != NOT_TIMED)
        telemetry_origin_ns = _earliest([events.column("start_ns"), signals])
        origin_ns = _earliest([*times[:2], *process])
        capture = replace(capture, events=events)
    is_notable = np.isin(placed.column("id"), [*notable.values()])
    return {
        "has_own_clock": has_own_clock,
        "notable": [_stretch(title, runs[id_], origin_ns) for title, id_ in notable.items()],
        "runs": _slices(placed, ("id", "phase"), origin_ns, int(RUN_LIMIT * share), is_notable),
        "spans": _spans(capture, origin_ns, int(SPAN_LIMIT * share), [*notable.values()]),
        "events": _events(capture, telemetry_origin_ns, int(EVENT_LIMIT * share)),
        "counters": _counters(
            counters, (origin_ns, telemetry_origin_ns), int(READING_LIMIT * share)
        ),
    }


def _earliest(columns: Sequence[NDArray[Any]]) -> int:
    return min((int(column.min()) for column in columns if len(column)), default=0)


def _microseconds(nanoseconds: NDArray[Any]) -> list[float]:
    return list((nanoseconds.astype(np.int64) / 1e3).tolist())


def _stretch(title: str, run: Run, origin_ns: int) -> Series:
    from_ns = (run.start_ns or 0) - origin_ns
    return {
        "title": title,
        "from_us": from_ns / 1e3,
        "to_us": (from_ns + (run.duration_ns or 0)) / 1e3,
    }


def _slices(
    table: Table[Any],
    fields: tuple[str, ...],
    origin_ns: int,
    limit: int,
    is_needed: NDArray[np.bool_] | None = None,
) -> Series:
    starts = table.column("start_ns").astype(np.int64)
    durations = table.column("duration_ns").astype(np.int64)
    # The longer of two that start together comes first: it holds the other.
    order = np.lexsort((-durations, starts))
    chosen = keep_longest(durations[order], limit)
    kept = order[
        chosen if is_needed is None else np.union1d(chosen, np.flatnonzero(is_needed[order]))
    ]
    shown = table.where(kept)
    return {
        "total": len(starts),
        "start_us": _microseconds(starts[kept] - origin_ns),
        "duration_us": _microseconds(durations[kept]),
        **{field: shown.column(field).tolist() for field in fields},
    }


def _spans(capture: Capture, origin_ns: int, limit: int, notable: Sequence[int]) -> Series:
    spans = capture.spans
    shown = spans
    if len(spans) > limit:
        room = limit - int(np.isin(spans.column("run"), notable).sum())
        chosen = _runs_to_show(spans.column("run"), spans.column("self_ns"), room)
        shown = spans.where(np.isin(spans.column("run"), [*chosen, *notable]))
        shown = shown or spans
    fields = ("operator", "run", "thread")
    return _slices(shown, fields, origin_ns, limit) | {"total": len(spans)}


def _runs_to_show(run: NDArray[Any], self_ns: NDArray[Any], limit: int) -> NDArray[Any]:
    """Whole runs, since a thinned run misleads: the slowest and fastest of each stretch."""
    ids, position, sizes = np.unique(run, return_inverse=True, return_counts=True)
    totals = np.bincount(position, weights=self_ns)
    room = limit // int(sizes.max())
    return np.asarray(ids[keep_peaks(totals, room)] if room >= 4 else ids[:0])


def _events(capture: Capture, origin_ns: int, limit: int) -> list[Series]:
    events = capture.events
    tracks = groups(events.column("track"))
    fields = ("name", "process", "attributes")
    allowed = fair_limit([len(rows) for rows in tracks.values()], limit)
    return [
        {"track": track, **_slices(events.where(rows), fields, origin_ns, allowed)}
        for (track,), rows in tracks.items()
    ]


def _counters(counters: SeriesStore, origins_ns: tuple[int, int], limit: int) -> list[Series]:
    """The origins are those of the runs' clock and of the telemetry's.

    A thinned series has the highest reading of each stretch as `value`, and the lowest as `low`.
    """
    allowed = fair_limit(list(map(counters.count, counters)), limit)
    series = []
    for name, track, unit in counters:
        times, values = counters.read((name, track, unit))
        origin_ns = origins_ns[name != PROCESS_MEMORY]
        finite = np.isfinite(values)
        if finite.any():
            starts, low, high = keep_ranges(values[finite], allowed)
            series.append(
                {
                    "name": name,
                    "track": track,
                    "unit": unit,
                    "time_us": _microseconds(times[finite][starts] - origin_ns),
                    "value": high.tolist(),
                    "low": None if np.array_equal(low, high) else low.tolist(),
                }
            )
    return series


def known(column: NDArray[Any]) -> NDArray[np.bool_]:
    """Which entries of an optional column have a value."""
    return np.asarray(np.not_equal(column, np.array(None)), dtype=bool)
