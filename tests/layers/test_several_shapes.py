"""With several input shapes, each layer has its shapes and its work on each of them."""

import numpy as np
import onnxruntime
import pytest

import edgeprof as api
from edgeprof.capture import eprof
from edgeprof.capture.sharing import shareable
from tests.runner.conversation import on_linux_x86_64
from tests.support import models, tflite
from tests.targets.short_rounds import short_rounds

WIDTH, ROWS = 64, (3, 40)


def profiled(model):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(model.with_name("profile"))
    session = onnxruntime.InferenceSession(str(model), options)
    for rows in 2 * ROWS[:1] + 4 * ROWS[1:]:
        session.run(None, {"x": np.ones((rows, WIDTH), np.float32)})
    return session.end_profiling()


def products(summary):
    return [row for row in summary.operators if "MatMul" in row.layer]


def check_each_shape(summary):
    for rows, shape in zip(ROWS, summary.shapes, strict=True):
        assert [(row.macs, row.output_shapes) for row in products(shape)] == 2 * [
            (rows * WIDTH * WIDTH, ((rows, WIDTH),))
        ]
        assert shape.work.macs == 2 * rows * WIDTH * WIDTH
    runs = [shape.runs.profiled for shape in summary.shapes]
    mean_macs = round(np.average(ROWS, weights=runs) * WIDTH * WIDTH)
    assert [(row.macs, row.output_shapes) for row in products(summary)] == 2 * [(mean_macs, None)]


@pytest.mark.parametrize(
    ("write", "name", "free"),
    [
        (models.perceptron, "net.onnx", "rows"),
        pytest.param(tflite.perceptron, "net.tflite", -1, marks=on_linux_x86_64),
    ],
)
def test_a_measured_models_layers_have_the_work_of_each_shape(tmp_path, write, name, free):
    inputs = [np.ones((rows, WIDTH), np.float32) for rows in ROWS]
    with short_rounds():
        results = api.run(write(tmp_path / name, rows=free), inputs=inputs, set={"threads": 1})

    eprof.save(shareable(results.captures[0]), tmp_path / "stored.eprof")

    check_each_shape(results.summaries[0])
    check_each_shape(api.summarize(tmp_path / "stored.eprof"))


def test_work_on_shapes_beyond_the_limit_is_unknown_and_not_zero(tmp_path, monkeypatch):
    monkeypatch.setattr("edgeprof.capture.shapes.MOST_SHAPES", 1)
    model = models.perceptron(tmp_path / "net.onnx", rows="rows")

    summary = api.summarize(api.load(profiled(model), model=model))

    macs = [each.work.macs for each in (*summary.shapes, summary)]
    assert macs == [2 * ROWS[0] * WIDTH * WIDTH, None, None]


def test_an_imported_profile_has_them_too_and_weighs_each_shape_by_its_runs(tmp_path):
    model = models.perceptron(tmp_path / "net.onnx", rows="rows")
    profile = profiled(model)

    summary = api.summarize(api.load(profile, model=model))

    assert [shape.runs.profiled for shape in summary.shapes] == [1, 3]
    check_each_shape(summary)
    without_model = api.summarize(profile).shapes
    assert [products(shape)[0].output_shapes for shape in without_model] == [
        ((rows, WIDTH),) for rows in ROWS
    ]
