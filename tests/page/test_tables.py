"""What the page's tables and comparisons say, against SYNTHETIC captures whose truth is known."""

import dataclasses
import re

import numpy as np
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

import edgeprof as api
from edgeprof import units
from edgeprof.api.results import analyse, page_of
from edgeprof.capture import Note, Run, Sample, Source, Table
from edgeprof.options import Gates
from tests.core.sweeps import sweep, variant, with_outputs
from tests.layers.synthetic import CPU, capture_of, inserted, op
from tests.page import captures
from tests.support import models
from tests.support.samples import sample
from tests.targets.short_rounds import short_rounds

pytestmark = pytest.mark.lab("browser")


@pytest.fixture
def show(explore, tmp_path):
    """Opens the page of those captures. The explorer has their `results`."""

    def opened(*shown, tab=None, width=1360, **gates):
        results = analyse(shown, gates=Gates.from_keywords(gates))
        (tmp_path / "page.html").write_text(page_of(results), encoding="utf-8")
        explorer = explore(tmp_path / "page.html", width=width)
        explorer.results = results
        if tab:
            explorer.open_tab(tab)
        return explorer

    return opened


def paint(elements):
    """The theme's colour that each was given."""
    markup = elements.evaluate_all("all => all.map(each => each.outerHTML)")
    return [re.search(r"var\(--([\w-]+)\)", each)[1] for each in markup]


def test_a_sweep_names_its_best_and_never_praises_broken_outputs(show):
    explorer = show(*sweep())

    best = explorer.card("Best variant")
    expect(best.locator(".headline-value")).to_have_text("quick")
    expect(best).to_contain_text("2.00× faster")
    expect(best).to_contain_text("nan is ruled out: its outputs are broken.")
    speeds = ["", "22.0× faster", "4.00× faster", "2.00× faster", "3.80× slower"]
    assert explorer.column("Variants", "Speed") == speeds
    assert explorer.column("Variants", "Outputs")[1:4] == ["broken", "identical", "identical"]
    assert explorer.column("Variants", "Doubts") == ["", "", "1 doubt", "", ""]
    green = explorer.card("Variants").locator("tr:has([data-tone=good]) .link")
    expect(green).to_have_text(["quick"])
    assert paint(explorer.card("Scaling").locator(".mark")).count("good") == 1
    expect(explorer.card("Scaling")).to_contain_text("BaselineRuled outRuled out2.00× faster")
    rows = {row["label"]: row for row in explorer.download("Variants")}
    assert [label for label, row in rows.items() if row["best"] == "true"] == ["quick"]
    assert (rows["nan"]["outputs"], rows["doubted"]["doubts"]) == ("broken", "file-incomplete")
    assert float(rows["slow"]["speedup"]) == pytest.approx(1 / 3.8)

    explorer.card("Variants").get_by_role("button", name="nan").click()
    headline = explorer.panel.locator(".headline-value")
    expect(headline).to_contain_text("Outputs: broken")
    expect(headline.locator("[data-tone=good]")).to_have_count(0)
    explorer.open_scope("slow vs base")
    expect(headline).to_have_text("3.80×▲Slower")
    expect(explorer.panel.locator(".headline")).to_contain_text("3.80× to 3.80× slower")


def test_a_sweep_has_one_notice_of_each_kind_and_a_passed_gate_is_good_news(show):
    variants = [
        variant(f"v{n}", 1 + n, notes=(Note("odd", f"Remark {n}.", headline=True),))
        for n in range(6)
    ]

    explorer = show(*variants, fail_slower=5, max={"latency": "1s"})

    notices = explorer.card("Variants").locator("> .notice")
    assert [each.get_attribute("data-tone") for each in notices.all()] == ["good", "warning"]
    assert notices.first.inner_text().count("Gate passed") == 1
    assert explorer.column("Variants", "Gate") == ["passed"] * 6
    notices.last.get_by_text("5 others like it").click()
    assert re.findall(r"(v\d): Remark (\d)", notices.last.inner_text()) == [
        (f"v{n}", str(n)) for n in range(6)
    ]
    explorer.open_scope("v1 vs v0")
    passed = explorer.panel.locator(".notice", has_text="Gate passed")
    assert {
        (each.get_attribute("data-tone"), each.inner_text().count("Gate")) for each in passed.all()
    } == {("good", 1)}


