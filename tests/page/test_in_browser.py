"""The page in real browsers. The `explore` fixture also fails on any error or request."""

import gzip
import html
import json
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from edgeprof import units
from edgeprof.api.results import analyse
from edgeprof.capture import eprof
from tests.core.builders import noisy_pair
from tests.nx.synthetic import write_capture
from tests.page import captures
from tests.page.models import write_model
from tests.support.cli import edgeprof

pytestmark = pytest.mark.lab("browser")


def reported(folder, *inputs):
    """The page, and beside it what `show --json` says of the first input."""
    page = folder / "page.html"
    assert edgeprof("report", *inputs, "-o", page).status == 0
    return SimpleNamespace(page=page, summary=edgeprof("show", inputs[0], "--json").json)


def saved(folder, *synthetic):
    paths = [folder / f"{position}.eprof" for position in range(len(synthetic))]
    for capture, path in zip(synthetic, paths, strict=True):
        eprof.save(capture, path)
    return reported(folder, *paths)


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """A real sweep with ONNX Runtime."""
    folder = tmp_path_factory.mktemp("measured")
    model = write_model(folder / "blocks.onnx")
    settings = ["--set", "threads=1", "--vary", "optimize=none,basic,extended", "--budget", 9]
    return edgeprof("run", model, *settings, "-o", folder / "results", "--json").json


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("known"), captures.profile())


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("recording"), captures.recording())


@pytest.fixture(scope="module")
def stressed(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("stressed"), captures.under_stress())


def middle(element):
    """In the page's pixels."""
    box = element.evaluate("element => element.getBoundingClientRect().toJSON()")
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def open_layers(explorer, scope=None):
    if scope:
        explorer.open_scope(scope)
    explorer.open_tab("Layers")
    return explorer


@pytest.mark.parametrize(("scheme", "width"), [("light", 1360), ("dark", 900)])
def test_every_view_of_a_real_sweep_draws_and_fits(explore, measured, scheme, width):
    explorer = explore(measured["report"], color_scheme=scheme, width=width)

    seen = set()
    for _, tab in explorer.every_view():
        seen.add(tab)
        assert explorer.page.evaluate("document.documentElement.scrollWidth") <= width
        assert not re.search(r"\b(undefined|NaN|null|object)\b", explorer.panel.inner_text())

    assert seen == {"Overview", "Latency", "Layers", "Memory", "Timeline", "Environment"}
    assert explorer.page.locator("html").get_attribute("data-theme") == scheme


def test_a_sweep_sets_each_variants_memory_beside_its_speed(explore, measured):
    peaks = [units.size(each["peak_memory_bytes"]) for each in measured["summaries"]]

    assert explore(measured["report"]).column("Variants", "Peak memory") == peaks


def test_a_runs_figures_are_those_of_the_json(explore, measured):
    summary = measured["summaries"][0]
    explorer = explore(measured["report"])
    explorer.open_scope(summary["label"])

    expect(explorer.panel.get_by_role("heading", level=1)).to_have_text("blocks.onnx")
    headline = explorer.panel.locator(".headline-value")
    expect(headline).to_have_text(units.duration(summary["latency"]["median_us"]))
    expect(explorer.panel.locator(".where")).to_contain_text(
        units.duration(summary["breakdown"]["cpu"])
    )
    open_layers(explorer)
    operators = summary["operators"]
    assert explorer.column("Layers", "Cost") == [units.duration(op["cost"]) for op in operators]
    assert explorer.column("Layers", "Share") == [units.percent(op["share"]) for op in operators]
    rows = explorer.download("Layers")
    assert [(row["name"], float(row["cost_us"])) for row in rows] == [
        (op["name"], op["cost"]) for op in operators
    ]
    explorer.open_tab("Latency")
    counts = []
    for bar in explorer.card("Distribution").locator(".mark").all():
        explorer.point_at(bar)
        counts.append(explorer.card("Distribution").locator(".tip > div").last.inner_text())
    bars = [int(text.split()[0].replace(",", "")) for text in counts]
    left_off = re.search(r"([\d,]+) slower run", explorer.card("Distribution").inner_text())
    beyond = int(left_off[1].replace(",", "")) if left_off else 0
    assert sum(bars) + beyond == summary["runs"]["counted"]


