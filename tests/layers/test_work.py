"""MACs and bytes, against published figures and formulas worked out by hand."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import edgeprof
from tests.layers import models
from tests.layers.models import Builder, saved
from tests.layers.session import feeds, open_session, profile
from tests.support.cli import edgeprof as cli
from tests.support.models import light_model, minilm, perceptron, save_model, tensor

MICROSOFT = {"domain": "com.microsoft"}


def total_macs(model, *arguments):
    return sum(row["macs"] for row in cli("show", model, "--json", *arguments).json["operators"])


# torchvision's model table, whose "GFLOPS" are MACs.
@pytest.mark.parametrize(
    ("name", "giga"), [("resnet50", 4.09), ("vgg19", 19.63), ("densenet121", 2.83)]
)
def test_macs_agree_with_the_published_figures(name, giga):
    assert total_macs(light_model(name)) / 1e9 == pytest.approx(giga, abs=0.005)


@pytest.mark.lab("models")
@pytest.mark.parametrize("quantized", [False, True])
def test_minilm_agrees_with_the_formula_for_an_encoder(quantized):
    batch, tokens, width, inner, layers = 2, 48, 384, 1536, 6
    sizes = "--set", f"dim.batch_size={batch}", "--set", f"dim.sequence_length={tokens}"

    rows = cli("show", minilm(quantized), "--json", *sizes).json["operators"]

    weights = 4 * width * width + 2 * width * inner
    assert sum(row["macs"] for row in rows) == layers * batch * tokens * (
        weights + 2 * tokens * width
    )
    stored = sum(row["weight_bytes"] for row in rows if row["macs"])
    zero_points = 5 * width + inner  # One byte for each column.
    assert stored == layers * (weights + zero_points if quantized else 4 * weights)


def grouped_convolution(b):
    x, filters = b.input("x", [2, 8, 9, 9]), b.weight(12, 2, 3, 3)
    return b.node("Conv", x, filters, group=4, strides=[2, 2]), 2 * 12 * 4 * 4 * (2 * 9)


def transposed_convolution(b):
    x, filters = b.input("x", [1, 4, 5, 5]), b.weight(4, 6, 2, 2)
    return b.node("ConvTranspose", x, filters, strides=[2, 2]), 4 * 25 * 6 * 4


def transposed_gemm(b):
    return b.node("Gemm", b.input("x", [7, 3]), b.weight(5, 7), transA=1, transB=1), 3 * 7 * 5


def broadcast_product(b):
    return b.node("MatMul", b.input("x", [2, 1, 3, 4]), b.weight(5, 4, 6)), 2 * 5 * 3 * 4 * 6


def fused_product(b):
    x = b.input("x", [2, 4, 3])
    return b.node("FusedMatMul", x, b.weight(4, 6), transA=1, **MICROSOFT), 2 * 3 * 4 * 6


def einsum(b):
    x, y = b.input("x", [2, 3, 4]), b.input("y", [2, 5, 4])
    return b.node("Einsum", x, y, equation="...id,...jd->...ij"), 2 * 3 * 5 * 4


def lstm(b):
    x = b.input("x", [5, 2, 3])
    return b.node("LSTM", x, b.weight(1, 16, 3), b.weight(1, 16, 4), hidden_size=4), 10 * 16 * 7


def four_bit_product(b):
    packed = b.constant(np.zeros((24, 2, 16), np.uint8))
    sizes = {"K": 64, "N": 24, "bits": 4, "block_size": 32}
    x = b.input("x", [1, 5, 64])
    return b.node("MatMulNBits", x, packed, b.weight(48), **sizes, **MICROSOFT), 5 * 64 * 24


def attention(b):
    x = b.input("x", [2, 5, 16])
    y = b.node("Attention", x, b.weight(16, 48), b.weight(48), num_heads=4, **MICROSOFT)
    return y, 2 * (5 * 16 * 48 + 2 * 5 * 5 * 16)


def cross_attention(b):
    query, memory = b.input("q", [1, 3, 16]), b.input("m", [1, 7, 16])
    y = b.node("MultiHeadAttention", query, memory, memory, num_heads=2, **MICROSOFT)
    return y, 2 * 3 * 7 * 16


def one_token_of_grouped_attention(b):
    query, key = b.input("q", [1, 1, 64]), b.input("k", [1, 1, 32])
    past = [b.input(name, [1, 2, 9, 16]) for name in ("past_key", "past_value")]
    lengths = b.constant(np.array([9], np.int32)), b.constant(np.int32(10))
    heads = {"num_heads": 4, "kv_num_heads": 2}
    y = b.node("GroupQueryAttention", query, key, key, *past, *lengths, **heads, **MICROSOFT)
    b.nodes[-1].output.extend(["present_key", "present_value"])
    return y, 2 * 4 * 10 * 16


@pytest.mark.parametrize(
    "case",
    [
        *(grouped_convolution, transposed_convolution, transposed_gemm, broadcast_product),
        *(fused_product, einsum, lstm, four_bit_product),
        *(attention, cross_attention, one_token_of_grouped_attention),
    ],
)
def test_an_operators_macs_follow_its_formula_and_its_shape_the_runtimes(tmp_path, case):
    build = Builder()
    output, macs = case(build)
    model = saved(build.model(build.node("Relu", output)), tmp_path / "model.onnx")

    operator, relu = edgeprof.load(model).operators

    session = open_session(str(model))
    assert relu.output_shapes == (session.run(None, feeds(session))[0].shape,)
    assert (operator.macs, relu.macs) == (macs, 0)


@pytest.mark.parametrize("method", ["dynamic", "QDQ", "QOperator"])
def test_quantising_keeps_the_macs_and_quarters_the_weights(tmp_path, method):
    model = saved(models.residual_cnn(normalise=False), tmp_path / "model.onnx")

    before, after = (
        [op for op in edgeprof.load(path).operators if op.macs != 0]
        for path in (model, models.quantised(model, method))
    )

    assert [op.macs for op in after] == [op.macs for op in before]
    ratio = sum(op.weight_bytes for op in after) / sum(op.weight_bytes for op in before)
    assert ratio == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("optimised", [True, False])
def test_a_profile_gives_the_free_dimensions_and_the_graph_the_prepacked_weight(
    tmp_path, optimised
):
    model = perceptron(tmp_path / "model.onnx", rows="sequence", width=64, layers=1)
    trace, optimized = profile(model, tmp_path, "none")

    capture = edgeprof.load(trace, model=model, optimized=optimized if optimised else None)

    row = next(op for op in edgeprof.summarize(capture).operators if op.type == "MatMul")
    assert (row.macs, row.weight_bytes, row.activation_bytes) == (
        16 * 64 * 64,
        4 * 64 * 64,
        8 * 16 * 64,
    )
    assert row.gflops == pytest.approx(2 * row.macs / (row.cost * 1000))
    assert row.intensity == pytest.approx(2 * 16 * 64 / (4 * 64 + 8 * 16))


def test_an_unset_dimension_is_in_the_headline_and_a_misspelt_one_is_refused(tmp_path):
    model = perceptron(tmp_path / "model.onnx", rows="rows", width=8, layers=1)

    assert "--set dim.rows=SIZE" in " ".join(cli("show", model).stdout.split())
    assert [op.macs for op in edgeprof.summarize(model).operators if op.type == "MatMul"] == [None]
    assert total_macs(model, "--set", "dim.rows=5") == 5 * 8 * 8
    assert "it has: rows" in cli("show", model, "--set", "dim.row=5").stderr


def test_work_that_depends_on_the_data_is_unknown_and_not_zero(tmp_path):
    build = Builder()
    found = build.node("NonZero", build.input("x", [4, 4]))
    places = build.node("Cast", found, to=TensorProto.FLOAT)
    model = saved(
        build.model(build.node("MatMul", build.weight(3, 2), places)), tmp_path / "m.onnx"
    )

    summary = edgeprof.summarize(model)

    assert next(op.macs for op in summary.operators if op.type == "MatMul") is None
    assert "work-unknown" in [note.code for note in summary.notes]


def test_external_weights_need_not_be_there(tmp_path):
    model = tmp_path / "model.onnx"
    onnx.save(models.feed_forward(), model, save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()

    assert total_macs(model) == 4 * 8 * 64 * 64


def test_a_shared_weight_counts_once_in_the_models_total(tmp_path):
    build = Builder()
    weight = build.weight(16, 16)
    x = build.node("MatMul_2", build.node("MatMul_1", build.input("x", [1, 16]), weight), weight)

    shown = cli("show", saved(build.model(x), tmp_path / "model.onnx")).stdout

    assert "has 1.00 KiB of weights" in " ".join(shown.split())


@pytest.mark.parametrize("through", ["Identity", "Transpose", "Cast", "DequantizeLinear", "If"])
def test_an_embedding_that_is_tied_to_the_output_counts_once(through, tmp_path):
    make = onnx.helper.make_node
    table = np.ones((50, 16), {"Cast": np.float16, "DequantizeLinear": np.int8}.get(through, "f4"))
    nodes = [
        make(through, ["table", "scale"][: 1 + (table.dtype == np.int8)], [name])
        if through in ("Identity", "DequantizeLinear")
        else make("Cast", ["table"], [name], to=TensorProto.FLOAT)
        for name in ("rows", "again")
    ]
    nodes.append(make("Gather", ["rows", "ids"], ["x"]))
    head = [make("Transpose", ["again"], ["columns"]), make("MatMul", ["x", "columns"], ["z"])]
    if through == "If":
        body = onnx.helper.make_graph(head, "head", [], [tensor("z", None)])
        head = [make("If", ["flag"], ["y"], then_branch=body, else_branch=body)]
    inputs = [tensor("ids", [1, 4], TensorProto.INT64), tensor("flag", [], TensorProto.BOOL)]
    weights = {"table": table, "scale": np.float32(1)}
    outputs = [tensor(head[-1].output[0], None)]
    model = save_model(tmp_path / "m.onnx", nodes + head, inputs, outputs, weights)

    attributes = edgeprof.summarize(model).attributes

    assert (attributes["weight_bytes"], attributes["weight_bytes.Gather"]) == (
        str(table.nbytes),
        "0",
    )


def test_show_names_and_sums_free_dimensions_as_run_does(tmp_path):
    build = Builder()
    build.input("past", ["past", 8])
    x = build.node("/MatMul", build.input("x", [None, "past + 1", 8]), build.weight(8, 8))
    model = saved(build.model(x), tmp_path / "model.onnx")

    assert total_macs(model, "--set", "dim.x:0=2", "--set", "dim.past=4") == 2 * 5 * 8 * 8
