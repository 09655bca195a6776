"""Whether two variants give the same answer."""

import itertools
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from onnx import TensorProto, helper
from scipy.spatial.distance import cosine

import edgeprof
from edgeprof.capture import Output, Table
from edgeprof.capture.manifest import Inputs, Workload
from edgeprof.capture.model import with_manifest
from edgeprof.measure.outputs import OutputComparer
from edgeprof.runtimes.base import Produced
from tests.core.builders import noisy_pair
from tests.layers.models import Builder, saved
from tests.support.cli import edgeprof as cli
from tests.support.models import save_model, tensor

SIGNAL = np.random.default_rng(0).normal(size=200)
NOISE = np.random.default_rng(1).normal(size=200)
LABELS = np.arange(200)
LARGE = np.random.default_rng(2).random(1_000_000, np.float32)
WORDS = np.array([f"class {number}" for number in LABELS], object)
MASKED = np.where(LABELS < 50, -np.inf, SIGNAL)


def giving(first, again=None, name="y", inputs="same", **others):
    """Two runs' outputs. A list is the parts of a sequence or a map."""
    return [
        [
            Produced(each, parts if isinstance(parts, list) else [parts], "", inputs)
            for each, parts in {name: values, **others}.items()
        ]
        for values in (first, first if again is None else again)
    ]


def changed(values, where, new):
    copy = values.copy()
    copy[where] = new
    return copy


@pytest.fixture
def captures(tmp_path):
    """Of two variants with other weights, measured together or apart."""
    folders = (tmp_path / str(number) for number in itertools.count())

    def comparer():
        (folder := next(folders)).mkdir()
        return OutputComparer(folder)

    def captures(*sides, together=True):
        shared, made = comparer(), []
        for capture, runs in zip(noisy_pair(1.0), sides, strict=True):
            own = shared if together else comparer()
            kept = [each for repeat, run in enumerate(runs) for each in own.keep(run, repeat)]
            made.append(with_manifest(replace(capture, outputs=Table(Output, kept)), model=None))
        return made

    return captures


@pytest.mark.parametrize("order", [1, -1])
def test_the_figures_are_those_of_the_whole_output(captures, order):
    sides = [LARGE, 1.01 * changed(LARGE, slice(500_000, 500_100), 9)]

    comparison = edgeprof.compare(*captures(*map(giving, sides))[::order])

    [output] = comparison.outputs.outputs
    first, second = (side.astype(np.float64) for side in sides[::order])
    assert output.max_error == pytest.approx(np.abs(first - second).max())
    assert 1 - output.cosine == pytest.approx(cosine(first, second))
    assert output.sqnr_db == pytest.approx(
        10 * np.log10((first**2).sum() / ((first - second) ** 2).sum())
    )
    assert (output.unequal, output.compared) == ((first != second).sum(), first.size)