@pytest.mark.parametrize(("group", "listing"), [("Type", "types"), ("Engine", "engines")])
def test_groups_have_the_costs_of_the_json(explore, measured, group, listing):
    summary = measured["summaries"][0]
    explorer = open_layers(explore(measured["report"]), summary["label"])

    explorer.panel.get_by_label("Group by").select_option(group)

    key = group.lower()
    shown = {row[key]: float(row["cost_us"]) for row in explorer.download("Layers")}
    assert shown == pytest.approx({entry[key]: entry["cost"] for entry in summary[listing]})


def test_a_comparisons_figures_are_those_of_the_json(explore, measured):
    comparison = measured["comparisons"][-1]
    explorer = explore(measured["report"])
    explorer.open_tab("Overview")
    scaling = explorer.card("Scaling")
    zero = middle(scaling.locator(".axis").first)[1]
    heights = [zero - middle(point)[1] for point in scaling.locator(".mark").all()]
    assert [height / heights[0] for height in heights] == pytest.approx(
        [1, *(each["speedup"]["value"] for each in measured["comparisons"])], rel=0.01
    )

    explorer.card("Variants").get_by_role("button", name=comparison["candidate"]).click()

    headline = explorer.panel.locator(".headline-value")
    speedup = comparison["speedup"]["value"]
    times = float(headline.inner_text().partition("×")[0])
    assert times == pytest.approx(max(speedup, 1 / speedup), abs=0.005)
    expect(headline.locator(".badge").first).to_contain_text(comparison["verdict"].capitalize())
    open_layers(explorer)
    rows = explorer.download("Changes by layer")
    assert [(row["name"], float(row["candidate_us"]), row["verdict"]) for row in rows] == [
        (layer["name"], layer["candidate"], layer["verdict"]) for layer in comparison["layers"]
    ]


@pytest.mark.parametrize("speedup", [1.5, 1.03, 1.0203])
def test_a_speedup_has_the_digits_of_its_headline(explore, tmp_path, speedup):
    explorer = explore(saved(tmp_path, *noisy_pair(speedup, noise=0.0001)).page)

    sentence = explorer.panel.locator(".sentences p").first.inner_text()

    figure = re.search(r"is (\S+×) faster", sentence)[1]
    expect(explorer.panel.locator(".headline-value")).to_contain_text(figure)


def test_the_waterfall_ends_at_the_candidates_run(explore, measured):
    baseline, _, candidate = measured["summaries"]
    explorer = explore(measured["report"])
    open_layers(explorer, f"{candidate['label']} vs {baseline['label']}")

    first, *_, step, last = explorer.panel.locator(".chart .mark").evaluate_all(
        "bars => bars.map(bar => bar.getBBox()).map(({x, width}) => [x, x + width])"
    )

    assert min(abs(end - last[1]) for end in step) < 0.01
    assert (last[1] - last[0]) / (first[1] - first[0]) == pytest.approx(
        candidate["profiled_run_us"] / baseline["profiled_run_us"], rel=1e-4
    )


def test_a_row_of_the_waterfall_selects_its_layer(explore, tmp_path):
    pair = captures.profile(label="old", scale=2), captures.profile(label="new")
    explorer = open_layers(explore(saved(tmp_path, *pair).page))

    explorer.click_at(explorer.panel.locator(".chart .mark").nth(2))

    expect(explorer.selected_rows("Changes by layer")).to_contain_text(["layer6"])


def test_a_chart_zooms_goes_back_and_follows_the_windows_width(explore, known):
    explorer = explore(known.page)
    explorer.open_tab("Latency")
    chart = explorer.card("Over time").locator(".chart")
    runs, ticks = chart.locator(".mark"), chart.locator(".xtick")
    before = ticks.all_text_contents()
    slow_x = middle(runs.nth(4))[0]

    box = chart.bounding_box()
    explorer.drag(chart, *((slow_x + reach - box["x"]) / box["width"] for reach in (-20, 20)))

    expect(runs).to_have_count(1)
    assert len(set(ticks.all_text_contents()) - set(before)) > 2
    explorer.point_at(runs)
    expect(chart.locator(".tip")).to_contain_text("2.52 ms")  # 7 × 360 µs.
    explorer.double_click(chart)
    expect(ticks).to_have_text(before)
    wide = runs.last.get_attribute("transform")
    explorer.page.set_viewport_size({"width": 900, "height": 900})
    expect(runs.last).not_to_have_attribute("transform", wide)
    assert middle(runs.last)[0] < 900


