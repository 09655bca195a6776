"""The results of one command that measured several variants."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace
from rich.console import Group, RenderableType

from edgeprof import units
from edgeprof.analysis.compare.process import trade
from edgeprof.analysis.compare.speedup import remarks_of, verdict_cells
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.judgements import Doubt, cautions
from edgeprof.analysis.results.summary import Generation, Summary
from edgeprof.capture import Note
from edgeprof.views.terminal.render import sections
from edgeprof.views.terminal.sections import (
    findings,
    gate,
    generation,
    headline,
    layer_errors,
    operators,
    outputs,
    process,
    sampling,
    telemetry,
)
from edgeprof.views.terminal.tables import Listing, bulleted, facts, plain

_Said = TypeVar("_Said", Doubt, Note)
_IN_OVERVIEW = ("model", "format")


def experiment_sections(
    summaries: Sequence[Summary], comparisons: Sequence[Comparison], *, details: bool = False
) -> Iterator[RenderableType]:
    compared = {label for each in comparisons for label in (each.baseline, each.candidate)}
    variants = [summary for summary in summaries if summary.label in compared]
    if len(comparisons) == 1:
        yield from _pair(variants, comparisons[0], details)
    elif comparisons:
        for baseline in dict.fromkeys(each.baseline for each in comparisons):
            sweep = [each for each in comparisons if each.baseline == baseline]
            labels = {baseline, *(each.candidate for each in sweep)}
            yield from _sweep([one for one in variants if one.label in labels], sweep, details)
    for summary in variants:
        yield from telemetry.under_load(summary, f" ({summary.label})")
    yield from _findings(variants, comparisons if len(comparisons) > 1 else (), details)
    for summary in summaries:
        if summary.label not in compared:
            yield from sections(summary, details=details)
    gates = [part for one in variants for part in gate.sections(one, label=f"{one.label}: ")]
    for each in comparisons:
        gates += gate.sections(each, label=f"{each.candidate}: " * (len(comparisons) > 1))
    if gates:
        yield Group(*gates)


def _pair(
    variants: Sequence[Summary], comparison: Comparison, details: bool
) -> Iterator[RenderableType]:
    yield Group(*headline.verdict_block(comparison, details=details))
    rows = [
        *(process.process_rows(comparison, details=True) if details else ()),
        *headline.difference_rows(comparison, details=details, known=_IN_OVERVIEW),
    ]
    stages = list(generation.comparison_sections(comparison))
    yield from stages
    yield Group(
        _overview(variants, details, has_stages=bool(stages)), *([facts(rows)] if rows else [])
    )
    yield from sections(comparison, details=details, without=(headline, generation, gate))


def _sweep(
    variants: Sequence[Summary], sweep: Sequence[Comparison], details: bool
) -> Iterator[RenderableType]:
    """A table has the verdicts. Every table of each comparison would bury them."""
    if best := sweep[0].best:
        yield plain(best.message, "bold")
    yield Group(_verdicts(variants, sweep), *_qualifications(sweep, details))
    if details:
        yield _overview(variants, details, has_stages=all(each.generation for each in sweep))
    for each in sweep:
        tables = [*generation.comparison_sections(each), *operators.shape_changes(each)]
        if details or outputs.have_changed(each):
            tables += outputs.comparison_sections(each, details=details, most_rows=3)
        tables += layer_errors.comparison_sections(each, most_rows=3)
        tables += sampling.comparison_sections(each, details=details)
        if details:
            tables += findings.comparison_sections(each, details=True)
        if tables:
            yield Group(plain(f"{each.candidate} against {each.baseline}", "bold"), *tables)


def _verdicts(variants: Sequence[Summary], sweep: Sequence[Comparison]) -> Listing:
    against = {each.candidate: each for each in sweep}
    own = [against.get(summary.label) for summary in variants]
    cells = [verdict_cells(x.speedup, x.verdict) if x else ("baseline", "") for x in own]
    columns = {
        "variant": [each.label for each in variants],
        **_speed_column(variants),
        ">speed": [speed for speed, _ in cells],
        ">interval": [interval for _, interval in cells],
        ">memory": units.sizes(*(each.peak_memory_bytes for each in variants)),
        ">outputs": [outputs.word(each.outputs) if each and each.outputs else "" for each in own],
    }
    shown = {name: column for name, column in columns.items() if set(column) - {"", units.UNKNOWN}}
    return Listing(None, list(shown), zip(*shown.values(), strict=True), _about(variants))


def _speed_column(variants: Sequence[Summary]) -> dict[str, list[str]]:
    latencies = [each.latency for each in variants]
    centre = ">median" if all(each.median_us for each in latencies) else ">latency"
    if all(each.generation and each.generation.decode for each in variants):
        centre = ">a token"
    return {centre: units.durations(*(each.median_us or each.mean_us for each in latencies))}


def _qualifications(sweep: Sequence[Comparison], details: bool) -> Iterator[RenderableType]:
    """What the table cannot hold."""
    doubts = [each.doubts for each in sweep]
    notes = [cautions(each.notes, each.doubts) for each in sweep]
    yield from headline.listed_doubts(_said_once(sweep, doubts))
    for each in sweep:
        # The table has the memory.
        if remarks := " ".join(remarks_of(each).replace(next(trade(each), ""), "").split()):
            yield bulleted(plain("·"), plain(f"{each.candidate}: {remarks}"))
    yield from headline.caution_lines(_said_once(sweep, notes), details=details)


def _said_once(sweep: Sequence[Comparison], lists: Sequence[Sequence[_Said]]) -> list[_Said]:
    """What only some comparisons have gets their candidate's label."""
    said = (
        one
        if all(one in others for others in lists)
        else replace(one, message=_labelled(each, one.message))
        for each, own in zip(sweep, lists, strict=True)
        for one in own
    )
    return list(dict.fromkeys(said))


