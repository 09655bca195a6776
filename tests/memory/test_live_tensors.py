"""The computed live tensors, against sums by construction and ONNX Runtime's own allocator."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import edgeprof as api
from tests.memory import planted
from tests.memory.planted import MIB, node
from tests.runner.models import residual_network
from tests.support import tflite
from tests.support.cli import edgeprof
from tests.support.hub_models import resnet18
from tests.support.models import minilm, save_model, tensor


def shown(model, *flags):
    return edgeprof("show", model, "--json", *flags).json["memory"]


def assert_agrees_with_the_allocator(model, inputs, folder):
    """With neither a pattern nor spare blocks, the arena holds only what is alive."""
    options = onnxruntime.SessionOptions()
    options.enable_mem_pattern = options.enable_mem_reuse = False
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    session = onnxruntime.InferenceSession(model, options)
    session.run(None, inputs)
    profile = Path(session.end_profiling())
    events = json.loads(profile.read_bytes())
    kernels = [event["args"] for event in events if event["name"].endswith("_kernel_time")]
    if "mem_bytes_requested_in_use" not in kernels[0]:
        pytest.skip("needs onnxruntime 1.28 or later")
    levels = [int(kernel["mem_bytes_requested_in_use"]) for kernel in kernels]
    loaded = levels[0] - int(kernels[0]["mem_requested_in_use_delta"])

    memory = shown(profile, "--model", model, "--optimized", folder / "optimized.onnx")

    assert memory["live_graph"] == "executed"
    computed = [layer["bytes"] for layer in memory["live_by_layer"]]
    assert computed == pytest.approx([level - loaded for level in levels], abs=256)
    assert "does not state it" in memory["absent"]["peak_bytes"]


def test_a_fused_network_agrees_with_the_allocator_at_every_layer(tmp_path):
    model, inputs = residual_network()
    onnx.save(model, tmp_path / "model.onnx")

    assert_agrees_with_the_allocator(tmp_path / "model.onnx", inputs, tmp_path)


def test_views_and_in_place_kernels_agree_with_the_allocator(tmp_path):
    kinds = [
        "Celu",
        "Clip",
        "Elu",
        "Erf",
        "Exp",
        "HardSigmoid",
        "LeakyRelu",
        "Neg",
        "Relu",
        "Selu",
        "Sigmoid",
        "Softmax",
        "Softplus",
        "Softsign",
        "Tanh",
        "ThresholdedRelu",
        "Flatten",
        "Abs",
    ]
    names = ["x", *(f"t{at}" for at in range(len(kinds)))]
    nodes = [node(kind, [names[at]], [names[at + 1]], kind) for at, kind in enumerate(kinds)]
    nodes.append(node("Add", [names[-1], "t3"], ["y"], "add"))
    ports = [tensor("x", [8, 128])], [tensor("y", [8, 128])]
    model = save_model(tmp_path / "model.onnx", nodes, *ports)

    assert_agrees_with_the_allocator(model, {"x": np.ones((8, 128), "f")}, tmp_path)


@pytest.mark.lab("models")
def test_a_quantised_transformer_agrees_with_the_allocator(tmp_path):
    names = ("input_ids", "attention_mask", "token_type_ids")
    inputs = dict.fromkeys(names, np.ones((1, 64), np.int64))

    assert_agrees_with_the_allocator(minilm(quantized=True), inputs, tmp_path)


@pytest.mark.lab("hub-models")
def test_resnet_18_agrees_with_the_allocator(tmp_path):
    name = onnx.load(resnet18()).graph.input[0].name

    assert_agrees_with_the_allocator(resnet18(), {name: np.ones((1, 3, 224, 224), "f")}, tmp_path)


def test_show_names_the_tensors_at_the_peak_without_running(tmp_path):
    model = planted.peak_in_running(tmp_path / "model.onnx", rows="rows")

    memory = shown(model, "--set", "dim.rows=4")
    text = edgeprof("show", model, "--set", "dim.rows=4").stdout

    assert [(each["tensor"], each["layer"], each["bytes"]) for each in memory["live_at_peak"]] == [
        ("wide", "/widen", 16 * MIB),
        ("skip", "/skip", 8 * MIB),
        ("shifted", "/shift", 256),
    ]
    assert memory["live_peak_bytes"] == 24 * MIB + 256
    assert (memory["peak_bytes"], memory["absent"]) == (
        None,
        {"peak_bytes": "the model was not run"},
    )
    assert "24.0 MiB needed at once, calculated" in text and "activations" not in text


def test_a_tensor_of_unknown_size_is_left_out_and_said_to_be(tmp_path):
    nodes = [node("Exp", ["x"], ["e"]), node("Neg", ["e"], ["n"]), node("NonZero", ["n"], ["y"])]
    outputs = [helper.make_tensor_value_info("y", 7, [1, "found"])]

    memory = shown(save_model(tmp_path / "model.onnx", nodes, [tensor("x", [100])], outputs))

    assert (memory["live_peak_bytes"], memory["live_omits"]) == (800, "1 tensor of unknown size")


def test_a_tflite_addition_replaces_its_input_and_a_reshape_takes_nothing(tmp_path):
    graph = tflite.Graph()
    stem = graph.conv(graph.input("image", [1, 8, 8, 3]), 4, name="stem")
    added = graph.binary("ADD", graph.conv(stem, 4, name="block"), stem, name="add")
    scores = graph.dense(graph.reshape(added, [1, 256], name="flat"), 10, name="dense")
    model = tflite.save(tmp_path / "model.tflite", graph.returning(scores=scores))

    memory = api.summarize(api.load(model)).memory

    assert [(each.layer, each.bytes) for each in memory.live_by_layer] == [
        *(("stem", 1024), ("block", 2048), ("add", 2048), ("flat", 1024), ("dense", 1064))
    ]
