"""The figures and verdicts of a generating model, on synthetic captures."""

import re

import numpy as np
import pytest
import scipy.stats

import edgeprof
from edgeprof.analysis.blocks import by_block
from edgeprof.analysis.results.summary import OperatorCost
from edgeprof.capture import Capture, Manifest, Run, Table, eprof
from edgeprof.capture.manifest import Generating, Note
from edgeprof.families import folded_names, folded_shapes
from edgeprof.views.markdown import comparison_markdown
from edgeprof.views.terminal.render import as_text
from tests.support import cli
from tests.tokens.captures import DEEP, ENCODE, PREFILL, SHALLOW, generating

FLOAT = {PREFILL: 200, SHALLOW: 20, DEEP: 25}
INT4 = {PREFILL: 400, SHALLOW: 10, DEEP: 25}


def near(value):
    return pytest.approx(value, rel=0.01)


@pytest.fixture(scope="module")
def capture():
    return generating("float", FLOAT, watts={PREFILL: 8, SHALLOW: 2, DEEP: 4})


@pytest.fixture(scope="module")
def summary(capture):
    return edgeprof.summarize(capture)


def test_each_stage_has_its_own_rate(summary):
    generation = summary.generation

    assert (generation.prompt_tokens, generation.ttft_us) == (128, near(200_000))
    assert generation.prefill_tokens_per_s == near(640)
    assert [(row.depth, row.tokens_per_s, row.cache_bytes) for row in generation.decode] == [
        (128, near(50), 1_000_000),
        (1024, near(40), 8_000_000),
    ]


def test_the_summary_is_of_a_step_at_the_first_depth(summary):
    assert (summary.latency.median_us, summary.total) == (near(20_000), near(20_000))
    assert (summary.runs.counted, summary.shapes, summary.doubts) == (18, (), ())
    assert summary.first_run_us == near(200_000)
    assert not {"slow-first-run", "drift"} & {finding.code for finding in summary.findings}


def test_the_intervals_agree_with_scipy(capture, summary):
    timed = [run for run in capture.runs if run.phase == "timed" and run.place == 1]
    widths = {}
    for depth in (0, 1024):
        logs = np.log([run.duration_ns for run in timed if run.depth == depth])
        low, high = scipy.stats.ttest_1samp(logs, 0).confidence_interval()
        widths[depth] = pytest.approx(np.exp(high - low))

    generation, deep = summary.generation, summary.generation.decode[1]
    assert generation.ttft_high_us / generation.ttft_low_us == widths[0]
    assert deep.high / deep.low == widths[1024]
    assert deep.low < deep.tokens_per_s < deep.high


def test_decoding_reads_the_products_weights_and_the_cache_but_no_whole_table(summary):
    shallow, deep = summary.generation.decode

    assert shallow.read_bytes_per_s == near(10_000_000 * 50)
    assert deep.read_bytes_per_s == near(17_000_000 * 40)


def test_energy_is_of_each_stage_s_own_time(summary):
    rates = (*summary.generation.prefill, *summary.generation.decode)

    assert [rate.joules_per_token for rate in rates] == [near(1.6 / 128), near(0.04), near(0.1)]
    assert summary.telemetry.energy[0].per_inference_j == near(0.04)


def test_each_stage_has_its_profile_and_only_attention_grows(summary):
    prefill, decode = summary.generation.stages
    (growth,) = summary.generation.growth

    assert (prefill.total, decode.total) == (near(200_000), near(20_000))
    assert {row.path: (row.copies, row.share) for row in prefill.blocks} == {
        "layers.*/attn": (2, near(1 / 3)),
        "layers.*/mlp": (2, near(1 / 3)),
        "embed_tokens": (1, near(1 / 6)),
        "lm_head": (1, near(1 / 6)),
    }
    assert growth.type == "GroupQueryAttention"
    assert growth.to_cost - growth.from_cost == near(5000)