def test_the_bars_cpu_share_is_the_findings_and_a_colour_means_one_engine(show):
    explorer = show(api.load(sample("public/ort-profile/vitisai-npu-qdq.json")))

    keys = explorer.panel.locator(".where .legend li")
    assert keys.all_text_contents()[:3] == [
        "Accelerator51.6%1.49 ms",
        "CPU48.4%1.40 ms",
        "of which overhead31.6%915 µs",
    ]
    expect(explorer.card("Findings")).to_contain_text("48.4% of the operator cost (1.40 ms)")
    assert paint(keys)[:3] == ["accelerator", "cpu", "cpu"]
    by_cost = ["accelerator", "cpu", "cpu", "cpu"]
    for title in ("Slowest layers", "By operator type"):
        assert paint(explorer.card(title).locator(".bar")) == by_cost
    explorer.open_tab("Layers")
    for mark in (".bar", ".swatch"):
        assert paint(explorer.card("Layers").locator(mark)) == by_cost
    explorer.open_tab("Timeline")
    keys = explorer.card("Timeline").locator("> .legend li")
    assert [*zip(keys.all_text_contents(), paint(keys), strict=True)] == [
        ("Accelerator", "accelerator"),
        ("CPU", "cpu"),
    ]


def test_copies_for_an_accelerator_are_no_part_of_the_bars_cpu_share(show):
    copy = inserted("Memcpy", 200, "copy", "MemcpyFromHost")
    on_npu = op("conv", 500, engine="VitisAIExecutionProvider")

    explorer = show(capture_of(on_npu, copy, op("erf", 300, "Erf", engine=CPU)))

    expect(explorer.card("Findings")).to_contain_text("30.0% of the operator cost")
    expect(explorer.panel.locator(".where")).to_contain_text("CPU30.0%300 µsCopies on the CPU20.0%")


def test_a_comparison_lists_every_output_that_changed(show):
    values = np.linspace(1, 2, 50)
    outputs = {"same": values, "boxes": values, "scores": values, "masks": values}
    changed = outputs | {"boxes": values * 1.05, "scores": -values, "masks": values * np.nan}

    explorer = show(with_outputs(variant("old"), outputs), with_outputs(variant("new"), changed))

    shown = {row["name"]: (row["verdict"], row["message"]) for row in explorer.download("Outputs")}
    listed = explorer.results.comparisons[0].outputs.outputs
    assert shown == {each.name: (each.verdict, each.message) for each in listed}
    assert sorted(explorer.column("Outputs", "Output")) == sorted(outputs)
    expect(explorer.card("Outputs")).to_contain_text("3 of 4 changed")


def test_a_comparison_has_a_speedup_for_each_input_shape(show):
    def with_shapes(label, times_ms):
        runs = [
            Run(id=0, phase="timed", round=round_, block=0, shapes=shapes, duration_ns=ms * 10**6)
            for round_ in range(6)
            for shapes, ms in times_ms.items()
        ]
        table = Table(Run, runs).with_columns(id=np.arange(len(runs)))
        return dataclasses.replace(variant(label), runs=table)

    explorer = show(
        with_shapes("old", {"x 1×8": 1, "x 1×512": 40}),
        with_shapes("new", {"x 1×8": 3, "x 1×512": 10}),
    )

    assert explorer.column("Each input shape", "Speed") == ["3.00× slower", "4.00× faster"]
    assert [
        (row["shapes"], row["verdict"], row["outputs"])
        for row in explorer.download("Each input shape")
    ] == [("x 1×8", "slower", "identical"), ("x 1×512", "faster", "identical")]


