"""What the hardware did: NPU jobs, counters, clocks, heat, energy and pace."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from edgeprof import units
from edgeprof.analysis.results.summary import Summary
from edgeprof.analysis.results.telemetry import Clock, Drift, NpuJobs, Pacing, Telemetry
from edgeprof.capture.telemetry import GAPS, NPU_JOBS, NPU_QUEUE
from edgeprof.views.terminal.counters import counter_value, counter_values, highest_of_each
from edgeprof.views.terminal.tables import Listing, facts, heading

ORDER = 60
_MOST_TRACKS = 5
_BRIEF_TRACKS = 2
_MOST_ROWS = 40
_MOST_EVENTS = 10
_MOST_STEPS = 4
_SHOWN_WHEN_MOVING = ("cooling.state", ".limit")
_SHOWN_ELSEWHERE = ("throttled", "npu.opp")  # The mean of a flag or an index says little.
_WORDS = {"frequency": "clock", "opp": "OPP"}
_ALL = "--json lists them all"


def sections(summary: Summary, *, details: bool = False) -> Iterator[RenderableType]:
    telemetry = summary.telemetry
    beside_runs = bool(summary.runs.counted or summary.operators)
    if telemetry:
        yield from under_load(summary)
        rows = list(_overview(summary, telemetry, beside_runs))
        if beside_runs and not (details or telemetry.pacing or telemetry.drift):
            rows = [row for row in rows if _is_notable(row[0], telemetry)]
        if rows:
            over = f"over {units.duration(telemetry.duration_us)}"
            title = f"Hardware, {over}" + (" of the whole experiment" if beside_runs else "")
            yield Group(heading(title), facts(rows))
        if telemetry.npu_jobs:
            yield _jobs(telemetry.npu_jobs)
        if not beside_runs:
            yield from _counters(summary, telemetry, details)
            yield from _clocks(telemetry.clocks)
    if not beside_runs:
        yield from _events(summary)


def recording_text(telemetry: Telemetry) -> str:
    """The main figure of a recording that has no runs."""
    length = units.duration(telemetry.duration_us)
    loads = [load for load in telemetry.loads if load.name == "npu.load"]
    if not loads:
        return f"covers {length}, and has no figure for an NPU's load"
    load = max(loads, key=lambda load: (load.track == "in flight", load.mean_percent))
    return f"shows a mean NPU load of {load.mean_percent:.1f}% ({load.track}) over {length}"


def under_load(summary: Summary, suffix: str = "") -> Iterator[RenderableType]:
    """What `--pace` and `--sustain` ask for. The `suffix` ends each title."""
    if telemetry := summary.telemetry:
        if telemetry.pacing:
            yield _pacing(telemetry.pacing, suffix)
        if telemetry.drift:
            yield _drift(telemetry.drift, suffix)


def _is_notable(label: str, telemetry: Telemetry) -> bool:
    """Beside a model's runs, the CPU is always busy and memory is always in use."""
    if label == "Throttling":
        return bool(telemetry.throttling)
    return not label.startswith(("CPU", "DRAM used", "DRAM clock", "GPU clock"))


def _overview(
    summary: Summary, telemetry: Telemetry, beside_runs: bool
) -> Iterator[tuple[str, str]]:
    if jobs := telemetry.npu_jobs:
        counts = [units.plural(jobs.count, "job")]
        counts += [f"{jobs.unfinished:,} unfinished"] if jobs.unfinished else []
        counts += [f"{jobs.failed:,} failed"] if jobs.failed else []
        yield "NPU jobs", ", ".join(counts)
    yield from _loads(telemetry)
    for memory in telemetry.memory:
        rise = units.size(memory.rise_bytes, memory.peak_bytes)
        rise = f", {rise} above the start" if memory.rise_bytes else ""
        yield _label(memory.name), f"{memory.track}: peak {units.size(memory.peak_bytes)}{rise}"
    if beside_runs:
        for clock in highest_of_each(telemetry.clocks, 3, lambda clock: clock.steps[0].value):
            yield _label(clock.name), f"{clock.track}: {_steps(clock, 2)}"
    heat = [one for one in summary.counters if (one.name, one.unit) == ("temperature", "°C")]
    if hottest := max(heat, key=lambda one: one.max, default=None):
        yield "Hottest", f"{hottest.track}: {hottest.min:.1f} to {hottest.max:.1f} °C"
    if telemetry.throttling is not None:
        said = [
            f"{one.source}: {units.percent(one.share)} of the time, first after "
            f"{one.first_us / 1e6:.1f} s"
            for one in telemetry.throttling[:_MOST_TRACKS]
        ]
        yield "Throttling", "\n".join(said) or "none seen"
    if telemetry.energy:
        yield "Energy", "\n".join(_energy(telemetry))


def _label(name: str) -> str:
    family, dot, rest = name.partition(".")
    known = dot and family in ("npu", "dram", "cpu", "gpu")
    return f"{family.upper()} {_WORDS.get(rest, rest).replace('.', ' ')}" if known else name


def _loads(telemetry: Telemetry) -> Iterator[tuple[str, str]]:
    loads = [load for load in telemetry.loads if load.name != "cpu.load" or load.track == "all"]
    for name in dict.fromkeys(load.name for load in loads):
        lines = []
        for load in sorted(loads, key=lambda load: load.track != "in flight"):
            if load.name == name:
                line = f"{load.track}: mean {load.mean_percent:.1f}%, peak {load.peak_percent:.1f}%"
                if load.during_runs_percent is not None:
                    line += f", {load.during_runs_percent:.1f}% in timed runs"
                elif name in ("npu.load", "gpu.load"):
                    line += f", busy {units.duration(load.busy_us)}"
                lines.append(line)
        yield _label(name), "\n".join(lines)