def test_an_axis_of_time_takes_the_unit_that_fits_what_it_shows(explore, known):
    """The median is 360 µs, and the slowest run 2.52 ms."""
    explorer = explore(known.page, view="tab=Latency")
    chart = explorer.card("Over time").locator(".chart")
    titles, ticks = chart.locator("text.title"), chart.locator(".ytick")
    expect(titles).to_have_text(["Time since the first run (ms)", "Latency (ms)"])
    expect(ticks).to_have_text(["0", "0.5", "1", "1.5", "2", "2.5"])

    explorer.point_at(chart, down=0.65)
    explorer.page.mouse.down()
    explorer.point_at(chart, down=0.95)
    explorer.page.mouse.up()

    expect(titles.last).to_have_text("Latency (µs)")
    expect(ticks).to_contain_text(["400"])


def test_the_keyboard_reads_and_selects_an_operator_on_the_timeline(explore, known):
    explorer = explore(known.page, view="tab=Timeline")
    explorer.panel.get_by_role("application").focus()

    for key in ("ArrowDown", "ArrowDown", "Enter"):
        explorer.page.keyboard.press(key)

    assert explorer.readout()[1]["Operators", "/block.1/layer5"] == "60.0 µs"
    expect(explorer.detail.get_by_role("heading", level=2)).to_have_text("/block.1/layer5")


def test_the_rooflines_axes_are_logarithmic(explore, known):
    roofline = open_layers(explore(known.page)).card("Roofline")

    ticks = {tick.text_content(): middle(tick)[0] for tick in roofline.locator(".xtick").all()}

    assert ticks["100"] - ticks["10"] == pytest.approx(ticks["50"] - ticks["5"], abs=0.5)
    # Layer 4 has 250,000 MACs and 5,000 bytes, and is the fourth by cost.
    assert middle(roofline.locator(".mark").nth(3))[0] == pytest.approx(ticks["100"], abs=0.5)


def test_a_selection_follows_a_layer_into_the_capture_that_fused_it(explore, measured):
    baseline, _, fused = measured["summaries"]
    explorer = open_layers(explore(measured["report"]), baseline["label"])

    explorer.card("Layers").get_by_text("/block.1/mix/Relu").click()

    explorer.open_scope(f"{fused['label']} vs {baseline['label']}")
    expect(explorer.selected_rows("Changes by layer")).to_contain_text(["/block.1/mix/Conv"])
    explorer.open_scope(fused["label"])
    expect(explorer.selected_rows("Layers")).to_contain_text(["FusedConv"])
    expect(explorer.detail).to_contain_text("/block.1/mix/Relu")


def test_a_fused_layer_goes_by_the_users_name_with_the_runtimes_beside_it(explore, measured):
    summary = measured["summaries"][-1]
    [fused] = (op for op in summary["operators"] if "/block.1/mix/Relu" in op["sources"])
    explorer = open_layers(explore(measured["report"]), summary["label"])

    explorer.card("Modules").get_by_role("button", name="/block.1/mix/Conv:").click()

    expect(explorer.selected_rows("Layers").locator("td").first).to_have_text("/block.1/mix/Conv+1")
    expect(explorer.detail.get_by_role("heading", level=2)).to_have_text("/block.1/mix/Conv")
    expect(explorer.detail).to_contain_text(fused["name"])


def test_the_table_sorts_and_filters(explore, known):
    explorer = open_layers(explore(known.page))
    table = explorer.card("Layers")

    def numbers():
        return [int(name[-1]) for name in explorer.column("Layers", "Layer")]

    assert numbers() == [7, 6, 5, 4, 3, 2, 1, 0]
    table.get_by_role("button", name="Type", exact=True).click()
    assert numbers() == [7, 3, 4, 0, 6, 2, 5, 1]
    table.get_by_role("button", name="MACs", exact=True).click(click_count=2)
    assert numbers() == [0, 1, 2, 3, 4, 5, 6, 7]
    table.get_by_label("Filter").fill("conv block.1")
    assert numbers() == [4]
    expect(table).to_contain_text("1 of 8 rows match")
    assert len(explorer.download("Layers")) == 1


