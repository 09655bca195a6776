"""Synthetic runs of a CI job, with known figures."""

import hashlib
import itertools
import uuid
from dataclasses import replace
from datetime import datetime, timedelta

from edgeprof.api.figures import keep_figures
from edgeprof.api.results import analyse, results_folder, save_captures
from edgeprof.capture import Device, Metric, ModelInfo, Table
from edgeprof.capture.model import with_manifest
from tests.core.builders import timed_capture

COMMITS = ("f3a9", "0b7e", "c41d", "9e02", "5aa1")  # They sort in no way.
LAPTOP = Device(target="local", name="laptop", soc="Chip 1")
_ROUNDS = 5


def model(path, ms, version=None, mib=100, **manifest):
    """Its content is told by `version` or, without one, by its time."""
    blocks = [[ms * (1 + 0.0005 * len(path) * (round_ % 2))] for round_ in range(_ROUNDS)]
    digest = hashlib.sha256(str(version or ms).encode()).hexdigest()
    info = ModelInfo(name=path.rpartition("/")[2], path=path, sha256=digest)
    settings = " ".join(f"{key}={value}" for key, value in manifest.get("settings", {}).items())
    capture = timed_capture(f"{path.removesuffix('.onnx')} {settings}".strip(), blocks, **manifest)
    peaks = (
        Metric(name="peak_memory", value=mib * 2**20, unit="bytes", round=round_)
        for round_ in range(_ROUNDS)
    )
    return replace(with_manifest(capture, model=info), metrics=Table(Metric, peaks))


class Job:
    """Makes runs an hour apart."""

    def __init__(self, step_s=3600):
        self.captures = []
        self._dates = (datetime(2026, 3, 1) + timedelta(0, n * step_s) for n in itertools.count())

    def run(self, *models, device=LAPTOP, **tags):
        shared = {
            "experiment": uuid.uuid4().hex,
            "recorded_utc": f"{next(self._dates):%Y-%m-%dT%H:%M:%SZ}",
            "device": device,
            "tags": tags,
        }
        made = [with_manifest(each, position=at, **shared) for at, each in enumerate(models)]
        self.captures += made
        return made

    def save(self, folder, *models, **keywords):
        """As `run -o` does, but for the report."""
        captures = self.run(*models, **keywords)
        with results_folder(folder) as claimed:
            paths = save_captures(captures, claimed)
        results = analyse(captures)
        keep_figures(paths, results._analysed, results.comparisons)
        return paths


def old_and_new(times_ms=(10, 10.01, 10.02, 20, 20.01, 15)):
    """For each commit, its models on a machine whose speed differs from day to day."""
    for number, (commit, (old, new)) in enumerate(
        zip(COMMITS, itertools.pairwise(times_ms), strict=False)
    ):
        day = (1, 1.5, 0.8, 1, 1.3)[number]
        yield commit, (model("old.onnx", old * day, old), model("new.onnx", new * day, new))
