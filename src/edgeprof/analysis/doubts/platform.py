"""What a device, or a release of the runtime on it, did to the figures."""

import re
from collections.abc import Iterator

from edgeprof.analysis.results.judgements import Doubt
from edgeprof.analysis.results.summary import Summary
from edgeprof.capture import Capture

_FLOAT_CONVOLUTIONS = ("Conv", "FusedConv", "NhwcFusedConv")
_CACHES_BY_DATA = (1, 23, 0), (1, 27, 0)  # The first release, and the one that mends it.
_MISCOMPUTES = (1, 27, 0)
_UPGRADE = "Use release 1.28 or later, with --set runtime=FILE."


def doubt_capture(capture: Capture, summary: Summary) -> Iterator[Doubt]:
    if suspended_s := capture.manifest.facts.suspended_s:
        yield Doubt(
            code="device-suspended",
            message=f"The device went to sleep for {suspended_s:.1f} s while it was measured, and "
            "runs after waking have cold caches and different clock speeds. Keep its "
            "screen on. Stay awake works only while it charges, so on battery raise the "
            "screen timeout.",
            affects=("time", "operators"),
        )
    yield from _faulty_release(capture)


def _faulty_release(capture: Capture) -> Iterator[Doubt]:
    """Both faults are in ONNX Runtime's convolution with KleidiAI's SME kernels."""
    runtime = capture.manifest.runtime
    if not runtime or capture.manifest.facts.kleidiai not in ("sme", "sme2"):
        return
    found = re.match(r"(\d+)\.(\d+)\.(\d+)", runtime.version or "")
    if not found or not any(
        each.type in _FLOAT_CONVOLUTIONS and each.engine == "CPUExecutionProvider"
        for each in capture.operators
    ):
        return
    release = tuple(map(int, found.groups()))
    if release == _MISCOMPUTES:
        yield Doubt(
            code="release-miscomputes",
            message=f"On a processor with SME, ONNX Runtime {runtime.version} gives wrong results "
            f"for a convolution whose padding differs between height and width. {_UPGRADE}",
            affects=("outputs",),
        )
    elif _CACHES_BY_DATA[0] <= release < _CACHES_BY_DATA[1]:
        yield Doubt(
            code="release-caches-inputs",
            message=f"On a processor with SME, ONNX Runtime {runtime.version} builds and keeps a "
            "table for each new input of a convolution. These runs repeat a few inputs, so an app "
            f"does more work in each run, and its memory grows without limit. {_UPGRADE}",
            affects=("memory",),
        )