def _energy(telemetry: Telemetry) -> Iterator[str]:
    for energy in telemetry.energy[:_MOST_TRACKS]:
        joules = energy.total_j if energy.per_inference_j is None else energy.per_inference_j
        amount = units.significant(joules if joules >= 1 else joules * 1e3)
        amount += " J" if joules >= 1 else " mJ"
        what = "in all" if energy.per_inference_j is None else "an inference"
        about = "roughly " if energy.rough else ""
        yield f"{energy.track}: {about}{amount} {what}, mean {units.significant(energy.mean_w)} W"


def _jobs(jobs: NpuJobs) -> Listing:
    rows = [
        (
            process.process,
            f"{process.jobs:,}",
            *units.durations(process.queued_us, process.in_flight_us, process.engine_us),
        )
        for process in jobs.processes[:_MOST_EVENTS]
    ]
    footer = f"At least one job was in flight for {units.duration(jobs.busy_us)}."
    if jobs.engines:
        footer += " Engine time is summed over the cores."
    if len(jobs.processes) > len(rows):
        footer += f" {len(jobs.processes) - len(rows):,} more processes; {_ALL}."
    headers = ("process", ">jobs", ">queued", ">in flight", ">engine")
    return Listing("NPU time by process", headers, rows, footer)


def _counters(summary: Summary, telemetry: Telemetry, details: bool) -> Iterator[Listing]:
    """Without `details`, those that the overview has are left out."""
    told = {one.name for one in telemetry.loads} | {one.name for one in telemetry.memory}
    moving = [
        one
        for one in summary.counters
        if one.name not in _SHOWN_ELSEWHERE
        and (details or one.name not in told)
        and (one.max > one.min or not one.name.endswith(_SHOWN_WHEN_MOVING))
    ]
    most = _MOST_TRACKS if details else _BRIEF_TRACKS
    shown = highest_of_each(moving, most, lambda one: one.mean)[:_MOST_ROWS]
    rows = [
        (
            one.name,
            one.track,
            *counter_values((one.min, one.mean, one.max), one.unit, one.track),
        )
        for one in shown
    ]
    if rows:
        headers = ("counter", "track", ">min", ">mean", ">max")
        yield Listing("Counters", headers, rows, _more(len(summary.counters) - len(rows)))


def _clocks(clocks: tuple[Clock, ...]) -> Iterator[RenderableType]:
    moving = [clock for clock in clocks if len(clock.steps) > 1 or clock.name == "npu.opp"]
    if shown := highest_of_each(moving, _MOST_TRACKS, lambda clock: len(clock.steps)):
        rows = [(_label(one.name), f"{one.track}: {_steps(one, _MOST_STEPS)}") for one in shown]
        yield Group(heading("Time at each clock"), facts(rows))


def _steps(clock: Clock, most: int) -> str:
    """The commonest, fastest first."""
    commonest = sorted(clock.steps, key=lambda step: -step.share)[:most]
    point = "point " if clock.name.endswith(".opp") else ""
    shown = [step for step in clock.steps if step in commonest]
    values = counter_values([step.value for step in shown], clock.unit, clock.track)
    parts = [
        f"{step.share:.0%} at {point}{value}" for step, value in zip(shown, values, strict=True)
    ]
    if rest := [step.share for step in clock.steps if step not in commonest]:
        parts.append(f"{sum(rest):.0%} at {units.plural(len(rest), 'other')}")
    return ", ".join(parts)


def _events(summary: Summary) -> Iterator[Listing]:
    events = [event for event in summary.events if event.track not in (NPU_JOBS, NPU_QUEUE, GAPS)]
    rows = [
        (event.name, event.track, f"{event.count:,}", units.duration(event.total_us))
        for event in events[:_MOST_EVENTS]
    ]
    if rows:
        headers = ("name", "track", ">count", ">total")
        title = "Slices, with the time of those nested in them"
        yield Listing(title, headers, rows, _more(len(events) - len(rows)))


def _more(count: int) -> str | None:
    return f"{count:,} more; {_ALL}." if count else None


def _pacing(pacing: Pacing, suffix: str) -> RenderableType:
    missed = f"{pacing.missed:,} of {units.plural(pacing.frames, 'frame')}"
    if pacing.missed:
        missed += f" ({units.percent(pacing.missed / pacing.frames)})"
        missed += f", up to {pacing.longest_streak:,} in a row"
    rows = [
        ("Deadline", units.duration(pacing.deadline_us)),
        ("Missed", missed),
        ("Longest run", units.duration(pacing.worst_us, like=pacing.deadline_us)),
    ]
    if pacing.achieved_hz is not None:
        rows.append(("Achieved", f"{units.significant(pacing.achieved_hz)} Hz"))
    return Group(heading(f"Paced at {pacing.rate_hz:g} Hz{suffix}"), facts(rows))


def _drift(drift: Drift, suffix: str) -> Listing:
    rows = [
        (
            f"{window.start_us / 1e6:.1f} s",
            f"{window.runs:,}",
            units.duration(window.median_us, like=drift.windows[0].median_us),
            f"{window.change:+.1%}",
            None if window.temperature_c is None else counter_value(window.temperature_c, "°C"),
            units.metric(window.cpu_frequency_hz, "Hz"),
        )
        for window in drift.windows
    ]
    headers = (">from", ">runs", ">median", ">change", ">hottest", ">CPU clock")
    return Listing(f"Under sustained load{suffix}", headers, rows)