CASES = {
    "the same": (giving(SIGNAL), giving(SIGNAL), "identical"),
    "renamed": (giving(SIGNAL), giving(SIGNAL, name="logits"), "identical"),
    "one of two renamed": (giving(SIGNAL, z=NOISE), giving(SIGNAL, out=NOISE), "identical"),
    "wider": (giving(LARGE), giving(LARGE.astype(np.float64)), "identical"),
    "with a batch": (giving(SIGNAL), giving(SIGNAL[None]), "identical"),
    "all zero": (giving(0 * SIGNAL), giving(-0.0 * SIGNAL), "identical"),
    "masked alike": (giving(MASKED), giving(MASKED), "identical"),
    "the same words": (giving(WORDS), giving(WORDS.copy()), "identical"),
    "rounded": (giving(SIGNAL), giving(SIGNAL + 1e-3 * NOISE), "close"),
    "one in a million": (giving(LARGE), giving(changed(LARGE, 1, 2)), "close"),
    "coarse": (giving(SIGNAL), giving(SIGNAL + 0.3 * NOISE), "differs"),
    "shorter": (giving(SIGNAL), giving(SIGNAL[:10]), "differs"),
    "transposed": (giving(SIGNAL.reshape(2, -1)), giving(SIGNAL.reshape(2, -1).T), "differs"),
    "transposed zeros": (giving(SIGNAL.reshape(2, -1)), giving(np.zeros((100, 2))), "broken"),
    "many transposed": (giving(LARGE.reshape(2, -1)), giving(LARGE.reshape(2, -1).T), "differs"),
    "many transposed zeros": (giving(LARGE), giving(0 * LARGE.reshape(2, -1)), "broken"),
    "empty": (giving(SIGNAL), giving(SIGNAL[:0]), "broken"),
    "one box lost": (giving(SIGNAL[:4]), giving(SIGNAL[:0]), "differs"),
    "slightly random, zeroed": (giving(SIGNAL, SIGNAL + NOISE / 50), giving(0 * NOISE), "broken"),
    "slightly random": (
        giving(SIGNAL, SIGNAL + NOISE / 50),
        giving(SIGNAL - NOISE / 50),
        "not_deterministic",
    ),
    "split elsewhere": (giving(np.split(SIGNAL, [5])), giving(np.split(SIGNAL, [6])), "differs"),
    "missing": (giving(SIGNAL, z=NOISE), giving(SIGNAL), "differs"),
    "absent": (giving(SIGNAL), giving([]), "differs"),
    "unrelated": (giving(SIGNAL), giving(NOISE), "broken"),
    "scaled, with a cosine of 1": (giving(SIGNAL), giving(3 * SIGNAL), "broken"),
    "zeroed": (giving(SIGNAL), giving(0 * SIGNAL), "broken"),
    "huge": (giving(1e300 * SIGNAL), giving(1e300 * NOISE), "broken"),
    "a few spikes": (giving(LARGE), giving(changed(LARGE, slice(1, 101), 1e6)), "broken"),
    "NaN on both sides": (giving(np.nan * SIGNAL), giving(np.nan * SIGNAL), "unknown"),
    "one label": (giving(LABELS), giving(changed(LABELS, 7, 0)), "differs"),
    "every label": (giving(LABELS), giving(LABELS + 1), "broken"),
    "a huge label": (giving(LABELS + 2**60), giving(changed(LABELS, 0, 1) + 2**60), "differs"),
    "one word": (giving(WORDS), giving(changed(WORDS, 7, "other")), "differs"),
    "every word": (giving(WORDS), giving(WORDS + "!"), "broken"),
    "a map's keys": (giving([WORDS, SIGNAL]), giving([WORDS + "!", SIGNAL]), "broken"),
    "a map's values": (giving([LABELS, SIGNAL]), giving([LABELS, NOISE]), "broken"),
    "random": (giving(SIGNAL, NOISE), giving(-NOISE), "not_deterministic"),
    "sums in another order": (giving(SIGNAL, SIGNAL + 1e-7 * NOISE), giving(NOISE), "broken"),
    "other inputs": (giving(SIGNAL), giving(NOISE, inputs="other"), "unknown"),
}
NEW_NON_FINITE = {
    "one NaN": (giving(SIGNAL), giving(changed(SIGNAL, 7, np.nan))),
    "one infinity in a million": (giving(LARGE), giving(changed(LARGE, 1, np.inf))),
    "beside a mask": (giving(MASKED), giving(changed(MASKED, 70, np.nan))),
    "in place of a mask": (giving(MASKED), giving(changed(MASKED, 7, np.nan))),
    "after a random baseline": (giving(SIGNAL, NOISE), giving(np.nan * NOISE)),
    "in the second run": (giving(SIGNAL), giving(SIGNAL, np.nan * NOISE)),
    "in a further output": (giving(SIGNAL), giving(SIGNAL, z=np.nan * NOISE)),
    "on other inputs": (giving(SIGNAL), giving(np.nan * NOISE, inputs="other")),
    "in another shape": (giving(MASKED), giving(np.nan * NOISE[:99])),
}


@pytest.mark.parametrize("case", CASES)
def test_other_weights_on_noise_get_a_verdict_and_fail_no_gate(captures, case):
    baseline, candidate, verdict = CASES[case]

    comparison = edgeprof.compare(*captures(baseline, candidate), fail_slower=5)

    assert (comparison.outputs.verdict, comparison.gate.result) == (verdict, "passed")
    assert ("broken" in comparison.headline) == (verdict == "broken")


@pytest.mark.parametrize("case", NEW_NON_FINITE)
def test_new_nan_or_infinite_values_fail_the_gate_whatever_else_holds(captures, case):
    sides = (with_manifest(each, basis="emulated") for each in captures(*NEW_NON_FINITE[case]))

    comparison = edgeprof.compare(*sides, fail_slower=5, ignore_outputs=True)

    assert (comparison.outputs.proof, comparison.gate.result) == ("non_finite", "failed")


@pytest.mark.parametrize(
    ("facts", "proof"),
    [
        ({"inputs": Inputs(given=("x",))}, "real_inputs"),
        ({"workload": Workload(weights_sha256="0" * 64)}, "same_weights"),
    ],
)
@pytest.mark.parametrize(("ignore", "result"), [(False, "failed"), (True, "passed")])
def test_broken_outputs_fail_the_gate_where_they_prove_a_fault(
    captures, facts, proof, ignore, result
):
    sides = (with_manifest(each, **facts) for each in captures(giving(SIGNAL), giving(NOISE)))

    comparison = edgeprof.compare(*sides, fail_slower=5, ignore_outputs=ignore)

    assert (comparison.outputs.proof, comparison.gate.result) == (proof, result)


@pytest.mark.parametrize(
    ("candidate", "has_digests", "verdict"),
    [(LARGE, True, "identical"), (changed(LARGE, 1, 2), True, "differs"), (LARGE, False, "close")],
)
def test_captures_made_apart_are_identical_only_by_their_digests(
    captures, candidate, has_digests, verdict
):
    sides = captures(giving(LARGE), giving(candidate), together=False)
    if not has_digests:
        rows = (msgspec.structs.replace(each, sha256=None) for each in sides[0].outputs)
        sides[0] = replace(sides[0], outputs=Table(Output, rows))

    assert edgeprof.compare(*sides).outputs.verdict == verdict
    assert max(len(output.values) for output in sides[1].outputs) <= 4096


