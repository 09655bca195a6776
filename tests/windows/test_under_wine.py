"""edgeprof on Windows' own Python and wheels, under Wine.

The home folder, the temporary folder and the files have spaces and accents in their names, some of
which the code page lacks. All output goes into pipes.
"""

import csv
import json
from pathlib import Path

import duckdb
import onnx
import pytest

import edgeprof as api
from tests.lab import lab_folder
from tests.lab.devices import AdbDevice, started
from tests.lab.namespaces import wait_until
from tests.lab.windows import Windows, started_windows
from tests.runner.conversation import LOCAL_LIBRARY
from tests.support import tflite
from tests.support.cli import Outcome
from tests.support.models import perceptron
from tests.targets.support import leftovers

pytestmark = pytest.mark.lab("windows")

HERE = Path(__file__).parent
OLD, NEW, RESULTS = "ancien modèle.onnx", "新 模型.onnx", "résultats 1"
LAYERS = ["/couche é/MatMul", "/层/MatMul"]


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    with started_windows(tmp_path_factory.mktemp("windows")) as computer:
        outside = {"save_as_external_data": True, "location": "poids é.bin"}
        perceptron(computer.home / OLD, names=LAYERS, **outside)
        perceptron(computer.home / NEW, rows=8, layers=40)
        yield computer


def finished(process):
    stdout, stderr = (stream.decode() for stream in process.communicate(timeout=500))
    assert "Traceback" not in stderr, stderr
    return Outcome(process.returncode, stdout, stderr)


def edgeprof(windows, *arguments, status=0):
    outcome = finished(windows.python("-m", "edgeprof", *arguments))
    assert outcome.status == status, outcome.stderr
    return outcome


def one_round(windows, *arguments):
    """However busy this machine is, that round has its profile."""
    script = windows.path(HERE.parent / "targets" / "short_rounds.py")
    outcome = finished(windows.python("-P", script, ".", *arguments))
    assert outcome.status == 0, outcome.stderr
    return outcome


def assert_nothing_is_left(windows):
    wait_until(lambda: not windows.running("python.exe"), "its processes have ended")
    assert list(windows.temporary.iterdir()) == []


@pytest.fixture(scope="module")
def comparison(windows):
    """The second model does twenty times the work."""
    flags = ["--fail-slower", "5", "--ignore-outputs", "--set", "threads=1", "--json"]
    return edgeprof(windows, "run", OLD, NEW, *flags, "-o", RESULTS, status=1).json


@pytest.fixture
def capture(windows, comparison):
    return comparison["captures"][0]


def test_this_is_windows_with_a_legacy_code_page_and_the_working_tree(windows):
    script = "import edgeprof, sys; print(sys.platform, sys.stdout.encoding, edgeprof.__file__)"

    system, encoding, file = finished(windows.python("-c", script)).stdout.split(maxsplit=2)

    assert (system, encoding) == ("win32", "cp1252")
    assert file.strip() == windows.path(HERE.parents[1] / "src" / "edgeprof" / "__init__.py")


def test_the_demo_prints_its_comparison_and_writes_a_report(windows):
    outcome = edgeprof(windows, "demo", "--budget", "1", "-o", "démo")

    assert outcome.stdout.startswith(("optimize=all is ", "optimize=all seems "))
    assert "Report: démo\\report.html" in outcome.stdout
    assert (windows.home / "démo" / "report.html").stat().st_size
    assert_nothing_is_left(windows)


def test_a_slower_model_fails_the_gate(windows, comparison):
    assert comparison["comparisons"][0]["gate"]["result"] == "failed"
    for summary in comparison["summaries"]:
        assert summary["device"]["os"] == "windows"
        assert summary["device"]["soc"]
        assert summary["layers_from"] == "graphs"
        memory = summary["memory"]
        assert memory["peak_bytes"] == summary["peak_memory_bytes"] > memory["runtime_bytes"] > 0
        assert memory["mapped"] is None and "only Linux" in memory["absent"]["mapped"]
    assert comparison["summaries"][0]["work"]["macs"] == 2 * 8 * 64 * 64
    assert_nothing_is_left(windows)


def test_show_prints_names_that_the_code_page_lacks(windows, capture):
    printed = edgeprof(windows, "show", capture).stdout

    assert all(name in printed for name in LAYERS)


def test_report_writes_a_page(windows, comparison):
    edgeprof(windows, "report", RESULTS, "-o", "页 1.html")

    assert "ancien modèle" in (windows.home / "页 1.html").read_text(encoding="utf-8")


def test_query_takes_and_gives_any_text(windows, capture):
    query = "select name from operators where name like '/层%'"

    assert edgeprof(windows, "query", capture, query, "--csv").stdout.split() == ["name", LAYERS[1]]


def names_in_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    return [row[header.index("name")] for row in rows]


READERS = {
    "csv": names_in_csv,
    "parquet": lambda path: [
        name for (name,) in duckdb.read_parquet(str(path / "operators.parquet"))["name"].fetchall()
    ],
    "perfetto": lambda path: [e.get("name") for e in json.loads(path.read_bytes())["traceEvents"]],
    "netron": lambda path: [n.name for n in onnx.load_from_string(path.read_bytes()).graph.node],
    "eprof": lambda path: list(api.load(path).operators.column("name")),
}


@pytest.mark.parametrize("kind", READERS)
def test_an_export_opens_elsewhere(windows, capture, kind):
    path = windows.home / "exporté 出" / f"a b.{kind}"

    edgeprof(windows, "export", capture, "--to", kind, "-o", windows.path(path))

    assert set(LAYERS) <= set(READERS[kind](path))


@pytest.mark.parametrize("ending", ["Ctrl-C", "cancel", "close"])
def test_stopping_keeps_the_finished_rounds(windows, ending):
    arguments = ["run", OLD, "-o", ending]
    process = windows.python(windows.path(HERE / "parent.py"), ending, *arguments)
    if ending == "Ctrl-C":
        assert process.stdout.readline().strip() == b"ready"
        [pid] = windows.running("short_rounds.py")
        windows.press_ctrl_c(pid)

    outcome = finished(process)

    assert outcome.status == 130, outcome.stderr
    summary = api.summarize(api.load(windows.home / ending))
    assert summary.runs.rounds >= 1
    assert "interrupted" in {note.code for note in summary.notes}
    assert_nothing_is_left(windows)


def test_a_tflite_model_is_run_by_windows_own_litert(windows):
    tflite.perceptron(windows.home / "模型 é.tflite")

    [summary] = one_round(windows, "run", "模型 é.tflite", "--json").json["summaries"]

    assert summary["latency"]["median_us"]
    assert summary["work"]["macs"] == 2 * 8 * 64 * 64
    assert_nothing_is_left(windows)


def test_a_device_is_measured_over_adb(tmp_path):
    """adb.exe is a stand-in. The server, adbd and the runner are real."""
    lab_folder("windows")
    with started(AdbDevice, tmp_path / "adb") as device:
        windows = Windows(tmp_path, device.namespaces)
        windows.install_program("adb", HERE / "adb_stand_in.py")
        perceptron(windows.home / NEW, names=LAYERS)
        library = windows.path(Path(LOCAL_LIBRARY))
        flags = ["--on", device.spec, "--set", f"runtime={library}", "--json"]

        [summary] = one_round(windows, "run", NEW, *flags).json["summaries"]

        assert summary["device"]["os"] == "linux"
        assert summary["layers_from"] == "graphs"
        assert set(LAYERS) <= {operator["name"] for operator in summary["operators"]}
        assert summary["counters"]
        assert leftovers(device) == []