def _labelled(comparison: Comparison, message: str) -> str:
    has_label = message.startswith((f"{comparison.baseline}: ", f"{comparison.candidate}: "))
    return message if has_label else f"{comparison.candidate}: {message}"


def _findings(
    variants: Sequence[Summary], sweep: Sequence[Comparison], details: bool
) -> Iterator[RenderableType]:
    """What every variant has, word for word, is said once."""
    if not variants:
        return
    said = [{(each.message, each.saving) for each in summary.findings} for summary in variants]
    common = set.intersection(*said)
    shared = [each for each in variants[0].findings if (each.message, each.saving) in common]
    groups = [("every variant", shared, variants[0].unit)]
    for summary in variants:
        own = [each for each in summary.findings if (each.message, each.saving) not in common]
        groups.append((summary.label, own, summary.unit))
    if details:
        for subject, found, unit in groups:
            yield from findings.listed(f"Findings for {subject}", found, unit, details=True)
    else:
        yield from findings.in_brief(
            [(each.candidate, each.findings) for each in sweep]
            + [(subject, found) for subject, found, _ in groups]
        )


def _overview(summaries: Sequence[Summary], details: bool, *, has_stages: bool) -> Listing:
    columns = {"variant": [each.label for each in summaries]}
    latencies = [each.latency for each in summaries]
    times_us = {">load": [each.load_us for each in summaries]}
    if not has_stages:
        centre = ">median" if all(each.median_us for each in latencies) else ">latency"
        times_us = {
            centre: [each.median_us or each.mean_us for each in latencies],
            ">p90": [each.p90_us for each in latencies],
            ">first run": [each.first_run_us for each in summaries],
            **times_us,
        }
    else:
        columns |= _token_columns([each.generation for each in summaries if each.generation])
    texts = iter(units.durations(*(us for column in times_us.values() for us in column)))
    columns |= {name: [next(texts) for _ in column] for name, column in times_us.items()}
    columns[">peak memory"] = units.sizes(*(each.peak_memory_bytes for each in summaries))
    columns[">real-time factor"] = [_figure(each.realtime_factor) for each in summaries]
    cpus = [each.attributes.get("cpus") for each in summaries]
    if len(set(cpus)) > 1 and details:
        columns[">CPUs"] = [own or "any" for own in cpus]
    shown = {name: column for name, column in columns.items() if set(column) != {units.UNKNOWN}}
    return Listing(None, list(shown), zip(*shown.values(), strict=True), _about(summaries, details))


def _about(summaries: Sequence[Summary], details: bool = False) -> str:
    """What ran where. A model that the labels name is not named again."""
    first = summaries[0]
    devices = {each.device.target: each.device.soc for each in summaries if each.device}
    runtimes = (each.runtime for each in summaries if each.runtime)
    models = {each.model.name for each in summaries if each.model}
    cpus = {each.attributes.get("cpus") for each in summaries}
    cpus = cpus if details or "cpus" in first.settings else set()
    about: Iterable[str] = (
        *(each.basis for each in summaries),
        *(models if len(models) == 1 and all("=" in each.label for each in summaries) else ()),
        *(" ".join(filter(None, (each.name, each.version))) for each in runtimes),
        *(f"{target} ({soc})" if soc else target for target, soc in devices.items()),
        *([units.plural(first.runs.rounds, "round")] if first.runs.rounds else []),
        *(f"pinned to CPU {pinned}" for pinned in cpus if pinned and len(cpus) == 1),
    )
    return " · ".join(dict.fromkeys(about))


def _token_columns(generations: Sequence[Generation]) -> dict[str, list[str]]:
    """The table of stages has the first token and the decoding rates."""
    firsts = [each.decode[0] if each.decode else None for each in generations]
    return {
        ">prefill tokens/s": [_figure(each.prefill_tokens_per_s) for each in generations],
        ">cache": [each.cache or units.UNKNOWN for each in generations],
        ">J/token": [_figure(rate.joules_per_token if rate else None) for rate in firsts],
    }


def _figure(value: float | None) -> str:
    return units.UNKNOWN if value is None else units.significant(value)
