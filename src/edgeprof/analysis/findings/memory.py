"""Memory that a model takes beyond what its weights and its tensors need."""

from collections.abc import Iterator

from edgeprof import units
from edgeprof.analysis.commands import run_command
from edgeprof.analysis.findings import advice
from edgeprof.analysis.results.judgements import Finding
from edgeprof.analysis.results.memory import Memory
from edgeprof.analysis.results.summary import Summary
from edgeprof.capture import Capture

WORTH_SAVING_BYTES = 32 * 2**20
FAR_ABOVE = 1.5
LOAD_TIMES_NEEDS = 2  # Reading a file and packing its weights takes less than this.
_MOST_WEIGHT_COPIES = 5  # A load that takes more than these made something else.
TENSOR_SHARE_OF_LIVE = 0.45  # A layer's input and result of one size are half each.
TENSOR_SHARE_OF_PEAK = 0.2
_NO_PACKING = "config.session.disable_prepacking"
_PACKED = ("MatMul", "Gemm", "Attention", "Conv", "LSTM", "GRU")  # Parts of operators' types.


def find(capture: Capture, summary: Summary) -> Iterator[Finding]:
    if (memory := summary.memory) and memory.peak_phase and summary.basis == "measured":
        for finder in (_growth, _load_peak, _large_tensor, _large_arena):
            yield from finder(capture, summary, memory)


def _is_far_above(size_bytes: float, needed_bytes: float, times: float = FAR_ABOVE) -> bool:
    return size_bytes >= max(times * needed_bytes, needed_bytes + WORTH_SAVING_BYTES)


def _growth(capture: Capture, summary: Summary, memory: Memory) -> Iterator[Finding]:
    if not (growth := memory.growth_per_run_bytes):
        return
    is_sustained = capture.manifest.facts.sustain_s
    yield Finding(
        code="memory-grows",
        message=f"Each run leaves {units.size(growth)} of private memory behind, which is "
        f"{units.size(10_000 * growth)} after 10,000 runs.",
        remedy="Look for a leak in a custom operator, a provider or a delegate, or for a state "
        "that the model lets grow."
        + ("" if is_sustained else " A longer run shows whether the growth levels off."),
        command=advice.remedy_command(capture, *(() if is_sustained else ("--sustain", "10"))),
    )


def _load_peak(capture: Capture, summary: Summary, memory: Memory) -> Iterator[Finding]:
    """The C library often keeps what a load has freed, so the steady size can hide the excess."""
    peak, runtime, running = memory.load_peak_bytes, memory.runtime_bytes, memory.run_peak_bytes
    if not (peak and runtime and running) or _is_far_above(running, peak, 1):
        return
    file_bytes = summary.model.size_bytes if summary.model else None
    weights = max(file_bytes or 0, (summary.work and summary.work.weight_bytes) or 0)
    is_plain = not (advice.is_litert(capture) or any(op.partition for op in summary.operators))
    level = summary.settings.get("optimize", "all")
    optimises = is_plain and level != "none" and not _is_ort_file(summary)
    needs = weights + (memory.live_peak_bytes or 0)
    if _is_far_above(peak, running):
        message = (
            f"Loading peaks at {units.size(peak)}, but running needs only {units.size(running)}."
        )
    elif optimises and _is_far_above(peak - runtime, needs, LOAD_TIMES_NEEDS):
        message = (
            f"Loading peaks at {units.size(peak)}, for {units.size(weights)} of weights, and the "
            "process keeps much of that."
        )
    else:
        return
    beyond_bytes = peak - runtime - WORTH_SAVING_BYTES
    if advice.is_litert(capture):
        remedy = (
            "A delegate copies the weights into its own layout as it loads. Turn on its weight "
            "cache in your app to avoid that."
        )
        delegate = summary.settings.get("delegate", "xnnpack")
        varied = ("--vary", f"delegate={delegate},none") * (delegate != "none")
        test = advice.Recipe((), advice.remedy_command(capture, *varied))
    elif not is_plain:
        remedy, test = (
            "Ship the model already compiled, or let the provider cache what it compiles.",
            None,
        )
    elif optimises and beyond_bytes > _MOST_WEIGHT_COPIES * weights:
        remedy = (
            "Copies of the weights cannot explain that much, so the runtime may be computing a "
            "large constant as it loads. Ship the model already optimised."
        )
        test = advice.optimised(capture)
    elif optimises and beyond_bytes > LOAD_TIMES_NEEDS * weights:
        remedy = (
            "Graph optimisation makes copies of the weights. The command below shows what "
            "turning it off saves, and what that costs in speed. To keep the speed, optimise the "
            "file beforehand on the same kind of device, with `python -m "
            "onnxruntime.tools.optimize_onnx_model --opt_level all IN OUT`."
        )
        test = advice.Recipe((), run_command(capture, "--vary", f"optimize={level},none"))
    else:
        remedy, test = _without_copies(capture, summary)
    yield Finding(
        code="load-peak",
        message=message,
        remedy=remedy,
        recipe=test.steps if test else (),
        command=test.command if test else advice.remedy_command(capture),
    )


