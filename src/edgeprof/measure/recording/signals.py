"""Tells where each signal comes from on a device or why it is missing, and lists likely sources."""

import re
from collections import defaultdict
from collections.abc import Iterator

from edgeprof.analysis.results.telemetry import Signal, Survey
from edgeprof.capture import Note
from edgeprof.measure.recording.device_files import DeviceFiles
from edgeprof.measure.recording.plan import TRACEFS, Plan, Request, detect, read_once
from edgeprof.targets.base import Target

MAIN_SIGNALS = (
    *("npu.load", "npu.jobs", "npu.frequency", "npu.memory"),
    *("dram.used", "dram.frequency", "dram.bandwidth"),
    *("cpu.load", "cpu.frequency", "gpu.load", "gpu.frequency"),
    *("temperature", "throttled", "power"),
)
_UNUSABLE = "gives no usable value at present"
_NO_NODE = (
    "edgeprof knows no source here. `edgeprof devices --survey` lists files that you could name "
    "with --probes"
)
_LIKELY = re.compile(
    r"(?<![a-z])(?:rk)?(?:npu|apu|tpu|dla|nna|vip|emi|dmc|ddr|emc|cdsp)"
    r"|npu|mdla|mvpu|mdw|neuron|dram|dvfs|bwmon|galcore|ethos|accel|fastrpc|perf_tracker|devfreq",
    re.IGNORECASE,
)
_UNLIKELY = re.compile(
    r"/(?:subsystem|driver|module|of_node|device)(?:/|$)|/power/|/uevent$|supplier:"
)
_SURVEYED = (
    *("/sys/class", "/sys/class/misc", "/sys/kernel", "/sys/kernel/thermal", "/sys/kernel/debug"),
    *("/sys/kernel/debug/clk", "/sys/bus/platform/drivers", "/sys/bus/platform/devices"),
    *("/sys/bus/event_source/devices", "/proc"),
)


def find_signals(target: Target, request: Request) -> tuple[Signal, ...]:
    files = DeviceFiles(target, request.sysroot)
    plan = detect(files, request)
    read_once(plan, files, may_ask=False)
    return signals_of(plan)


def signals_of(plan: Plan) -> tuple[Signal, ...]:
    sources: dict[str, list[str]] = defaultdict(list)
    unusable: dict[str, str] = {}
    for polled in plan.polled:
        for name in polled.node.signals:
            if not polled.works:
                unusable.setdefault(name, f"{polled.source.path} {_UNUSABLE}")
            elif name not in polled.source.omit:
                sources[name].append(polled.source.path)
    for read, polled in plan.one_time_reads:
        for name in read.signals if read.fact in polled.source.facts else ():
            sources[name].append(polled.source.path)
    for group in plan.tracepoints:
        for name in group.signals:
            sources[name].append(f"tracepoint {group.events[0]}")
    obstructed = [name for obstacle in plan.obstacles for name in obstacle.signals]
    return tuple(
        Signal(name, tuple(sources[name]), None)
        if sources.get(name)
        else Signal(name, (), _reason(plan, name) or unusable.get(name, _NO_NODE))
        for name in dict.fromkeys([*MAIN_SIGNALS, *sources, *obstructed, *unusable])
    )


def _reason(plan: Plan, name: str) -> str | None:
    fitting = [one for one in plan.obstacles if name in one.signals or not one.signals]
    return min(fitting, key=lambda one: not one.certain).reason if fitting else None


def missing_notes(plan: Plan, *, all_signals: bool) -> Iterator[Note]:
    """Says why signals are missing: without `all_signals`, only those that the device has."""
    reasons: dict[str, list[str]] = defaultdict(list)
    for signal in signals_of(plan):
        if signal.missing and signal.missing.endswith(_UNUSABLE):
            continue  # It may yet give some. If it does not, the recording itself shows that.
        if signal.missing and (all_signals or signal.missing != _NO_NODE):
            reasons[signal.missing].append(signal.name)
    for reason, names in reasons.items():
        what = "telemetry" if len(names) == len(MAIN_SIGNALS) else ", ".join(names)
        yield Note("signal-missing", f"No {what}: {reason}.")
    for one in plan.obstacles:
        if one.asked_for and one.reason not in reasons:
            yield Note("source-silent", f"Left out a source of {one.signals[0]}: {one.reason}.")


def survey(target: Target, sysroot: str | None) -> Survey:
    """Lists nodes and tracepoints whose names suggest an NPU or DRAM, for a user's probe file.

    It reads none of them, since that can wake, reset or hang the hardware.
    """
    if target.device.os not in ("linux", "android") and not sysroot:
        return Survey((), ())
    files = DeviceFiles(target, sysroot)
    events = [f"{tracefs}/events/*/*/enable" for tracefs in TRACEFS]
    found = files.find([*(f"{folder}/*" for folder in _SURVEYED), *events])
    tops = [
        one.path
        for folder in _SURVEYED
        for one in found[f"{folder}/*"]
        if _LIKELY.search(one.path.rpartition("/")[2].replace("input", ""))
    ]
    below = files.find(f"{top}{depth}" for top in tops for depth in ("/*", "/*/*", "/*/*/*"))
    paths = {*tops, *(one.path for group in below.values() for one in group)}
    folders = {path.rpartition("/")[0] for path in paths}
    names = {"/".join(one.path.split("/")[-3:-1]) for pattern in events for one in found[pattern]}
    return Survey(
        nodes=tuple(sorted(path for path in paths - folders if not _UNLIKELY.search(path))),
        tracepoints=tuple(
            sorted(name for name in names if _LIKELY.search(name.replace("input", "")))
        ),
    )
