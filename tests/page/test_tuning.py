"""The page of a search, whose figures are synthetic."""

import pytest
from playwright.sync_api import expect

import edgeprof
from tests.tuning.simulated import World, simulating

pytestmark = pytest.mark.lab("browser")


def test_every_candidate_is_plotted_and_has_its_reason(explore, tmp_path):
    (model := tmp_path / "model.bin").write_text("weights")
    world = World(
        times={"a=1": 0.5, "b=<b>": 2, "c=1": 0.2},
        memory={"b=<b>": 0.5},
        errors={"c=1": 0.1},
        faults={"d=1": "load"},
    )
    with simulating(world):
        tuning = edgeprof.tune(model, output=tmp_path / "out", telemetry=False)

    panel = explore(tuning.report).panel

    expect(panel.get_by_role("region", name="What to ship")).to_contain_text(tuning.headline)
    rows = panel.get_by_role("region", name="Candidates").locator("tbody tr")
    expect(rows).to_have_count(5)
    for row, candidate in zip(rows.all(), tuning.candidates, strict=True):
        expect(row).to_contain_text(candidate.label)
        expect(row).to_contain_text(candidate.reason)
    expect(rows.filter(has_text="c=1")).to_contain_text("20.0 dB")
    for figure, on_frontier in (("agreement", 2), ("memory", 2)):
        plot = panel.get_by_role("region", name=f"Speed against {figure}")
        expect(plot.locator("path.mark")).to_have_count(4)
        assert len(plot.locator("polyline").get_attribute("points").split()) == on_frontier
    expect(panel).to_contain_text("edgeprof run model.bin model.bin --set 2:a=1")