def scaling(path, factor):
    node = helper.make_node("Mul", ["x", "factor"], ["y"])
    weights = {"factor": np.full(8, factor, np.float32)}
    return save_model(path, [node], [tensor("x", [4, 8])], [tensor("y", [4, 8])], weights)


@pytest.mark.parametrize("gate", ["--fail-slower", "--fail-fallback"])
def test_a_real_sweep_shows_each_variants_outputs_and_fails_on_nan(tmp_path, gate):
    models = [scaling(tmp_path / f"times-{factor}.onnx", factor) for factor in (1, 1.01, np.nan)]

    outcome = cli("run", *models, gate, 100, "--budget", 0.1, "-o", tmp_path / "out")

    assert outcome.status == 1
    rows = [line.split() for line in outcome.stdout.splitlines() if line.startswith("  times-")]
    assert [(row[0], row[-1]) for row in rows[1:]] == [
        ("times-1.01", "close"),
        ("times-nan", "broken"),
    ]
    assert "Outputs: broken" in outcome.stdout
    assert "Gate failed: the output 'y' has 32 new NaN" in outcome.stdout


@pytest.mark.parametrize(("given", "status"), [(False, 0), (True, 1)])
def test_a_retrained_model_fails_only_on_real_inputs(tmp_path, given, status):
    models = [scaling(tmp_path / f"times{factor}.onnx", factor) for factor in (1, -1)]
    np.save(tmp_path / "x.npy", np.ones((4, 8), np.float32))
    flags = ["--input", tmp_path / "x.npy"] * given + ["--budget", 0.1, "-o", tmp_path / "out"]

    assert cli("run", *models, "--fail-fallback", 100, *flags).status == status


def test_real_string_labels_that_differ_fail_the_gate(tmp_path):
    def classifier(prefix):
        labels = {"keys_int64s": range(8), "values_strings": [f"{prefix}{n}" for n in range(8)]}
        nodes = [
            helper.make_node("ArgMax", ["x"], ["best"], axis=1, keepdims=0),
            helper.make_node("LabelEncoder", ["best"], ["label"], domain="ai.onnx.ml", **labels),
        ]
        output = tensor("label", [16], TensorProto.STRING)
        graph = helper.make_graph(nodes, "labels", [tensor("x", [16, 8])], [output])
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        return saved(model, tmp_path / f"{prefix}.onnx")

    [comparison] = edgeprof.run(
        classifier("cat"), classifier("dog"), budget=0.1, fail_slower=5, telemetry=False
    ).comparisons

    assert comparison.outputs.outputs[0].unequal == 16
    assert (comparison.outputs.proof, comparison.gate.result) == ("same_weights", "failed")


@pytest.mark.parametrize(
    ("baseline", "candidate", "said"),
    [
        ("Tanh", "Neg", "Outputs: broken"),
        ("RandomNormalLike", "Tanh", "Outputs: not deterministic"),
    ],
)
def test_a_real_comparison_checks_the_outputs(tmp_path, baseline, candidate, said):
    def model(op_type):
        build = Builder()
        return saved(
            build.model(build.node(op_type, build.input("x", [64]))), tmp_path / f"{op_type}.onnx"
        )

    outcome = cli("run", model(baseline), model(candidate), "--budget", 0.1, "-o", tmp_path / "out")

    assert said in outcome.stdout, outcome.stderr


@pytest.mark.parametrize(("wrong", "verdict"), [(1, "differs"), (3, "differs"), (4, "broken")])
def test_single_labels_are_counted_over_all_inputs(captures, wrong, verdict):
    def labelling(labels):
        return [[Produced("y", [np.array([n])], "", str(draw)) for draw, n in enumerate(labels)]]

    sides = captures(labelling([0] * 4), labelling([1] * wrong + [0] * (4 - wrong)))

    [output] = edgeprof.compare(*sides).outputs.outputs
    assert (output.verdict, output.unequal, output.compared) == (verdict, wrong, 4)


def test_a_baseline_is_random_on_every_draw_if_it_is_on_the_first(captures):
    baseline, candidate = giving(SIGNAL, NOISE), giving(-NOISE)
    baseline[0] += giving(SIGNAL[::-1], inputs="second")[0]
    candidate[0] += giving(NOISE[::-1], inputs="second")[0]

    assert edgeprof.compare(*captures(baseline, candidate)).outputs.verdict == "not_deterministic"


def test_an_output_that_a_capture_did_not_store_is_unknown(captures):
    outputs = [tensor("y", [200]), tensor("label", [1], TensorProto.STRING)]
    graph = helper.make_model(helper.make_graph([], "g", [], outputs)).SerializeToString
    old, new = captures(giving(SIGNAL), giving(SIGNAL, label=WORDS))
    rows = (msgspec.structs.replace(each, sha256=None) for each in old.outputs)
    old = replace(old, outputs=Table(Output, rows), raw={"optimized.onnx": graph})

    for sides in ((old, new), (new, old), (old, old)):
        agreement = edgeprof.compare(*sides).outputs
        assert (agreement.verdict, agreement.outputs[1].name) == ("unknown", "label")
