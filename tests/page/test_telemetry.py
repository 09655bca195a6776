"""Tiles, hovers and tables against `--json` and `query`, on a SYNTHETIC recording of 40 tracks."""

import csv
import io
import random
import re
from collections import defaultdict
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from edgeprof.capture import eprof
from tests.page import captures
from tests.support.cli import edgeprof

pytestmark = pytest.mark.lab("browser")

TITLES = {
    "npu.frequency": "NPU clock",
    "npu.load": "NPU load",
    "dram.frequency": "DRAM clock",
    "dram.used": "DRAM used",
    "cpu.frequency": "CPU clock",
    "cpu.load": "CPU load",
    "temperature": "Temperature",
    "power": "Power",
}
UNITS = {"MHz": 1e6, "GHz": 1e9, "MT/s": 1e6, "GiB": 2**30, "s": 1e6, "ms": 1e3, "kJ": 1e3}
UNKNOWN = "–"


def parsed(text):
    """A figure, and half of its last digit."""
    whole, decimals, unit = re.fullmatch(r"([\d,]+)\.?(\d*) ?(\S*)", text).groups()
    scale = UNITS.get(unit, 1)
    value = float(f"{whole.replace(',', '')}.{decimals}")
    return value * scale, 0.5001 * scale / 10 ** len(decimals)


def shown(text):
    """Equals whatever rounds to this text."""
    value, rounding = parsed(text)
    return pytest.approx(value, abs=rounding)


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    file, page = folder / "board.eprof", folder / "page.html"
    eprof.save(captures.busy_board(), file)
    assert edgeprof("report", file, "-o", page).status == 0
    summary = edgeprof("show", file, "--json").json
    assert len(summary["counters"]) == 40
    return SimpleNamespace(file=file, page=page, summary=summary)


def queried(board, times_us):
    """For each time and track: the reading that holds, and the extremes within 2.5 s."""
    sql = f"""
        WITH asked AS (SELECT unnest({times_us}) AS at_us),
        readings AS (SELECT *, (time_ns - {captures.BOOTED_NS}) / 1000 AS time_us FROM counters)
        SELECT at_us, name, track, arg_max(value, time_us) FILTER (time_us <= at_us) AS held,
            min(value) AS low, max(value) AS high
        FROM asked JOIN readings ON time_us BETWEEN at_us - 2500000 AND at_us + 2500000
        GROUP BY ALL"""
    found = defaultdict(dict)
    for row in csv.DictReader(io.StringIO(edgeprof("query", board.file, sql, "--csv").stdout)):
        figures = [float(row[key]) for key in ("held", "low", "high")]
        found[int(row["at_us"])][TITLES[row["name"]], row["track"]] = figures
    return found


def test_tiles_have_the_highest_mean_and_peak_of_the_json_each_with_its_track(explore, board):
    kinds = defaultdict(list)
    for counter in board.summary["counters"]:
        kinds[TITLES[counter["name"]], counter["track"] == "data rate"].append(counter)

    panel = explore(board.page).panel

    recorded = panel.locator(".headline-value").text_content()
    assert board.summary["telemetry"]["duration_us"] == shown(recorded)
    tiles = panel.locator(".tile")
    drawn = tiles.evaluate_all(
        """tiles => tiles.map(tile => [...tile.querySelectorAll(".label, .tile-row > *")]
            .map(part => part.textContent))"""
    )
    assert len(drawn) == len(kinds)
    for label, mean, _, mean_track, peak, _, peak_track in drawn:
        tracks = kinds[label.partition(",")[0], mean_track == "data rate"]
        by_track = {counter["track"]: counter for counter in tracks}
        assert by_track[mean_track]["mean"] == max(each["mean"] for each in tracks) == shown(mean)
        assert by_track[peak_track]["max"] == max(each["max"] for each in tracks) == shown(peak)
    assert ["CPU load, 8 tracks", "42.0%", "highest mean", "cpu3", "97.0%", "peak", "cpu5"] in drawn
    expect(tiles.filter(has_text="Temperature")).to_contain_text("zone983 °Cpeakzone4")


