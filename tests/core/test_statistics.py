"""Intervals, verdicts and gates."""

import re

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import edgeprof
from edgeprof.analysis.statistics import Estimate, holm_levels
from edgeprof.api.results import analyse
from edgeprof.capture import Note
from tests.core.builders import noisy_pair, timed_capture

COMMAND = ("model.onnx", "--set", "threads=2", "--input", "b.npy")


@pytest.mark.parametrize("rounds", [3, 4, 5, 10, 41])
@pytest.mark.parametrize("alpha", [0.05, 0.001])
def test_the_interval_and_p_value_agree_with_scipy(rounds, alpha):
    log_ratios = np.random.default_rng(rounds).normal(0.02, 0.03, rounds)
    expected = scipy.stats.ttest_1samp(log_ratios, 0)

    estimate = Estimate.of(log_ratios)

    assert estimate.p_value == pytest.approx(expected.pvalue)
    assert estimate.ratio_interval(alpha) == pytest.approx(
        np.exp(expected.confidence_interval(1 - alpha))
    )


@pytest.mark.parametrize(("rounds", "cut"), [(7, 0), (8, 1), (13, 2), (40, 9)])
def test_the_trimmed_mean_agrees_with_scipy(rounds, cut):
    values = np.random.default_rng(rounds).standard_t(2, rounds)
    # Against a constant, Yuen's test is the test of one sample.
    expected = scipy.stats.ttest_ind(
        values, np.zeros(rounds), equal_var=False, trim=(cut + 0.5) / rounds
    )

    estimate = Estimate.trimmed_of(values)

    assert estimate.p_value == pytest.approx(expected.pvalue)
    assert estimate.ratio_interval() == pytest.approx(np.exp(expected.confidence_interval()))


@pytest.mark.parametrize("odd_share", [0, 0.05])
def test_odd_rounds_neither_hide_a_small_change_nor_make_one_up(odd_share):
    random, shape = np.random.default_rng(0), (2, 2000, 13)
    times = random.normal(0, 0.003, shape) + 0.2 * (random.random(shape) < odd_share)

    def found(change):
        return np.mean(
            [Estimate.trimmed_of(row + change).p_value < 0.05 for row in times[0] - times[1]]
        )

    assert found(0) < 0.06 and found(0.01) > 0.9


def test_holm_stops_rejecting_at_the_first_test_that_fails():
    p_values = [0.04, 0.001, 0.03]

    levels = holm_levels(p_values)

    assert [p <= level for p, level in zip(p_values, levels, strict=True)] == [False, True, False]


@pytest.mark.parametrize(
    ("speedup", "rounds", "noise", "verdict"),
    [
        (1.05, 10, 0.002, "faster"),
        (0.95, 10, 0.002, "slower"),
        (1.01, 10, 0.002, "same"),  # It also excludes no change, but `same` comes first.
        (1.0, 10, 0.2, "inconclusive"),
    ],
)
def test_the_verdict_sees_through_drift_that_both_sides_share(speedup, rounds, noise, verdict):
    comparison = edgeprof.compare(*noisy_pair(speedup, rounds, noise))

    assert comparison.verdict == verdict
    assert comparison.speedup.low < speedup < comparison.speedup.high
    assert ("inconclusive" in {note.code for note in comparison.notes}) == (
        verdict == "inconclusive"
    )


def test_captures_of_different_experiments_get_no_interval_but_a_command():
    old = timed_capture("old", np.full((10, 4), 20.0), "monday", {"threads": "1"})
    new = timed_capture("new", np.full((10, 4), 10.0), "tuesday", {"threads": "2"}, command=COMMAND)

    comparison = edgeprof.compare(old, new)

    assert comparison.verdict == "unconfirmed"
    assert (comparison.speedup.value, comparison.speedup.low) == (2, None)
    assert comparison.notes[0].command == "edgeprof run model.onnx --input b.npy --vary threads=1,2"
    assert [(row.what, row.candidate) for row in comparison.differences] == [
        ("setting threads", "2")
    ]


@pytest.mark.parametrize(
    ("speedup", "noise", "experiment", "unpaired", "result"),
    [
        (1 / 1.03, 0.002, "shared", False, "passed"),
        (1 / 1.07, 0.002, "shared", False, "failed"),
        (1 / 1.05, 0.05, "shared", False, "undecided"),
        (1 / 2, 0.002, None, False, "undecided"),
        (1 / 2, 0.002, None, True, "failed"),
        (2, 0.002, None, True, "passed"),
    ],
)
def test_the_gate_needs_the_whole_interval_on_one_side(
    speedup, noise, experiment, unpaired, result
):
    pair = noisy_pair(speedup, noise=noise, experiment=experiment)

    assert edgeprof.compare(*pair, fail_slower=5, unpaired=unpaired).gate.result == result


def test_a_sweep_widens_its_intervals():
    old, new = noisy_pair(1.0, noise=0.05)

    alone = edgeprof.compare(old, new).speedup
    in_sweep = analyse([old, new, new, new]).comparisons[0].speedup

    assert in_sweep.confidence == pytest.approx(1 - 0.05 / 3)
    assert in_sweep.low < alone.low


@given(st.floats(0.9, 1.1), st.integers(1, 8), st.sampled_from([0.0005, 0.005, 0.05]))
def test_a_printed_interval_agrees_with_its_verdict(speedup, rounds, noise):
    comparison = edgeprof.compare(*noisy_pair(speedup, rounds, noise))

    printed = re.search(r"interval ([\d.]+)×( slower)? to ([\d.]+)×", comparison.headline)
    assert bool(printed) == (comparison.speedup.low is not None) == (rounds >= 5)
    low, high = (float(printed[1]), float(printed[3])) if printed else (0, 9)
    if printed and printed[2]:
        low = 1 / low
    elif printed and comparison.speedup.value < 1:  # Both ends are slow-downs.
        low, high = 1 / high, 1 / low
    expected = "faster" if low > 1 else "slower" if high < 1 else "inconclusive"
    assert comparison.verdict == ("same" if low >= 0.98 and high <= 1.02 else expected)


@pytest.mark.parametrize(("basis", "result"), [("measured", "passed"), ("emulated", "undecided")])
def test_a_gate_is_not_decided_by_an_emulators_times(basis, result):
    assert edgeprof.compare(*noisy_pair(1.5, basis=basis), fail_slower=5).gate.result == result


@pytest.mark.parametrize("condition", ["cut-short", "busy", None])
def test_the_budget_is_not_blamed_for_a_run_that_was_cut_short(condition):
    notes = (Note("any", "Why.", condition=condition),)
    comparison = edgeprof.compare(*noisy_pair(1.5, rounds=2, notes=notes))

    assert ("budget" in comparison.notes[0].message) == (condition != "cut-short")


def test_the_medians_interval_comes_from_the_rounds_and_not_from_the_runs():
    round_ms = np.array([9.0, 9.5, 10.0, 10.5, 11.0])
    half_width = scipy.stats.t.ppf(0.975, 4) * scipy.stats.sem(np.log(round_ms))

    latency = edgeprof.summarize(timed_capture("m", np.outer(round_ms, np.ones(50)))).latency

    assert (latency.low_us, latency.high_us) == pytest.approx(
        1e4 * np.exp([-half_width, half_width])
    )


def test_a_percentile_is_unknown_until_a_run_can_lie_beyond_it():
    times_ms = np.arange(1.0, 11.0)

    latency = edgeprof.summarize(timed_capture("m", [times_ms])).latency

    assert latency.p90_us == pytest.approx(np.percentile(np.repeat(times_ms, 3), 90) * 1000)
    assert latency.p99_us is None