def test_a_layer_selected_in_one_view_is_selected_in_the_others(explore, known):
    explorer = open_layers(explore(known.page))
    title = explorer.detail.get_by_role("heading", level=2)

    explorer.card("Modules").get_by_role("button", name="/block.0/layer2:").click()
    expect(explorer.selected_rows("Layers")).to_contain_text(["layer2"])
    expect(explorer.detail).to_contain_text("kernel_MatMul")

    explorer.click_at(explorer.card("Roofline").locator(".mark").first)
    expect(title).to_have_text("/block.1/layer7")
    expect(explorer.card("Modules").locator(".leaf[aria-pressed=true]")).to_have_text("Add")

    explorer.open_tab("Timeline")
    # Of a run's 360 µs, layer 5 takes those from 150 to 210.
    explorer.click_at(explorer.lane("Operators"), across=0.5)
    expect(title).to_have_text("/block.1/layer5")
    explorer.open_tab("Layers")
    expect(explorer.selected_rows("Layers")).to_contain_text(["layer5"])


def test_the_keyboard_alone_reaches_and_selects_a_layer(explore, known):
    explorer = explore(known.page)
    press = explorer.page.keyboard.press

    for key in ("Tab", "ArrowRight", "ArrowRight"):
        press(key)
    for _ in range(20):
        press("Tab")
        if explorer.page.locator("tr:focus").count():
            break
    press("ArrowDown")

    expect(explorer.detail.get_by_role("heading", level=2)).to_have_text("/block.1/layer6")
    press("Escape")
    expect(explorer.selected_rows("Layers")).to_have_count(0)


def test_a_long_table_turns_to_the_selected_row(explore, tmp_path):
    explorer = open_layers(explore(saved(tmp_path, captures.profile(3, 450)).page))
    expect(explorer.card("Layers")).to_contain_text("Rows 1 to 200 of 450")

    explorer.double_click(explorer.card("Modules").get_by_role("button", name="/block.50:"))

    expect(explorer.card("Layers")).to_contain_text("Rows 201 to 400 of 450")
    expect(explorer.card("Modules").locator(".leaf")).to_have_count(4)
    assert len(explorer.download("Layers")) == 450


def test_a_recordings_timeline_zooms_and_reads_out(explore, recording):
    explorer = explore(recording.page)
    assert explorer.tabs() == ["Overview", "Timeline", "Environment"]
    explorer.open_tab("Timeline")
    clock, tip = explorer.lane("NPU clock"), explorer.page.get_by_role("tooltip")
    explorer.expect_window("All 19.9 s")
    explorer.point_at(clock, across=0.1)
    expect(tip).to_contain_text("300 MHz")
    before = clock.screenshot()

    explorer.drag(clock, 0.3, 0.4)

    explorer.expect_window(re.compile(r"(1\.9\d|2\.0\d) s of 19.9 s"))
    explorer.point_at(clock, across=0.1)
    expect(tip).to_contain_text("900 MHz")
    assert clock.screenshot() != before
    explorer.point_at(explorer.lane("NPU jobs"), across=0.03)
    expect(tip).to_contain_text("camera")
    explorer.page.keyboard.press("0")
    explorer.page.keyboard.press("+")
    explorer.expect_window(re.compile(r"9\.9[78] s of 19.9 s"))


def test_a_real_recordings_counters_are_those_of_the_json(explore, tmp_path):
    recorded = edgeprof("record", "--duration", 1, "-o", tmp_path, "--json").json
    explorer = explore(recorded["report"])
    explorer.open_tab("Timeline")

    shown = {
        (row["name"], row["track"]): float(row["mean"]) for row in explorer.download("Counters")
    }

    counters = recorded["summaries"][0]["counters"]
    assert "cpu.load" in {counter["name"] for counter in counters}
    assert shown == {(each["name"], each["track"]): each["mean"] for each in counters}


