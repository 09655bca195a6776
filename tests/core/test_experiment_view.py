"""The terminal's view of several variants."""

import io

from msgspec.structs import replace
from rich.console import Console

from edgeprof.analysis.results.judgements import Finding
from edgeprof.api.results import analyse
from edgeprof.views.terminal.experiment import experiment_sections
from edgeprof.views.terminal.render import print_sections
from tests.core.builders import noisy_pair


def test_a_finding_that_every_variant_has_is_printed_once():
    results = analyse(noisy_pair(2.0))
    everywhere = Finding(code="a", message="Found on both sides.")
    summaries = [
        replace(summary, findings=(everywhere, Finding(code="b", message="Costs.", saving=saving)))
        for summary, saving in zip(results.summaries, (10, 20), strict=True)
    ]
    console = Console(file=io.StringIO(), width=80)

    print_sections(console, experiment_sections(summaries, results.comparisons, details=True))

    text = console.file.getvalue()
    assert (text.count("Found on both sides."), text.count("Costs.")) == (1, 2)
    assert "Findings for every variant" in text
