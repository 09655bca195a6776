"""Where the peak memory goes, and the tensors that are alive at once."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from edgeprof import units
from edgeprof.analysis.results.memory import Memory
from edgeprof.analysis.results.summary import Summary
from edgeprof.capture.memory import LiveTensor
from edgeprof.views.terminal.tables import Listing, facts, heading, left_out

ORDER = 37
_ROWS = 3
_LISTED_SHARE = 0.2  # Of the peak. Smaller tensors are not where the memory goes.
_PHASES = {"load": "loading", "run": "running"}


def sections(summary: Summary, *, details: bool = False) -> Iterator[RenderableType]:
    """The headline has the peak. For a model that has not run, the tensors are all there is."""
    memory = summary.memory
    if memory is None or not (details or summary.peak_memory_bytes is None):
        return
    if rows := [*_measured_rows(memory), *_computed_rows(memory)]:
        yield Group(heading("Memory"), facts(rows))
    is_large = (memory.live_peak_bytes or 0) > _LISTED_SHARE * (memory.peak_bytes or 0)
    if details and memory.live_at_peak and is_large:
        yield _tensors(memory)


def peak_text(memory: Memory) -> str:
    """The peak, when it comes, and the parts that add up to it."""
    peak = f"{units.size(memory.peak_bytes)} while {_PHASES[memory.peak_phase or 'run']}"
    if memory.loaded_bytes is None:
        return f"{peak}; {memory.absent['loaded_bytes']}"
    parts = {
        "runtime": memory.runtime_bytes,
        "loaded model": memory.model_bytes,
        "freed after loading": memory.load_transient_bytes,
        "running": memory.run_added_bytes,
    }
    del parts["running" if memory.peak_bytes == memory.load_peak_bytes else "freed after loading"]
    texts = (
        f"{name} {units.size(size, memory.peak_bytes)}" for name, size in parts.items() if size
    )
    return f"{peak}: {' + '.join(texts)}"


def _measured_rows(memory: Memory) -> Iterator[tuple[str, str]]:
    if not memory.peak_phase or memory.loaded_bytes is None:
        return
    steady = units.size(memory.steady_bytes)
    if memory.mapped and memory.steady_bytes:
        whole, mapped = memory.steady_bytes, memory.mapped.steady_bytes
        steady += f": private {units.size(whole - mapped, whole)}"
        steady += f" + mapped files {units.size(mapped, whole)}"
    yield "After runs", steady
    if memory.cache_bytes:
        yield (
            "Cache",
            f"{units.size(memory.cache_bytes)} by calculation, as part of what running adds",
        )


def _computed_rows(memory: Memory) -> Iterator[tuple[str, str]]:
    if memory.live_peak_bytes is None:
        return
    live, counted = units.sizes(memory.live_peak_bytes, memory.arena_used_bytes)
    text = f"{live} needed at once, calculated"
    in_file = memory.live_graph == "model"
    text += " from the file's graph before any fusion" if in_file else " from the graph that ran"
    if memory.live_omits:
        text += f", without {memory.live_omits}"
    if memory.arena_used_bytes is not None:
        text += f". The allocator counted {counted}, which includes its own scratch space"
    yield "Tensors", text


def _tensors(memory: Memory) -> Listing:
    rows = (
        (
            _short_name(each),
            each.layer,
            "×".join(map(str, each.shape or ())),
            units.size(each.bytes),
        )
        for each in memory.live_at_peak[:_ROWS]
    )
    return Listing(
        "Largest tensors that are needed at once",
        ("tensor", "made by", "shape", ">size"),
        rows,
        left_out(len(memory.live_at_peak) - _ROWS, "tensor"),
    )


def _short_name(live: LiveTensor) -> str:
    """TensorFlow's converters join the names of all that they fused."""
    return live.layer if live.layer in live.tensor.split(";") else live.tensor
