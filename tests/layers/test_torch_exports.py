"""Modules and lines of code, from what PyTorch's two exporters really write."""

from pathlib import Path

import onnx
import pytest

import edgeprof
from edgeprof.graphs.frames import frames_of
from tests.layers.session import profile

FIXTURES = Path(__file__).with_name("fixtures")
SCRIPT = (FIXTURES / "export_from_torch.py").read_text(encoding="utf-8").splitlines()


def places(model, op_type):
    """The module and the line of code of each node of this type."""
    sources = list(edgeprof.load(FIXTURES / model).sources)
    assert {source.file for source in sources} == {"/project/export_from_torch.py"}
    return [(one.module, SCRIPT[one.line - 1].strip()) for one in sources if one.type == op_type]


@pytest.mark.parametrize(
    ("model", "blocks"), [("torch_dynamo.onnx", "/blocks"), ("torch_script.onnx", "/blocks/blocks")]
)
def test_a_node_has_its_module_and_the_users_own_line(model, blocks):
    assert places(model, "Relu") == [(f"{blocks}.{n}", "return torch.relu(x + y)") for n in "01"]
    assert places(model, "Gemm") == [("/head", "return self.head(x.mean((2, 3)))")]


def test_a_convolution_keeps_its_module_where_the_exporter_folded_a_normalisation_in(tmp_path):
    model = FIXTURES / "torch_dynamo.onnx"
    trace, optimized = profile(model, tmp_path, "all")

    summary = edgeprof.summarize(edgeprof.load(trace, model=model, optimized=optimized))

    working = {operator.module for operator in summary.operators if operator.macs}
    assert working == {"/blocks.0/conv", "/blocks.1/conv", "/head"}


@pytest.mark.parametrize(
    ("code", "cost_of"),
    [
        ("y = self.norm(y)", "blocks.0.conv"),
        ("y = self.norm(y)  # After self.conv(x).", "blocks.0.conv"),
        ("y = self.norm(self.conv(x))", None),
        ("y = self.blocks[0](x)", None),
    ],
)
def test_a_folded_normalisations_line_says_whose_cost_it_has(tmp_path, code, cost_of):
    model = onnx.load(FIXTURES / "torch_dynamo.onnx")
    for entry in model.graph.node[0].metadata_props:
        entry.value = entry.value.replace("y = self.norm(y)", code)
    onnx.save(model, tmp_path / "model.onnx")

    summary = edgeprof.summarize(edgeprof.load(tmp_path / "model.onnx"))

    named = {each.module: each.locations[0].cost_of for each in summary.operators if each.macs}
    assert named == {"/blocks.0/conv": cost_of, "/blocks.1/conv": "blocks.1.conv", "/head": None}


def test_a_frame_without_code_does_not_take_the_next_frames_line():
    frames = frames_of('File "a.py", line 1, in f\n  File "b.py", line 2, in g\n    return x\n')

    assert frames == [("a.py", 1, ""), ("b.py", 2, "return x")]
    assert frames[0].digest is None
