"""Results in IPython, and as data frames. The captures are synthetic."""

import re
import sys
from html import unescape

import pytest

import edgeprof
from edgeprof.api import notebook
from edgeprof.capture import Run, Table
from tests.history.made import COMMITS, Job, old_and_new
from tests.lab import lab_folder
from tests.page import captures


@pytest.fixture(scope="module")
def job():
    job = Job()
    for commit, models in old_and_new():
        job.run(*models, commit=commit)
    return job


@pytest.fixture
def rows_shown(monkeypatch):
    """The cells of what IPython would send to a notebook."""
    import IPython
    from IPython.core.formatters import DisplayFormatter

    class Shell:
        display_formatter = DisplayFormatter()

    monkeypatch.setattr(IPython, "get_ipython", lambda: Shell)
    notebook.register_displays.__wrapped__()

    def rows(result):
        page = Shell.display_formatter.format(result)[0]["text/html"]
        assert "<script" not in page
        lines = re.findall(r"<tr>(.*?)</tr>", page)
        return [list(map(unescape, re.findall(r"<t[hd] [^>]*>(.*?)</t", line))) for line in lines]

    return rows


def test_results_show_as_tables_in_which_names_stay_text(rows_shown, job):
    capture = captures.profile(name=lambda name: f"<script>{name}")
    summary = edgeprof.summarize(capture)
    slowest = summary.operators[0]

    assert [slowest.name, slowest.type] in [row[:2] for row in rows_shown(summary)]
    assert rows_shown(edgeprof.compare(*job.captures[4:6]))[:3] == [
        ["Figure", "old", "new", "Verdict"],
        ["Latency", "8.02 ms", "16.0 ms", "slower"],
        ["Peak memory", "100 MiB", "100 MiB", "same"],
    ]
    assert [row[0] for row in rows_shown(edgeprof.history(*job.captures))[2:]] == [*COMMITS]
    assert rows_shown(capture.operators)[1][:2] == ["0", capture.operators[0].name]


def test_without_pandas_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)

    with pytest.raises(edgeprof.InputError, match="pip install pandas"):
        edgeprof.to_pandas(Table(Run))


@pytest.mark.lab("pandas")
def test_every_kind_of_table_becomes_a_data_frame(job, monkeypatch):
    monkeypatch.syspath_prepend(lab_folder("pandas") / "package")
    late_ns = 2**60 + 1
    runs = Table(Run, [Run(id=0, phase="timed", start_ns=late_ns), Run(id=1, phase="timed")])
    summary = edgeprof.summarize(captures.profile())

    history = edgeprof.to_pandas(edgeprof.history(*job.captures)).set_index("name")

    assert edgeprof.to_pandas(runs).start_ns.dropna().tolist() == [late_ns]
    assert edgeprof.to_pandas(summary).cost.sum() == pytest.approx(summary.total)
    assert edgeprof.to_pandas(summary.types).type.tolist() == [row.type for row in summary.types]
    assert edgeprof.to_pandas([summary])["latency.median_us"][0] == summary.latency.median_us
    assert history.loc["c41d", "paired.speedup.value"] == pytest.approx(0.501)
    assert history["tags.commit"].tolist()[1:] == [*COMMITS]
    assert "verdict" in edgeprof.to_pandas(edgeprof.compare(*job.captures[:2]))
    with pytest.raises(TypeError, match=r"capture\.runs"):
        edgeprof.to_pandas(job.captures[0])
