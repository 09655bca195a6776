"""Keeps a device awake, waits for it to cool before each round, and records its state."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgeprof import progress, units
from edgeprof.capture import Capture, Note
from edgeprof.capture.facts import Facts
from edgeprof.capture.model import with_facts, with_notes
from edgeprof.errors import DeviceError
from edgeprof.measure import conditions
from edgeprof.measure.collectors.base import Collector
from edgeprof.measure.conditions import listing_script, parse_listing
from edgeprof.measure.suspend import ClockReading, DeviceClocks, staying_awake
from edgeprof.options import RunOptions
from edgeprof.targets.base import Target

_POLL_S = 2
_USEFUL_FALL_C = 1  # Where a whole wait brings less, the next would be wasted as well.


class Conditions(Collector[RunOptions]):
    order = 20  # After the clocks are locked, so that it records the governor in use.
    command = RunOptions

    def __init__(self, options: RunOptions, target: Target, work: Path) -> None:
        super().__init__(options, target, work)
        self._states: dict[str, list[str]] = {}  # Each value in turn, without repeats.
        self._heat_source: str | None = None
        self._rounds = 0
        self._unchecked_rounds = 0
        self._hot_causes: list[str] = []
        self._waited_s = 0.0
        self._waiting_helps = True
        self._clocks: DeviceClocks | None = None
        self._round_began: ClockReading | None = None
        self._suspended_s = 0.0

    @contextmanager
    def collecting(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.target.device.os == "android":
                stack.enter_context(staying_awake(self.target))
                self._clocks = DeviceClocks(self.target)
            try:
                yield
            except KeyboardInterrupt:
                with suppress(DeviceError):
                    self._count_suspends()
                raise
            with suppress(DeviceError):  # The rounds are done, and worth more than this reading.
                self._count_suspends()
                self._look()

    def before_round(self, index: int) -> None:
        self._count_suspends()
        reading = self._look()
        if reading and reading.cause and self._waiting_helps and self.options.cool_limit_s > 0:
            self._round_began = None  # A sleep while it cools spoils nothing.
            reading = self._wait_to_cool(reading)
            self._count_suspends()
        self._rounds += 1
        if reading is None:
            self._unchecked_rounds += 1
        elif reading.cause:
            self._hot_causes.append(reading.cause)
        else:
            self._waiting_helps = True

    def annotate(self, label: str, capture: Capture) -> Capture:
        seen = {key: ", then ".join(values) for key, values in self._states.items()}
        if self._heat_source:
            seen["heat_source"] = self._heat_source
        capture = with_facts(capture, Facts(suspended_s=round(self._suspended_s, 2) or None))
        return with_notes(conditions.with_state(capture, seen), *self._heat_notes(), *self._notes())

    def _count_suspends(self) -> None:
        if now := self._clocks and self._clocks.read():
            self._suspended_s += now.suspended_s_since(self._round_began or now)
            self._round_began = now

    def _look(self) -> conditions.Heat | None:
        system = self.target.device.os
        if system not in ("linux", "android"):
            return None
        script = listing_script(
            self.options.sysroot, (*conditions.HEAT_FILES, *conditions.STATE_FILES)
        )
        if system == "android":
            script += f"\ndumpsys thermalservice{conditions.ANDROID_SCRIPT}"
        output = self.target.shell(script).text
        files = parse_listing(output)
        for key, value in conditions.describe_state(files, output).items():
            if self._states.setdefault(key, [])[-1:] != [value]:
                self._states[key].append(value)
        reading = conditions.judge_heat(files, output, is_android=system == "android")
        self._heat_source = reading.source if reading else self._heat_source
        return reading

    def _wait_to_cool(self, first: conditions.Heat) -> conditions.Heat | None:
        limit_s, start = self.options.cool_limit_s, time.monotonic()
        reading: conditions.Heat | None = first
        waiting = f"letting {self.target.name} cool, {limit_s:g} s at most"
        with progress.task(waiting, limit_s, "seconds") as task:
            while reading and reading.cause and (waited_s := time.monotonic() - start) < limit_s:
                task.update(waited_s)
                self.target.pause(min(_POLL_S, limit_s - waited_s))
                reading = self._look()
        self._waited_s += time.monotonic() - start
        if reading and reading.cause:
            fall_c = (first.hottest_c or 0) - (reading.hottest_c or 0)
            self._waiting_helps = fall_c >= _USEFUL_FALL_C
        return reading

    def _heat_notes(self) -> Iterator[Note]:
        rounds, limit = units.plural(self._rounds, "round"), f"{self.options.cool_limit_s:g} s"
        if self._hot_causes:
            yield Note(
                "started-hot",
                f"{len(self._hot_causes)} of {rounds} began on a hot device "
                f"({self._hot_causes[-1]}), so it may have been throttled. The wait before a round "
                f"is at most {limit}: cool the device, or raise --cool-limit.",
                headline=True,
            )
        elif self._waited_s:
            yield Note(
                "waited-to-cool",
                f"Waited {self._waited_s:.0f} s in all for the device to cool (at most {limit} "
                "before a round). Under steady load it may be slower: try --sustain.",
            )
        if self._unchecked_rounds:
            some = f" before {self._unchecked_rounds} of {rounds}" if self._heat_source else ""
            where = "this machine" if self.target.is_local else self.target.name
            yield Note(
                "heat-unchecked",
                f"Heat could not be checked{some}: {where} gave no temperature.",
            )

    def _notes(self) -> Iterator[Note]:
        if set(self._states.get("battery_saver", ())) - {"off"}:
            yield Note(
                "battery-saver",
                "Battery saver was on, which lowers clocks. Turn it off for full speed.",
                headline=True,
            )
        if "off" in self._states.get("screen", ()):
            yield Note(
                "screen-off",
                "The screen was off, which makes many phones lower their clocks. To keep it on, "
                "choose Stay awake in the developer options or, on battery, raise the screen "
                "timeout.",
            )
        for key, values in self._states.items():
            if len(values) > 1:
                yield Note(
                    "conditions-changed",
                    f"The device's state changed while measuring ({key.replace('_', ' ')}: "
                    f"{', then '.join(values)}), so rounds may differ for that reason.",
                )


COLLECTOR = Conditions
