"""Whether other programs or virtual machines took the CPU from the model while it was timed."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from edgeprof.capture import Note
from edgeprof.targets.base import Target
from edgeprof.targets.process import MissingProgramError

_WORTH_SAYING = 0.1
_SHORTEST_NS = 50_000_000  # Any program waits a little while it starts.
_FEWEST_TICKS = 50  # Of 10 ms. With fewer, one stolen moment would seem a large share.
# Prints the account of each thread of process $1 and of its descendants, ever more rarely.
# Those have higher numbers, which spares it reading the state of every other process.
_POLL = """
exec 2>/dev/null; family=" $1 "; pause=0.02
while [ -d "/proc/$1" ]; do
    sleep "$pause" || exit
    case $pause in 0.02) pause=0.05 ;; 0.05) pause=0.1 ;; 0.1) pause=0.2 ;; *) pause=0.5 ;; esac
    for folder in /proc/[0-9]*; do
        pid=${folder#/proc/}
        [ "$pid" -gt "$1" ] || continue
        case $family in *" $pid "*) continue ;; esac
        read -r stat <"$folder/stat" || continue
        stat=${stat##*) ? }
        case $family in *" ${stat%% *} "*) family="$family$pid " ;; esac
    done
    for pid in $family; do
        for thread in /proc/"$pid"/task/*; do
            read -r running waiting rest <"$thread/schedstat" && echo "$thread $running $waiting"
        done
    done
done
"""


@dataclass
class Contention:
    """From the scheduler's account of the model's threads, on Linux and Android."""

    running_ns: int = 0
    waiting_ns: int = 0  # Ready to run, but with no CPU free.
    program_ns: int = 0  # How long watched programs lasted. One may sleep while an NPU works.
    # Of the whole machine, since a virtual machine's scheduler cannot tell whose time was stolen.
    wanted_ticks: int = 0
    stolen_ticks: int = 0

    @contextmanager
    def watching(self, target: Target, pid: int) -> Iterator[None]:
        """Around the timed runs of a live process, whose main thread runs the model."""
        with self._counting_stolen_time(target):
            before = _schedstat(target, pid)
            yield
            if before and (after := _schedstat(target, pid)):
                self.running_ns += after[0] - before[0]
                self.waiting_ns += after[1] - before[1]

    @contextmanager
    def watching_program(self, target: Target, pid: int) -> Iterator[None]:
        """Around a whole program. Its account ends with it, so it is read while it runs."""
        if target.device.os not in ("linux", "android"):
            yield
            return
        with self._counting_stolen_time(target), ExitStack() as stack:
            try:
                poller = stack.enter_context(target.start(["sh", "-c", _POLL, "sh", str(pid)]))
            except MissingProgramError:
                poller = None
            started_ns = time.monotonic_ns()
            yield
            self.program_ns += time.monotonic_ns() - started_ns
            if poller:
                poller.kill()
                lines = re.findall(rb"^(\S+) (\d+) (\d+)$", poller.read_to_end(10), re.MULTILINE)
                for running, waiting in {thread: counts for thread, *counts in lines}.values():
                    self.running_ns += int(running)
                    self.waiting_ns += int(waiting)

    @contextmanager
    def _counting_stolen_time(self, target: Target) -> Iterator[None]:
        ticks_before = _wanted_and_stolen_ticks(target)
        yield
        if ticks_before and (ticks := _wanted_and_stolen_ticks(target)):
            self.wanted_ticks += ticks[0] - ticks_before[0]
            self.stolen_ticks += ticks[1] - ticks_before[1]

    def notes(self, *, one_thread: bool = False) -> Iterator[Note]:
        share = self.waiting_ns / max(
            self.running_ns + self.waiting_ns, self.program_ns, _SHORTEST_NS
        )
        if share >= _WORTH_SAYING:
            advice = "Stop other programs" + ("." if one_thread else ", or use fewer threads.")
            yield Note(
                "busy-device",
                f"The model spent about {round(share, 1):.0%} of its time waiting for a free CPU, "
                f"so its times are too high and uneven. {advice}",
                headline=True,
                condition="busy",
            )
        elif (stolen := self.stolen_ticks / max(self.wanted_ticks, _FEWEST_TICKS)) >= _WORTH_SAYING:
            yield Note(
                "busy-device",
                f"This virtual machine's host took away about {round(stolen, 1):.0%} of the CPU "
                "time, so the times are too high and uneven. Try later, or on a dedicated "
                "machine.",
                headline=True,
                condition="busy",
            )


def _wanted_and_stolen_ticks(target: Target) -> tuple[int, int] | None:
    fields = (target.read_text("/proc/stat") or "").partition("\n")[0].split()[1:9]
    if len(fields) < 8 or not all(map(str.isdecimal, fields)):
        return None
    user, nice, system, _idle, _io_wait, hard_irq, soft_irq, stolen = map(int, fields)
    return user + nice + system + hard_irq + soft_irq + stolen, stolen


def _schedstat(target: Target, pid: int) -> list[int] | None:
    fields = (target.read_text(f"/proc/{pid}/schedstat") or "").split()[:2]
    return list(map(int, fields)) if len(fields) == 2 and all(map(str.isdecimal, fields)) else None