def test_only_a_layer_with_a_verdict_is_painted_as_a_gain_or_a_loss(show):
    def side(label, gain_us, loss_us, unsure_us):
        steady = capture_of(
            op("gain", gain_us), op("loss", loss_us), op("unsure", 700), label=label
        )
        spans = steady.spans
        unsure_ns = np.array(unsure_us)[spans.column("run") // 4] * 1000
        self_ns = np.where(spans.column("operator") == 2, unsure_ns, spans.column("self_ns"))
        return dataclasses.replace(steady, spans=spans.with_columns(self_ns=self_ns))

    explorer = show(side("old", 900, 100, [500] * 8), side("new", 300, 400, [200, 700] * 4))

    verdicts = {each.name: each.verdict for each in explorer.results.comparisons[0].layers}
    assert (verdicts["gain"], verdicts["loss"], verdicts["unsure"]) == (
        "faster", "slower", "inconclusive",
    )  # fmt: skip
    unsure = explorer.card("Largest changes by layer").get_by_role("button", name="unsure")
    expect(unsure).to_contain_text(re.compile("Inconclusive−"))
    explorer.open_tab("Layers")
    chart = explorer.card("From baseline to candidate")
    names = chart.locator(".ytick").all_text_contents()
    colours = dict(zip(names, paint(chart.locator(".mark")), strict=True))
    assert (colours["gain"], colours["loss"], colours["unsure"]) == ("good", "bad", "other")


def test_a_refused_comparison_shows_the_reason_and_both_sides(show):
    explorer = show(variant("timed", experiment=None), captures.recording(seconds=1))

    refusal = explorer.results.summaries[1].refusal
    assert (refusal.baseline, explorer.results.comparisons) == ("timed", ())
    expect(explorer.panel.locator("> .notice")).to_contain_text(refusal.message[1:])
    expect(explorer.card("timed")).to_contain_text("Median latency")
    expect(explorer.card("recording")).to_contain_text("Recorded")
    explorer.card("recording").get_by_role("button", name="recording").click()
    assert "Timeline" in explorer.tabs()


def test_the_table_and_the_details_follow_the_chosen_input_shapes(show, tmp_path):
    names = ["a_mask_whose_long_name_fills_a_whole_menu", "x", "a_bias_whose_name_is_just_as_long"]
    nodes = [
        models.helper.make_node("Sum", names, ["sum"], "add"),
        models.helper.make_node("MatMul", ["sum", "w"], ["y"], "product"),
    ]
    ports = [models.tensor(name, ["rows" if name == "x" else 1, 64]) for name in names]
    weights = {"w": np.ones((64, 64), np.float32)}
    model = tmp_path / "net.onnx"
    models.save_model(model, nodes, ports, [models.tensor("y", ["rows", 64])], weights)
    inputs = [
        {name: np.ones((rows if name == "x" else 1, 64), np.float32) for name in names}
        for rows in (10, 200)
    ]
    with short_rounds():
        measured = api.run(model, inputs=inputs, set={"threads": 1})
    explorer = show(*measured.captures, tab="Layers")
    menu = explorer.panel.get_by_label("Input shapes")
    assert menu.locator("option").all_text_contents() == ["All", "x 10×64", "x 200×64"]

    explorer.card("Layers").get_by_text("product").click()
    expect(explorer.detail).to_contain_text(re.compile("Out10×64.*Out200×64.*mean.*MACs"))
    for shape, rows in zip(measured.summaries[0].shapes, (10, 200), strict=True):
        menu.select_option(f"x {rows}×64")

        [product] = (row for row in shape.operators if row.layer == "product")
        macs = {10: "41.0 k", 200: "819 k"}[rows]
        assert macs in explorer.column("Layers", "MACs")
        expect(explorer.detail).to_contain_text(f"Cost{units.duration(product.cost)}")
        expect(explorer.detail).to_contain_text(f"Out{rows}×64WorkMACs{macs}")


def test_the_slowest_run_is_the_one_that_the_summary_calls_slowest(show):
    """The last profiled run lost time outside its operators, and a timed run was slower still."""
    profile = captures.profile()
    runs = list(profile.runs)
    runs[-1] = replace(runs[-1], duration_ns=4_000_000)
    runs += [
        Run(id=12 + n, phase="timed", process=1, start_ns=(n + 2) * 10**7, duration_ns=ms * 10**6)
        for n, ms in enumerate((9, 1, 6, 1))  # The first is the warm-up.
    ]
    explorer = show(dataclasses.replace(profile, runs=Table(Run, runs)))
    expect(explorer.panel.locator(".statistics")).to_contain_text("Slowest6.00 ms")
    explorer.open_tab("Timeline")

    # The window has a margin of 6%.
    for title, window in (("Slowest run", "6.36 ms"), ("Slowest profiled run", "4.24 ms")):
        explorer.panel.get_by_role("button", name=title).click()
        explorer.expect_window(re.compile(f"^{window}"))


def test_a_filter_matches_what_is_on_the_screen_and_says_what_else_it_matched(show):
    capture = capture_of(
        op("fused", 500, sources=["stem", "act"]),
        op("compiled", 400, "QNN_0", partition=True, sources=[]),
        op("other", 100, "Add"),
    )
    sources = [
        Source(operator=0, name="stem", type="Conv", module="/backbone"),
        Source(operator=0, name="act", type="HardSwish"),
    ]
    explorer = show(dataclasses.replace(capture, sources=Table(Source, sources)), tab="Layers")

    for words, expected in {
        "partition": ["compiledpartition"],
        "hardswish": ["stem+1act (HardSwish)"],
        "add µs": ["other"],
        "layer": [],  # The role, the engine and the module are only in the CSV.
        "cpuexecution": [],
        "backbone": [],
    }.items():
        explorer.card("Layers").get_by_label("Filter").fill(words)
        assert explorer.column("Layers", "Layer") == expected, words


def test_a_filter_finds_a_counter_by_the_name_that_is_shown(show):
    explorer = show(captures.recording(seconds=2), tab="Timeline")

    explorer.card("Counters").get_by_label("Filter").fill("clock")

    assert [row["name"] for row in explorer.download("Counters")] == ["npu.frequency"]


def test_an_old_filter_gives_way_to_the_rows_that_the_overview_asks_for(show):
    explorer = show(captures.profile(), tab="Layers")
    box = explorer.card("Layers").get_by_label("Filter")
    box.fill("conv")

    for layer, words in (("layer4", "conv"), ("layer7", "")):
        explorer.open_tab("Overview")
        explorer.card("Slowest layers").get_by_role("button", name=layer).click()

        expect(explorer.selected_rows("Layers")).to_contain_text([layer])
        expect(box).to_have_value(words)


KERNEL = "kai_run_matmul_clamp_f32_" + "qai8dxp1vlx8_qsi4cxp4vlx8_" * 6


def sampled(label, *types):
    """Each operator has 30 samples in a kernel of its own, but a Tanh only one."""
    capture = capture_of(*(op(f"/{type_}", 100, type_) for type_ in types), label=label)
    samples = [
        Sample(time_ns=1, function=f"{KERNEL}{type_}_sme2", isa="sme2", run=1, operator=id_)
        for id_, type_ in enumerate(types)
        for _ in range(1 if (label, type_) == ("new", "Tanh") else 30)
    ]
    return dataclasses.replace(capture, samples=Table(Sample, samples))


def test_functions_keep_the_end_of_their_names_and_are_listed_by_layer(show):
    explorer = show(sampled("old", "Conv", "Tanh"), tab="Functions", width=900)
    is_end_in_sight = """name => {
        const [text, end] = [name.querySelector("bdi").firstChild, new Range()];
        end.setStart(text, text.length - "Conv_sme2".length);
        end.setEnd(text, text.length);
        const [inner, outer] = [end, name].map((each) => each.getBoundingClientRect());
        const isCut = name.scrollWidth > name.clientWidth;
        return isCut && inner.left >= outer.left && inner.right <= outer.right + 1;
    }"""

    rows = explorer.download("Functions by layer")

    assert [(row["layer"], row["name"], row["samples"], row["share"]) for row in rows] == [
        (f"/{type_}", f"{KERNEL}{type_}_sme2", "30", "1") for type_ in ("Conv", "Tanh")
    ]
    for card in ("Functions", "Functions by layer"):
        assert explorer.card(card).get_by_title(f"{KERNEL}Conv_sme2").evaluate(is_end_in_sight)
    explorer.open_tab("Layers")
    explorer.card("Layers").get_by_text("/Conv").click()
    assert explorer.detail.get_by_title(f"{KERNEL}Conv_sme2").evaluate(is_end_in_sight)


def test_a_type_that_one_side_lacks_is_not_said_to_have_too_few_samples(show):
    pair = sampled("old", "Conv", "Tanh", "Relu"), sampled("new", "Conv", "Tanh")

    explorer = show(*pair, tab="Functions")

    text = explorer.card("Instruction sets").text_content()
    assert "TanhSME2100.0%Too few samples" in text
    assert "ReluSME2100.0%No operator of this type" in text
    explorer.open_tab("Layers")
    explorer.card("Changes by layer").get_by_text("/Conv").click()
    expect(explorer.detail.get_by_text("Functions, from 30 samples")).to_have_count(2)
