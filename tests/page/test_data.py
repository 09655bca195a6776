"""What goes into the page, and the command that writes it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeprof.api.analysing import summarized
from edgeprof.capture import eprof
from edgeprof.views.html import timeline
from edgeprof.views.html.data import page_data
from edgeprof.views.html.thinning import keep_longest, keep_peaks, keep_ranges
from tests.page import captures
from tests.support.cli import edgeprof

SERIES = st.lists(st.integers(-1000, 1000), min_size=1, max_size=300).map(np.array)


@given(SERIES, st.integers(4, 50))
def test_thinning_keeps_both_ends_and_both_extremes_within_the_limit(values, limit):
    kept = keep_peaks(values, limit)

    assert len(kept) <= limit
    assert (kept[0], kept[-1]) == (0, len(values) - 1)
    assert (values[kept].min(), values[kept].max()) == (values.min(), values.max())


@given(SERIES, st.integers(1, 50))
def test_thinning_slices_keeps_the_longest_in_order(durations, limit):
    kept = keep_longest(durations, limit)

    assert len(kept) <= limit
    assert (np.diff(kept) > 0).all()
    assert durations[kept].max() == durations.max()


@given(SERIES, st.integers(4, 50))
def test_every_reading_lies_in_the_range_of_its_stretch(values, limit):
    starts, low, high = keep_ranges(values, limit)

    stretches = np.split(values, starts[1:])
    assert (starts[0], starts[-1]) == (0, len(values) - 1)
    assert list(zip(low, high, strict=True)) == [(min(each), max(each)) for each in stretches]
    assert len(starts) * (1 if np.array_equal(low, high) else 2) <= limit


def test_a_long_series_that_seldom_changes_stays_exact():
    starts, low, high = keep_ranges(np.repeat([3.0, 6.0, 3.0], 1_000), limit=4)

    assert starts.tolist() == [0, 1_000, 2_000, 2_999]
    assert low.tolist() == high.tolist() == [3, 6, 3, 3]


def capture_data(capture):
    return page_data([summarized(capture)], [])["captures"][0]


def test_one_high_reading_survives_in_a_long_recording(monkeypatch):
    monkeypatch.setattr(timeline, "READING_LIMIT", 130)

    counters = capture_data(captures.recording(seconds=60))["timeline"]["counters"]

    [power] = [series for series in counters if series["name"] == "power"]
    assert sum(len(series["value"]) for series in counters) <= 130
    assert max(power["value"]) == captures.PEAK_WATTS


def test_too_many_spans_are_cut_to_whole_runs_with_the_slowest(monkeypatch):
    monkeypatch.setattr(timeline, "SPAN_LIMIT", 100)

    spans = capture_data(captures.profile(runs=90))["timeline"]["spans"]

    runs, sizes = np.unique(spans["run"], return_counts=True)
    assert (spans["total"], set(sizes)) == (720, {8})
    assert 30 in runs
    assert len(spans["run"]) <= 100


def test_the_histogram_leaves_out_the_warm_up_and_counts_a_far_outlier_apart():
    histogram = capture_data(captures.profile(runs=60))["latency"]["histogram"]

    assert (sum(histogram["counts"]), histogram["beyond"]) == (58, 1)


@pytest.fixture
def stored(tmp_path):
    for label in ("a", "b"):
        eprof.save(captures.profile(label=label), tmp_path / f"{label}.eprof")
    return tmp_path


def test_report_names_an_input_that_opens_each_capture_of_a_folder(stored):
    printed = edgeprof("report", stored, "-o", stored / "page.html", "--json").json

    labels = [edgeprof("show", path, "--json").json["label"] for path in printed["inputs"]]
    assert labels == [summary["label"] for summary in printed["summaries"]] == ["a", "b"]
    assert [each["candidate"] for each in printed["comparisons"]] == ["b"]


def test_a_small_report_is_small(stored):
    edgeprof("report", stored, "-o", stored / "page.html")

    assert (stored / "page.html").stat().st_size < 300_000


def test_report_replaces_its_own_page_but_no_other_file(stored):
    before = (stored / "b.eprof").read_bytes()

    twice = [edgeprof("report", stored / "a.eprof", "-o", stored / "page.html") for _ in range(2)]
    refused = edgeprof("report", stored / "a.eprof", "-o", stored / "b.eprof")

    assert [outcome.status for outcome in (*twice, refused)] == [0, 0, 2]
    assert "not an edgeprof page" in refused.stderr
    assert (stored / "b.eprof").read_bytes() == before