def _without_copies(capture: Capture, summary: Summary) -> tuple[str, advice.Recipe | None]:
    """Reading the file and packing the weights each hold them twice, so both must go."""
    packs = summary.settings.get(_NO_PACKING) != "1" and any(
        kind in (op.type or "") for op in summary.operators for kind in _PACKED
    )
    varied = ("--vary", f"{_NO_PACKING}=0,1") * packs
    packing = (
        " Prepacking them for the kernels makes another copy, but turning that off can make runs "
        "slower."
    )
    if _is_ort_file(summary):
        remedy = (
            "An .ort file is read into memory whole. An ONNX file with external weights is "
            "memory-mapped, which needs less."
        )
        test: advice.Recipe | None = advice.Recipe((), advice.remedy_command(capture, *varied))
    else:
        remedy = (
            "Keep the weights in an external file, which ONNX Runtime memory-maps instead of "
            "copying."
        )
        test = advice.external_weights(capture, *varied)
    return remedy + packing * packs, test


def _is_ort_file(summary: Summary) -> bool:
    return bool(summary.model and summary.model.name.endswith(".ort"))


def _large_tensor(capture: Capture, summary: Summary, memory: Memory) -> Iterator[Finding]:
    if memory.peak_phase != "run" or not memory.live_at_peak:
        return
    largest, live, peak = memory.live_at_peak[0], memory.live_peak_bytes or 0, memory.peak_bytes
    least = max(TENSOR_SHARE_OF_LIVE * live, TENSOR_SHARE_OF_PEAK * (peak or 0))
    # One that the process never held was inside an accelerator, or was fused away.
    if not max(least, WORTH_SAVING_BYTES) <= largest.bytes <= (peak or 0):
        return
    shape = largest.shape or ()
    sizes = {} if capture.manifest.generating else capture.manifest.facts.sizes
    free = max(
        (n for n in sizes if sizes[n] > 1 and sizes[n] in shape), key=sizes.__getitem__, default=""
    )
    varied = ("--vary", f"dim.{free}={sizes[free]},{sizes[free] // 2}") if free else ()
    operators = [op for op in summary.operators if op.layer == largest.layer]
    file, line = advice.code_of(operators)
    yield Finding(
        code="large-tensor",
        message=f"One tensor sets the peak of {units.size(peak)}: {largest.tensor} "
        f"({'×'.join(map(str, shape))}), which {largest.layer} makes, takes "
        f"{units.size(largest.bytes)} of the {units.size(live)} that tensors need at once.",
        remedy="Compute it in parts, fuse it with the layer that reads it, or make it smaller"
        + (f", as a smaller {free} may do." if free else "."),
        command=advice.remedy_command(capture, *varied),
        operators=advice.ids_of(operators),
        file=file,
        line=line,
    )


def _large_arena(capture: Capture, summary: Summary, memory: Memory) -> Iterator[Finding]:
    """By what running made resident, since pages that an arena only reserves cost nothing."""
    settings, added, live = summary.settings, memory.run_added_bytes, memory.live_peak_bytes
    on_cpu = all(engine.engine == "CPUExecutionProvider" for engine in summary.engines)
    if not (added and live and on_cpu) or memory.growth_per_run_bytes or memory.peak_phase != "run":
        return
    if settings.get("arena") == "off" or (memory.live_omits and not memory.arena_used_bytes):
        return
    needed = max(live, memory.arena_used_bytes or 0)
    generating = capture.manifest.generating
    caches = 2 if generating and generating.cache == "copied" else 1
    held = min(added - caches * (memory.cache_bytes or 0), memory.arena_held_bytes or added)
    if not _is_far_above(held, needed):
        return
    has_pattern = settings.get("memory_pattern") != "off"
    varied = "--vary", f"{'memory_pattern' if has_pattern else 'arena'}=on,off"
    yield Finding(
        code="large-arena",
        message=f"Running adds {units.size(added)}, though tensors need only {units.size(needed)} "
        "at once. The arena keeps every block that it has used.",
        remedy=(
            "The memory pattern allocates one more block in the second run. Turn off the memory "
            "pattern or the arena."
        )
        if has_pattern
        else "Turn the arena off, though that can make runs slower.",
        command=run_command(capture, *varied),
        settings=advice.tried(varied),
    )
