"""The answer, first: how long it took or what changed, and then what ran where."""

from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType

from edgeprof import units
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.judgements import Doubt, cautions, doubts_on
from edgeprof.analysis.results.summary import Generation, Realtime, Summary
from edgeprof.capture import Note
from edgeprof.capture.samples import short_name
from edgeprof.views.terminal.sections.generation import clip_shares_text, first_token_text
from edgeprof.views.terminal.sections.memory import peak_text
from edgeprof.views.terminal.sections.process import process_rows
from edgeprof.views.terminal.sections.telemetry import recording_text
from edgeprof.views.terminal.sections.work import work_text
from edgeprof.views.terminal.tables import bulleted, command_line, facts, indented, plain

ORDER = 10
_MOST_OUTPUTS = 6
_SHORT_SHAPES = 76  # Longer ones wait for the details.
_VERDICT_STYLES = {
    "faster": "bold green",
    "slower": "bold red",
    "same": "bold",
    "invalid": "bold red",
}
_SOURCES = {"profiled": "with the profiler on", "stated": "as the tool states it"}
# Every variant tends to get these, with slightly different figures.
_ALIKE_NOTES = ("busy-device", "heavy-profiler", "inconclusive")


def sections(summary: Summary, *, details: bool = False) -> Iterator[RenderableType]:
    rows = [
        *_own_unit_rows(summary),
        *_run_rows(summary, details),
        *_process_rows(summary, details),
    ]
    is_sure = summary.basis == "measured" and not doubts_on("time", summary.doubts)
    yield Group(
        plain(answer(summary), "bold" if is_sure else "bold yellow"),
        *(indented(line, "dim") for line in _context(summary, details)),
        *doubt_lines(summary),
        *caution_lines(cautions(summary.notes, summary.doubts), details=details),
        *([facts(rows)] if rows else []),
    )


def answer(summary: Summary) -> str:
    """One sentence with the main figure, or only the name where there is none."""
    name, model = summary.label, summary.model
    if model and model.name.rpartition(".")[0] == name:
        name = model.name
    elif model and model.name.rpartition(".")[0] not in name:
        name = f"{model.name} ({name})"
    if not (figure := _main_figure(summary)):
        if summary.work:
            return f"{name} {work_text(summary.work)}."
        if hottest := next((each for each in summary.functions if not each.waiting), None):
            share = f"{units.percent(hottest.share)} of the samples"
            return f"In {name}, the hottest function is {short_name(hottest.name)}, with {share}."
        return f"{name} {recording_text(summary.telemetry)}." if summary.telemetry else name
    if summary.basis != "measured":
        return f"{summary.basis.capitalize()}, not measured on the hardware: {name} {figure}."
    if doubts_on("time", summary.doubts):
        return f"In doubt: {name} {figure}."
    return f"{name} {figure}."


def _main_figure(summary: Summary) -> str | None:
    latency, generation = summary.latency, summary.generation
    if summary.realtime:
        return _against_real_time(summary.realtime)
    if generation and generation.decode:
        return _token_rates(generation)
    if latency.median_us is not None or latency.mean_us is not None:
        centre_us = latency.mean_us if latency.median_us is None else latency.median_us
        about = [
            "mean" if latency.median_us is None else "median",
            _SOURCES.get(latency.source or ""),
            units.time_interval(latency.low_us, latency.high_us, centre_us),
        ]
        return f"takes {units.duration(centre_us)} a run ({', '.join(filter(None, about))})"
    if summary.total:
        return f"takes {units.cost(summary.total, summary.unit)} a run (the sum of its operators)"
    return None


def _against_real_time(realtime: Realtime) -> str:
    factor, low, high = realtime.factor, realtime.low, realtime.high
    text = f"real-time factor {units.significant(factor)}"
    if low and high:
        text += f", 95% interval {units.significant(low)} to {units.significant(high)}"
    if not factor or (low and high and low <= 1 <= high):
        return f"may or may not keep up with real time ({text})"
    speed = f"{units.significant(max(factor, 1 / factor))}× {'faster' if factor < 1 else 'slower'}"
    return f"is {speed} than real time ({text})"


