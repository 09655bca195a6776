"""A generating model: the first token, tokens a second by depth, and each stage's costs."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from edgeprof import units
from edgeprof.analysis.compare.speedup import verdict_cells
from edgeprof.analysis.results.comparison import Comparison, GenerationChange, StageChange
from edgeprof.analysis.results.summary import Generation, StageProfile, Summary, TokenRate
from edgeprof.views.terminal.sections.operators import side_headers
from edgeprof.views.terminal.tables import Listing, left_out, titled

ORDER = 20
_ROWS = 6
_BRIEF_ROWS = 3
_MOST_RATES = 8
_STAGE_NAMES = {"encode": "encoder", "prefill": "prefill", "decode": "decoding"}
_CACHES = {
    "shared": "The cache is one shared buffer",
    "copied": "The cache is copied in each step",
    "none": "There is no cache, so each step computes every token again",
}


def sections(summary: Summary, *, details: bool = False) -> Iterator[RenderableType]:
    if not (generation := summary.generation):
        return
    yield _rates(generation, details)
    if stages := [stage for stage in generation.stages if stage.total]:
        types = [{row.type: row.cost for row in stage.types} for stage in stages]
        if not details:
            yield _by_stage("operator type", stages, types, most_rows=_BRIEF_ROWS)
            return
        yield _by_stage("operator type", stages, types, _growth_text(generation))
        if any(blocks := [{row.path: row.cost for row in each.blocks} for each in stages]):
            yield _by_stage("block", stages, blocks)


def first_token_text(generation: Generation) -> str:
    """The time, and what it includes."""
    time_us = generation.ttft_us
    text = units.duration(time_us)
    if interval := units.time_interval(generation.ttft_low_us, generation.ttft_high_us, time_us):
        text += f" ({interval})"
    encoder = "the encoder and " if generation.stages[0].stage == "encode" else ""
    prompt = units.plural(generation.prompt_tokens or 0, "token")
    return f"{text} for {encoder}a prefill of {prompt}, without loading, tokenising or sampling"


def clip_shares_text(generation: Generation) -> str:
    parts = (stage for stage in generation.stages if stage.clip_share is not None)
    return ", ".join(f"{_STAGE_NAMES[p.stage]} {units.percent(p.clip_share)}" for p in parts)


def _rates(generation: Generation, details: bool) -> Listing:
    prefill, decode = _spread(generation.prefill), _spread(generation.decode)
    rates = [*prefill, *decode]
    columns: dict[str, Sequence[str | None]] = {
        "stage": [f"prefill of {rate.tokens:,}" for rate in prefill] + ["decoding"] * len(decode),
        ">depth": [_depths(rate) for rate in rates],
        ">tokens/s": [units.significant(rate.tokens_per_s) for rate in rates],
        ">95% interval": [_interval(rate.low, rate.high) for rate in rates],
        ">time": units.durations(*(rate.time_us for rate in rates)),
        ">cache": [units.size(r.cache_bytes) if r.cache_bytes else None for r in rates],
        ">reads": [
            units.metric(r.read_bytes_per_s, "B/s") if r.read_bytes_per_s else None for r in rates
        ],
        ">energy/token": [_energy(rate.joules_per_token) for rate in rates],
    }
    if not details:
        del columns[">reads"]
    shown = {header: cells for header, cells in columns.items() if any(cells)}
    more = len(generation.prefill) + len(generation.decode) - len(rates)
    remarks = filter(None, (left_out(more, "row"), " ".join(_remarks(generation, details))))
    return Listing(
        "Tokens (depth is how many are already in the context)",
        list(shown),
        zip(*shown.values(), strict=True),
        "\n".join(remarks),
    )


def _spread(rates: Sequence[TokenRate]) -> list[TokenRate]:
    """Both ends, and some between them."""
    if len(rates) <= _MOST_RATES:
        return list(rates)
    return [rates[row * (len(rates) - 1) // (_MOST_RATES - 1)] for row in range(_MOST_RATES)]


def _depths(rate: TokenRate) -> str:
    return f"{rate.depth:,}" + (f" to {rate.last_depth:,}" if rate.last_depth else "")


def _interval(low: float | None, high: float | None) -> str | None:
    return f"{units.significant(low)} to {units.significant(high)}" if low and high else None


def _energy(joules: float | None) -> str | None:
    if not joules:
        return None
    return (
        f"{units.significant(joules)} J" if joules >= 1 else f"{units.significant(joules * 1e3)} mJ"
    )


def _remarks(generation: Generation, details: bool) -> Iterator[str]:
    if generation.cache and (details or generation.cache == "none"):
        reserved = generation.reserved_cache_bytes
        yield _CACHES[generation.cache] + (f" of {units.size(reserved)}." if reserved else ".")
    if details and any(rate.read_bytes_per_s for rate in generation.decode):
        yield "If reads are near the memory's bandwidth, only reading less makes decoding faster."
    if generation.power_sensor:
        yield f"Energy is measured by {generation.power_sensor}, and includes the idle power."
        if generation.energy_is_rough:
            yield "It is a rough figure; --sustain gives a steadier one."


def _by_stage(
    noun: str,
    stages: Sequence[StageProfile],
    costs: Sequence[dict[str | None, float] | dict[str, float]],
    remark: str | None = None,
    most_rows: int = _ROWS,
) -> Listing:
    """A column of costs and one of shares for each stage. A large share in any earns a row."""
    largest: dict[str | None, float] = {}
    for stage, own in zip(stages, costs, strict=True):
        for name, cost in own.items():
            largest[name] = max(largest.get(name, 0), cost / (stage.total or 1))
    names = sorted(largest, key=lambda name: -largest[name])[:most_rows]
    headers, columns = [noun], [names]
    whole = min(stage.total or 0 for stage in stages)  # All columns take their unit from it.
    for stage, own in zip(stages, costs, strict=True):
        shown, highest = list(map(dict(own.items()).get, names)), max(own.values(), default=0)
        headers += [f">{_STAGE_NAMES[stage.stage]}", ">share"]
        columns.append([units.cost_in_column(c, "us", whole, highest) for c in shown])
        columns.append([units.percent(c and c / (stage.total or 1)) for c in shown])
    title = titled(f"Slowest {noun}s", len(names), len(largest), "in a profiled run")
    return Listing(title, headers, zip(*columns, strict=True), remark)


def _growth_text(generation: Generation) -> str | None:
    if not (growth := generation.growth):
        return None
    parts = (
        f"{row.type} from {' to '.join(units.durations(row.from_cost, row.to_cost))}"
        for row in growth
    )
    depths = f"{growth[0].from_depth:,} to {growth[0].to_depth:,}"
    return f"From depth {depths}, these grow: {', '.join(parts)}."


def comparison_sections(
    comparison: Comparison, *, details: bool = False
) -> Iterator[RenderableType]:
    if comparison.generation and (stages := comparison.generation.stages):
        headers = ("", *side_headers(comparison), ">speed", ">interval")
        yield Listing(None, headers, map(_change_row, stages))


def _change_row(stage: StageChange) -> tuple[str, ...]:
    name = "first token" if stage.depth is None else f"tokens/s, depth {stage.depth:,}"
    sides = (text.removesuffix(" tokens/s") for text in stage.texts())
    return name, *sides, *verdict_cells(stage.speedup, stage.verdict)


def block_changes(generation: GenerationChange) -> Listing:
    stages = [stage for stage in _STAGE_NAMES if stage in {row.stage for row in generation.blocks}]
    paths = list(dict.fromkeys(row.path for row in generation.blocks))
    blocks = generation.blocks
    texts = iter(units.durations(*(us for row in blocks for us in (row.baseline, row.candidate))))
    cells = {(row.stage, row.path): f"{next(texts)} → {next(texts)}" for row in blocks}
    return Listing(
        "Change by block (in a profiled run)",
        ("block", *(f">{_STAGE_NAMES[stage]}" for stage in stages)),
        ((path, *(cells.get((stage, path)) for stage in stages)) for path in paths[:4]),
        left_out(len(paths) - 4, "block"),
    )
