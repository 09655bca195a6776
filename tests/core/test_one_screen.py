"""What a plain command prints: the answer first, on one screen. Most captures are SYNTHETIC."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

import edgeprof as api
from edgeprof import units
from edgeprof.analysis.compare.speedup import range_text
from edgeprof.analysis.results.judgements import Finding
from edgeprof.capture import Note, eprof
from edgeprof.capture.model import with_manifest, with_notes
from edgeprof.measure.contention import Contention
from edgeprof.views.markdown import comparison_markdown
from edgeprof.views.terminal.render import as_text
from tests.core.builders import noisy_pair, timed_capture
from tests.layers.synthetic import capture_of, op
from tests.support.cli import edgeprof
from tests.support.models import perceptron
from tests.targets.short_rounds import short_rounds
from tests.tokens.captures import DEEP, PREFILL, SHALLOW, generating

HEAT = Note("heat-unchecked", "Heat could not be checked.")
BUSY = Note("busy-device", "It waited for a CPU.", headline=True)


@pytest.fixture
def show(tmp_path, monkeypatch):
    """The lines of both streams at 80 columns, for a results folder of these captures."""
    monkeypatch.setenv("COLUMNS", "80")

    def show(*captures, command="show", flags=()):
        for number, capture in enumerate(captures):
            eprof.save(with_manifest(capture, position=number), tmp_path / f"{number}.eprof")
        outcome = edgeprof(command, tmp_path, *flags)
        return (outcome.stdout + outcome.stderr).splitlines()

    return show


def network(label, scale=1.0, **manifest):
    layers = (op(f"/block.{n}/Op{n % 20}", scale * (100 + n), f"Op{n % 20}") for n in range(30))
    return capture_of(*layers, rounds=6, noise=0.005, label=label, **manifest)


def decoder(label, scale=1.0):
    return generating(label, {PREFILL: 2000 * scale, SHALLOW: 20 * scale, DEEP: 25 * scale})


@pytest.mark.parametrize(
    ("make", "answer"),
    [(network, "takes 3.4"), (decoder, "old generates 50.1 tokens/s at depth 128")],
)
def test_one_capture_leads_with_its_answer_and_fits_a_screen(show, make, answer):
    plain, details = show(make("old")), show(make("old"), flags=["--details"])

    assert answer in plain[0] and plain[0] == details[0]
    assert len(plain) <= 30 < len(details) and max(map(len, plain)) <= 80


@pytest.mark.parametrize("command", ["show", "compare"])
@pytest.mark.parametrize("make", [network, decoder])
def test_a_comparison_gives_its_verdict_first_and_once(show, make, command):
    lines = show(make("old"), make("new", 3.8), command=command)

    assert re.match(r"new is 3\.[78]\d× slower than old", lines[0])
    assert " ".join(lines).count("slower than") == 1 and len(lines) <= 40
    assert not re.search(r"\b0\.\d+×|as fast|[Dd]earest", " ".join(lines))


def test_a_sweep_names_the_best_and_has_a_row_for_each_variant(show):
    scales = {"a": 1, "b": 2, "c": 0.5, "d": 0.25, "e": 4, "f": 0.8}
    lines = show(*(with_notes(network(*each), BUSY) for each in scales.items()))

    assert lines[0].startswith("Best: d.") and len(lines) <= 20
    speeds = [re.search(r"([\d.]+)× (\w+)", line).groups() for line in lines[4:9]]
    assert [float(ratio) for ratio, _ in speeds] == pytest.approx([2, 2, 4, 4, 1.25], rel=0.03)
    assert [word for _, word in speeds] == ["slower", "faster", "faster", "slower", "faster"]
    assert " ".join(lines).count(BUSY.message) == 1


def test_a_sweep_hides_no_doubt_and_no_failed_gate(show):
    doubt = Note("steps-missing", "Some steps are missing.", headline=True, affects=("time",))
    captures = network("a"), with_notes(network("b"), doubt), network("c", 2)

    text = " ".join(show(*captures, flags=["--max", "latency=5ms"]))

    assert f"Doubt: b: {doubt.message}" in text and "c: Gate failed" in text


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [
        (1.5, 2, "1.50× to 2.00×"),
        (0.25, 0.5, "2.00× to 4.00×"),
        (0.8, 1.1, "1.25× slower to 1.10× faster"),
    ],
)
def test_an_interval_has_no_ratio_below_one(low, high, text):
    assert range_text(low, high) == text


def test_markdown_says_slower_too_and_only_once():
    text = comparison_markdown(api.compare(*noisy_pair(1 / 3.8)))

    assert text.count("slower") == 1 and "new is 3.80× slower than old" in text


def test_figures_in_a_row_share_a_unit(show):
    sides = (timed_capture(label, np.full((6, 1), ms)) for label, ms in (("a", 1500), ("b", 0.5)))

    assert "  Latency  1,500 ms → 0.500 ms" in show(*sides, command="compare")
    assert units.durations(10, 20) == ["10.0 µs", "20.0 µs"]
    assert units.sizes(3 * 2**20, 2**19, 1, None) == ["3.00 MiB", "0.50 MiB", "<0.01 MiB", "–"]


def test_a_note_that_every_healthy_run_gets_waits_for_the_details(show):
    capture = with_notes(network("a"), HEAT, Note("screen-off", "The screen was off."))

    assert "note: The screen was off." in show(capture)
    assert f"note: {HEAT.message}" not in show(capture)
    assert f"note: {HEAT.message}" in show(capture, flags=["--details"])


@pytest.mark.parametrize("one_thread", [True, False])
def test_fewer_threads_are_advised_only_where_there_are_several(one_thread):
    (note,) = Contention(running_ns=10**9, waiting_ns=10**9).notes(one_thread=one_thread)

    assert ("fewer threads" in note.message) != one_thread


def test_a_step_of_xnnpack_has_the_type_of_its_layer():
    summary = api.summarize(
        capture_of(op("conv", 100, "Fully Connected (NC) GEMM", engine="XNNPACK"))
    )
    summary = replace(
        summary, operators=(replace(summary.operators[0], source_types=("CONV_2D",)),)
    )

    assert re.search(r"conv +CONV_2D", as_text(summary))
    assert re.search(r"conv +Fully Connected", as_text(summary, details=True))


def test_every_finding_is_named_and_the_hint_to_tune_keeps_its_command():
    found = [Finding(code=str(n), message=f"Found {n}.", remedy=f"Remedy {n}.") for n in range(4)]
    hint = Finding(code="hint", message="It may gain.", command="edgeprof tune model.onnx")
    summary = replace(api.summarize(network("a")), findings=tuple(found), next_step=hint)

    plain, details = as_text(summary), as_text(summary, details=True)

    assert (plain.count("Found "), plain.count("Remedy "), details.count("Remedy ")) == (4, 2, 4)
    assert hint.message in plain and hint.command in plain


def test_a_real_run_labels_inputs_by_their_files_in_the_given_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    rows = {"zebra.npy": 4, "patient.npy": 2, "mouse.npy": 4}
    for name, count in rows.items():
        np.save(name, np.ones((count, 64), np.float32))
    inputs = [argument for name in rows for argument in ("--input", name)]
    perceptron("net.onnx", rows="rows")

    with short_rounds():
        run = edgeprof("run", "net.onnx", *inputs, "--vary", "optimize=none,all", "-o", "out")
    alone = edgeprof("show", next((tmp_path / "out").glob("*.eprof")))
    shared = (
        edgeprof("compare", "out", "--markdown").stdout + (tmp_path / "out/report.html").read_text()
    )

    for outcome in (run, alone):
        assert re.findall(r"^  (\w+\.npy) ", outcome.stdout, re.M) == list(rows)
    assert "patient" not in shared
    assert "Details: edgeprof show out --details" in run.stdout
    assert edgeprof("show", "out", "--details").stdout.split()[:4] == run.stdout.split()[:4]


def test_a_paced_comparison_shows_each_variants_deadlines_however_short_its_budget(tmp_path):
    flags = "--vary", "optimize=none,all", "--pace", 100, "--budget", 0.001

    shown = edgeprof(
        "run", perceptron(tmp_path / "net.onnx"), *flags, "-o", tmp_path / "out"
    ).stdout

    assert re.findall(r"Paced at 100 Hz \((\S+)\)", shown) == ["optimize=none", "optimize=all"]
