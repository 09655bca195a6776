"""`--realtime`: which tensor is sound, and at what rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgeprof.flags import FlagGroup, flag
from edgeprof.options import Workload


class Sound(NamedTuple):
    tensor: str
    rate_hz: float

    def __str__(self) -> str:
        return f"{self.tensor}={self.rate_hz:.10g}"


def _sound(given: object) -> Sound:
    tensor, _, rate = str(given).rpartition("=")
    if not tensor or not rate.replace(".", "", 1).isdecimal() or not 0 < float(rate) < math.inf:
        raise ValueError("give an input or output and its samples a second, such as audio=16000")
    return Sound(tensor, float(rate))


@dataclass(frozen=True, kw_only=True)
class SoundFlags(FlagGroup):
    title = Workload.title
    realtime: Sound | None = flag(
        "--realtime",
        "TENSOR=HZ",
        "report the real-time factor, taking the last axis of this input or output as sound at "
        "this sample rate",
        _sound,
        repeated=True,
    )


def length_of(shape: Sequence[int]) -> int:
    """Its last axis, after any of size 1 that follow, such as one channel."""
    return next((size for size in reversed(shape) if size != 1), 1)
