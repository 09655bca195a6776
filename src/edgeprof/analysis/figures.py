"""The few figures of a capture that `history` and `query` need of hundreds at a time."""

import hashlib
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from edgeprof.analysis.compare.comparison import compare_sweep, refusal
from edgeprof.analysis.pair import Pair, Summarized
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.history import Answers, Measured, Paired
from edgeprof.capture import Capture


class CostRow(Struct, kw_only=True, array_like=True):
    """An operator's mean self cost per counted run, as `show` gives it."""

    operator: int
    name: str
    type: str | None
    category: str | None
    engine: str | None
    role: str
    module: str | None
    cost: float | None
    unit: str
    share: float | None


class Figures(Struct, frozen=True, kw_only=True):
    measured: Measured
    median_us: float | None
    mean_us: float | None
    method: str | None  # Latencies that differ in it are not one series.
    # Of the weights and the executed graph. Two exports of one model share it, if not their bytes.
    network: str | None
    packed_costs: msgspec.Raw  # They are most of it, and a history needs none.
    baseline: int | None = None  # Its position in the results folder.
    paired: Paired | None = None

    def costs(self) -> list[CostRow]:
        return msgspec.json.decode(self.packed_costs, type=list[CostRow])


def figures_of(analysed: Sequence[Summarized], comparisons: Sequence[Comparison]) -> list[Figures]:
    """For the captures of one run, with the comparisons that it printed."""
    sides = {one.summary.label: one for one in analysed}
    made = {(each.baseline, each.candidate): each for each in comparisons}
    together = [
        each
        for each in comparisons
        if Pair(sides[each.baseline], sides[each.candidate]).shares_rounds
    ]
    like = {
        (pair.baseline.summary.label, pair.candidate.summary.label): pair
        for pair in _like(analysed)
    }
    together += [made[labels] for labels in like if labels in made]
    together += compare_sweep([pair for labels, pair in like.items() if labels not in made])
    chosen = {each.candidate: each for each in together}
    figures = []
    for label, one in sides.items():
        own = _alone(one)
        if comparison := chosen.get(label):
            position = sides[comparison.baseline].capture.manifest.position
            own = msgspec.structs.replace(own, baseline=position, paired=_paired(comparison))
        figures.append(own)
    return figures


def _like(analysed: Sequence[Summarized]) -> Iterator[Pair]:
    """Each capture against the first with its settings.

    `run old new --vary threads=1,2` prints all against old at one thread, but the step of new at
    two threads is from old at two.
    """
    firsts: dict[object, Summarized] = {}
    for one in analysed:
        key = one.capture.manifest.experiment, frozenset(one.summary.settings.items())
        pair = Pair(firsts.setdefault(key, one), one)
        if pair.baseline is not one and pair.shares_rounds and not refusal(pair):
            yield pair


def _alone(one: Summarized) -> Figures:
    summary = one.summary
    latency, generation = summary.latency, summary.generation
    rate = generation.decode[0] if generation and generation.decode else None
    shapes = " | ".join(sorted(shape.shapes for shape in summary.shapes)[:8])
    shared = ("name", "type", "category", "engine", "role", "module", "cost", "share")
    costs = [
        CostRow(operator=row.id, unit=summary.unit, **{name: getattr(row, name) for name in shared})
        for row in summary.operators
    ]
    is_mean = latency.median_us is None and latency.mean_us is not None
    method = ("mean" if is_mean else None, "profiled" if latency.source == "profiled" else None)
    return Figures(
        measured=Measured(
            latency_us=latency.mean_us if is_mean else latency.median_us,
            low_us=latency.low_us,
            high_us=latency.high_us,
            tokens_per_s=rate.tokens_per_s if rate else None,
            ttft_us=generation.ttft_us if generation else None,
            peak_memory_bytes=summary.peak_memory_bytes,
            input_shapes=f"depth {rate.depth}" if rate else summary.input_shapes or shapes or None,
            doubts=summary.doubts,
        ),
        median_us=latency.median_us,
        mean_us=latency.mean_us,
        method=", ".join(filter(None, method)) or None,
        network=_network_digest(one.capture),
        packed_costs=msgspec.Raw(msgspec.json.encode(costs)),
    )


def _network_digest(capture: Capture) -> str | None:
    weights = capture.manifest.workload.weights_sha256
    if not weights or not capture.operators:
        return None
    graph = sorted(
        str((each.type, each.input_shapes, each.output_shapes, each.input_types))
        for each in capture.operators
    )
    return hashlib.sha256(msgspec.json.encode([weights, graph])).hexdigest()


def _paired(comparison: Comparison) -> Paired:
    outputs, generation = comparison.outputs, comparison.generation
    return Paired(
        speedup=comparison.speedup,
        verdict=comparison.verdict,
        stages={stage.name: stage.verdict for stage in generation.stages} if generation else {},
        memory=comparison.memory,
        outputs=msgspec.convert(outputs, Answers, from_attributes=True) if outputs else None,
        doubts=comparison.doubts,
    )