def test_a_saved_capture_gives_the_same_figures(capture, summary, tmp_path):
    eprof.save(capture, tmp_path / "a.eprof")

    assert edgeprof.summarize(tmp_path / "a.eprof").generation == summary.generation


def test_a_sustained_run_follows_decoding_alone():
    drift = edgeprof.summarize(generating("hot", FLOAT, rounds=1, heating=0.01)).telemetry.drift

    assert 20_000 < drift.windows[0].median_us < drift.windows[-1].median_us < 28_000


def test_the_first_token_and_each_depth_have_a_verdict(capture):
    comparison = edgeprof.compare(capture, generating("int4", INT4), fail_slower=5)

    stages = [(row.depth, row.speedup.value, row.verdict) for row in comparison.generation.stages]
    assert stages == [
        (None, near(0.5), "slower"),
        (128, near(2), "faster"),
        (1024, near(1), "same"),
    ]
    assert (comparison.verdict, comparison.speedup) == (
        "faster",
        comparison.generation.decode[0].speedup,
    )
    assert "in decoding at depth 128" in comparison.headline
    assert "It is slower for the first token." in comparison.headline
    assert comparison.gate.result == "failed"
    assert re.search(r"tokens/s, depth 128 +[\d.]+ +[\d.]+ +2.00× faster", as_text(comparison))


@pytest.mark.parametrize(
    ("step", "named"), [(PREFILL, "the first token"), (SHALLOW, "depth 128"), (DEEP, "depth 1,024")]
)
def test_the_gate_holds_each_stage(capture, step, named):
    slower = generating("slow", FLOAT | {step: 1.1 * FLOAT[step]})

    failed, passed = (edgeprof.compare(capture, slower, fail_slower=n).gate for n in (5, 15))

    assert (failed.result, passed.result) == ("failed", "passed")
    assert named in failed.message and named in passed.message


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (("--max", "ttft=210ms", "--min", "decode=38"), 0),
        (("--max", "ttft=190ms"), 1),
        (("--min", "decode=45"), 1),
    ],
)
def test_limits_hold_the_first_token_and_the_slowest_depth(capture, tmp_path, flags, status):
    eprof.save(capture, tmp_path / "a.eprof")

    assert cli.edgeprof("show", tmp_path / "a.eprof", *flags).status == status


def test_markdown_has_a_row_for_each_stage(capture):
    text = comparison_markdown(edgeprof.compare(capture, generating("int4", INT4)))

    rows = re.findall(r"\| (The first token|Decoding at depth [\d,]+) \|.*\| (.+) \|", text)
    verdicts = [re.search(r"(\w+)(?: \(|; )95%", cell)[1] for _, cell in rows]
    assert verdicts == ["slower", "faster", "same"]


def test_a_doubt_spoils_every_verdict(capture):
    doubted = generating("int4", INT4, notes=(Note("file-incomplete", "Cut.", affects=("time",)),))

    stages = edgeprof.compare(capture, doubted).generation.stages

    assert [stage.verdict for stage in stages] == ["invalid"] * 3


@pytest.mark.parametrize(
    "times_ms", [{PREFILL: 200, DEEP: 25, SHALLOW: 20}, {("prefill", 0, 64): 100, SHALLOW: 20}]
)
def test_another_prompt_is_a_doubt_unless_it_was_varied(capture, times_ms):
    differs = PREFILL not in times_ms
    unasked, asked = (generating("new", times_ms, settings=s) for s in ({}, {"prompt": "64"}))

    assert [d.code for d in edgeprof.compare(capture, unasked).doubts] == [
        "shapes-differ"
    ] * differs
    assert not edgeprof.compare(capture, asked).doubts


def test_a_varied_depth_compares_the_two_depths(capture):
    deep = generating("deep", {PREFILL: 200, ("decode", 2048, 1): 40}, settings={"depth": "2048"})

    comparison = edgeprof.compare(capture, deep, fail_slower=5)

    assert (comparison.speedup.value, comparison.gate.result) == (near(0.5), "failed")


