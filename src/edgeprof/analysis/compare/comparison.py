"""Turns pairs of captures into comparisons, with their notes and what else differs."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from edgeprof.analysis import doubts, findings
from edgeprof.analysis.commands import comparison_command
from edgeprof.analysis.compare.generation import compare_generation
from edgeprof.analysis.compare.layer_errors import with_layer_errors
from edgeprof.analysis.compare.layers import compare_layers, steps_of
from edgeprof.analysis.compare.outputs import compare_outputs
from edgeprof.analysis.compare.process import load_change, memory_change, trade
from edgeprof.analysis.compare.speedup import (
    headline,
    paired_estimate,
    paired_speedup,
    speed_text,
    time_factor_needed,
    unpaired_speedup,
    verdict_of,
)
from edgeprof.analysis.doubts.settings import Switches
from edgeprof.analysis.latency import requests_at_once
from edgeprof.analysis.operators import grouped_costs
from edgeprof.analysis.pair import Pair, Summarized
from edgeprof.analysis.results import Sides
from edgeprof.analysis.results.comparison import (
    CategoryChange,
    Comparison,
    Difference,
    ShapeChange,
    Speedup,
    TypeChange,
)
from edgeprof.analysis.results.judgements import Doubt, doubts_on
from edgeprof.analysis.results.summary import Latency, OperatorCost, Summary
from edgeprof.analysis.sampling import compare_sampling
from edgeprof.analysis.statistics import MIN_ROUNDS_FOR_VERDICT, Estimate, holm_levels
from edgeprof.capture import Basis, Note
from edgeprof.capture.facts import KLEIDIAI_KEYS
from edgeprof.capture.manifest import has_condition
from edgeprof.errors import InputError
from edgeprof.units import plural

_WEAKEST_BASIS_FIRST: tuple[Basis, ...] = ("estimated", "emulated", "measured")
_UNKNOWN = Sides(baseline=None, candidate=None)


def compare_sweep(pairs: Sequence[Pair]) -> list[Comparison]:
    """Each further variant is one more chance of a false verdict, so Holm widens the intervals."""
    for refused in filter(None, map(refusal, pairs)):
        raise refused
    estimates = [paired_estimate(pair) for pair in pairs]
    levels = iter(holm_levels([estimate.p_value for estimate in estimates if estimate]))
    return [
        _compare(pair, estimate, next(levels) if estimate else math.nan)
        for pair, estimate in zip(pairs, estimates, strict=True)
    ]


def refusal(pair: Pair) -> InputError | None:
    """Why the two have nothing that can be compared, if that is so."""
    baseline, candidate = pair.baseline.summary, pair.candidate.summary
    obstacle = _why_costs_differ_in_kind(pair)
    has_costs = not obstacle and None not in (baseline.total, candidate.total)
    has_latency = unpaired_speedup(baseline.latency, candidate.latency)[0].value is not None
    if has_costs or has_latency or compare_sampling(pair):
        return None
    return InputError(
        f"cannot compare {baseline.label} with {candidate.label}: "
        + (obstacle or "they have neither a latency nor operator costs in common"),
        hint="compare two captures that were made the same way; to measure two models, "
        "use `edgeprof run OLD NEW`",
    )


def _compare(pair: Pair, estimate: Estimate | None, alpha: float) -> Comparison:
    baseline, candidate = pair.baseline.summary, pair.candidate.summary
    obstacle = _why_costs_differ_in_kind(pair)
    has_costs = not obstacle and None not in (baseline.total, candidate.total)
    latencies = _without_copies(pair) or (baseline.latency, candidate.latency)
    speedup, latency_us = unpaired_speedup(*latencies)
    if estimate:
        speedup = paired_speedup(estimate, alpha)
    elif speedup.value is None and has_costs and baseline.total and candidate.total:
        speedup = Speedup(value=baseline.total / candidate.total, method="totals")
    switches = Switches(pair)
    idle = switches.did_nothing(speedup)
    doubted = doubts.of_pair(pair, speedup)
    if idle:
        doubted = (idle, *doubted)
    comparison = Comparison(
        baseline=baseline.label,
        candidate=candidate.label,
        basis=min(baseline.basis, candidate.basis, key=_WEAKEST_BASIS_FIRST.index),
        verdict=verdict_of(speedup, doubted),
        headline="",
        speedup=speedup,
        latency_us=latency_us,
        doubts=doubted,
        memory=memory_change(pair, doubted, alpha),
        load=load_change(pair, doubted, alpha),
        unit=baseline.unit if has_costs else "us",
        shapes=tuple(_shape_changes(pair, doubted, alpha)),
        outputs=compare_outputs(pair),
        sampling=compare_sampling(pair),
        differences=differences(pair),
        **_cost_changes(pair, doubted) if has_costs else _without_costs(),
    )
    if idle:  # Any ratio would be read as the effect of the switch.
        withheld = Speedup(value=None, method=None)
        comparison = replace(
            comparison, speedup=withheld, shapes=(), layers=(), steps=(), types=(), categories=()
        )
    comparison = replace(comparison, generation=compare_generation(pair, comparison, alpha))
    comparison = replace(
        comparison,
        headline=headline(comparison, (*trade(comparison), *switches.disclaimers())),
        notes=(
            *verdict_notes(pair, comparison, estimate, alpha),
            *caveats(pair, comparison, obstacle),
        ),
    )
    comparison = with_layer_errors(pair, comparison)
    return replace(comparison, findings=findings.of_comparison(pair, comparison))


def _without_copies(pair: Pair) -> tuple[Latency, Latency] | None:
    """What both sides timed, where only one latency includes the copies to the device."""
    first, second = (side.capture.manifest.harness for side in (pair.baseline, pair.candidate))
    is_unlike = {first.times_copies, second.times_copies} == {True, False}
    if pair.shares_rounds or not (is_unlike and first.compute_ns and second.compute_ns):
        return None
    return Latency(mean_us=first.compute_ns / 1000), Latency(mean_us=second.compute_ns / 1000)


def _why_costs_differ_in_kind(pair: Pair) -> str | None:
    baseline, candidate = pair.baseline, pair.candidate
    if None in (baseline.summary.total, candidate.summary.total):
        return None
    if baseline.summary.unit != candidate.summary.unit:
        return "one counts cycles and the other time, and no clock ties the two"
    methods = [side.capture.manifest.cost_method for side in (baseline, candidate)]
    if methods[0] != methods[1]:
        first, second = (method or "plain" for method in methods)
        return f"their costs were counted in different ways ({first}; {second})"
    return None


def _without_costs() -> dict[str, Any]:
    return {"total": _UNKNOWN, "remainder": _UNKNOWN, "unmatched": _UNKNOWN}


def _cost_changes(pair: Pair, doubted: Sequence[Doubt]) -> dict[str, Any]:
    baseline, candidate = pair.baseline.summary, pair.candidate.summary
    layers, unmatched = compare_layers(pair)
    if doubts_on("time", doubted) or doubts_on("operators", doubted):
        layers = tuple(replace(layer, verdict="invalid") for layer in layers)
    remainder = Sides(baseline=baseline.remainder, candidate=candidate.remainder)
    types = _changes_by(pair, _comparable_type)
    shares_a_type = any(before and after for _, before, after in types)
    return {
        "total": Sides(baseline=baseline.total, candidate=candidate.total),
        "remainder": remainder,
        "lines_up_by": "type"
        if shares_a_type and baseline.format == candidate.format
        else "category",
        "types": tuple(
            TypeChange(type=type_, baseline=before, candidate=after)
            for type_, before, after in types
        ),
        "categories": tuple(
            CategoryChange(category=category, baseline=before, candidate=after)
            for category, before, after in _changes_by(pair, lambda row: row.category)
        ),
        "layers": layers,
        "unmatched": unmatched,
        "steps": steps_of(layers, unmatched, remainder),
    }


def _comparable_type(row: OperatorCost) -> str | None:
    """A partition's type holds a hash or a counter, which no other file shares."""
    if not row.partition:
        return row.type
    return f"{(row.engine or 'compiled').removesuffix('ExecutionProvider')} partition"


