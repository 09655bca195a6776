"""Suggests `tune` for a float model whose time is in layers that quantise well."""

from edgeprof.analysis.commands import run_command
from edgeprof.analysis.compare.tally import output_kind
from edgeprof.analysis.findings.advice import cost_of
from edgeprof.analysis.results.judgements import Finding
from edgeprof.analysis.results.summary import Summary
from edgeprof.capture import Capture

_QUANTISE_WELL = {
    *("Conv", "FusedConv", "NhwcFusedConv", "ConvTranspose"),
    *("MatMul", "FusedMatMul", "Gemm", "FusedGemm", "Attention", "LSTM"),
}
_LEAST_SHARE = 0.5
_LEAST_LATENCY_US = 500  # Below this, converting the values costs what the integers gain.


def next_step(capture: Capture, summary: Summary) -> Finding | None:
    manifest, total = capture.manifest, summary.total
    is_ours = manifest.command and manifest.format == "onnxruntime" and "tune" not in manifest.tags
    if not (is_ours and total and summary.layers_from) or summary.doubts:
        return None
    generating, model = manifest.generating, manifest.command[0]
    if model.endswith(".ort") or (generating and generating.sound_s) or _is_random(capture):
        return None
    floats = {op.id for op in capture.operators if (op.output_types or ("",))[0] == "float"}
    suited = (
        op
        for op in summary.operators
        if op.type in _QUANTISE_WELL and op.id in floats and op.weight_bytes and not op.accelerator
    )
    share = cost_of(suited) / total
    if share < _LEAST_SHARE or (summary.latency.median_us or 0) < _LEAST_LATENCY_US:
        return None
    kinds = (output_kind(o.name, o.type, o.shape, None, ()) for o in capture.outputs)
    floor = ("--max", "kl=0.05") if next(kinds, None) == "scores" else ("--min", "sqnr=20")
    inputs = () if "--input" in manifest.command else ("--input", "YOUR_SAMPLES")
    return Finding(
        code="quantises-well",
        message=f"{share:.0%} of the time is in float layers that quantise well. To speed them up:",
        command=run_command(capture, *inputs, *floor).replace("edgeprof run", "edgeprof tune", 1),
    )


def _is_random(capture: Capture) -> bool:
    """A model that does not repeat its own answers can be held to no floor."""
    digests = {(each.name, each.inputs_sha256, each.sha256) for each in capture.outputs}
    return len(digests) > len({digest[:2] for digest in digests})