def test_a_clip_takes_the_encoder_the_prompt_and_its_steps():
    times_ms = {ENCODE: 600, ("prefill", 0, 4): 100, ("decode", 4, 1): 10, ("decode", 24, 1): 20}
    capture = generating("speech", times_ms, facts=Generating(sound_s=10, clip_steps=21))

    summary = edgeprof.summarize(capture)

    clip_ms = 600 + 100 + 21 * 15
    assert summary.generation.ttft_us == near(700_000)
    assert summary.realtime.low < summary.realtime_factor < summary.realtime.high
    assert summary.realtime_factor == near(clip_ms / 10_000)
    shares = [stage.clip_share for stage in summary.generation.stages]
    assert shares == [near(600 / clip_ms), near(100 / clip_ms), near(315 / clip_ms)]
    assert "the encoder and a prefill of 4 tokens" in as_text(summary)


def test_each_run_is_set_against_its_own_sound():
    """The short inputs take a tenth of real time and the long ones a fifth."""
    lengths = [("short", 0.1, sound_s) for sound_s in (0.5, 1, 1.5)]
    lengths += [("long", 0.2, sound_s) for sound_s in (2, 3, 4)]
    runs = (
        Run(id=id_, phase="timed", shapes=shapes, sound_s=s, duration_ns=round(1e9 * factor * s))
        for id_, (shapes, factor, s) in enumerate(lengths)
    )
    capture = Capture(Manifest(label="a", format="b", warmup_excluded=True), runs=Table(Run, runs))

    realtime = edgeprof.summarize(capture).realtime

    assert (realtime.factor, realtime.sound_s) == pytest.approx((0.7 / 4, 2))


@pytest.mark.parametrize(
    ("modules", "expected"),
    [
        (["/t/h.0/attn/q", "/t/h.1/attn", "/t/h.1", None], {"h.*/attn": 2, "h.*": 1, "(other)": 1}),
        (
            ["/m/encoder/layers.0/fc", "/m/encoder/layers.1/fc", "/m/decoder/layers.0/fc",
             "/m/decoder/layers.1/fc"],
            {"encoder/layers.*/fc": 2, "decoder/layers.*/fc": 2},
        ),
        (["/s.0/b.0/conv", "/s.1/b.0/conv", "/s.1/b.1/conv"], {"s.*/b.*/conv": 3}),
        (["/blocks/0/mlp", "/blocks/1/mlp", "/head"], {"blocks/*/mlp": 2, "head": 1}),
        (["/model/conv2d_1", "/model/conv2d_2", "/layer.0/only"], {}),
    ],
)  # fmt: skip
def test_repeated_blocks_are_summed(modules, expected):
    rows = [
        OperatorCost(id=0, name="", type=None, engine=None, role="layer", cost=1, share=0, module=m)
        for m in modules
    ]

    assert {block.path: block.cost for block in by_block(rows)} == expected


def test_a_family_is_shown_once_where_its_first_member_was():
    cache = [
        (f"past_key_values.{layer}.{kind}", "1×3×128×64")
        for kind in ("key", "value")
        for layer in range(30)
    ]

    assert folded_shapes([("input_ids", "1×1"), *cache, ("mask", "1×129")]) == [
        "input_ids 1×1",
        "past_key_values.*.{key,value} 1×3×128×64 (60)",
        "mask 1×129",
    ]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["x1", "x2", "x3"], None),
        (["101", "102", "103", "104"], None),
        (["left", "right", "top", "bottom"], None),
        ([f"conv2_state_{n}" for n in range(4)], ["conv2_state_* (4)"]),
        (
            [f"past.{n}.{side}.{kind}" for n in (0, 1) for side in ("dec", "enc") for kind in "kv"],
            ["past.*.{dec,enc}.{k,v} (8)"],
        ),
        ([*(f"k{n}" for n in range(4)), *(f"v{n}" for n in range(5))], ["k* (4)", "v* (5)"]),
    ],
)
def test_only_numbered_twins_are_a_family(names, expected):
    assert folded_names(names) == (expected or names)
