"""`compare --markdown`, read back by a CommonMark parser with GitHub's tables."""

import re

from markdown_it import MarkdownIt

from edgeprof.capture import eprof
from tests.page import captures
from tests.support.cli import edgeprof


def compared(folder, *flags, name=str):
    for label, scale in (("old", 2), ("new", 1)):
        capture = captures.profile(operators=12, label=label, name=name, scale=scale)
        eprof.save(capture, folder / f"{label}.eprof")
    outcome = edgeprof("compare", folder / "old.eprof", folder / "new.eprof", "--markdown", *flags)
    return outcome, MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(
        outcome.stdout
    )


def test_the_summary_has_the_verdict_the_gate_and_the_largest_changes(tmp_path):
    outcome, html = compared(tmp_path, "--fail-slower", 5)

    cells = re.findall(r"<td[^>]*>(.*?)</td>", html)
    assert outcome.status == 4
    assert "<code>new</code> against <code>old</code>" in html
    assert "new seems 2.00× faster than old" in html and "the result is unconfirmed" in html
    assert "Gate <strong>undecided</strong>" in html
    # The 12 layers take 10 to 120 µs, and twice that before.
    assert cells[:3] == ["Median latency", "1.56 ms", "0.780 ms"]
    assert cells[6] == "<code>/block.2/layer11</code>"
    assert len(re.findall(r"<code>/block", html)) == 12


def test_names_neither_render_nor_notify_nor_break_a_table(tmp_path):
    def hostile(name):
        return f"`|\n# ![a](http://b) <img src=x> @team ~~c~~ </details> *{name}*"

    _, html = compared(tmp_path, name=hostile)
    _, plain_html = compared(tmp_path)

    def tags(page):
        return re.findall(r"</?\w+", page)

    assert tags(html) == tags(plain_html)
    assert not re.search(r"@team|http://", re.sub(r"<code>.*?</code>", "", html))
