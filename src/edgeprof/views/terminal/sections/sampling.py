"""Hot functions, instruction sets and hardware counters."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Group, RenderableType

from edgeprof import units
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.sampling import (
    LEAST_TYPE_SAMPLES,
    CounterChange,
    FunctionChange,
    FunctionShare,
    IsaChange,
    IsaShare,
    SampleGroup,
    Sampling,
    SamplingChange,
)
from edgeprof.analysis.results.summary import Summary
from edgeprof.capture.samples import KERNEL, isa_title, short_name
from edgeprof.views.terminal.sections.operators import layer_name
from edgeprof.views.terminal.tables import Listing, facts, heading

ORDER = 50

_SIDES = (">baseline", ">candidate")
_FUNCTION_ROWS = 12
_LAYER_ROWS = 8
_TYPE_ROWS = 5
_LEAST_SHOWN_SHARE = 0.005


def sections(summary: Summary, *, details: bool = False) -> Iterator[RenderableType]:
    sampling = summary.sampling
    if sampling is None:
        return
    if summary.functions:
        yield _functions(summary.functions, sampling, _most(_FUNCTION_ROWS, details))
    if sampling.isas and (sampling.isas[0].isa or sampling.isa_source == "code"):
        yield _instruction_sets(sampling)
    if sampling.layers:
        yield _layers(sampling.layers[: _most(_LAYER_ROWS, details)], summary)
    if sampling.counters:
        yield _counters(sampling)


def comparison_sections(
    comparison: Comparison, *, details: bool = False
) -> Iterator[RenderableType]:
    change = comparison.sampling
    if change is None:
        return
    if change.functions:
        yield _function_changes(change, _most(_FUNCTION_ROWS, details))
    if change.isas and (change.isas[0].isa or change.types):
        yield _isa_changes(change)
    if change.counters:
        yield _counter_changes(change.counters)


def _most(rows: int, details: bool) -> int:
    return rows if details else rows // 2


def _kind(function: FunctionShare | FunctionChange) -> str | None:
    if function.waiting:
        return "waiting"
    return "kernel" if function.library == KERNEL else function.isa and isa_title(function.isa)


def _functions(functions: Sequence[FunctionShare], sampling: Sampling, most: int) -> Listing:
    working = [function for function in functions if not function.waiting]
    waiting = [function for function in functions if function.waiting]
    shown = [*working[:most], *waiting[:3]]
    timed = functions[0].cpu_us is not None
    rows = [
        [
            units.percent(function.share),
            *([units.duration(function.cpu_us, functions[0].cpu_us)] if timed else []),
            _kind(function),
            short_name(function.name),
            *([] if timed else [function.library]),
        ]
        for function in shown
    ]
    headers = (
        [">share", ">CPU/run", "code", "function"] if timed else [">share", "code", "function"]
    )
    remarks = []
    if len(functions) > len(shown):
        remarks.append(f"{len(functions) - len(shown):,} more are in --json.")
    if sampling.waiting_share:
        remarks.append(
            f"{units.percent(sampling.waiting_share)} of the samples were of waiting threads."
        )
    if sampling.joined_share is not None:
        remarks.append(f"{units.percent(sampling.joined_share)} fell inside an operator.")
    if sampling.unlisted_share:
        remarks.append(f"The report leaves out {units.percent(sampling.unlisted_share)}.")
    if "+0x" in shown[0].name:
        remarks.append("For names, give an unstripped library with --symbols FILE.")
    return Listing(
        f"Functions ({_basis(sampling)})",
        headers if timed else [*headers, "library"],
        rows,
        " ".join(remarks) or None,
    )


def _basis(sampling: Sampling) -> str:
    counted = "shares" if sampling.samples is None else units.plural(sampling.samples, "sample")
    if sampling.scope == "run":
        return f"{counted} in profiled runs"
    return f"{counted} of {sampling.event}" if sampling.event else counted


def _mix(isas: Sequence[IsaShare]) -> str:
    shown = [entry for entry in isas[:4] if entry.share >= _LEAST_SHOWN_SHARE]
    return ", ".join(f"{entry.share:.0%} {isa_title(entry.isa)}" for entry in shown)


def _instruction_sets(sampling: Sampling) -> RenderableType:
    rows = [("All", _mix(sampling.isas))]
    for group in sampling.types[:_TYPE_ROWS]:
        if group.isas and group.samples >= LEAST_TYPE_SAMPLES:
            rows.append((f"{group.type or 'Untyped'} layers", _mix(group.isas)))
    how = "going by function names" if sampling.isa_source == "names" else "of working samples"
    return Group(heading(f"Instruction sets ({how})"), facts(rows))


def _layers(layers: Sequence[SampleGroup], summary: Summary) -> Listing:
    names: dict[int | None, str] = {row.id: layer_name(row) for row in summary.operators}

    def row(layer: SampleGroup) -> list[object]:
        hottest = next((f for f in layer.functions if not f.waiting), layer.functions[0])
        return [
            f"{layer.samples:,}",
            names.get(layer.operator, layer.name),
            short_name(hottest.name),
            f"{hottest.share:.0%}",
            _kind(hottest),
        ]

    headers = [">samples", "layer", "hottest function", ">share", "code"]
    return Listing("Functions by layer", headers, map(row, layers))


def _count(value: float | None, unit: str) -> str:
    if unit == "ns":
        return units.duration(None if value is None else value / 1000)
    return units.metric(value, "" if unit == "count" else unit)


def _counters(sampling: Sampling) -> Listing:
    rows = [
        [
            counter.name,
            _count(counter.value, counter.unit),
            f"scaled: counted {counter.counted_share:.0%} of the time" if counter.scaled else "",
        ]
        for counter in sampling.counters
    ]
    ratio = sampling.instructions_per_cycle
    footer = None if ratio is None else f"{ratio:.2f} instructions per cycle."
    return Listing("CPU counters", ["event", f">per {sampling.counters[0].per}", ""], rows, footer)


def _function_changes(change: SamplingChange, most: int) -> Listing:
    shown = change.functions[:most]
    times = [time for row in shown for time in (row.baseline_cpu_us, row.candidate_cpu_us)]
    timed = None not in times
    like = max(time or 0 for time in times)

    def figures(row: FunctionChange) -> list[str]:
        if timed:
            return [units.duration(us, like) for us in (row.baseline_cpu_us, row.candidate_cpu_us)]
        return [units.percent(row.baseline), units.percent(row.candidate)]

    basis = "CPU time per run" if timed else "share of each whole process"
    if change.samples.baseline and change.samples.candidate:
        basis += (
            f", from {change.samples.baseline:,.0f} and {change.samples.candidate:,.0f} samples"
        )
    return Listing(
        f"Functions ({basis})",
        [*_SIDES, "code", "function"],
        ([*figures(row), _kind(row), short_name(row.name)] for row in shown),
        "Unnamed functions of different builds cannot be paired." if _unpaired(shown) else None,
    )


def _unpaired(rows: Sequence[FunctionChange]) -> bool:
    unnamed = [row for row in rows if "+0x" in row.name]
    return bool(unnamed) and not any(row.baseline and row.candidate for row in unnamed)


def _isa_changes(change: SamplingChange) -> Listing:
    def rows(title: str, changes: Sequence[IsaChange]) -> Iterator[list[str]]:
        for row in changes:
            if max(row.baseline or 0, row.candidate or 0) >= _LEAST_SHOWN_SHARE:
                shares = units.percent(row.baseline), units.percent(row.candidate)
                yield [title, isa_title(row.isa), *shares]
                title = ""

    by_type = [(type_, list(own)) for type_, own in groupby(change.types, lambda row: row.type)]
    groups = [("All", change.isas), *by_type[:3]]
    return Listing(
        "Instruction sets (of working samples)",
        ["layers", "code", *_SIDES],
        (row for title, own in groups for row in rows(title or "", own)),
    )


def _counter_changes(counters: Sequence[CounterChange]) -> Listing:
    rows = [
        [
            row.name,
            row.per,
            _count(row.baseline, row.unit),
            _count(row.candidate, row.unit),
            "scaled" if row.scaled else "",
        ]
        for row in counters
    ]
    whole = any(row.per == "process" for row in counters)
    footer = "A process's counts include loading, and grow with its number of runs."
    return Listing("CPU counters", ["event", "per", *_SIDES, ""], rows, footer if whole else None)
