"""A folder that many runs wrote, as the input of each command. The captures are synthetic."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest

import edgeprof as api
from edgeprof.api import figures
from edgeprof.capture import TABLE_ROWS, Device, eprof
from tests.core.builders import profile_text, two_operator_runs
from tests.history.made import COMMITS, Job, model, old_and_new
from tests.nx import test_vela
from tests.nx.synthetic import write_capture
from tests.support.cli import edgeprof
from tests.support.models import perceptron
from tests.targets.short_rounds import short_rounds

STORED = Path(__file__).parents[1] / "promises" / "format-1"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Five runs within one second."""
    folder, job = tmp_path_factory.mktemp("made") / "results", Job(step_s=0)
    for commit, models in old_and_new():
        job.save(folder, *models, commit=commit)
    (folder / "run-5").rename(folder / "run-10")
    (folder / "new.trace.json").write_text('{"traceEvents": []}')
    (folder / "run-2" / ".new.eprof.123.tmp").write_bytes(b"PK")
    return folder


@pytest.fixture
def results(made):
    """Copied, newest first, as an artifact's download may do it."""
    shutil.copytree(made, "results")
    for second, file in enumerate(sorted(Path("results").rglob("*.eprof"), reverse=True)):
        os.utime(file, (1e9 + second, 1e9 + second))
    return Path("results")


@pytest.fixture
def no_analysis(monkeypatch):
    return lambda: monkeypatch.setattr(figures, "_computed", lambda *_: pytest.fail("analysed"))


def names(outcome):
    [series] = outcome.json["series"]
    return [point["name"] for point in series["points"] if not point["is_before"]]


def cut_off(file):
    times = file.stat().st_atime, file.stat().st_mtime
    file.write_bytes(file.read_bytes()[:900])
    os.utime(file, times)


def test_query_and_history_read_every_capture_once_and_analyse_none(results, no_analysis):
    no_analysis()
    sql = """SELECT tags->>'commit', median_us, (SELECT median(duration_ns) / 1000 FROM runs r
        WHERE r.capture = c.capture) FROM captures c WHERE model = 'new.onnx' ORDER BY c.rowid"""

    rows = edgeprof("query", results, results / "run-2", sql, "--json").json["rows"]

    assert [row[0] for row in rows] == [*COMMITS]
    assert [row[1] for row in rows] == [row[2] for row in rows]
    assert rows[2][1] == pytest.approx(16_000)
    assert names(edgeprof("history", results, "--json")) == [*COMMITS]
    assert edgeprof("query", results / "new.eprof", "FROM costs").status == 0


def test_the_terminal_leads_with_the_step_that_regressed(results):
    lines = edgeprof("history", results).stdout.splitlines()

    assert lines[0] == "new.onnx got worse at c41d: 2.00× slower."
    assert "! c41d 2026-03-01 00:00 16.0 ms 100 MiB 0b7e 2.00× slower" in (
        " ".join(line.split()) for line in lines
    )


def test_show_compare_and_report_take_the_newest_run_and_say_so(results):
    shown = edgeprof("show", results, "--json")
    compared = edgeprof("compare", results, "--json")
    reported = edgeprof("report", results, "-o", "page.html", "--json")

    for outcome in (shown, compared, reported):
        assert f"newest run in results: {results / 'run-10'}" in outcome.stderr
        assert "commit=5aa1" in outcome.stderr
    assert compared.json["speedup"]["value"] == pytest.approx(20.01 / 15, rel=1e-3)
    for outcome in (shown, reported):
        assert [each["tags"] for each in outcome.json["summaries"]] == [{"commit": "5aa1"}] * 2
    assert reported.json["history"] == edgeprof("history", results, "--json").json


def test_a_damaged_capture_is_named_and_spoils_no_other(results):
    cut_off(results / "run-2" / "new.eprof")
    (results / "run-3" / "empty.eprof").touch()
    os.utime(results / "run-3" / "empty.eprof", (1e9, 1e9))

    history = edgeprof("history", results, "--json")
    counted = edgeprof("query", results, "SELECT count(DISTINCT capture) FROM runs", "--json")

    assert names(history) == ["f3a9", *COMMITS[2:]]  # The old model is not shown as that commit.
    assert len(history.json["left_out"]) == 2
    assert counted.json["rows"] == [[9]]
    for outcome in (history, counted, edgeprof("compare", results)):
        assert outcome.status == 0
        assert f"left out: {results / 'run-2' / 'new.eprof'} is a damaged" in outcome.stderr


def test_an_earlier_answer_never_stands_in_for_a_newest_run_that_cannot_be_read(results):
    for file in (results / "run-10").glob("*.eprof"):
        cut_off(file)

    outcome = edgeprof("compare", results, "--fail-slower", 5)

    assert (outcome.status, outcome.stdout) == (2, "")
    assert "run-10" in outcome.stderr


