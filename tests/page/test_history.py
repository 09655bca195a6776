"""The history in the report of a folder. The captures are synthetic."""

import base64
import gzip
import re

import pytest
from playwright.sync_api import expect

from edgeprof.capture import Device, Note
from tests.history.made import COMMITS, Job, model, old_and_new
from tests.support.cli import edgeprof

BOARD = Device(target="ssh:priya@bench-17.example.org", name="bench-17")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder, job = tmp_path_factory.mktemp("history"), Job()
    doubt = Note("emulated", "It was emulated.", affects=("time",))
    for commit, models in old_and_new():
        path, notes = "/home/priya/nets/<b>.onnx", (doubt,) * (commit == "0b7e")
        job.save(folder / "results", model(path, 3, notes=notes), device=BOARD, commit=commit)
        job.save(folder / "results", *models, commit=commit)
    done = edgeprof("report", folder / "results", "-o", folder / "page.html", "--json")
    return folder / "page.html", done.json["history"]


def test_the_earlier_runs_name_no_person_or_machine(report):
    packed = re.search(r'id="data"[^>]*>([^<]*)', report[0].read_text(encoding="utf-8"))[1]

    data = gzip.decompress(base64.b64decode(packed)).decode()

    assert "<b>.onnx" in data
    assert [word for word in ("priya", "bench-17", "example.org", "laptop") if word in data] == []


@pytest.mark.lab("browser")
def test_each_device_has_its_figures_oldest_first_with_the_step_marked(report, explore):
    explorer = explore(report[0])
    explorer.open_scope("History")
    explorer.open_tab("History")
    explorer.page.reload()  # The address keeps this view too.
    expect(explorer.card("Steps that changed")).to_be_visible()
    board, laptop = explorer.panel.locator("h2").all_text_contents()[1:]
    points = report[1]["series"][1]["points"]

    assert board.startswith("<b>.onnx on ")
    assert explorer.column("Steps that changed", "commit") == ["c41d", "5aa1"]
    assert explorer.column("Steps that changed", "Change") == ["2.00× slower", "1.33× faster"]
    assert explorer.column(laptop, "commit") == ["before f3a9", *COMMITS]
    assert explorer.column(board, "Doubts") == ["", "emulated", "", "", ""]
    assert [float(row["latency_us"]) for row in explorer.download(laptop)] == [
        point["latency_us"] for point in points
    ]
    chart = explorer.card(laptop).locator(".chart")
    assert chart.locator(".xtick").all_text_contents() == ["before f3a9", *COMMITS]
    explorer.point_at(chart.locator(".mark[fill='var(--bad)']").first)
    expect(chart.get_by_role("tooltip")).to_contain_text("16.0 ms100 MiBAgainst 0b7e: 2.00× slower")
