"""Extensions that the heavy layers never used, and threads that mostly waited."""

from collections.abc import Iterator
from typing import NamedTuple

from edgeprof.analysis.commands import run_command
from edgeprof.analysis.findings.advice import cost_of, ids_of, is_litert
from edgeprof.analysis.results.judgements import Finding
from edgeprof.analysis.results.sampling import SampleGroup
from edgeprof.analysis.results.summary import OperatorCost, Summary
from edgeprof.capture import Capture
from edgeprof.capture.samples import isa_title
from edgeprof.units import percent, plural

_HEAVY_CATEGORIES = ("convolution", "matrix product", "attention")
_LEAST_SHARE = 0.25  # Of the samples, for the layers to count as heavy.
_LEAST_SAMPLES = 200  # With fewer, a kernel that ran could have been missed.
_MOST_UNKNOWN_SHARE = 0.2
_MOST_WAITING_SHARE = 0.4


class _Extension(NamedTuple):
    isa: str
    features: tuple[str, ...]  # Any of these, in the device's list, means that it is there.
    satisfied_by: tuple[str, ...]  # Samples in any of these show it, or something as good.
    integers_only: bool
    remedy: str


_KLEIDIAI = (
    "Use an ONNX Runtime build with KleidiAI (the official ones from 1.25), with `kleidiai=on`. "
    "It has kernels for most float32 layers, but for few 8-bit ones."
)
_EIGHT_BIT = (
    "Try a newer runtime, and signed 8-bit weights with per-tensor or per-channel scales, "
    "which its fastest kernels expect."
)
_I8MM_OR_BETTER = ("i8mm", "sve", "sme", "sme2")  # SVE has its own 8-bit instructions.
# The best first: only the first that a CPU has and the layers could use is reported.
_EXTENSIONS = (
    _Extension("sme2", ("sme2",), ("sme2", "sme"), False, _KLEIDIAI),
    _Extension("sme", ("sme",), ("sme2", "sme"), False, _KLEIDIAI),
    _Extension("i8mm", ("i8mm",), _I8MM_OR_BETTER, True, _EIGHT_BIT),
    _Extension("dotprod", ("dotprod",), ("dotprod", *_I8MM_OR_BETTER), True, _EIGHT_BIT),
    _Extension("amx", ("amx", "amx_int8"), ("amx",), True, _EIGHT_BIT),
    _Extension("vnni", ("vnni", "avx_vnni", "avx512_vnni"), ("vnni", "amx"), True, _EIGHT_BIT),
)


def find(capture: Capture, summary: Summary) -> Iterator[Finding]:
    if summary.sampling and summary.sampling.isa_source == "code" and summary.sampling.layers:
        yield from _unused_extension(capture, summary, summary.sampling.layers)
        yield from _waiting_threads(capture, summary)


def _unused_extension(
    capture: Capture, summary: Summary, layers: tuple[SampleGroup, ...]
) -> Iterator[Finding]:
    features = set(summary.device.features if summary.device else ())
    costs = {operator.id: operator for operator in summary.operators}
    heavy = [
        (layer, cost)
        for layer in layers
        if (cost := costs.get(-1 if layer.operator is None else layer.operator))
        and cost.category in _HEAVY_CATEGORIES
        and cost.engine in (None, "CPUExecutionProvider", "XnnpackExecutionProvider", "XNNPACK")
    ]
    for extension in _EXTENSIONS:
        # One layer has too few samples to judge, so a type is judged as a whole.
        using = {
            layer.type
            for layer, _ in heavy
            if any(entry.isa in extension.satisfied_by for entry in layer.isas)
        }
        able = [
            (layer, cost)
            for layer, cost in heavy
            if layer.type not in using
            and (not extension.integers_only or _computes_in_integers(capture, cost))
        ]
        if features & set(extension.features) and (found := _if_heavy(extension, able, capture)):
            yield found
            return


def _computes_in_integers(capture: Capture, cost: OperatorCost) -> bool:
    input_types = capture.operators[cost.id].input_types or ()
    words = "QLinear", "Integer", "Quantize", "QGemm", "QD8", "QDU8", "QP8"
    named = any(word in (cost.type or "") for word in words)
    return named or any(type_ in ("int8", "uint8") for type_ in input_types[:1])


def _if_heavy(
    extension: _Extension, layers: list[tuple[SampleGroup, OperatorCost]], capture: Capture
) -> Finding | None:
    samples: dict[str | None, float] = {}
    for layer, _ in layers:
        for entry in layer.isas:
            working = layer.samples * (1 - layer.waiting_share)
            samples[entry.isa] = samples.get(entry.isa, 0) + entry.share * working
    total, share = sum(samples.values()), sum(layer.share for layer, _ in layers)
    if share < _LEAST_SHARE or total < _LEAST_SAMPLES:
        return None
    if samples.get(None, 0) > _MOST_UNKNOWN_SHARE * total:
        return None
    used = max(samples, key=samples.__getitem__)
    types = " and ".join(dict.fromkeys(layer.type or "untyped" for layer, _ in layers))
    switched_off = (
        not extension.integers_only and capture.manifest.settings.get("kleidiai") == "off"
    )
    remedy = "Turn KleidiAI on." if switched_off else extension.remedy
    if is_litert(capture) and not extension.integers_only:
        remedy = (
            "Use a LiteRT build whose XNNPACK has KleidiAI, such as that of ai-edge-litert 2.4."
        )
    return Finding(
        code="extension-unused",
        message=(
            f"This CPU has {isa_title(extension.isa)}, but none of the {total:,.0f} samples in "
            f"{plural(len(layers), types + ' layer')} used it; "
            f"{percent(samples[used] / total)} were in {isa_title(used)} code."
        ),
        saving=cost_of(cost for _, cost in layers),
        remedy=remedy,
        operators=ids_of(cost for _, cost in layers),
        command=run_command(capture, "--vary", "kleidiai=off,on") if switched_off else None,
        settings={"kleidiai": "on"} if switched_off else {},
    )


def _waiting_threads(capture: Capture, summary: Summary) -> Iterator[Finding]:
    sampling = summary.sampling
    if sampling is None or (sampling.samples or 0) < _LEAST_SAMPLES:
        return
    if (sampling.waiting_share or 0) > _MOST_WAITING_SHARE:
        threads = summary.runtime.threads if summary.runtime else None
        tried = f"threads={threads},{threads // 2}" if threads and threads > 1 else None
        yield Finding(
            code="threads-waiting",
            message=(
                f"{percent(sampling.waiting_share)} of the CPU time in a run went to threads "
                "that were spinning while they waited for work."
            ),
            remedy=None if threads == 1 else "Fewer threads may be as fast, and use less power.",
            command=run_command(capture, "--vary", tried) if tried else None,
        )
