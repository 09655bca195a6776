"""Whole searches with the real runtimes and quantisers.

Where a test needs a winner, the times are synthetic, so that it does not depend on this machine.
"""

import pickle
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from onnx.numpy_helper import from_array

import edgeprof as api
from edgeprof.measure.tune.precision import Quantising
from edgeprof.runtimes.onnxruntime import rewriter, rewriting
from tests.support.cli import edgeprof
from tests.support.models import perceptron, save_model, tensor
from tests.tuning.conftest import FIXED, by_precision, fragile_model, samples


def test_the_fragile_layer_stays_in_float_and_the_result_is_as_stated(take, tmp_path):
    import onnxruntime

    take(by_precision)
    (home := tmp_path / "mine").mkdir()
    model = fragile_model(home / "model.onnx")
    before = model.read_bytes()

    done = edgeprof("tune", model, "--input", samples(8), "--min", "sqnr=25", *FIXED, "--json")

    result, winner = done.json, done.json["winner"]
    assert (done.status, winner["float_layers"]) == (0, ["/layer.1/MatMul"])
    assert result["comparison"]["speedup"]["value"] == pytest.approx(40 / 19)
    outcomes = {each["label"]: each["outcome"] for each in result["candidates"]}
    assert outcomes.keys() >= {"static int8", "8-bit weights", "4-bit weights"}
    assert outcomes["dynamic int8"] == "below-floor"
    assert (list(home.iterdir()), model.read_bytes()) == ([model], before)
    # The app's lines, on the samples that were left to judge on, give the stated agreement.
    scope = {}
    exec(winner["code"]["python"], scope)
    original = onnxruntime.InferenceSession(model)
    ratios = {}
    for file in Path("samples").iterdir():
        [ours], [theirs] = (s.run(None, {"x": np.load(file)}) for s in (original, scope["session"]))
        ratios[file.name] = np.array([(ours**2).sum(), ((ours - theirs) ** 2).sum()])
    outputs = result["comparison"]["outputs"]
    signal, noise = sum(ratios[each["name"]] for each in outputs["worst_samples"])
    assert outputs["samples"] == 4
    assert outputs["sqnr_db"] == pytest.approx(10 * np.log10(signal / noise), abs=0.01)
    again = edgeprof(*shlex.split(result["command"])[1:], "--json")
    assert again.status == 0
    assert again.json["comparisons"][0]["outputs"]["sqnr_db"] == pytest.approx(outputs["sqnr_db"])


def test_a_busy_spell_does_not_decide_between_the_copies_of_one_scheme(take, monkeypatch):
    """Quantised copies are slow until their layers are ranked, and again in the fresh rounds."""
    slowdown = [1.8]

    def from_then_on(method, factor):
        real = getattr(Quantising, method)
        monkeypatch.setattr(Quantising, method, lambda *a: slowdown.append(factor) or real(*a))

    from_then_on("_gains", 1)
    from_then_on("judge", 1.25)
    take(lambda variant: min(by_precision(variant) * slowdown[-1], 40))
    floor = ("--input", samples(8), "--min", "sqnr=10")
    model = perceptron("model.onnx", layers=4, width=64)

    result = edgeprof("tune", model, *floor, *FIXED, "--json").json

    speedups = {each["label"]: each["speedup"] for each in result["candidates"]}
    assert result["winner"]["label"] == "dynamic int8"
    assert speedups["dynamic int8"] == pytest.approx(40 / 12 / 1.25)
    assert speedups["dynamic int8 with 1 layer in float"] == pytest.approx(40 / 19 / 1.25)


def test_a_fragile_layer_takes_the_milder_scheme_where_that_beats_float(take):
    take(lambda variant: by_precision(variant, in_blocks=7))
    model = fragile_model("model.onnx", 256, np.s_[:128])  # The huge weights fill one block.
    floor = ("--input", samples(8, (8, 256)), "--min", "sqnr=25")

    winner = edgeprof("tune", model, *floor, *FIXED, "--json").json["winner"]

    assert winner["label"] == "dynamic int8 with 1 layer in 8-bit weights"
    assert winner["float_layers"] == []
    products = [node for node in onnx.load(winner["model"]).graph.node if "MatMul" in node.op_type]
    assert [node.op_type for node in products if "layer.1" in node.name] == ["MatMulNBits"]
    assert [node.op_type for node in products].count("MatMulInteger") == 3


def test_a_fragile_convolution_between_quantised_ones_is_ranked_worst():
    """ONNX Runtime would by itself quantise it again, and sparing it would seem to mend nothing."""
    draw = np.random.default_rng(0)
    weights = {f"w{n}": draw.normal(0, 0.25, (16, 16, 1, 1)).astype("f") for n in range(4)}
    weights["w0"][0], weights["w1"][:, 0] = 0, 300
    nodes = [make_node("Conv", [f"x{n}", f"w{n}"], [f"x{n + 1}"], f"conv{n}") for n in range(4)]
    ports = ([tensor(name, (1, 16, 8, 8))] for name in ("x0", "x4"))
    rewriting.prepare(
        save_model(Path("m.onnx"), nodes, *ports, weights), prepared := Path("p.onnx")
    )
    Path("0.inputs").write_bytes(pickle.dumps({"x0": draw.normal(size=(1, 16, 8, 8)).astype("f")}))

    seven_bits = True  # Eight would overflow on a CPU without VNNI.
    errors = rewriting.noise(prepared, "static int8", seven_bits, [[n.name] for n in nodes], False)

    assert errors.pop(1) > 100 * max(errors)


