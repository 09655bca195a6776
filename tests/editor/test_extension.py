"""The packaged extension in a real workbench. The tests share one window, to start it once."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from edgeprof import units
from tests.editor.workbench import Workbench, code_server
from tests.lab import lab_folder
from tests.lab.browser import chromium
from tests.layers.test_torch_exports import FIXTURES, SCRIPT
from tests.nx.android import LIBRARY
from tests.nx.sdk import driver_environment, sdk_program
from tests.nx.synthetic import SHARPENER_SCRIPT, SHARPENER_VGF, write_capture
from tests.page.models import write_model
from tests.support import tflite
from tests.support.cli import edgeprof

pytestmark = pytest.mark.lab("editor")

# A shell would make something else of this name.
MODEL = "net $(echo x) & 'a'.onnx"
SETTINGS = {
    "python.defaultInterpreterPath": sys.executable,
    "edgeprof.runArguments": ["--budget", "3"],
    "edgeprof.tuneArguments": ["--budget", "10"],
    "edgeprof.pathMappings": {"export_sharpener.py": "${workspaceFolder}/sharpener.py"},
}
# The MACs of the two blocks' convolutions, of the mean and the head, and of what has none.
TORCH_LENSES = {
    "y = self.conv(x)": "18,432 MACs · 2 layers",
    "y = self.norm(y)": "normalisation folded into line 21",
    "return torch.relu(x + y)": "cost unknown · 4 layers",
    "return self.head(x.mean((2, 3)))": "12 MACs · 2 layers",
}


def write_torch_export(path, script, has_code=True):
    """A real export, as if its script had been at this path."""
    model = onnx.load(FIXTURES / "torch_dynamo.onnx")
    for entry in (entry for node in model.graph.node for entry in node.metadata_props):
        entry.value = entry.value.replace("/project/export_from_torch.py", script)
        if not has_code:
            entry.value = re.sub(r"\n    .*", "", entry.value)
    onnx.save(model, path)


def write_history(folder, committed, changed):
    """A repository whose one result has changed since its commit."""
    folder.mkdir()
    edgeprof("export", committed, "--to", "eprof", "-o", folder / "kept.eprof")
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Keep a result"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    (folder / "kept.eprof").unlink()
    edgeprof("export", changed, "--to", "eprof", "-o", folder / "kept.eprof")


@pytest.fixture(scope="module")
def window(tmp_path_factory, packaged_extension):
    lab, home = lab_folder("editor"), tmp_path_factory.mktemp("editor")
    project = home / "project"
    write_capture(project / "nx-before")
    write_capture(project / "nx-after", scale={"net.2": 0.5})
    write_model(project / MODEL)
    shutil.copy(SHARPENER_VGF, project)
    # Renamed, as a model exported elsewhere would find it.
    shutil.copy(SHARPENER_SCRIPT, project / "sharpener.py")
    (project / LIBRARY).write_text("a stand-in for the layer")
    tflite.convnet(project / "convnet.tflite")
    write_history(project / "history", project / "nx-before", project / "nx-after")
    expect.set_options(timeout=180_000)  # The emulator compiles shaders, on a shared CPU.
    # Without edgeprof on PATH, it has to be found through the Python environment.
    path = ["/usr/bin", "/bin", sdk_program("")]
    with (
        code_server(lab, home, packaged_extension, path, driver_environment()) as server,
        chromium(lab / "chromium") as browser,
    ):
        workbench = Workbench(browser, server, project, SETTINGS)
        workbench.restricted_menu = workbench.menu_before_trust(MODEL)
        yield workbench


@pytest.fixture
def workbench(window, tmp_path):
    yield window
    window.page.screenshot(path=tmp_path / "last.png")
    window.page.keyboard.press("Escape")
    window.run_command("View: Close All Editors")
    window.run_command("Notifications: Clear All Notifications")
    if window.page.locator(".part.panel").is_visible():
        window.page.get_by_role("button", name="Hide Panel").click()
    window.change_settings(SETTINGS)


def captures_in(workbench):
    return set(workbench.folder.glob("edgeprof-results/*/*.eprof"))


def test_the_extension_is_off_until_the_workspace_is_trusted(window):
    assert "Copy Path" in window.restricted_menu
    assert "edgeprof" not in window.restricted_menu


def test_a_model_is_profiled_from_the_menu_and_shown_in_the_editors_theme(workbench):
    earlier = captures_in(workbench)

    workbench.choose_from_menu(MODEL, "edgeprof: Profile")
    workbench.pick("local", question="Which device?")

    report = workbench.report()
    expect(report.get_by_role("heading", level=1)).to_have_text(MODEL)
    [capture] = captures_in(workbench) - earlier
    median = edgeprof("show", capture, "--json").json["latency"]["median_us"]
    expect(report.locator(".headline-value")).to_have_text(units.duration(median))
    editor = workbench.page.locator(".part.editor > .content")
    background = editor.evaluate("element => getComputedStyle(element).backgroundColor")
    expect(report.locator("body")).to_have_css("background-color", background)
    expect(workbench.tree.get_by_role("treeitem", name="block.2")).to_be_visible()
    report.get_by_role("tab", name="Latency").click()
    expect(report.locator(".chart .mark").first).to_be_attached()


def test_a_vgf_is_profiled_from_the_menu_on_the_emulator(workbench):
    workbench.choose_from_menu("sharpener.vgf", "edgeprof: Profile")
    workbench.pick("local", question="Which device?")

    report = workbench.report()
    expect(report.get_by_role("heading", level=1)).to_have_text("sharpener.vgf")
    expect(report.get_by_role("tabpanel")).to_contain_text("emulated", ignore_case=True)
    expect(workbench.tree.get_by_role("treeitem").first).to_be_visible()


def test_a_vgf_for_a_device_asks_for_the_layer_and_an_error_starts_with_its_cause(workbench):
    workbench.choose_from_menu("sharpener.vgf", "edgeprof: Profile")
    workbench.pick("Another device", question="Which device?")
    workbench.page.get_by_placeholder("ssh:user@board").fill("adb:absent")
    workbench.page.keyboard.press("Enter")

    workbench.pick(LIBRARY, question="Which statistics layer?")

    expect(workbench.notifications).to_contain_text(re.compile(r"error: .*absent"))
    workbench.notifications.get_by_role("button", name="Show Log").click()
    log = workbench.page.locator(".part.panel .view-lines")
    expect(log).to_contain_text(re.compile(rf'"--layer","[^"]*{LIBRARY}"'))


def test_a_committed_result_shows_its_own_figures_beside_the_changed_one(workbench):
    workbench.run_command("Source Control: Focus on Changes View")

    workbench.page.locator(".scm-view").get_by_text("kept.eprof").click()

    pages = workbench.page.locator("iframe.webview:visible")
    expect(pages).to_have_count(2)
    frames = (page.content_frame.frame_locator("#active-frame") for page in pages.all())
    figures = {frame.locator(".headline-value").inner_text() for frame in frames}
    workbench.run_command("View: Show Explorer")
    assert figures == {"100,000 cycles", "70,000 cycles"}


def test_an_open_result_follows_its_file(workbench):
    def save(source):
        folder = workbench.folder
        edgeprof("export", folder / source, "--to", "eprof", "-o", folder / "new.eprof")
        (folder / "new.eprof").replace(folder / "latest[1].eprof")

    save("nx-before")
    workbench.file("latest[1].eprof").click()
    expect(workbench.report().locator(".headline-value")).to_have_text("100,000 cycles")

    save("nx-after")

    expect(workbench.report().locator(".headline-value")).to_have_text("70,000 cycles")
    expect(workbench.tree).to_contain_text("70,000")
    workbench.report().get_by_role("tab", name="Layers").click()
    save("nx-before")
    # The page is made again, and opens where it was.
    expect(workbench.report().locator(".headline-value")).to_have_count(0)
    expect(workbench.report().get_by_role("tab", selected=True)).to_have_text("Layers")


def test_cancelling_a_profile_ends_its_processes_and_opens_nothing(workbench):
    workbench.change_settings(SETTINGS | {"edgeprof.runArguments": ["--budget", "600"]})
    workbench.choose_from_menu(MODEL, "edgeprof: Profile")
    workbench.pick("local", question="Which device?")
    expect(workbench.notifications).to_contain_text(re.compile(r"Profiling .* on local: \w"))
    assert workbench.running_programs()

    workbench.notifications.get_by_role("button", name="Cancel").click()

    expect(workbench.notifications).to_contain_text("Cancelled.")
    assert not workbench.running_programs()
    expect(workbench.page.locator("iframe.webview:visible")).to_have_count(0)


def test_an_nx_captures_cost_shows_on_the_python_source(workbench):
    workbench.choose_from_menu("nx-before", "edgeprof: Open")
    report = workbench.report()
    expect(report.locator(".headline-value")).to_have_text("100,000 cycles")
    for level, label in enumerate(("Segment graph_partition_0", "Cascade 901", "net.2"), 1):
        item = workbench.tree.get_by_role("treeitem", name=re.compile(f"^{label}"))
        expect(item).to_have_attribute("aria-level", str(level))

    item.click()
    item.locator(".monaco-tl-twistie").click()

    expect(workbench.tree.get_by_role("treeitem", name="CONV2D (net.2)")).to_be_visible()
    # The script's lines 34 to 36 make net.0 and net.2, project, and add.
    costs = ["72,000 cycles · 72.0% · 2 chains", "16,000 cycles · 16.0%", "6,000 cycles · 6.0%"]
    for cost in costs:
        expect(workbench.lenses.filter(has_text=re.compile(f"^{cost}"))).to_have_count(1)
    assert workbench.hottest_line() == "features = self.net(image)"
    workbench.run_command("Problems: Focus on Problems View")
    expect(workbench.page.locator(".markers-panel")).to_contain_text(re.compile(r"net\.2.*Ln 34"))
    workbench.lenses.filter(has_text="16,000").click()
    expect(workbench.report().get_by_role("complementary")).to_contain_text("project")


def open_torch_export(workbench, name, *, has_code=True, lines=SCRIPT, folder="/ci/project"):
    """Opens the result of an export from `folder`, and then its script."""
    (workbench.folder / f"{name}.py").write_text("\n".join(lines))
    model = workbench.folder.with_name(f"{name}.onnx")
    write_torch_export(model, f"{folder}/{name}.py", has_code)
    edgeprof("export", model, "--to", "eprof", "-o", workbench.folder / f"{name}.eprof")
    workbench.open_file(f"{name}.eprof")
    expect(workbench.tree_pane).to_contain_text(f"{name}, estimated")
    workbench.open_file(f"{name}.py")


def test_a_convolutions_cost_is_on_its_own_line_and_its_lens_opens_one_report(workbench):
    open_torch_export(workbench, "folded")
    workbench.expect_lenses(TORCH_LENSES)

    workbench.lenses.filter(has_text="18,432").click()

    report = workbench.report()
    expect(report.get_by_role("complementary")).to_contain_text("node_Conv_39")
    expect(workbench.tab("folded.eprof")).to_have_count(1)
    workbench.lenses.filter(has_text="12 MACs").click()
    expect(report.get_by_role("complementary")).to_contain_text("node_linear")
    workbench.tab("folded.eprof").get_by_role("button", name="Close").click()
    workbench.lenses.filter(has_text="18,432").click()
    expect(workbench.report().get_by_role("complementary")).to_contain_text("node_Conv_39")
    expect(workbench.tab("folded.eprof")).to_have_count(1)
    workbench.expect_lenses(TORCH_LENSES)


def test_a_normalisations_lens_names_the_convolution_whose_call_is_not_found(workbench):
    lines = [line.replace("self.conv(x)", "first(x)") for line in SCRIPT]

    open_torch_export(workbench, "unfound", lines=lines)

    named = "18,432 MACs · 2 layers · includes the cost of blocks.0.conv and 1 more"
    workbench.expect_lenses(dict(list(TORCH_LENSES.items())[2:]) | {"y = self.norm(y)": named})


@pytest.mark.parametrize("has_code", [True, False])
def test_lenses_and_the_tree_follow_an_edit_also_after_another_result(workbench, has_code):
    name = "edited" if has_code else "edited_plain"
    # A model that recorded its code also shows the edits made before it was opened.
    earlier = ["# An earlier edit."] * has_code
    open_torch_export(workbench, name, has_code=has_code, lines=earlier + SCRIPT)
    workbench.lenses.first.wait_for()
    workbench.page.locator(".view-line", has_text="import re").click()
    for key in ("Home", "Enter", "Enter", "Control+s"):
        workbench.page.keyboard.press(key)
    shift = 2 + len(earlier)

    workbench.choose_from_menu("nx-before", "edgeprof: Open")
    expect(workbench.tree).to_contain_text("100,000")
    workbench.tab(f"{name}.eprof").click()
    workbench.tree.get_by_role("treeitem", name="node_mean").click()

    workbench.expect_cursor_on(34 + shift)
    folded = f"normalisation folded into line {21 + shift}"
    workbench.expect_lenses(TORCH_LENSES | {"y = self.norm(y)": folded})
    for key in ("End", "Backspace"):
        workbench.page.keyboard.press(key)
    expect(workbench.lenses.filter(has_text="12 MACs")).to_have_count(0)
    expect(workbench.tree_pane).to_contain_text("1 line changed since the export")
    workbench.page.keyboard.type(")")
    expect(workbench.lenses.filter(has_text="12 MACs")).to_have_count(1)


@pytest.mark.parametrize(
    ("name", "export"),
    [
        ("namesake", {"folder": "/home/someone/another", "has_code": False}),
        ("unrelated", {"lines": [line.replace("self.", "this.") for line in SCRIPT]}),
    ],
)
def test_a_file_that_only_shares_its_name_is_not_marked(workbench, name, export):
    open_torch_export(workbench, name, **export)

    expect(workbench.tree_pane).to_contain_text("1 source file not found")
    workbench.expect_lenses({})


def test_a_litert_model_is_opened_and_profiled_from_the_menu(workbench):
    workbench.choose_from_menu("convnet.tflite", "edgeprof: Open")
    expect(workbench.tree).to_contain_text("MACs")
    workbench.run_command("View: Close All Editors")

    workbench.choose_from_menu("convnet.tflite", "edgeprof: Profile")
    workbench.pick("local", question="Which device?")

    expect(workbench.report().locator(".headline-value")).to_contain_text(re.compile("[µm]s"))
    expect(workbench.tree_pane).to_contain_text("convnet, measured")


def test_two_selected_results_are_compared_also_after_a_reload(workbench):
    workbench.file("nx-after").click()
    workbench.file("nx-before").click(modifiers=["Control"])

    workbench.choose_from_menu("nx-before", "edgeprof: Compare")
    workbench.pick("nx-before", question="Which is the baseline?")

    report = workbench.report()
    expect(report.get_by_role("heading", level=1)).to_have_text("nx-after against nx-before")
    expect(report.locator(".headline-value")).to_contain_text("1.43×")  # 100,000 over 70,000.
    report.get_by_role("tab", name="Layers").click()
    report.get_by_role("button", name="CSV").first.click()
    workbench.page.get_by_role("button", name="OK", exact=True).click()
    expect(workbench.file("changes_by_layer.csv")).to_be_visible()

    with workbench.page.expect_navigation():
        workbench.run_command("Developer: Reload Window")

    expect(workbench.tab("nx-before ↔ nx-after")).to_have_count(1)
    workbench.report().get_by_role("tab", name="Overview").click()
    expect(workbench.report().locator(".headline-value")).to_contain_text("1.43×")
    expect(workbench.tree).to_contain_text("70,000")


def test_a_model_is_tuned_from_the_menu_and_the_search_has_its_own_page(workbench):
    (workbench.folder / "samples").mkdir()
    images = np.random.default_rng(0).normal(size=(8, 1, 16, 32, 32)).astype(np.float32)
    for number, image in enumerate(images):
        np.save(workbench.folder / "samples" / f"{number}.npy", image)

    workbench.choose_from_menu(MODEL, "edgeprof: Tune")
    workbench.pick("local", question="Which device?")
    workbench.pick("Memory", question="What should improve?")
    workbench.pick("Also quantise", question="May the model change?")
    workbench.choose_in_dialog("A folder of real inputs", f"{workbench.folder}/samples/")
    workbench.page.get_by_text("How closely must the outputs agree").wait_for()
    workbench.page.keyboard.press("Enter")

    expect(workbench.tab(f"Tuning {MODEL}")).to_be_visible()
    [saved] = workbench.folder.glob("edgeprof-results/*/tuning.json")
    tuning = json.loads(saved.read_text())
    assert tuning["goal"] == "memory"
    expect(workbench.notifications).to_contain_text(tuning["headline"])
    expect(workbench.report().get_by_role("tabpanel")).to_contain_text(
        tuning["candidates"][-1]["label"]
    )
    expect(workbench.tree.get_by_role("treeitem", name="block.2").first).to_be_visible()
    assert workbench.last_command("tune")[-9:-5] == [
        "--input",
        f"{workbench.folder}/samples",
        "--min",
        "sqnr=20",
    ]


def test_cancelling_a_recording_stops_it_and_keeps_what_it_has(workbench):
    workbench.run_command("edgeprof: Record")
    workbench.pick("local", question="Which device?")
    workbench.page.get_by_text("For how many seconds?").wait_for()
    workbench.page.keyboard.press("Enter")
    expect(workbench.notifications).to_contain_text(re.compile(r"keeps it\): recording"))
    workbench.page.wait_for_timeout(1000)

    workbench.notifications.get_by_role("button", name="Cancel").click()

    expect(workbench.report().get_by_role("button", name="CPU load")).to_be_visible()


def test_the_program_is_found_in_an_environment_named_by_its_relative_folder(workbench):
    (workbench.folder / ".venv").symlink_to(sys.prefix)
    workbench.change_settings({"python.defaultInterpreterPath": ".venv"})

    workbench.choose_from_menu("nx-before", "edgeprof: Open")

    expect(workbench.report().locator(".headline-value")).to_have_text("100,000 cycles")
    (workbench.folder / ".venv").unlink()


def test_a_missing_program_is_explained(workbench):
    workbench.change_settings({"python.defaultInterpreterPath": "/absent/python"})

    workbench.choose_from_menu("nx-before", "edgeprof: Open")

    expect(workbench.notifications).to_contain_text('pip install ".[cpu]" in a clone')
