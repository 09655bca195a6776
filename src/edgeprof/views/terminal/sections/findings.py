"""What to do about it."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from edgeprof import units
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.judgements import Finding
from edgeprof.analysis.results.summary import Summary
from edgeprof.views.terminal.tables import bulleted, command_line, heading, plain

ORDER = 90
_WITH_REMEDY = 2  # Without the details, later findings have only their message.
_CHANGED_MODEL = "For CHANGED_MODEL, put your model as you have changed and exported it."


def sections(result: Summary | Comparison, *, details: bool = False) -> Iterator[RenderableType]:
    yield from listed("Findings", result.findings, result.unit, details=details)
    if isinstance(result, Summary) and (step := result.next_step) and step.command:
        yield Group(plain(step.message), command_line(step.command, indent=2))


comparison_sections = sections


def listed(
    title: str, findings: Sequence[Finding], unit: str, *, details: bool = False
) -> Iterator[RenderableType]:
    parts: list[RenderableType] = []
    for number, finding in enumerate(findings, 1):
        text = plain(finding.message)
        lines: list[str] = []
        if finding.file:
            place = f"{finding.file}:{finding.line}" if finding.line else finding.file
            text.append(plain(f" See {place}."))
        if finding.saving:
            amount = (
                f"{units.cost(finding.saving, unit)} {'at start-up' if finding.once else 'a run'}"
            )
            text.append(f" Up to {amount} could be saved.", "bold")
        if details or number <= _WITH_REMEDY:
            text.append(plain(f" {finding.remedy}" if finding.remedy else ""))
            lines += filter(None, (*finding.recipe, finding.command))
        parts.append(bulleted(plain(f"{number}."), text))
        parts += [command_line(line, indent=5) for line in lines]
        if any(" CHANGED_MODEL" in line for line in lines):
            parts.append(bulleted(plain("  "), plain(_CHANGED_MODEL)))
    if parts:
        yield Group(heading(title), *parts)


def in_brief(groups: Sequence[tuple[str, Sequence[Finding]]]) -> Iterator[RenderableType]:
    """The findings of several variants: one message for each kind, and who else has it."""
    kinds: dict[str, list[tuple[str, Finding]]] = {}
    for subject, findings in groups:
        for finding in findings:
            kinds.setdefault(finding.code, []).append((subject, finding))
    parts = []
    for (subject, finding), *rest in kinds.values():
        others = ", ".join(dict.fromkeys(other for other, _ in rest if other != subject))
        text = f"For {subject}: {finding.message}" + (f" (Likewise for {others}.)" * bool(others))
        parts.append(bulleted(plain("·"), plain(text)))
    if parts:
        yield Group(heading("Findings for the variants (the details say what to do)"), *parts)
