"""A gate's result, last, where a CI log ends."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.summary import Summary
from edgeprof.views.terminal.tables import plain

ORDER = 95
_STYLES = {"passed": "bold green", "failed": "bold red", "undecided": "bold yellow"}


def sections(
    result: Summary | Comparison, label: str = "", *, details: bool = False
) -> Iterator[RenderableType]:
    if gates := [gate for gate in (result.gate, *result.limits) if gate]:
        lines = dict.fromkeys((gate.message, _STYLES[gate.result]) for gate in gates)
        yield Group(*(plain(f"{label}{message}", style) for message, style in lines))


comparison_sections = sections
