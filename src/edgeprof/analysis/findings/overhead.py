"""Time that is not the model's own work: conversions, and the profiler itself."""

from collections import Counter
from collections.abc import Iterator

from edgeprof import units
from edgeprof.analysis.counted_runs import counted_runs
from edgeprof.analysis.findings import advice
from edgeprof.analysis.findings.advice import (
    RUNS_FOR_QUICKEST,
    cost_of,
    ids_of,
    quickest_cost,
    remedy_command,
    some_of,
    was_busy,
)
from edgeprof.analysis.gates import share_of
from edgeprof.analysis.results.judgements import Finding, doubts_on
from edgeprof.analysis.results.summary import OperatorCost, Summary
from edgeprof.capture import Capture

OVERHEAD_SHARE = 0.10
# ONNX Runtime's profiler adds about this much to a node, so a time below it says little.
TINY_US = 20
_MANY_OPERATORS = 30
_FLOAT_KERNELS = ("Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul")
_WORDS = {
    "layout": ("Layout changes", "Keep neighbouring layers in one layout."),
    "quantisation": (
        "Quantising and dequantising",
        "Quantise the float model again, with fewer changes between float and integer layers.",
    ),
    "cast": (
        "Casts",
        "Export the model in a type that this provider has kernels for, such as float32.",
    ),
    "copy": ("Copies between engines", "Keep neighbouring layers on one engine."),
}
_FOR_LITERT = {
    "quantisation": "Convert with full integer quantisation, and integer inputs and outputs.",
    "cast": "Convert the model with float32 or int8 weights and tensors.",
}


def find(capture: Capture, summary: Summary) -> Iterator[Finding]:
    if not summary.total or doubts_on("operators", summary.doubts):
        return
    busy = was_busy(summary)
    if not busy or len(counted_runs(capture).profiled) >= RUNS_FOR_QUICKEST:
        yield from _conversions(capture, summary)
    if not busy:  # Waiting for the CPU widens the gaps between operators.
        yield from _tiny_operators(capture, summary)


def _is_tiny(operator: OperatorCost, cost_us: float) -> bool:
    return bool(operator.calls) and cost_us < TINY_US * (operator.calls or 0)


def _conversions(capture: Capture, summary: Summary) -> Iterator[Finding]:
    quickest_total = sum(map(quickest_cost, summary.operators))
    for kind, (what, remedy) in _WORDS.items():
        operators = [operator for operator in summary.operators if operator.overhead == kind]
        sizeable = [
            op for op in operators if summary.unit != "us" or not _is_tiny(op, quickest_cost(op))
        ]
        lasting = sum(map(quickest_cost, sizeable)) >= OVERHEAD_SHARE * quickest_total
        if share_of(sizeable) < OVERHEAD_SHARE or not lasting:
            continue
        vary: tuple[str, ...] = ()
        level = summary.settings.get("optimize", "all")
        if advice.is_litert(capture):
            remedy = _FOR_LITERT.get(kind, remedy)
            if kind == "cast" and summary.settings.get("precision") == "fp16":
                remedy = "Check whether half precision gains more than the casts cost."
                vary = "--vary", "precision=fp16,fp32"
        elif level != "all" and kind != "copy":  # Copies are inserted at every level.
            remedy, vary = "Let the runtime fuse them away.", ("--vary", f"optimize={level},all")
        elif kind == "quantisation" and summary.layers_from:
            remedy += " " + _how_to_quantise(summary)
        elif kind == "layout" and summary.layers_from:
            remedy = (
                "Check whether the faster layout gains more than the conversions cost. " + remedy
            )
            vary = "--vary", "optimize=all,extended"
        yield Finding(
            code=f"{kind}-overhead",
            message=f"{what} take {units.percent(share_of(operators))} of the operator cost "
            f"({units.cost(cost_of(operators), summary.unit)}): {_by_type(operators)}."
            + (_left_in_float(capture, summary) if kind == "quantisation" else ""),
            saving=cost_of(operators),
            remedy=remedy,
            command=remedy_command(capture, *vary),
            settings=advice.tried(vary),
            operators=ids_of(operators),
        )


