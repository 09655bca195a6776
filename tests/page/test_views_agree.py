"""The terminal, Markdown, the page and JSON give one account of a SYNTHETIC pair of captures."""

import re

import pytest

import edgeprof as api
from edgeprof import units
from edgeprof.capture import eprof
from tests.layers.synthetic import capture_of, inserted, op
from tests.support.cli import edgeprof

NAMES = [f"layer{number:02}" for number in range(15)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each layer saves more than the one before it."""
    folder = tmp_path_factory.mktemp("agree")
    for label, saving_us in (("old", 0), ("new", 40)):
        layers = (op(name, 900 - saving_us * at, macs=1_000_000) for at, name in enumerate(NAMES))
        eprof.save(capture_of(*layers, noise=0.02, seed=saving_us), folder / f"{label}.eprof")
    return folder / "old.eprof", folder / "new.eprof"


def page_of(explore, folder, *inputs):
    assert edgeprof("report", *inputs, "-o", folder / "page.html").status == 0
    return explore(folder / "page.html")


def test_the_steps_add_up_to_each_run_in_the_order_of_the_layers(files):
    comparison = edgeprof("compare", *files, "--json").json

    steps = comparison["steps"]
    listed = [step["name"] for step in steps if step["layer"] is not None]
    assert listed == [layer["name"] for layer in comparison["layers"][:12]] == NAMES[:2:-1]
    assert [step["name"] for step in steps[12:]] == [
        "3 other layers",
        "interruptions",
        "in no operator",
    ]
    for side in ("baseline", "candidate"):
        run_us = comparison["total"][side] + comparison["remainder"][side]
        assert sum(step[side] for step in steps) == pytest.approx(run_us)


@pytest.mark.lab("browser")
def test_every_view_of_a_comparison_has_the_same_rows(files, explore, tmp_path):
    steps = edgeprof("compare", *files, "--json").json["steps"]
    table = edgeprof("compare", *files, "--details").stdout.partition("Change by layer")[2]
    markdown = edgeprof("compare", *files, "--markdown").stdout.partition("Change by layer")[2]
    explorer = page_of(explore, tmp_path, *files)
    explorer.open_tab("Layers")

    terminal = re.findall(r"^  \(?(.+?)\)?  +[\d.]+ ms +[\d.]+ ms +([-+][\d.]+) ms", table, re.M)
    cells = re.findall(r"^\| [`(](.+?)[`)] \|", markdown.partition("</details>")[0], re.M)
    waterfall = explorer.card("From baseline to candidate")
    names = [step["name"] for step in steps]
    assert [name for name, _ in terminal] == cells == names
    assert [name.lower() for name in waterfall.locator(".ytick").all_text_contents()[1:-1]] == names
    changes_ms = [step["change"] / 1e3 for step in steps]
    assert [float(change) for _, change in terminal] == pytest.approx(changes_ms, abs=0.006)
    expected = {units.duration(abs(step["change"])) for step in steps}
    assert all(figure in waterfall.text_content() for figure in expected)


@pytest.mark.lab("browser")
def test_every_view_of_a_summary_has_the_same_work_and_remainder(files, explore, tmp_path):
    summary = edgeprof("show", files[0], "--json").json
    terminal = edgeprof("show", files[0], "--details").stdout
    explorer = page_of(explore, tmp_path, files[0])

    assert summary["work"]["gflops"] == pytest.approx(2 * 15e6 / summary["total"] / 1e3)
    share = units.percent(summary["remainder"] / summary["profiled_run_us"])
    assert re.search(rf"in no operator .* {share}", terminal)
    assert f"In no operator{share}" in explorer.panel.locator(".where").text_content()
    explorer.open_tab("Layers")
    work = f"15.0 M MACs a run, {units.significant(summary['work']['gflops'])} GFLOP/s over all"
    assert work in terminal
    assert work in explorer.card("Layers").text_content()


def test_the_terminal_gives_the_cpu_the_share_that_the_finding_does(tmp_path):
    layers = op("conv", 600, engine="VitisAIExecutionProvider"), op("erf", 400, "Erf")
    eprof.save(capture_of(*layers, gap_us=100), tmp_path / "split.eprof")

    terminal = edgeprof("show", tmp_path / "split.eprof").stdout

    assert "CPUExecutionProvider 40.0%" in terminal
    assert "40.0% of the operator cost" in terminal


def test_overhead_is_given_by_kind_and_leaves_no_gap_in_the_work():
    added = inserted("Cast", 100, "cast"), inserted("Transpose", 300, "layout")

    summary = api.summarize(capture_of(op("a", 600, macs=3_000_000), *added))

    assert [(row.kind, row.share) for row in summary.overheads] == [("layout", 0.3), ("cast", 0.1)]
    assert summary.work.gflops == pytest.approx(6)
