"""A comparison as GitHub-flavoured Markdown, for a pull request or a CI job's summary."""

import re
from collections.abc import Iterable, Iterator, Sequence

from edgeprof import units
from edgeprof.analysis.compare.process import memory_text, time_text
from edgeprof.analysis.compare.speedup import interval_text, speed_text
from edgeprof.analysis.results.comparison import Comparison, StageChange, Step
from edgeprof.analysis.results.judgements import cautions, remarks
from edgeprof.analysis.results.outputs import OutputAgreement
from edgeprof.capture import Capture
from edgeprof.capture.sharing import Scrubber
from edgeprof.unprintable import CONTROLS

_ROWS = 10
_UNPRINTABLE = re.compile(rf"[{CONTROLS}\ud800-\udfff]")
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$!#]")
# GitHub links mentions, references and addresses even when they are escaped.
_LINK_START = re.compile(r"(@|#|:(?=//)|\bwww(?=\.))", re.IGNORECASE)
_WORD_JOINER = "\u2060"


def comparison_markdown(comparison: Comparison, captures: Sequence[Capture] = ()) -> str:
    """The `captures` that were compared tell which names and paths to leave out."""
    comparison = Scrubber(captures)(comparison)
    blocks = (*_answer(comparison), *_findings(comparison), *_details(comparison))
    return "\n\n".join(blocks) + "\n"


def _answer(comparison: Comparison) -> Iterator[str]:
    baseline, candidate = _code(comparison.baseline), _code(comparison.candidate)
    yield f"### {candidate} against {baseline}"
    yield f"**{_text(comparison.headline)}**"
    for gate in filter(None, (comparison.gate, *comparison.limits)):
        yield _text(gate.message).replace(gate.result, f"**{gate.result}**", 1)
    for doubt in comparison.doubts:
        command = f" {_code(doubt.command)}" if doubt.command else ""
        yield f"> **Doubt:** {_text(doubt.message)}{command}"
    for note in cautions(comparison.notes, comparison.doubts):
        yield f"> {_text(note.message)}" + (f" {_code(note.command)}" if note.command else "")
    latency, total = comparison.latency_us, comparison.total
    kind = "Mean" if comparison.speedup.method == "means" else "Median"
    figures = (
        (f"{kind} latency", latency, "us"),
        ("Operators, per profiled run", total, comparison.unit),
    )
    rows = [
        (name, *_costs(sides.baseline, sides.candidate, unit))
        for name, sides, unit in figures
        if sides.baseline is not None or sides.candidate is not None
    ]
    for name, change, texts, words in (
        ("Peak memory", comparison.memory, units.sizes, memory_text),
        ("Load time", comparison.load, units.durations, time_text),
    ):
        if change:
            before, after = texts(change.baseline, change.candidate)
            rows.append((name, before, f"{after}: {words(change, interval=True)}"))
    if rows:
        yield _table((f"Basis: {comparison.basis}", ">Baseline", ">Candidate"), rows)
    if comparison.generation and (stages := comparison.generation.stages):
        headers = ("Stage", ">Baseline", ">Candidate", "Speed")
        yield _table(headers, map(_stage_row, stages))
    if comparison.outputs:
        yield from _outputs(comparison.outputs)


def _stage_row(stage: StageChange) -> tuple[str, ...]:
    speedup, verdict = stage.speedup, stage.verdict
    evidence = (None if verdict in ("faster", "slower") else verdict, interval_text(speedup))
    speed = speed_text(speedup.value) if speedup.value else units.UNKNOWN
    return stage.name.capitalize(), *stage.texts(), f"{speed} ({'; '.join(filter(None, evidence))})"


def _outputs(outputs: OutputAgreement) -> Iterator[str]:
    verdict = outputs.verdict.replace("_", " ")
    evidence = f", {outputs.evidence}" if outputs.evidence else ""
    message = "" if outputs.message == verdict else f"; {_text(outputs.message)}"
    yield f"Outputs: **{verdict}**{evidence}{message}"
    if rows := [(_text(each.name), _text(each.message)) for each in outputs.worst_samples]:
        yield _folded("Worst samples", _table(("Sample", "Difference"), rows))


def _findings(comparison: Comparison) -> Iterator[str]:
    if comparison.findings:
        yield "**Findings**"
        yield "\n".join(
            f"- {_text(finding.message)}"
            + (f" {_text(finding.remedy)}" if finding.remedy else "")
            + "".join(f" {_code(line)}" for line in (*finding.recipe, finding.command) if line)
            for finding in comparison.findings
        )


def _details(comparison: Comparison) -> Iterator[str]:
    figures = (">Baseline", ">Candidate", ">Change")
    unit = comparison.unit
    if comparison.steps:
        rows = [_step_row(step, comparison) for step in comparison.steps]
        yield _folded("Change by layer", _table(("Layer", *figures, "Verdict"), rows))
    if changes := comparison.changes_by_kind():
        kind = comparison.lines_up_by
        part = f": the {_ROWS} largest of {len(changes):,}" if len(changes) > _ROWS else ""
        rows = [(_cell(name), *_change(old, new, unit)) for name, old, new in changes[:_ROWS]]
        yield _folded(f"Change by operator {kind}{part}", _table((kind.title(), *figures), rows))
    if comparison.differences:
        rows = [
            (_text(difference.what), _cell(difference.baseline), _cell(difference.candidate))
            for difference in comparison.differences
        ]
        yield _folded("What differs", _table(("What", "Baseline", "Candidate"), rows))
    if notes := remarks(comparison.notes):
        yield _folded("Notes", "\n".join(f"- {_text(note.message)}" for note in notes))


def _step_row(step: Step, comparison: Comparison) -> tuple[str, ...]:
    figures = _change(step.baseline, step.candidate, comparison.unit)
    if step.layer is None:
        return f"({step.name})", *figures, ""
    return _cell(step.name), *figures, comparison.layers[step.layer].verdict


def _costs(baseline: float | None, candidate: float | None, unit: str) -> tuple[str, str]:
    like = max(baseline or 0, candidate or 0)
    return units.cost(baseline, unit, like), units.cost(candidate, unit, like)


def _change(baseline: float | None, candidate: float | None, unit: str) -> tuple[str, ...]:
    if baseline is None or candidate is None:
        return (*_costs(baseline, candidate, unit), units.UNKNOWN)
    sign = "+" if candidate > baseline else "−" if candidate < baseline else ""
    change = units.cost(abs(candidate - baseline), unit, max(baseline, candidate))
    return (*_costs(baseline, candidate, unit), sign + change)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A header that starts with `>` marks a column of figures."""
    alignment = ["--:" if header.startswith(">") else ":--" for header in headers]
    lines = ([header.removeprefix(">") for header in headers], alignment, *rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _text(text: str) -> str:
    """A sentence that may quote users' names, with nothing left that renders or notifies."""
    escaped = _MARKUP.sub(r"\\\g<0>", _UNPRINTABLE.sub(" ", text).strip())
    return _LINK_START.sub(rf"\1{_WORD_JOINER}", escaped)


def _code(text: str) -> str:
    text = _UNPRINTABLE.sub(" ", text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text or not text.strip() else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _cell(name: str | None) -> str:
    # A table is split at its bars before code spans are read.
    return units.UNKNOWN if name is None else _code(name).replace("|", "\\|")