def test_every_hover_has_the_reading_of_query_or_a_range_around_it(explore, board):
    explorer = explore(board.page, view="tab=Timeline")
    lane, seeded, readouts = explorer.lane("NPU load"), random.Random(22), []

    for across in (0.175, *(seeded.uniform(0.01, 0.99) for _ in range(6))):  # The first in the gap.
        explorer.point_at(lane, across)
        readouts.append(explorer.readout())
    explorer.drag(lane, 0.33, 0.34)
    for _ in range(8):
        explorer.page.keyboard.press(seeded.choice(["ArrowRight", "Shift+ArrowRight"]))
        readouts.append(explorer.readout())

    times_us = [round(parsed(time)[0]) for time, _ in readouts]
    assert len(set(times_us)) == len(times_us)
    truth, kinds = queried(board, times_us), set()
    for time_us, (_, values) in zip(times_us, readouts, strict=True):
        in_gap = 100e6 < time_us < 110e6
        assert values.pop(("Gaps", "unreadable"), None) == ("10.0 s" if in_gap else None)
        assert values.keys() == truth[time_us].keys()
        for (title, track), text in values.items():
            held, lowest, highest = truth[time_us][title, track]
            ends = text.split(" to ")
            kinds.add(text if text == UNKNOWN else len(ends))
            if in_gap and title == "Temperature":
                assert text == UNKNOWN
            elif len(ends) == 1:
                assert held == shown(text), (time_us, title, track)
            else:
                (low, below), (high, above) = map(parsed, ends)
                assert low - below <= held <= high + above, (time_us, title, track)
                assert lowest - below <= low < high <= highest + above
        assert " to " not in values["NPU clock", "npu"]
    assert kinds == {UNKNOWN, 1, 2}
    expect(explorer.panel.locator(".readout")).to_contain_text("A range is the lowest to the high")


def cells(card):
    return card.locator("tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


def test_the_tables_have_the_figures_of_the_json(explore, board):
    explorer = explore(board.page, view="tab=Timeline")
    telemetry = board.summary["telemetry"]

    def by_track(rows):
        return {(TITLES[row["name"]], row["track"]): row for row in rows}

    counters, loads = by_track(board.summary["counters"]), by_track(telemetry["loads"])
    for title, track, *figures, busy, readings in cells(explorer.card("Counters"))[1:]:
        counter = counters.pop((title, track))
        assert [counter[key] for key in ("min", "mean", "max")] == list(map(shown, figures))
        assert counter["count"] == shown(readings)
        load = loads.get((title, track))
        assert load["busy_us"] == shown(busy) if load else busy == UNKNOWN
    assert not counters

    energy = cells(explorer.card("Energy"))[1:]
    assert [[track, shown(mean), shown(total)] for track, mean, total in energy] == [
        [row["track"], row["mean_w"], row["total_j"]] for row in telemetry["energy"]
    ]
    assert cells(explorer.card("Events"))[1:] == [["Gaps", "unreadable", "1", "10.0 s"]]

    lists = explorer.card("Time at each clock").locator("section")
    clocks = lists.evaluate_all(
        """lists => lists.map(list => [...list.querySelectorAll("h3, .meter > :not(.bar)")]
            .map(part => part.textContent))"""
    )
    assert {title: list(map(shown, figures)) for title, *figures in clocks} == {
        ", ".join(key): [n for step in clock["steps"] for n in (step["value"], 100 * step["share"])]
        for key, clock in by_track(telemetry["clocks"]).items()
    }
    assert explorer.panel.locator(".card[aria-label]").count() == 5  # The timeline, and those four.


def test_a_legend_chooses_tracks_and_the_address_keeps_them(explore, board):
    explorer = explore(board.page, view="tab=Timeline")
    legend = explorer.panel.get_by_role("group", name="Tracks of Temperature")
    scale = explorer.panel.locator(".lane", has_text="Temperature").locator(".lane-scale span")

    def read_zones():
        explorer.point_at(explorer.lane("Temperature"))
        return [track for title, track in explorer.readout()[1] if title == "Temperature"]

    assert len(read_zones()) == 16
    expect(scale).to_have_text(["84 °C", "28 °C"])
    legend.get_by_role("button", name="npu").click()
    assert read_zones() == ["npu"]
    expect(scale).to_have_text(["32 °C", "28 °C"])
    legend.get_by_role("button", name="zone4").press("Enter")

    explorer.page.wait_for_url(re.compile("zone4"))
    explorer.page.reload()

    assert read_zones() == ["npu", "zone4"]
    expect(legend.get_by_role("button", pressed=True)).to_have_text(["npu", "zone4"])
    legend.get_by_role("button", name="Show all").click()
    assert len(read_zones()) == 16


def test_the_keyboard_alone_reads_every_lane_in_a_small_window(explore, board):
    explorer = explore(board.page, view="tab=Timeline&timeline.us=2e8-3e8", width=900, height=600)
    press, tip = explorer.page.keyboard.press, explorer.panel.locator(".readout")
    explorer.panel.get_by_role("application").focus()

    press("ArrowRight")

    time, values = explorer.readout()
    assert (time, len(values)) == ("250.0 s", 40)
    box = tip.bounding_box()
    assert 0 <= box["x"] < box["x"] + box["width"] <= 900
    assert 0 <= box["y"] < box["y"] + box["height"] <= 600
    for _ in range(6):  # The window follows the cursor past its edge.
        press("Shift+ArrowLeft")
    assert explorer.readout()[0] == "190.0 s"
    press("Escape")
    expect(tip).to_be_hidden()
