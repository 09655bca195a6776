"""SYNTHETIC variants of one experiment, with known speed-ups and outputs."""

import dataclasses
import hashlib

import numpy as np

from edgeprof.capture import Note, Output, Table
from tests.core.builders import timed_capture

ANSWER = np.linspace(1, 2, 50)
DOUBT = Note("file-incomplete", "Some costs may be too low.", affects=("memory",))


def with_outputs(capture, outputs):
    rows = (
        Output(
            name=name, repeat=0, inputs_sha256="same", type="float32", shape=values.shape,
            non_finite=int((~np.isfinite(values)).sum()),
            values=tuple(value if np.isfinite(value) else None for value in values.tolist()),
            sha256=hashlib.sha256(values.tobytes()).hexdigest(),
        )
        for name, values in outputs.items()
    )  # fmt: skip
    return dataclasses.replace(capture, outputs=Table(Output, rows))


def variant(label, speedup=1.0, answer=ANSWER, spread=0.0, rounds=8, **manifest):
    """`spread` is how far its rounds lie from that speed-up, in turn above and below it."""
    block_ms = [[100 / speedup * (1 + spread) ** (-1) ** index] * 2 for index in range(rounds)]
    return with_outputs(timed_capture(label, block_ms, **manifest), {"y": answer})


def sweep():
    """The two fastest cannot be trusted."""
    return [
        variant("base"),
        variant("nan", 22, answer=ANSWER * np.nan),
        variant("doubted", 4, notes=(DOUBT,)),
        variant("quick", 2),
        variant("slow", 1 / 3.8),
    ]