def _by_type(operators: list[OperatorCost], most: int = 3) -> str:
    """The dearest first. The names of such nodes are made up, and tell the user nothing."""
    counts = Counter(operator.type or "operator" for operator in operators)
    parts = [f"{count} × {kind}" for kind, count in counts.items()]
    return ", ".join(parts[:most]) + (" and others" if len(parts) > most else "")


def _how_to_quantise(summary: Summary) -> str:
    """Static quantisation suits convolutions. A transformer can come out slower, and broken."""
    types = {operator.type for operator in summary.operators}
    if "ConvInteger" in types:
        return "ONNX Runtime's quantize_static keeps integers from one convolution to the next."
    if "DynamicQuantizeLinear" in types:
        return "Leave the smallest layers in float, with nodes_to_exclude."
    return (
        "With ONNX Runtime's quantize_static, try both QUInt8 and QInt8 activations; for a "
        "transformer, try quantize_dynamic."
    )


def _left_in_float(capture: Capture, summary: Summary) -> str:
    """A quantised layer that the runtime has no kernel for runs in float, between conversions."""
    in_float = [
        operator
        for operator in summary.operators
        if operator.type in _FLOAT_KERNELS
        and "float" in (capture.operators[operator.id].input_types or ("",))[0]
    ]
    return f" Still in float: {some_of(in_float)}." if in_float else ""


def _tiny_operators(capture: Capture, summary: Summary) -> Iterator[Finding]:
    # Other runtimes' profilers cost too little to matter.
    if not summary.layers_from or advice.is_litert(capture) or not summary.profiled_run_us:
        return
    if capture.manifest.engines.device_timed:  # A device times its kernels without that cost.
        return
    tiny = [op for op in summary.operators if _is_tiny(op, op.cost or 0)]
    calls = round(sum(operator.calls or 0 for operator in tiny))
    # The gaps between the calls inside an If, Loop or Scan are its own cost.
    owners = {operator.parent for operator in summary.operators}
    small = {*ids_of(tiny), *owners}
    larger = [operator for operator in summary.operators if operator.id not in small]
    spent = (summary.total or 0) - cost_of(larger) + (summary.remainder or 0)
    overhead = summary.profiler_overhead
    if calls < _MANY_OPERATORS or spent < summary.profiled_run_us / 2:
        return
    if overhead and overhead.share < 0.5:
        return
    measured = f", and it makes a run {1 + overhead.share:.1f} times as long" if overhead else ""
    remedy, recipe, command = _fewer_nodes(capture, summary)
    yield Finding(
        code="tiny-operators",
        message=f"{units.plural(calls, 'operator call')} of under {TINY_US} µs, and the gaps "
        f"between calls, make up {units.percent(spent / summary.profiled_run_us)} of a "
        f"profiled run. Such times are mostly the profiler's own{measured}, so do not "
        "rank operators by them.",
        saving=_unprofiled(spent, larger, summary),
        remedy=f"{remedy} Judge the result by the latency, because a profile overstates the gain.",
        recipe=recipe,
        command=command,
        operators=ids_of(tiny),
    )


def _unprofiled(tiny_us: float, larger: list[OperatorCost], summary: Summary) -> float | None:
    """The tiny operators cannot take more than the larger ones leave of an unprofiled run."""
    if summary.latency.source != "timed" or not summary.latency.median_us:
        return tiny_us
    least = sum(max(quickest_cost(op) - TINY_US * (op.calls or 0), 0) for op in larger)
    left = summary.latency.median_us - least
    return min(tiny_us, left) if left > 0 else None


def _fewer_nodes(capture: Capture, summary: Summary) -> tuple[str, tuple[str, ...], str]:
    """The remedy, its recipe and its command."""
    level = summary.settings.get("optimize", "all")
    if level != "all":
        command = remedy_command(capture, "--vary", f"optimize={level},all")
        return "Let the runtime fuse them.", (), command
    if fixed := advice.fixed_shapes(capture):
        return "Fix the input shapes, so that the runtime folds shape arithmetic away.", *fixed
    remedy = "Export the model with fewer, larger nodes, and with no free dimension."
    if summary.generation:
        remedy = "Export the model with fused attention, as onnxruntime-genai's builder does."
    return remedy, (), remedy_command(capture)
