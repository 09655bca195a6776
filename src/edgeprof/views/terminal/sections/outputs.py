"""Whether the candidate still gives the baseline's answer."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.outputs import OutputAgreement
from edgeprof.views.terminal.tables import facts, heading, left_out

ORDER = 25
_BRIEF_SAMPLES = 2
_WORDS = {"differs": "different", "unknown": "unchecked"}


def word(outputs: OutputAgreement) -> str:
    return _WORDS.get(outputs.verdict, outputs.verdict.replace("_", " "))


def have_changed(comparison: Comparison) -> bool:
    return bool(comparison.outputs and comparison.outputs.verdict not in ("identical", "close"))


def comparison_sections(
    comparison: Comparison, most_rows: int = 12, *, details: bool = False
) -> Iterator[RenderableType]:
    """Without `details`, an output that is merely close is listed only if it is the main one."""
    if not (outputs := comparison.outputs):
        return
    differing = [output for output in outputs.outputs if output.verdict != "identical"]
    listed = [
        output
        for position, output in enumerate(differing)
        if details or position == 0 or output.verdict != "close"
    ][:most_rows]
    rows = [(output.name[:30], output.message) for output in listed]
    if more := left_out(len(differing) - len(listed), "output"):
        rows.append(("", more))
    for place, sample in enumerate(outputs.worst_samples[: None if details else _BRIEF_SAMPLES]):
        rows.append(("" if place else "Worst samples", f"{sample.name}: {sample.message}"))
    title = word(outputs) if rows else outputs.message
    title += f", {outputs.evidence}" if outputs.evidence else ""
    yield Group(heading(f"Outputs: {title}"), *([facts(rows)] if rows else []))