def _changes_by(
    pair: Pair, key: Callable[[OperatorCost], str | None]
) -> list[tuple[str | None, float, float]]:
    before, after = (
        {name: cost for name, cost, _, _ in grouped_costs(side.summary.operators, key)}
        for side in (pair.baseline, pair.candidate)
    )
    changes = [(name, before.get(name, 0.0), after.get(name, 0.0)) for name in before | after]
    return sorted(changes, key=lambda change: -abs(change[2] - change[1]))


def _shape_changes(pair: Pair, doubted: Sequence[Doubt], alpha: float) -> Iterator[ShapeChange]:
    candidates = {shape.shapes: shape for shape in pair.candidate.summary.shapes}
    for shape in pair.baseline.summary.shapes:
        if other := candidates.get(shape.shapes):
            speedup, latency_us = unpaired_speedup(shape.latency, other.latency)
            if estimate := paired_estimate(pair, shape.shapes):
                speedup = paired_speedup(estimate, alpha)
            verdict = verdict_of(speedup, doubted)
            yield ShapeChange(
                shapes=shape.shapes,
                files=shape.files,
                latency_us=latency_us,
                speedup=speedup,
                verdict=verdict,
            )


# What else is not the same on the two sides of a comparison.

_USUALLY_ONE = ("batch size", "requests at once")  # A side that does not say is no different.


