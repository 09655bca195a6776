import pytest

from edgeprof.probes.arm_nx import describe
from tests.nx.support import show
from tests.nx.synthetic import SHARPENER_VGF, Chain, write_capture
from tests.support.cli import edgeprof


def findings(folder):
    return {finding["code"]: finding for finding in show(folder)["findings"]}


def test_the_dominant_chain_is_named_with_its_line_and_what_it_waits_on(tmp_path):
    found = findings(write_capture(tmp_path))["nx-dominant-chain"]

    for words in ("net.2", "60.0%", "ce_src1_stall", "50.0%", "inferred"):
        assert words in found["message"]
    assert (found["file"], found["line"]) == ("export_sharpener.py", 34)


def test_a_stall_saves_at_most_its_own_cycles_and_says_that_its_meaning_is_inferred(tmp_path):
    found = findings(write_capture(tmp_path))["nx-stalled-chain"]

    assert found["saving"] == 30_000
    assert "inferred" in found["message"]


def test_few_macs_per_cycle_are_judged_against_the_models_best_chain(tmp_path):
    found = findings(write_capture(tmp_path))["nx-few-macs-per-cycle"]

    # `project` has a 24th of the MACs of `net.2`, which takes 60,000 cycles.
    assert found["saving"] == pytest.approx(16_000 - 60_000 / 24)
    assert found["message"].startswith("The chain project ")


def test_mode_0_has_no_stalls_to_blame(tmp_path):
    found = findings(write_capture(tmp_path, mode=0))

    assert set(found) == {"nx-dominant-chain", "nx-few-macs-per-cycle"}
    assert "waits" not in found["nx-dominant-chain"]["message"]


def test_an_even_and_busy_model_gets_no_finding(tmp_path):
    chains = [
        Chain("a", {233: "Conv2D"}, 9000, 1),
        Chain("b", {243: "Conv2D"}, 14_000, 1),
        Chain("c", {255: "Add"}, 9000, 2),
    ]

    assert findings(write_capture(tmp_path, pipelines=[(SHARPENER_VGF, chains)])) == {}


def test_a_counter_with_no_likely_meaning_gets_none():
    assert describe("nx.me_src0_stall") is None
    assert describe("dl_active") is None
    assert describe("ve_src1_tu_stall") == "operand 1 of the vector engine from the transform unit"


def test_the_terminal_lists_operators_under_chains_and_chains_under_cascades(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    printed = edgeprof("show", write_capture(tmp_path), "--details").stdout

    lines = [line.split() for line in printed[printed.index("NX cycles") :].splitlines()]
    assert lines[2:6] == [
        ["cascade", "901", "72,000", "72.0%"],
        ["net.2", "60,000", "60.0%", "0.0%", "19.7"],
        ["CONV2D,", "RESCALE"],
        ["export_sharpener.py:34"],
    ]
    assert ["net.2", "25%", "0%", "40%", "0%", "0%", "0%", "ce_src1", "50%"] in lines
    assert "…" not in printed[printed.index("NX cycles (") : printed.index("NX unit activity")]