def _token_rates(generation: Generation) -> str:
    rates = dict.fromkeys((generation.decode[0], generation.decode[-1]))
    text = "generates " + " and ".join(
        f"{units.significant(rate.tokens_per_s)} tokens/s at depth {rate.depth:,}" for rate in rates
    )
    if generation.ttft_us:
        text += f". Its first token takes {units.duration(generation.ttft_us)}"
    return text


def _context(summary: Summary, details: bool) -> Iterator[str]:
    device, runtime = summary.device, summary.runtime
    parts = [
        summary.basis,
        " ".join(filter(None, (runtime.name, runtime.version))) if runtime else summary.format,
        runtime and runtime.threads and units.plural(runtime.threads, "thread"),
        summary.attributes.get("cpus") and f"pinned to CPU {summary.attributes['cpus']}",
        device and f"{device.target} ({device.soc or device.name or device.architecture})",
        summary.attributes.get("command"),
    ]
    yield " · ".join(str(part) for part in parts if part)
    both = " → ".join(filter(None, (summary.input_shapes, _outputs_text(summary))))
    if not details and len(both) > _SHORT_SHAPES:
        both = summary.input_shapes or ""
    if both and (details or (len(both) <= _SHORT_SHAPES and not summary.generation)):
        yield both


def _outputs_text(summary: Summary) -> str:
    listed = summary.folded_outputs()
    more = len(listed) - _MOST_OUTPUTS
    return ", ".join(listed[:_MOST_OUTPUTS]) + (f", and {more} more" if more > 0 else "")


def doubt_lines(result: Summary | Comparison) -> Iterator[RenderableType]:
    return listed_doubts(result.doubts)


def listed_doubts(doubts: Iterable[Doubt]) -> Iterator[RenderableType]:
    for doubt in doubts:
        yield bulleted(plain("Doubt:", "bold red"), plain(doubt.message, "red"))
        if doubt.command:
            yield command_line(doubt.command, indent=4)


def caution_lines(notes: Iterable[Note], *, details: bool) -> Iterator[RenderableType]:
    groups: dict[object, list[Note]] = {}
    for note in dict.fromkeys(notes):
        is_alike = note.code in _ALIKE_NOTES and not details
        groups.setdefault(note.code if is_alike else note, []).append(note)
    for note, *others in groups.values():
        more = f" (Likewise for {units.plural(len(others), 'other variant')}.)" if others else ""
        yield bulleted(plain("!", "yellow"), plain(note.message + more, "yellow"))
        if note.command:
            yield command_line(note.command, indent=4)


def _own_unit_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    generation, latency = summary.generation, summary.latency
    if realtime := summary.realtime:
        text = f"{units.significant(realtime.sound_s)} s"
        if generation and realtime.decoding_steps:
            text += f" with {units.plural(realtime.decoding_steps, 'token')} of text"
            text += " (assumed; --input CLIP.wav counts them)" * realtime.steps_assumed
            text += f". Of the time to process it: {clip_shares_text(generation)}"
        yield "Sound", text
        if latency.median_us and not generation:
            interval = units.time_interval(latency.low_us, latency.high_us, latency.median_us)
            about = ", ".join(filter(None, ("median", interval)))
            yield "Latency", f"{units.duration(latency.median_us)} a run ({about})"
    if generation and generation.ttft_us:
        yield "First token", first_token_text(generation)