def test_an_nx_capture_shows_cycles_activity_and_stalls(explore, tmp_path):
    write_capture(tmp_path / "capture")
    report = reported(tmp_path, tmp_path / "capture")
    explorer = explore(report.page)
    expect(explorer.panel.locator(".headline-value")).to_have_text("100,000 cycles")

    explorer.card("Findings").get_by_role("button", name="Show 1 layer").first.click()

    costs = [f"{operator['cost']:,.0f} cycles" for operator in report.summary["operators"]]
    assert explorer.column("Layers", "Cost") == costs
    expect(explorer.detail.get_by_role("heading", level=2)).to_have_text("net.2")
    expect(explorer.detail).to_contain_text("export_sharpener.py:34")
    expect(explorer.detail.locator(".meter", has_text="ce_active")).to_contain_text("40.0%")
    expect(explorer.detail.locator(".meter", has_text="ce_src1_stall")).to_contain_text("50.0%")
    expect(explorer.detail).to_contain_text("inferred")


def test_functions_of_both_sides_stand_side_by_side(explore, tmp_path):
    pair = captures.profile(label="old"), captures.profile(operators=2, label="new")
    explorer = explore(saved(tmp_path, *pair).page)

    explorer.open_tab("Functions")

    # Of 36 samples and of 3, Conv has 1 + 5 and 1.
    conv = explorer.card("Functions").get_by_role("row", name="kernel_Conv")
    expect(conv).to_contain_text(re.compile("SME2.*16.7%.*33.3%"))
    expect(explorer.card("Instruction sets")).to_contain_text("guessed from function names")


def test_one_input_shapes_costs_can_be_chosen(explore, stressed):
    explorer = open_layers(explore(stressed.page))

    explorer.panel.get_by_label("Input shapes").select_option("x[1,128]")
    explorer.card("Layers").get_by_text("layer7").click()

    assert explorer.column("Layers", "Cost")[0] == "80.0 µs"
    expect(explorer.detail).to_contain_text("Cost80.0 µs")
    explorer.panel.get_by_label("Input shapes").select_option("All")
    # Nine counted runs take 80 µs, and one of the other shape 560 µs.
    expect(explorer.detail).to_contain_text("Cost, all input shapes128 µs")


def test_throttling_and_hardware_counters_are_shown(explore, stressed):
    explorer = explore(stressed.page)

    explorer.open_tab("Timeline")
    assert explorer.column("Throttling", "From") == ["3.00 ms"]
    explorer.open_tab("Functions")
    assert explorer.column("Hardware counters", "Value") == ["2,000,000", "3,000,000"]
    expect(explorer.card("Hardware counters")).to_contain_text("1.50 instructions per cycle")


def test_drift_and_missed_frames_are_those_of_the_json(explore, tmp_path):
    model = write_model(tmp_path / "blocks.onnx")
    flags = ["--sustain", 2, "--pace", 200, "--no-telemetry", "--set", "threads=1"]
    result = edgeprof("run", model, *flags, "-o", tmp_path / "results", "--json").json
    explorer = explore(result["report"])

    explorer.open_tab("Latency")

    drift, pacing = (result["summaries"][0]["telemetry"][key] for key in ("drift", "pacing"))
    assert float(explorer.download("Sustained run")[-1]["change"]) == pytest.approx(drift["change"])
    expect(explorer.card("Frame rate")).to_contain_text("{missed:,} of {frames:,}".format(**pacing))


def test_the_page_says_when_it_shows_a_part_and_keeps_the_slowest_run(explore, tmp_path):
    explorer = explore(saved(tmp_path, captures.profile(runs=30_000)).page)

    explorer.open_tab("Timeline")
    explorer.panel.get_by_role("button", name="Slowest run").click()

    expect(explorer.card("Timeline")).to_contain_text("of 240,000 operator executions")
    explorer.expect_window(re.compile("^2.67 ms"))  # 7 × 360 µs, and a margin of 6%.
    explorer.panel.get_by_role("button", name="Zoom out").click()
    explorer.point_at(explorer.lane("Operators"), across=0.1)
    assert explorer.readout()[1]["Operators", "Not all are on this page"] == "–"
    explorer.page.get_by_role("button", name="Open in Perfetto").click()
    expect(explorer.page.get_by_role("dialog")).to_contain_text("too large")