def test_the_search_and_the_judging_share_no_sample():
    from edgeprof.workloads.inputs import InputRequest, read_samples
    from edgeprof.workloads.tensors import InputSpec

    request = InputRequest(Path("m.onnx"), [Path(samples(30, (1, 2)))], left_out=10)
    judged = read_samples([InputSpec("x", 1, (1, 2))], request)

    names = [{each.name for each in part} for part in (judged, judged.for_search(30))]
    assert list(map(len, names)) == [20, 10]
    assert len(names[0] | names[1]) == 30
    assert names[1] != {f"{number}.npy" for number in range(10)}


@pytest.mark.parametrize(
    ("floor", "count", "cause"),
    [
        ("top1=98", 20, "needs at least 193 samples, and --input gives 20"),
        ("top1=100", 20, "no number of samples"),
        ("sqnr=20", 7, "needs at least 8 samples"),
    ],
)
def test_too_few_samples_are_refused_with_the_number_needed(floor, count, cause):
    model = perceptron("model.onnx", rows=1, width=10)

    done = edgeprof("tune", model, "--input", samples(count, (1, 10)), "--min", floor, *FIXED)

    assert (done.status, cause in " ".join(done.stderr.split())) == (2, True)


def test_a_floor_that_the_outputs_cannot_have_is_refused():
    model = perceptron("model.onnx", rows=1, width=128)

    done = edgeprof("tune", model, "--input", samples(8, (1, 128)), "--min", "top1=50", *FIXED)

    assert (done.status, "class scores" in done.stderr) == (2, True)


def test_a_held_out_sample_that_the_original_cannot_take_is_an_error(take, monkeypatch):
    take(by_precision)
    judge = Quantising.judge

    def spoil_the_samples(quantising):
        for file in Path("samples").iterdir():
            file.write_text("no array")
        return judge(quantising)

    monkeypatch.setattr(Quantising, "judge", spoil_the_samples)
    floor = ("--input", samples(8), "--min", "sqnr=5")

    done = edgeprof("tune", perceptron("m.onnx", layers=1), *floor, *FIXED)

    assert (done.status, ".npy" in done.stderr) == (2, True)
    assert done.stdout.startswith("Unconfirmed")
    assert re.search(r"dynamic int8 .* dB\*", done.stdout)  # It was never judged on other samples.


@pytest.mark.parametrize("packed", [False, True])
def test_a_copy_of_a_model_zoo_folder_runs_on_the_same_test_data(take, packed):
    take(lambda variant: 5 if "tuned" in variant.model.name else 10)
    Path("zoo/test_data_set_0").mkdir(parents=True)
    perceptron("zoo/model.onnx", rows="batch")
    onnx.save_tensor(from_array(np.ones((1, 64), "f"), "x"), "zoo/test_data_set_0/input_0.pb")
    model = shutil.make_archive("zoo", "gztar", "zoo") if packed else "zoo"

    result = edgeprof("tune", model, "--max", "memory=4GiB", "--budget", 600, *FIXED, "--json").json

    assert result["comparison"]["outputs"]["verdict"] == "identical"
    exec(result["winner"]["code"]["python"], {})


def test_results_inside_the_models_folder_are_refused():
    perceptron("model.onnx")

    done = edgeprof("tune", ".")

    assert (done.status, "give -o a folder outside" in done.stderr) == (2, True)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(rewriter, "find_spec", lambda name: name != "onnx_ir")

    done = edgeprof("tune", perceptron("m.onnx"), "--input", samples(8), "--min", "sqnr=20")

    assert (done.status, "[tune]" in done.stderr) == (2, True)


def test_a_free_dimension_that_the_user_set_is_fixed_in_a_new_file(take):
    take(lambda variant: 5 if "tuned" in variant.model.name else 10)
    model = perceptron("model.onnx", rows="rows")

    result = edgeprof("tune", model, "--set", "dim.rows=3", *FIXED, "--json").json

    [port] = onnx.load(result["winner"]["model"]).graph.input
    assert result["winner"]["label"] == "fixed rows=3"
    assert port.type.tensor_type.shape.dim[0].dim_value == 3
    assert result["comparison"]["outputs"]["verdict"] == "identical"


def test_a_float_model_gets_the_command_and_a_quantised_one_does_not(take):
    from onnxruntime.quantization import quantize_dynamic

    model = perceptron("model.onnx", rows=256, width=512)
    quantize_dynamic(model, "int8.onnx")
    take(lambda variant: 1)

    steps = [api.run(each).summaries[0].next_step for each in (model, "int8.onnx")]

    assert steps[0].command == "edgeprof tune model.onnx --input YOUR_SAMPLES --min sqnr=20"
    assert steps[1] is None
