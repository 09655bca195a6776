"""`run` on the real ONNX Runtime. Nothing here depends on how fast the machine is."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import edgeprof as api
from tests.support import perfetto
from tests.support.cli import edgeprof
from tests.support.models import LIGHT_MODELS, minilm, perceptron
from tests.targets.short_rounds import short_rounds

QUICK = ("--budget", "0.1", "--no-telemetry", "--json")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    outcome = edgeprof("demo", "-o", tmp_path_factory.mktemp("demo"), "--budget", "2", "--json")
    assert outcome.status == 0, outcome.stderr
    return outcome.json


def test_the_demo_compares_optimisation_off_and_on(demo):
    plain, optimised = demo["summaries"]
    [comparison] = demo["comparisons"]

    changes = {row["type"]: row for row in comparison["types"]}
    assert (
        changes["BatchNormalization"]["baseline"] > 0 == changes["BatchNormalization"]["candidate"]
    )
    assert comparison["speedup"]["method"] == "paired"
    for summary in (plain, optimised):
        assert summary["latency"]["source"] == "timed"
        assert summary["total"] + summary["remainder"] == pytest.approx(summary["profiled_run_us"])
        assert min(summary["load_us"], summary["first_run_us"], summary["peak_memory_bytes"]) > 0
        assert summary["profiler_overhead"]["share"] > -1
        assert summary["runtime"]["version"] == onnxruntime.__version__


def test_stored_results_show_and_compare_as_they_did_when_measured(demo):
    assert edgeprof("show", demo["captures"][1], "--json").json == demo["summaries"][1]
    folder = os.path.dirname(demo["report"])
    assert edgeprof("compare", folder, "--json").json == demo["comparisons"][0]


def test_a_command_that_needs_one_capture_lists_those_of_a_folder(demo):
    folder = os.path.dirname(demo["report"])

    outcome = edgeprof("export", folder, "--to", "csv", "-o", os.path.join(folder, "a.csv"))

    assert outcome.status == 2
    assert all(path in outcome.stderr for path in demo["captures"])


def test_operators_and_timed_runs_share_one_clock(demo):
    runs = list(api.load(demo["captures"][0]).runs)

    ends = [run.start_ns + run.duration_ns for run in runs]
    assert all(end <= run.start_ns for end, run in zip(ends, runs[1:], strict=False))
    assert ends[-1] - runs[0].start_ns < 600e9


@pytest.mark.lab("perfetto")
def test_perfetto_reads_the_saved_trace_with_the_same_totals(demo):
    capture = api.load(demo["captures"][1])
    trace = demo["captures"][1].removesuffix(".eprof") + ".trace.json"

    perfetto.assert_imports_cleanly(trace)
    [row] = perfetto.query(
        trace, "select count(*) n, sum(dur) ns from slice where category = 'operator'"
    )
    assert (int(row["n"]), int(row["ns"])) == (
        len(capture.spans),
        capture.spans.column("duration_ns").sum(),
    )


def test_the_api_measures_external_data_on_several_shapes_with_settings_read_back(tmp_path):
    model = perceptron(
        tmp_path / "my net.onnx", rows="rows", save_as_external_data=True, location="weights"
    )
    files = [tmp_path / "small.npy", tmp_path / "large.npy"]
    for file, rows in zip(files, (1, 64), strict=True):
        np.save(file, np.ones((rows, 64), np.float32))

    results = api.run(model, set={"threads": 2}, inputs=files, budget=0.1, telemetry=False)

    [summary] = results.summaries
    assert [shape.shapes for shape in summary.shapes] == ["x 1×64", "x 64×64"]
    assert all(shape.total and shape.runs.counted for shape in summary.shapes)
    assert summary.runtime.threads == (2 if sys.platform == "linux" else None)
    assert json.loads(results.captures[0].raw["round-0/profile.json"]())[0]["cat"] == "Session"


def test_the_api_takes_arrays_and_python_values(tmp_path):
    model = perceptron(tmp_path / "net.onnx", rows="rows")
    settings = {"threads": None, "config.session.disable_prepacking": True}

    results = api.run(
        model, set=settings, inputs={"x": np.ones((3, 64))}, budget=0.1, telemetry=False
    )

    assert results.summaries[0].input_shapes == "x 3×64"
    assert results.summaries[0].settings == {"config.session.disable_prepacking": "1"}
    assert pickle.loads(pickle.dumps(results.captures[0])).spans == results.captures[0].spans


def test_an_ort_file_runs_and_earlier_results_are_never_overwritten(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "net.ort")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(perceptron(tmp_path / "net.onnx", rows="rows"), options)
    earlier = tmp_path / "out" / "report.html"
    earlier.parent.mkdir()
    earlier.write_text("earlier")

    result = edgeprof(
        "run", tmp_path / "net.ort", "--set", "dim.rows=5", "-o", earlier.parent, *QUICK
    ).json

    [summary] = result["summaries"]
    assert summary["input_shapes"] == "x 5×64"
    assert {row["type"] for row in summary["types"]} == {"MatMul", "Tanh"}
    assert earlier.read_text() == "earlier"
    assert result["report"] == str(earlier.parent / "run-2" / "report.html")


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from edgeprof.cli.parser import build_parser; build_parser([]).format_help();"
        "print([m for m in ('numpy', 'rich', 'msgspec', 'duckdb') if m in sys.modules])"
    )

    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.lab("models")
@pytest.mark.parametrize("model", LIGHT_MODELS, ids=lambda path: path.stem)
def test_each_light_model_runs(model):
    with short_rounds():
        [summary] = api.run(model, telemetry=False).summaries

    assert summary.latency.source == "timed"
    assert "Conv" in {row.type for row in summary.types}
    assert summary.total + summary.remainder == pytest.approx(summary.profiled_run_us)


@pytest.mark.lab("models")
def test_minilm_against_its_quantised_copy(tmp_path):
    sizes = ("--set", "dim.batch_size=1", "--set", "dim.sequence_length=32")

    with short_rounds(rounds=2):
        result = edgeprof("run", minilm(), minilm(True), *sizes, "-o", tmp_path, "--json").json

    [comparison] = result["comparisons"]
    changes = {row["type"]: row for row in comparison["types"]}
    assert (
        changes["DynamicQuantizeMatMul"]["candidate"]
        > 0
        == changes["DynamicQuantizeMatMul"]["baseline"]
    )
    assert "input_ids 1×32" in result["summaries"][0]["input_shapes"]
    assert comparison["outputs"]["verdict"] in ("close", "differs")