def differences(pair: Pair) -> tuple[Difference, ...]:
    baseline, candidate = (
        _circumstances(pair.baseline),
        _circumstances(pair.candidate),
    )
    return tuple(
        Difference(what=what, baseline=baseline.get(what), candidate=candidate.get(what))
        for what in {**baseline, **candidate}
        if baseline.get(what) != candidate.get(what)
        and (what not in _USUALLY_ONE or {baseline.get(what), candidate.get(what)} != {"1", None})
    )


def _circumstances(side: Summarized) -> dict[str, str | None]:
    summary, manifest = side.summary, side.capture.manifest
    facts: dict[str, str | None] = {"format": summary.format, "basis": summary.basis}
    if model := summary.model:
        facts["model"] = f"{model.name} ({model.sha256[:8]})" if model.sha256 else model.name
    if device := summary.device:
        facts["device"] = f"{device.name} ({device.target})" if device.name else device.target
        facts["SoC"] = device.soc
        facts["system"] = " ".join(filter(None, (device.os, device.os_version))) or None
        facts |= {f"device {name}": value for name, value in device.state.items()}
    if runtime := summary.runtime:
        facts["runtime"] = runtime.name
        facts["runtime version"] = runtime.version
        facts["process"] = runtime.details.get("process")
        if not manifest.device:  # Otherwise the settings say it.
            facts["threads"] = str(runtime.threads) if runtime.threads else None
            facts |= {key: runtime.details.get(key) for key in ("delegates", "execution device")}
    idle_keys = {check.key for check in manifest.setting_checks if check.effect != "unverified"}
    if idle_keys.isdisjoint(KLEIDIAI_KEYS):
        facts["KleidiAI kernels"] = manifest.facts.kleidiai
    facts["engines"] = (
        ", ".join(sorted(row.engine for row in summary.engines if row.engine)) or None
    )
    facts |= {f"setting {key}": value for key, value in summary.settings.items()}
    facts |= {f"tag {key}": value for key, value in summary.tags.items()}
    harness, requests = manifest.harness, requests_at_once(side.capture)
    if generation := summary.generation:  # These tell the work, whatever form its inputs take.
        facts["cache"] = generation.cache
        facts["prompt"] = plural(tokens, "token") if (tokens := generation.prompt_tokens) else None
        facts["depths"] = ", ".join(str(rate.depth) for rate in generation.decode[:8]) or None
    else:
        facts["input shapes"] = _shapes(summary) or harness.input_shapes
    facts["batch size"] = str(harness.batch) if harness.batch else None
    if requests:
        is_bound = harness.requests_inferred and requests > 1
        facts["requests at once"] = f"at least {requests}" if is_bound else str(requests)
    if harness.times_copies is not None:
        facts["copies to and from the device"] = "timed" if harness.times_copies else "left out"
    facts["profiler while timing"] = {"timed": "off", "profiled": "on"}.get(
        summary.latency.source or ""
    )
    return facts


def _shapes(summary: Summary) -> str | None:
    if not summary.shapes:
        return summary.input_shapes
    listed = sorted(shape.shapes for shape in summary.shapes)
    return " | ".join(listed[:4]) + (f" and {len(listed) - 4} more" if len(listed) > 4 else "")


# The notes that go with a comparison.

_HEAVY_PROFILER_SHARE = 0.5


