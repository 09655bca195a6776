"""The work of a model that has not run."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from edgeprof import units
from edgeprof.analysis.results.summary import ModelWork, Summary, Work
from edgeprof.analysis.work import most_work_first
from edgeprof.views.terminal.tables import Listing, facts, heading, titled

ORDER = 15
_ROWS = 10
_INPUTS = 6


def sections(summary: Summary, *, details: bool = False) -> Iterator[RenderableType]:
    """A VGF model's graph, which has a table of its own, takes the place of these."""
    if summary.work and summary.total is None and (details or summary.format != "vgf"):
        most = _ROWS if details else _ROWS // 2
        if details:
            yield Group(heading("Work for one inference"), _totals(summary, summary.work))
        else:
            yield facts([("Inputs", _inputs(summary))])
        yield _by_type(summary.work, most)
        yield _by_layer(summary, summary.work, most)


def work_text(work: ModelWork) -> str:
    macs, weights = _sum_text(work, "macs"), _sum_text(work, "weight_bytes")
    return f"does {macs} multiply-accumulates (MACs) a run, and has {weights} of weights"


def _inputs(summary: Summary) -> str:
    inputs = (summary.attributes.get("inputs") or summary.input_shapes or units.UNKNOWN).split(", ")
    more = len(inputs) - _INPUTS
    return ", ".join(inputs[:_INPUTS]) + (f", and {more} more" if more > 0 else "")


def _totals(summary: Summary, work: ModelWork) -> RenderableType:
    macs = _sum_text(work, "macs")
    if work.macs and work.operators_without_macs:
        macs += f", not counting {units.plural(work.operators_without_macs, 'operator')}"
    return facts(
        [
            ("Inputs", _inputs(summary)),
            ("MACs", macs),
            ("Weights", _sum_text(work, "weight_bytes")),
            ("Operators", f"{work.operators:,}"),
        ]
    )


def _by_type(work: ModelWork, most: int) -> Listing:
    figures = ("macs", "weight_bytes", "activation_bytes")
    like = max(map(_larger_bytes, work.types), default=None)
    return Listing(
        titled("Work by type", most, len(work.types)),
        ("type", ">count", ">MACs", ">weights", ">read+written"),
        (
            (row.type, row.operators, *(_sum_text(row, figure, like) for figure in figures))
            for row in work.types[:most]
        ),
    )


def _by_layer(summary: Summary, work: ModelWork, most: int) -> Listing:
    rows = (
        (
            op.layer,
            op.type,
            units.metric(op.macs),
            units.size(op.weight_bytes),
            units.significant(op.intensity) if op.intensity else None,
        )
        for op in most_work_first(summary.operators)[:most]
    )
    footer = "Layers share some of these weights." if work.shares_weights else None
    headers = ("layer", "type", ">MACs", ">weights", ">FLOP/byte")
    return Listing(titled("Layers with the most work", most, work.operators), headers, rows, footer)


def _larger_bytes(work: Work) -> int:
    return max(work.weight_bytes or 0, work.activation_bytes or 0)


def _sum_text(work: Work, figure: str, like: int | None = None) -> str:
    total = getattr(work, figure)
    text = units.metric(total) if figure == "macs" else units.size(total, like)
    if figure not in work.partial:
        return text
    return f"≥ {text}" if total else units.UNKNOWN
