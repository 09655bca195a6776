"""Outputs that differ, where nobody has looked for the layer yet."""

from collections.abc import Iterator

from edgeprof.analysis.commands import comparison_command
from edgeprof.analysis.pair import Pair
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.judgements import Finding


def find_in_comparison(pair: Pair, comparison: Comparison) -> Iterator[Finding]:
    first, second = (side.capture.manifest for side in (pair.baseline, pair.candidate))
    differs = comparison.outputs and comparison.outputs.verdict in ("differs", "broken")
    can_be_checked = first.format == second.format and pair.shares_rounds
    if differs and can_be_checked and not comparison.layer_search:
        yield Finding(
            code="layer-error-unknown",
            message=f"{comparison.candidate} does not give the outputs of {comparison.baseline}.",
            remedy="This command finds the layers that cause the difference:",
            command=comparison_command(pair, "--layer-error"),
        )
