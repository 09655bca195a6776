"""A generating model on the page, from synthetic captures."""

import re

import pytest

from edgeprof.capture import eprof
from tests.support.cli import edgeprof
from tests.tokens.captures import DEEP, PREFILL, SHALLOW, generating

pytestmark = pytest.mark.lab("browser")
TIMES_MS = {PREFILL: 200, SHALLOW: 20, DEEP: 25}


def test_the_rate_is_plotted_against_depth_and_over_time_with_heat_and_clocks(explore, tmp_path):
    eprof.save(generating("hot", TIMES_MS, rounds=1, heating=0.01), tmp_path / "hot.eprof")
    assert edgeprof("report", tmp_path / "hot.eprof", "-o", tmp_path / "page.html").status == 0

    explorer = explore(tmp_path / "page.html")

    explorer.open_tab("Overview")
    depths = explorer.card("Decoding against depth")
    assert depths.locator(".xtick").all_text_contents() == ["128", "1024"]
    assert "What grows: GroupQueryAttention" in depths.inner_text()
    titles = explorer.card("Decoding over time").locator("text.title").all_text_contents()
    assert set(titles) == {"Time (ms)", "Tokens/s", "Hottest (°C)", "CPU (GHz)"}
    assert explorer.column("Tokens", "Tokens/s") == ["533", "41.7", "33.3"]
    assert "layers.*/attn" in explorer.card("Prefill by block").inner_text()


def test_a_comparison_has_a_verdict_for_each_stage(explore, tmp_path):
    files = [tmp_path / "float.eprof", tmp_path / "int4.eprof"]
    for file, changes in zip(files, ({}, {PREFILL: 400, SHALLOW: 10}), strict=True):
        eprof.save(generating(file.stem, TIMES_MS | changes), file)
    assert edgeprof("report", *files, "-o", tmp_path / "page.html").status == 0

    verdicts = explore(tmp_path / "page.html").column("Each stage", "Verdict")

    assert [re.search("slower|faster|same", each.lower())[0] for each in verdicts] == [
        "slower",
        "faster",
        "same",
    ]
