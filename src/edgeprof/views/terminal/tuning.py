"""What to ship, the evidence, and the candidates that it beat."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding

from edgeprof import units
from edgeprof.analysis.compare.speedup import speed_text
from edgeprof.analysis.results.tuning import Choice, Trial, Tuning
from edgeprof.views.terminal.tables import Listing, command_line, facts, heading, plain

_MOST_CANDIDATES = 6
_STYLES = {"confirmed": "bold green", "nothing-better": "bold", "outside-limits": "bold red"}
_LANGUAGES = {"python": "Python", "c": "C"}


def tuning_sections(tuning: Tuning, *, details: bool = False) -> Iterator[RenderableType]:
    yield plain(tuning.headline, _STYLES.get(tuning.result, "bold yellow"))
    choice = tuning.winner or tuning.nearest
    if rows := [*(_evidence(tuning, choice) if choice else ()), *_limits(tuning)]:
        yield facts(rows)
    headers, table = candidate_table(tuning)
    more = 0 if details else max(len(table) - _MOST_CANDIDATES, 0)
    footer = f"and {more} more. The report says why each lost. " * bool(more)
    yield Listing(None, headers, table[: len(table) - more], footer + table_caveat(tuning))
    if details:
        losers = (each for each in tuning.candidates if each.outcome not in ("start", "winner"))
        reasons = (Padding.indent(plain(f"{each.label}: {each.reason}"), 2) for each in losers)
        yield Group(heading("Why each lost"), *reasons)
    if tuning.remarks:
        yield plain(" ".join(tuning.remarks))
    for language, code in choice.code.items() if choice else ():
        lines = (command_line(line, indent=2) for line in code.splitlines())
        yield Group(heading(f"In {_LANGUAGES[language]}"), *lines)
    if tuning.command:
        title = "To repeat the proof" if tuning.winner else "To measure it again"
        yield Group(heading(title), command_line(tuning.command, indent=2))


def _evidence(tuning: Tuning, choice: Choice) -> Iterator[tuple[str, str]]:
    yield "Model", choice.model
    yield "Settings", " ".join(f"{k}={v}" for k, v in choice.settings.items()) or "the defaults"
    if not (comparison := tuning.comparison):
        return
    before, after = comparison.latency_us.baseline, comparison.latency_us.candidate
    if comparison.generation:
        for stage in comparison.generation.stages:
            first, second = stage.texts()
            yield "Speed", f"{second} in place of {first}, for {stage.name}"
    elif before and after:
        yield "Latency", " in place of ".join(units.durations(after, before))
    if memory := comparison.memory:
        yield "Memory", " in place of ".join(units.sizes(memory.candidate, memory.baseline))
    if outputs := comparison.outputs:
        yield "Outputs", f"{outputs.message}, {outputs.evidence}"


def _limits(tuning: Tuning) -> Iterator[tuple[str, str]]:
    return (("Limit", limit.message) for limit in tuning.limits)


def table_caveat(tuning: Tuning) -> str:
    is_marked = any(_is_flattered(each, tuning) for each in tuning.candidates)
    marked = " A * marks answers on the samples that the search itself used." * is_marked
    return f"Figures from the short rounds of the search are rough.{marked}"


def candidate_table(tuning: Tuning) -> tuple[Sequence[str], list[Sequence[object]]]:
    """The headers and the rows."""
    trials, stem = tuning.candidates, tuning.winner and f"{tuning.winner.label}, "
    times = units.durations(*(each.latency_us for each in trials))
    peaks = units.sizes(*(each.memory_bytes for each in trials))
    return ("candidate", ">latency", ">speed", ">memory", ">answers", "outcome"), [
        (
            f"the winner, {each.label.removeprefix(stem)}"
            if stem and each.label.startswith(stem)
            else each.label,
            time,
            "" if each.outcome == "start" else each.speedup and speed_text(each.speedup),
            peak,
            _agreement(each, tuning),
            each.outcome.replace("-", " "),
        )
        for each, time, peak in zip(trials, times, peaks, strict=True)
    ]


def _agreement(trial: Trial, tuning: Tuning) -> str | None:
    if trial.same_answers:
        return "same"
    value = getattr(trial, by := tuning.agreement_by)
    if value is None:
        return None
    pattern = {"top1_percent": "{:.1f}%", "sqnr_db": "{:.1f} dB", "kl": "KL {:.3g}"}[by]
    return pattern.format(value) + "*" * _is_flattered(trial, tuning)


def _is_flattered(trial: Trial, tuning: Tuning) -> bool:
    has_figure = bool(tuning.floors) and getattr(trial, tuning.agreement_by) is not None
    return has_figure and not (trial.same_answers or trial.held_out)
