"""Results as plain HTML tables, which every notebook shows and which need no script."""

import html
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from edgeprof import units
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.history import History
from edgeprof.analysis.results.judgements import cautions
from edgeprof.analysis.results.summary import Summary
from edgeprof.analysis.results.tuning import Tuning
from edgeprof.capture import Table
from edgeprof.views.history import table_of
from edgeprof.views.terminal.tuning import candidate_table, table_caveat

_ROWS = 10
_HISTORY_ROWS = 30
_CELL_LETTERS = 60


def summary_html(summary: Summary) -> str:
    latency, generation = summary.latency, summary.generation
    centre = latency.mean_us if latency.median_us is None else latency.median_us
    name = "Decoding step" if generation else "Latency"
    figures = [
        (f"{name}, {'mean' if latency.median_us is None else 'median'}", _time(centre)),
        ("95% interval", _range(latency.low_us, latency.high_us, centre)),
        ("90th percentile", _time(latency.p90_us, centre)),
        ("First token", _time(generation.ttft_us) if generation else None),
        *(
            (
                f"Decoding at depth {rate.depth:,}",
                f"{units.significant(rate.tokens_per_s)} tokens/s",
            )
            for rate in (generation.decode[:_ROWS] if generation else ())
        ),
        ("Real-time factor", summary.realtime and units.significant(summary.realtime.factor)),
        ("Load time", _time(summary.load_us)),
        ("Peak memory", summary.peak_memory_bytes and units.size(summary.peak_memory_bytes)),
    ]
    operators = [
        (
            row.layer or row.name,
            row.type,
            row.engine,
            units.cost(row.cost, summary.unit, summary.total),
            units.percent(row.share),
        )
        for row in summary.operators[:_ROWS]
    ]
    return _block(
        _paragraph(f"{summary.label} ({summary.basis})", "b"),
        *_remarks(summary),
        _table(("Figure", ">Value"), [row for row in figures if row[1]]),
        _table(("Layer", "Type", "Engine", ">Cost", ">Share"), operators),
        _more(len(summary.operators) - _ROWS, "operator"),
        *(_paragraph(finding.message) for finding in summary.findings),
    )


def comparison_html(comparison: Comparison) -> str:
    latency, unit = comparison.latency_us, comparison.unit
    like = latency.baseline
    figures: list[tuple[object, ...]] = []
    for stage in comparison.generation.stages if comparison.generation else ():
        figures.append(
            (stage.name.removeprefix("the ").capitalize(), *stage.texts(), stage.verdict)
        )
    if not figures and latency.baseline is not None:
        times = _time(latency.baseline, like), _time(latency.candidate, like)
        figures.append(("Latency", *times, comparison.verdict))
    for name, change, text in (
        ("Peak memory", comparison.memory, units.size),
        ("Load time", comparison.load, units.duration),
    ):
        if change:
            figures.append((name, text(change.baseline), text(change.candidate), change.verdict))
    layers = [
        (
            row.name,
            *(
                units.cost(v, unit, comparison.total.baseline)
                for v in (row.baseline, row.candidate)
            ),
            row.verdict,
        )
        for row in comparison.layers[:_ROWS]
    ]
    sides = f">{comparison.baseline}", f">{comparison.candidate}"
    outputs = comparison.outputs
    more = f": {outputs.message}" if outputs and outputs.verdict != "identical" else ""
    return _block(
        _paragraph(comparison.headline, "b"),
        *_remarks(comparison),
        _table(("Figure", *sides, "Verdict"), figures),
        _paragraph(f"Outputs {outputs.evidence}, {outputs.verdict}{more}.") if outputs else "",
        _table(("Layer", *sides, "Verdict"), layers),
        _more(len(comparison.layers) - _ROWS, "layer"),
        *(_paragraph(finding.message) for finding in comparison.findings),
    )


def history_html(history: History) -> str:
    parts = [_paragraph(history.headline, "b")]
    for series in history.series:
        parts += [
            _paragraph(series.heading, "b"),
            _more(len(series.points) - _HISTORY_ROWS, "run"),
            _table(*table_of(history, series.points[-_HISTORY_ROWS:])),
        ]
    return _block(*parts)


def tuning_html(tuning: Tuning) -> str:
    choice = tuning.winner or tuning.nearest
    return _block(
        _paragraph(tuning.headline, "b"),
        *map(_paragraph, (*(each.message for each in tuning.limits), *tuning.remarks)),
        _table(*candidate_table(tuning)),
        _paragraph(table_caveat(tuning)),
        f"<pre>{html.escape(choice.code.get('python', ''))}</pre>" if choice else "",
    )


def table_html(table: Table[Any]) -> str:
    """Its first rows."""
    columns = next(table.parts()).columns
    rows = zip(*(column[:_ROWS].tolist() for column in columns.values()), strict=True)
    cells = [[_cut(value) for value in row] for row in rows]
    shown = _table(list(columns), cells) or _paragraph("No rows.")
    return _block(shown, _more(len(table) - len(cells), "row"))


def _cut(value: object) -> str | None:
    text = None if value is None else str(value)
    return text[: _CELL_LETTERS - 1] + "…" if text and len(text) > _CELL_LETTERS else text


def _time(microseconds: float | None, like: float | None = None) -> str | None:
    return None if microseconds is None else units.duration(microseconds, like)


def _range(low_us: float | None, high_us: float | None, like: float | None) -> str | None:
    return None if low_us is None else f"{_time(low_us, like)} to {_time(high_us, like)}"


def _remarks(result: Summary | Comparison) -> Iterator[str]:
    """They stand above the figures, since they change what those mean."""
    yield from (_paragraph(f"Doubt: {doubt.message}", "mark") for doubt in result.doubts)
    yield from (_paragraph(gate.message) for gate in (result.gate, *result.limits) if gate)
    yield from (_paragraph(note.message) for note in cautions(result.notes, result.doubts))


def _more(count: int, noun: str) -> str:
    text = f"{units.plural(count, f'more {noun}')}: edgeprof.to_pandas() gives all."
    return _paragraph(text, "small") if count > 0 else ""


def _block(*parts: str) -> str:
    # Without these classes, a notebook would set text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _paragraph(text: str, tag: str = "span") -> str:
    return f"<p><{tag}>{html.escape(text)}</{tag}></p>"


def _table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A header that starts with `>` marks a figure."""
    sides = ["right" if header.startswith(">") else "left" for header in headers]

    def line(tag: str, cells: Iterable[object]) -> str:
        texts = (html.escape(units.UNKNOWN if cell is None else str(cell)) for cell in cells)
        pairs = zip(sides, texts, strict=True)
        joined = "".join(f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in pairs)
        return f"<tr>{joined}</tr>"

    head = line("th", (header.removeprefix(">") for header in headers))
    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>" if rows else ""