HOSTILE = (
    "=1+1\"'</script><!--<img src=x onerror=alert(1)><a href='http://127.0.0.1:9/'>link</a>"
    "%{x}&amp;$x$\u2028<b>"
)


def hostile(name):
    return f"{HOSTILE}{name}<a href='x'>x</a>"


def test_hostile_names_stay_text_everywhere(explore, tmp_path):
    variants = [captures.profile(label=f"v{n}", name=hostile, scale=n) for n in (1, 2, 3)]
    (tmp_path / "recording").mkdir()
    pages = (
        saved(tmp_path, *variants),
        saved(tmp_path / "recording", captures.recording(name=hostile)),
    )
    markup = "#app :is(a, img, b, script)"

    for report in pages:
        explorer = explore(report.page)
        for _, tab in explorer.every_view():
            if tab == "Layers":
                explorer.panel.locator("tr[aria-selected]").first.click()
            for chart in explorer.panel.locator(".chart").all():
                explorer.point_at(chart.locator(".mark").last)
                expect(chart.locator(".tip")).to_be_visible()
                assert explorer.page.locator(markup).count() == 0
            assert explorer.page.locator(markup).count() == 0
        assert HOSTILE in explorer.page.locator("#app").text_content()

    explorer = explore(pages[0].page)
    open_layers(explorer, variants[0].manifest.label)
    explorer.point_at(explorer.card("Roofline").locator(".mark").first)
    expect(explorer.card("Roofline").locator(".tip")).to_contain_text("layer7<a href='x'>x</a>")
    assert explorer.download("Layers")[0]["name"] == "'" + hostile("/block.1/layer7")


def test_names_that_javascript_objects_reserve_are_plain_names(explore, tmp_path):
    names = [lambda _: "__proto__", lambda _: "constructor"]
    explorer = explore(saved(tmp_path, *(captures.profile(name=name) for name in names)).page)

    assert len(list(explorer.every_view())) > 10


def test_the_content_policy_stops_any_other_script(explore, known):
    explorer = explore(known.page)

    explorer.page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))"
    )

    assert explorer.page.evaluate("window.ran") is None
    assert re.search("Content.Security.Policy", explorer.problems.pop())


VIEWER = """<script>
onmessage = ({data, source}) => data === "PING"
  ? source.postMessage("PONG", "*")
  : (window.received = [...new Uint8Array(data.perfetto.buffer)]);
</script>"""


def test_perfetto_is_handed_the_full_trace(explore, known, tmp_path):
    """The viewer is a stand-in that speaks Perfetto's protocol; nothing leaves the browser."""
    explorer = explore(known.page)
    explorer.context.route(
        "https://**", lambda route: route.fulfill(body=VIEWER, content_type="text/html")
    )

    with explorer.context.expect_page() as opened:
        explorer.page.get_by_role("button", name="Open in Perfetto").click()
    received = opened.value.wait_for_function("window.received").json_value()

    edgeprof("export", known.page.with_name("0.eprof"), "--to", "perfetto", "-o", tmp_path / "t")
    assert json.loads(gzip.decompress(bytes(received))) == json.loads((tmp_path / "t").read_bytes())
    assert explorer.requests.pop() == "https://ui.perfetto.dev/"


def test_the_theme_button_repaints_the_charts(explore, known):
    explorer = open_layers(explore(known.page, color_scheme="light"))
    tick = explorer.card("Roofline").locator(".xtick").first
    light = tick.evaluate("tick => getComputedStyle(tick).fill")

    explorer.page.get_by_label("Switch between light and dark").click()

    expect(explorer.page.locator("body")).to_have_css("background-color", "rgb(15, 18, 22)")
    expect(tick).not_to_have_css("fill", light)


def test_a_notebook_cell_shows_a_working_page(explore, tmp_path):
    cell = analyse([captures.profile(name=lambda name: html.escape(f"<{name}>"))])._repr_html_()
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{cell}", encoding="utf-8")
    frame = explore(tmp_path / "notebook.html").page.frame_locator("iframe")

    expect(frame.get_by_role("heading", level=1)).to_have_text("&lt;model.onnx&gt;")
    frame.get_by_role("tab", name="Layers").click()
    expect(frame.locator(".chart .mark")).to_have_count(8)