def _run_rows(summary: Summary, details: bool) -> Iterator[tuple[str, str]]:
    latency, runs, generation = summary.latency, summary.runs, summary.generation
    centre_us = latency.mean_us if latency.median_us is None else latency.median_us
    if centre_us is None or (generation and not details):
        return
    spread = {
        "median": generation and latency.median_us,
        "fastest": latency.min_us,
        "mean": details and latency.median_us and latency.mean_us,
        "p90": latency.p90_us,
        "p99": details and latency.p99_us,
        "slowest": latency.max_us,
    }
    parts = [f"{name} {units.duration(us, centre_us)}" for name, us in spread.items() if us]
    if runs.counted:
        text = f"{runs.counted:,}"
        if generation and generation.decode:
            text += f" decoding steps at depth {generation.decode[0].depth:,}"
        text += f" in {units.plural(runs.rounds, 'round')}" if runs.rounds else ""
        text += f", after {units.plural(runs.warmup, 'warm-up run')}" if runs.warmup else ""
        if details and latency.source != "stated" and latency.p99_us is None and runs.counted > 1:
            text += f"; too few for {'p90 and ' if latency.p90_us is None else ''}p99"
        yield "Runs", text
    if parts and runs.counted != 1:
        yield "Spread", ", ".join(parts)


def _process_rows(summary: Summary, details: bool) -> Iterator[tuple[str, str]]:
    call_ns = summary.runtime.python_call_ns if summary.runtime else None
    if call_ns is not None:
        yield "Python", f"adds about {units.duration(call_ns / 1000)} to each run"
    start = {"loading takes": summary.load_us, "the first run takes": summary.first_run_us}
    if known := {what: us for what, us in start.items() if us is not None}:
        texts = zip(known, units.durations(*known.values()), strict=True)
        yield "Start-up", ", and ".join(map(" ".join, texts))
    if summary.peak_memory_bytes is not None:
        text = f"{units.size(summary.peak_memory_bytes)} for the whole process"
        if summary.memory and summary.memory.peak_phase:
            text = peak_text(summary.memory)
        if call_ns is not None:
            text += " (less what Python itself takes)"
        elif summary.runtime and summary.runtime.details.get("process") == "Python":
            text += " (Python included)"
        yield "Peak memory", text
    if details and (overhead := summary.profiler_overhead):
        text = f"adds {overhead.share:.1%} to a profiled run"
        if overhead.share < 0:  # It cannot make a run quicker.
            text = "its overhead is lost in the noise"
        if overhead.low is not None and overhead.high is not None:
            text += f" ({overhead.low:+.0%} to {overhead.high:+.0%})"
        if overhead.per_operator_us is not None:
            text += f", or {units.duration(overhead.per_operator_us)} for each operator"
        yield "Profiler", text


def verdict_line(comparison: Comparison) -> RenderableType:
    broken = comparison.outputs and comparison.outputs.proof
    style = "bold red" if broken else _VERDICT_STYLES.get(comparison.verdict, "bold yellow")
    return plain(comparison.headline, style)


def verdict_block(comparison: Comparison, *, details: bool) -> list[RenderableType]:
    """The verdict, with all that qualifies it."""
    return [
        verdict_line(comparison),
        *doubt_lines(comparison),
        *caution_lines(cautions(comparison.notes, comparison.doubts), details=details),
    ]


def comparison_sections(
    comparison: Comparison, *, details: bool = False
) -> Iterator[RenderableType]:
    rows = []
    before, after = comparison.latency_us.baseline, comparison.latency_us.candidate
    if before is not None and after is not None and not comparison.generation:
        rows.append(("Latency", " → ".join(units.durations(before, after))))
    rows += process_rows(comparison, details=details)
    rows += difference_rows(comparison, details=details)
    yield Group(*verdict_block(comparison, details=details), *([facts(rows)] if rows else []))


def difference_rows(
    comparison: Comparison, *, details: bool, known: Iterable[str] = ()
) -> Iterator[tuple[str, str]]:
    """Without `details`, only those that are not `known` and that the labels do not tell."""
    told = {*known, *(f"setting {part.partition('=')[0]}" for part in comparison.candidate.split())}
    rows = (row for row in comparison.differences if details or row.what not in told)
    for position, row in enumerate(rows):
        sides = f"{row.baseline or units.UNKNOWN} → {row.candidate or units.UNKNOWN}"
        yield "" if position else "Differences", f"{row.what}: {sides}"