def verdict_notes(
    pair: Pair, comparison: Comparison, estimate: Estimate | None, alpha: float
) -> Iterator[Note]:
    if comparison.basis != "measured" or comparison.verdict == "invalid":
        return  # Running longer, or together, would not make the times real.
    manifest = pair.baseline.capture.manifest
    notes = (*manifest.notes, *pair.candidate.capture.manifest.notes)
    was_cut_short = has_condition(notes, "cut-short")  # Then the budget is not to blame.
    if estimate and manifest.facts.sustain_s:
        message = "--sustain measures only one round. For a verdict, run without it."
        yield Note("inconclusive", message, headline=True)
    elif estimate and estimate.rounds < MIN_ROUNDS_FOR_VERDICT and was_cut_short:
        message = f"A verdict needs {MIN_ROUNDS_FOR_VERDICT} rounds, so let a run finish."
        yield Note("inconclusive", message, headline=True)
    elif estimate and comparison.verdict == "inconclusive":
        factor = time_factor_needed(estimate, alpha)
        cause = (
            f"A verdict needs {MIN_ROUNDS_FOR_VERDICT} rounds, but the time budget allowed "
            f"{plural(estimate.rounds, 'round')}."
            if estimate.rounds < MIN_ROUNDS_FOR_VERDICT
            else "The runs vary too much to tell whether the speed changed."
        )
        advice = f"Measure about {math.ceil(factor)} times as long"
        if elapsed_s := manifest.facts.measured_s:
            advice += f", with --budget {_budget_text(elapsed_s * math.ceil(factor))}"
        yield Note("inconclusive", f"{cause} {advice}.", headline=True)
    elif comparison.verdict == "unconfirmed" and comparison.speedup.value is not None:
        yield Note(
            "unconfirmed",
            "The two were measured separately, so heat or other load could explain the "
            "difference. To confirm it, measure them together.",
            headline=True,
            command=comparison_command(pair),
        )


def _budget_text(seconds: float) -> str:
    """To two significant digits."""
    return f"{float(f'{max(seconds, 0.1):.2g}'):.10g}"


def shared_cpus_notes(cpus: Iterable[int]) -> Iterator[Note]:
    """`cpus` are those of all the variants that were pinned, over all rounds."""
    if listed := _cpus_text(cpus):
        yield Note(
            "shared-cpus",
            f"The variants were pinned to the same CPUs (here {listed}), because cores differ in "
            "speed from moment to moment. To leave them free, add --set cpus=any.",
        )


def _pair_cpus_notes(pair: Pair) -> Iterator[Note]:
    sides = pair.baseline, pair.candidate
    first, second = (side.capture.manifest.shared_cpus for side in sides)
    if first == second:
        yield from shared_cpus_notes(first)
        return
    said = (
        f"{side.summary.label} was {f'pinned to CPU {_cpus_text(cpus)}' if cpus else 'left free'}"
        for side, cpus in zip(sides, (first, second), strict=True)
    )
    yield Note("shared-cpus", f"{' and '.join(said)}.")


def _cpus_text(cpus: Iterable[int]) -> str:
    return ", ".join(map(str, sorted(set(cpus))))


def _unlike_work_notes(pair: Pair, comparison: Comparison) -> Iterator[Note]:
    first, second = (side.capture.manifest.harness for side in (pair.baseline, pair.candidate))
    if {first.times_copies, second.times_copies} == {True, False}:
        label = comparison.baseline if first.times_copies else comparison.candidate
        outcome = ", so the GPU's compute times are compared" if _without_copies(pair) else ""
        message = f"Only the latency of {label} includes copies to and from the device{outcome}."
        yield Note("copies-differ", message, headline=True)
    if first.batch and second.batch and first.batch != second.batch and comparison.speedup.value:
        per_item = speed_text(comparison.speedup.value * second.batch / first.batch)
        message = (
            f"The batch size is {first.batch} against {second.batch}. For each item of a batch, "
            f"{comparison.candidate} is {per_item}."
        )
        yield Note("batch-differs", message, headline=True)


def caveats(pair: Pair, comparison: Comparison, obstacle: str | None) -> Iterator[Note]:
    baseline, candidate = pair.baseline.summary, pair.candidate.summary
    if obstacle:
        yield Note("costs-not-comparable", f"Operator costs are not compared: {obstacle}.")
    for doubt in comparison.doubts:
        if doubt.code == "profiler-on-one-side":  # The manual lists it among the notes too.
            yield Note(doubt.code, doubt.message, headline=True)
    for summary in (baseline, candidate):
        overhead = summary.profiler_overhead
        # A profiler's own work lands in operators' times, but not in an accelerator's cycles.
        if (
            summary.unit == "us"
            and comparison.types
            and overhead
            and (overhead.low or overhead.share) > _HEAVY_PROFILER_SHARE
        ):
            yield Note(
                "heavy-profiler",
                f"{summary.label}: the profiler adds {overhead.share:.0%} to a run, so the changes "
                "by type and layer are largely its own. The speed-up is measured without it.",
                headline=True,
            )
    yield from _unlike_work_notes(pair, comparison)
    yield from _pair_cpus_notes(pair)
    on_both = set(baseline.notes) & set(candidate.notes)
    yield from (note for note in baseline.notes if note.headline and note in on_both)
    for summary in (baseline, candidate):
        for note in summary.notes:
            if note.headline and note not in on_both:
                message = f"{summary.label}: {note.message}"
                yield Note(note.code, message, headline=True, condition=note.condition)
