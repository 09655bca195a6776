from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgeprof.runtimes.driven.process import DrivenProcess
from tests.support.models import perceptron
from tests.tuning.simulated import short_searches

FIXED = ("--set", "optimize=all", "--set", "arena=on", "--no-telemetry")
FIXED += ("--set", "threads=1", "--set", "config.session.set_denormal_as_zero=0")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with short_searches():
        yield


@pytest.fixture
def take(monkeypatch):
    """Makes each run take what a function of its variant says, in ms."""

    def patch(milliseconds):
        really_run = DrivenProcess.run

        def run(process, count, **more):
            duration_ns = round(1e6 * milliseconds(process._deployment.variant))
            return [t._replace(duration_ns=duration_ns) for t in really_run(process, count, **more)]

        monkeypatch.setattr(DrivenProcess, "run", run)
        monkeypatch.setattr("edgeprof.measure.round._BLOCK_S", 0)

    return patch


def fragile_model(path, width=64, huge=np.s_[::32]):
    """One huge weight in each column leaves one layer's others no bits. Its input is always 0."""
    model = onnx.load(perceptron(path, layers=4, width=width))
    weights = {each.name: numpy_helper.to_array(each).copy() for each in model.graph.initializer}
    weights["w0"][:, huge] = 0
    weights["w1"][huge] = 300
    for each in model.graph.initializer:
        each.CopyFrom(numpy_helper.from_array(weights[each.name], each.name))
    onnx.save(model, path)
    return Path(path)


def samples(count, shape=(8, 64), folder="samples"):
    Path(folder).mkdir()
    for number, values in enumerate(np.random.default_rng(1).normal(size=(count, *shape))):
        np.save(f"{folder}/{number}.npy", values.astype(np.float32))
    return folder


def by_precision(variant, in_blocks=9.9):
    types = [node.op_type for node in onnx.load(variant.model).graph.node]
    costs = {"MatMul": 10, "MatMulInteger": 3, "MatMulNBits": in_blocks}
    return sum(costs.get(each, 0) for each in types)