def test_a_copy_of_a_capture_is_no_further_run(results):
    copy = results / "shared" / "copy.eprof"
    edgeprof("export", results / "run-10" / "new.eprof", "--to", "eprof", "-o", copy)

    assert names(edgeprof("history", results, "--json")) == [*COMMITS]
    assert edgeprof("compare", results, "--json").json["verdict"] == "faster"


def test_figures_of_other_code_are_computed_again_and_then_cached(
    results, monkeypatch, no_analysis
):
    stored = api.history(results)
    before = {file: file.read_bytes() for file in results.rglob("*.eprof")}
    monkeypatch.setattr(figures, "_code_digest", lambda: "a later release")

    computed = api.history(results)
    no_analysis()

    assert len(list(Path("cache/figures").iterdir())) == len(COMMITS)
    assert stored == computed == api.history(results)
    assert before == {file: file.read_bytes() for file in results.rglob("*.eprof")}


def test_figures_of_other_data_are_not_believed(results):
    eprof.save(model("new.onnx", 77), Path("changed.eprof"))
    eprof.add_figures(Path("changed.eprof"), eprof.cover(results / "new.eprof").figures)

    rows = edgeprof("query", "changed.eprof", "SELECT median_us FROM captures", "--json").json[
        "rows"
    ]

    assert rows == [[77_000]]


def test_a_real_run_keeps_the_figures_that_it_printed(no_analysis):
    models = perceptron("old.onnx"), perceptron("new.onnx", layers=3)
    with short_rounds():
        results = api.run(*models, output="results", telemetry=False, tags={"commit": "f3a9"})
    no_analysis()

    [series] = api.history("results").series
    old, new = series.points
    sql = "SELECT name, cost FROM costs WHERE capture = 'new'"

    assert [old.latency_us, new.latency_us] == [s.latency.median_us for s in results.summaries]
    assert new.paired.speedup == results.comparisons[0].speedup
    assert new.paired.outputs.sqnr_db == results.comparisons[0].outputs.sqnr_db
    assert edgeprof("query", "results", sql, "--json").json["rows"] == [
        [row.name, row.cost] for row in results.summaries[1].operators
    ]


def test_an_nx_or_vela_folder_stays_one_input(results):
    write_capture(results / "nx")
    (results / "vela").mkdir()
    (results / "vela" / "n_per-layer.csv").write_text(test_vela.HEADER + "".join(test_vela.ROWS))
    sql = "SELECT path FROM captures WHERE format != 'synthetic' ORDER BY path"

    assert edgeprof("query", results, sql, "--json").json["rows"] == [
        ["results/nx"],
        ["results/vela"],
    ]
    assert edgeprof("show", results / "nx", "--json").json["format"] == "nx-capture"
    assert edgeprof("compare", results, "--json").json["verdict"] == "faster"


def test_the_newest_run_has_all_of_its_devices_and_none_of_another_runs():
    job = Job(step_s=1)
    older = job.run(model("model.onnx", 1), commit="f3a9")
    phones = [
        job.run(model("model.onnx", 2), device=Device(target=f"adb:{n}"), commit="0b7e")[0]
        for n in range(2)
    ]
    for number, capture in enumerate([*phones, *older]):
        eprof.save(capture, Path("flat", f"{number}.eprof"))

    summaries = edgeprof("show", "flat", "--json").json["summaries"]

    assert [each["device"]["target"] for each in summaries] == ["adb:0", "adb:1"]


def test_an_earlier_releases_table_has_the_columns_and_rows_that_loading_gives():
    path, name = STORED / "pair-candidate.eprof", "runs"
    with zipfile.ZipFile(path) as archive:
        assert b"sound_s" not in archive.read("runs.parquet")

    found = edgeprof("query", path, f"SELECT * EXCLUDE capture FROM {name}", "--json").json

    table = getattr(eprof.load(path), name)
    assert found["columns"] == list(TABLE_ROWS[name].__struct_fields__)
    assert found["rows"] == [[getattr(row, column) for column in found["columns"]] for row in table]


def test_a_folder_of_other_tools_profiles_is_read_in_the_order_of_their_names():
    Path("logs").mkdir()
    perceptron("logs/model.onnx")
    Path("logs/notes.txt").write_text("nothing to read")
    for day in (10, 9):
        Path(f"logs/day-{day}.json").write_text(profile_text(two_operator_runs(day)))

    outcome = edgeprof("history", "logs", "--json")

    assert names(outcome) == ["day-9", "day-10"]
    assert outcome.json["left_out"] == []


def test_a_folder_without_captures_says_what_to_name():
    Path("empty").mkdir()

    outcome = edgeprof("history", "empty")

    assert outcome.status == 2
    assert "empty holds no captures" in outcome.stderr
