"""Back, a reload and a link return to the view. The captures are SYNTHETIC."""

import re

import pytest
from playwright.sync_api import expect

from edgeprof.api.results import analyse, page_of
from tests.page import captures

pytestmark = pytest.mark.lab("browser")


def write_page(file, *synthetic):
    file.write_text(page_of(analyse(list(synthetic))), encoding="utf-8")
    return file


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    file = tmp_path_factory.mktemp("address") / "pair.html"
    return write_page(file, captures.under_stress("old & #1"), captures.under_stress("Comparison"))


def expect_tab(explorer, title):
    expect(explorer.page.get_by_role("tab", selected=True)).to_have_text(title)


def test_back_forward_a_reload_and_a_link_return_to_the_view(explore, pair):
    explorer = explore(pair)
    page, table = explorer.page, explorer.card("Layers")
    explorer.open_scope("old & #1")
    explorer.open_tab("Layers")
    table.get_by_label("Input shapes").select_option(index=2)
    table.get_by_label("Filter").fill("block.1")
    table.get_by_text("layer6").click()
    costs = explorer.column("Layers", "Cost")
    explorer.open_tab("Timeline")
    explorer.drag(explorer.lane("Operators"), 0.2, 0.5)
    window = explorer.panel.locator(".ruler").get_by_role("status").inner_text()
    page.wait_for_url(re.compile("timeline.us="))

    page.reload()
    explorer.expect_window(window)
    expect(explorer.detail).to_contain_text("layer6")

    page.evaluate("history.back()")
    expect_tab(explorer, "Layers")
    for each in (explorer, explore(pair, view=page.url.partition("#")[2])):
        expect(each.selected_rows("Layers")).to_contain_text(["layer6"])
        expect(each.card("Layers").get_by_label("Filter")).to_have_value("block.1")
        assert each.column("Layers", "Cost") == costs
    assert (len(costs), costs[0]) == (4, "80.0 µs")

    page.evaluate("history.go(-2)")
    expect_tab(explorer, "Overview")
    expect(page.get_by_label("Result").get_by_role("button").first).to_have_attribute(
        "aria-pressed", "true"
    )
    page.evaluate("history.go(3)")
    explorer.expect_window(window)


def test_a_capture_named_as_another_result_and_a_group_of_layers_can_be_linked(explore, pair):
    explorer = explore(pair)
    explorer.page.get_by_label("Result").get_by_role("button").last.click()
    explorer.open_tab("Layers")
    explorer.panel.get_by_label("Group by").select_option("Module")
    explorer.card("Layers").get_by_text("block.1").click()
    explorer.page.wait_for_url(re.compile("select=Comparison:4-7"))

    explorer.page.reload()

    expect(explorer.selected_rows("Layers")).to_contain_text(["block.1"])
    expect(explorer.detail.get_by_role("heading", level=2)).to_contain_text("block.1")


def test_a_page_made_again_with_other_layers_drops_the_selection(explore, tmp_path):
    file = write_page(tmp_path / "page.html", captures.profile(label="a"))
    explorer = explore(file, view="tab=Layers")
    explorer.card("Layers").get_by_text("layer6").click()
    explorer.page.wait_for_url(re.compile("select=a:6"))

    write_page(file, captures.profile(label="a", name=lambda name: name.replace("layer", "node")))
    explorer.page.reload()

    expect(explorer.card("Layers")).to_contain_text("node6")
    expect(explorer.selected_rows("Layers")).to_have_count(0)


def test_an_address_that_names_nothing_shows_the_first_view(explore, pair):
    explorer = explore(pair, view="result=gone&tab=%&select=x&select=y:0-99999999999&check=1")
    expect_tab(explorer, "Overview")

    for view, tab in (("timeline.us=a-b", "Timeline"), ("layers.group-by=Gone", "Layers")):
        explorer.page.evaluate(f"location.hash = 'result=Comparison_&tab={tab}&{view}'")
        expect_tab(explorer, tab)
        assert "NaN" not in explorer.panel.inner_text()

    expect(explorer.panel.get_by_label("Group by")).to_have_value("Layer")


def test_a_notebooks_page_leaves_the_notebooks_history_alone(explore, tmp_path):
    cell = analyse([captures.profile()])._repr_html_()
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{cell}", encoding="utf-8")
    explorer = explore(tmp_path / "notebook.html")
    frame, steps = explorer.page.frame_locator("iframe"), explorer.page.evaluate("history.length")

    for title in ("Layers", "Timeline"):
        frame.get_by_role("tab", name=title).click()

    expect(frame.get_by_role("application")).to_be_visible()
    assert (explorer.page.url, explorer.page.evaluate("history.length")) == (
        explorer.address,
        steps,
    )


# A stand-in for the state of VS Code's webviews, which outlasts a reload.
WEBVIEW = """window.acquireVsCodeApi = () => ({
    postMessage() {},
    getState: () => JSON.parse(window.name || '{"inputs": "kept"}'),
    setState: (state) => (window.name = JSON.stringify(state)),
})"""


def test_a_webview_keeps_the_view_in_its_state(explore, pair):
    explorer = explore(pair)
    explorer.page.add_init_script(WEBVIEW)
    explorer.page.reload()
    explorer.open_tab("Environment")

    explorer.page.reload()

    expect_tab(explorer, "Environment")
    assert explorer.page.url == explorer.address
    assert explorer.page.evaluate("JSON.parse(window.name).inputs") == "kept"
