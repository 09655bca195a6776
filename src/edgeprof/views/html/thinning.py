"""Thins long series without losing their peaks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def fair_limit(sizes: list[int], limit: int) -> int:
    """The most that one series may keep, when short ones leave their room to long ones."""
    for position, size in enumerate(sorted(sizes)):
        each = limit // (len(sizes) - position)
        if size > each:
            return max(each, 4)
        limit -= size
    return max(sizes, default=0)


def keep_peaks(values: NDArray[Any], limit: int) -> NDArray[np.intp]:
    """Positions of at most `limit` values: both ends, and each stretch's lowest and highest."""
    count = len(values)
    if count <= limit:
        return np.arange(count)
    stretch = -(-count // max(1, (limit - 2) // 2))
    padded = np.pad(values, (0, -count % stretch), mode="edge").reshape(-1, stretch)
    starts = np.arange(len(padded)) * stretch
    peaks = (starts + padded.argmin(axis=1), starts + padded.argmax(axis=1))
    return np.unique(np.concatenate([[0, count - 1], *peaks]))


def keep_ranges(
    values: NDArray[np.float64], limit: int
) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
    """Where each stretch of readings starts, with its lowest and highest: `limit` values in all.

    A reading holds until the next, so one that repeats it can go without loss. The last stands
    alone, to mark the end.
    """
    last = len(values) - 1
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1])[:last])
    if len(starts) >= limit:
        starts = starts[:: -(-len(starts) // max(1, limit // 2 - 1))]
    starts = np.append(starts, last)
    return starts, np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)


def keep_longest(durations: NDArray[Any], limit: int) -> NDArray[np.intp]:
    """Positions of at most `limit` items: the longest of each stretch."""
    count = len(durations)
    if count <= limit:
        return np.arange(count)
    stretch = -(-count // max(1, limit))
    padded = np.pad(durations, (0, -count % stretch), mode="edge").reshape(-1, stretch)
    return np.asarray(np.arange(len(padded)) * stretch + padded.argmax(axis=1))
