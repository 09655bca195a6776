"""The layers that add the most error, beside the time that each gained."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from edgeprof import units
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.layer_errors import LayerError
from edgeprof.views.terminal.tables import Listing, heading, indented, left_out

ORDER = 36
_BRIEF_ROWS = 5
_WORDS = {"non_finite": "not finite", "exact": "exact", "unknown": units.UNKNOWN}
_HEADERS = ("layer", "type", ">layer alone", ">up to here", ">time gained")


def comparison_sections(
    comparison: Comparison, most_rows: int = 10, *, details: bool = False
) -> Iterator[RenderableType]:
    if not (search := comparison.layer_search):
        return
    parts: list[RenderableType] = [
        heading("Error by layer (as SQNR, where lower is worse)"),
        indented(search.message),
    ]
    errors = [layer for layer in comparison.layer_errors if layer.own != "exact"]
    if shown := errors[: most_rows if details else min(most_rows, _BRIEF_ROWS)]:
        largest = max(abs(layer.gained or 0) for layer in shown)
        columns = 5 if any(layer.gained is not None for layer in shown) else 4
        rows = (_row(layer, comparison, largest)[:columns] for layer in shown)
        footer = [left_out(len(comparison.layer_errors) - len(shown), "layer"), *search.caveats]
        parts.append(Listing(None, _HEADERS[:columns], rows, "\n".join(filter(None, footer))))
    else:
        parts += [indented(caveat, "dim") for caveat in search.caveats]
    yield Group(*parts)


def _row(layer: LayerError, comparison: Comparison, largest: float) -> tuple[str, ...]:
    after = _WORDS["non_finite" if layer.non_finite else "exact"]
    gained = units.cost_in_column(layer.gained, comparison.unit, comparison.total.baseline, largest)
    return (
        layer.name,
        "partition" if layer.partition else layer.type or "",
        _WORDS[layer.own] if layer.own_sqnr_db is None else f"{layer.own_sqnr_db:.1f} dB",
        after if layer.sqnr_db is None else f"{layer.sqnr_db:.1f} dB",
        gained,
    )
