"""Budgets, and the change in memory and load time, on synthetic captures and one real run."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import edgeprof as api
from edgeprof.capture import Metric, Table, eprof
from edgeprof.options import Gates
from tests.core.builders import timed_capture
from tests.sharing.searching import unpacked
from tests.support.cli import edgeprof
from tests.support.models import perceptron
from tests.targets.short_rounds import short_rounds

MIB = 2**20


def capture(label="m", ms=10, mib=100, load_ms=50, rounds=6, spread=0.01, **manifest):
    """Each figure goes up and down by `spread` from round to round."""
    factors = [1 + spread * (-1) ** index for index in range(rounds)]
    metrics = [
        Metric(name=name, value=value, unit=unit, round=index)
        for index, factor in enumerate(factors)
        for name, value, unit in (
            ("peak_memory", mib * MIB, "bytes"),
            ("load_time", np.resize(load_ms, rounds)[index] * 1e6 * factor, "ns"),
        )
    ]
    timed = timed_capture(label, [[ms * factor] * 2 for factor in factors], **manifest)
    return replace(timed, metrics=Table(Metric, metrics))


@pytest.mark.parametrize(
    ("name", "text", "limit"),
    [
        ("latency", "33ms", 33_000),
        ("latency", "1.5 s", 1_500_000),
        ("load", "250µs", 250),
        ("memory", "200MiB", 200 * 1024 * 1024),
        ("memory", "200MB", 200_000_000),
        ("memory", "1.5gib", 1.5 * 1024**3),
        ("decode", 20, 20),
        ("top1", "99%", 99),
        ("sqnr", "-3dB", -3),
        ("kl", "5e-2", 0.05),
    ],
)
def test_a_value_is_read_with_its_unit(name, text, limit):
    (bound,) = Gates.from_keywords({"max": {name: text}}).bounds

    assert bound.limit == limit


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--max latency=33", "has no unit"),
        ("--max memory=200", "has no unit"),
        ("--max memory=200M", "is not a number of"),
        ("--max memory=33ms", "is not a number of"),
        ("--max latency=3,3ms", "is not a number of"),
        ("--max latency=-1ms", "out of range"),
        ("--max latency=1e999s", "out of range"),
        ("--min top1=0.99", "percentage"),
        ("--max speed=1ms", "no figure 'speed'"),
        ("--max latency", "no key and value"),
        ("--max latency=1ms --max latency=2ms", "keep one of the two"),
        ("--min top1=99", "baseline"),
        ("--min decode=20", "generates tokens"),
    ],
)
def test_a_bad_limit_is_a_usage_error(tmp_path, flags, cause):
    eprof.save(capture(), tmp_path / "m.eprof")

    outcome = edgeprof("show", tmp_path / "m.eprof", *flags.split())

    assert outcome.status == 2 and cause in outcome.stderr


@pytest.mark.parametrize(
    ("name", "text", "result", "made"),
    [
        ("latency", "11ms", "passed", {}),
        ("latency", "9ms", "failed", {}),
        ("latency", "10.05ms", "undecided", {}),  # The median is within it, but not the interval.
        ("latency", "10.05ms", "passed", {"rounds": 2}),
        ("latency", "1s", "undecided", {"basis": "emulated"}),
        ("load", "55ms", "passed", {}),
        ("load", "50.2ms", "undecided", {}),
        ("memory", "100MiB", "passed", {}),
        ("memory", "100MB", "failed", {}),
    ],
)
def test_the_interval_decides_where_there_is_one(name, text, result, made):
    (limit,) = api.summarize(capture(**made), max={name: text}).limits

    assert (limit.name, limit.bound, limit.result) == (name, "max", result)


def test_a_figure_that_is_missing_leaves_the_gate_undecided():
    summary = api.summarize(timed_capture("m", [[10]]), max={"memory": "1GiB"})

    assert (summary.limits[0].value, summary.limits[0].result) == (None, "undecided")
    assert summary.memory is None


def test_a_message_says_what_the_bare_figure_hides(tmp_path):
    timed = capture(mib=100.2)
    profiled = replace(timed, runs=timed.runs.with_columns(phase=["profiled"] * len(timed.runs)))
    unrun = api.load(perceptron(tmp_path / "m.onnx"))

    for made, bound, words in (
        (timed, {"memory": "100MiB"}, "it is just above 100 MiB."),
        (profiled, {"latency": "1s"}, "with the profiler on."),
        (unrun, {"memory": "1GiB"}, "since the model was not run"),
    ):
        assert words in api.summarize(made, max=bound).limits[0].message


def test_the_slowest_input_shape_decides():
    both = timed_capture("m", [[1, 1, 30]] * 5)
    shapes = np.where(both.runs.column("block") == 2, "x 512", "x 16").tolist()
    both = replace(both, runs=both.runs.with_columns(shapes=shapes))

    (limit,) = api.summarize(both, max={"latency": "20ms"}).limits

    assert (limit.result, limit.value) == ("failed", 30_000) and "x 512" in limit.message


def test_compare_holds_the_candidate_in_every_view(tmp_path):
    for side in (capture("old", mib=300), capture("new", mib=150)):
        eprof.save(side, tmp_path / f"{side.manifest.label}.eprof")
    both = ("compare", tmp_path / "old.eprof", tmp_path / "new.eprof")

    within = edgeprof(*both, "--max", "memory=200MiB", "--json")
    past = edgeprof(*both, "--max", "memory=200MiB", "--max", "latency=5ms", "--markdown")

    assert within.status == 0
    assert (
        within.json["limits"][0] | {"limit": 200 * MIB, "value": 150 * MIB}
        == within.json["limits"][0]
    )
    assert past.status == 1 and "Gate **failed** (latency at most 5.00 ms)" in past.stdout
    assert "150 MiB: 50% less |" in past.stdout


@pytest.mark.parametrize(
    ("new", "sentence"),
    [
        ({"ms": 14, "mib": 50}, "1.40×). In return, it needs half the memory."),
        ({"ms": 5, "mib": 170}, "2.00×). But it needs 70% more memory."),
        ({"mib": 70}, "It needs 30% less memory."),
        ({"ms": 14, "mib": 96}, "is 1.40× slower than old (95% interval 1.40× to 1.40×)."),
        ({"ms": 14, "mib": 50, "experiment": None}, "but the result is unconfirmed."),
    ],
)
def test_the_headline_names_a_trade(new, sentence):
    assert api.compare(capture("old"), capture("new", **new)).headline.endswith(sentence)


def test_the_interval_of_the_load_time_agrees_with_scipy():
    new_ms = np.array([61, 70, 64, 66, 59, 72.0])

    load = api.compare(capture("old"), capture("new", load_ms=new_ms)).load

    expected = np.exp(stats.ttest_1samp(np.log(new_ms / 50), 0).confidence_interval())
    assert (load.low, load.high) == pytest.approx(expected) and load.verdict == "slower"


def test_a_real_run_gates_each_variant_and_its_agreement(tmp_path):
    paths = perceptron(tmp_path / "a.onnx"), perceptron(tmp_path / "b.onnx", layers=3)
    flags = ("--max", "memory=1MiB", "--max", "latency=10s", "--min", "sqnr=40")

    with short_rounds():
        outcome = edgeprof("run", *paths, *flags, "-o", tmp_path / "out", "--json")

    assert outcome.status == 1
    for summary in outcome.json["summaries"]:
        assert [each["result"] for each in summary["limits"]] == ["failed", "passed"]
    assert [each["result"] for each in outcome.json["comparisons"][0]["limits"]] == ["failed"]
    page = unpacked("report.html", (tmp_path / "out/report.html").read_bytes())
    text = b"".join(content for _, content in page).decode(errors="replace")
    assert "Gate failed (memory at most 1.00 MiB)" in text
