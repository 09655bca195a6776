"""Work that was meant for an accelerator and did not get there, or got there in pieces."""

from collections import Counter
from collections.abc import Iterator

from edgeprof import units
from edgeprof.analysis.engines import has_back_ends
from edgeprof.analysis.findings import advice
from edgeprof.analysis.findings.advice import code_of, cost_of, ids_of, remedy_command, some_of
from edgeprof.analysis.gates import share_of, split_by_engine, whole_of
from edgeprof.analysis.operators import is_hand_over
from edgeprof.analysis.results.judgements import Finding, doubts_on
from edgeprof.analysis.results.summary import OperatorCost, Summary
from edgeprof.capture import Capture

FALLBACK_SHARE = 0.05
_FIX_FIRST = " This model has free dimensions, so fix those first."
_DEFAULTS = ("default", "cpu", "azure")  # Registered without being asked for.


def find(capture: Capture, summary: Summary) -> Iterator[Finding]:
    if not summary.total and not summary.queueing:
        return
    yield from _idle_providers(capture, summary)
    split = split_by_engine(summary)
    # What a provider or a delegate left to the CPU is known, even where its own hardware is not.
    taken = split.offloaded + [op for op in split.unknown if op.partition or op.engine]
    if taken and not doubts_on("operators", summary.doubts):
        yield from _fallback(capture, summary, taken, split.cpu)
    # A break costs a hand-over even where the partitions' own back end is the CPU.
    taken += [op for op in split.cpu if has_back_ends(op.engine)]
    left = [op for op in split.cpu if not has_back_ends(op.engine)]
    yield from _partitions(capture, summary, taken, left)


def _short(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def _idle_providers(capture: Capture, summary: Summary) -> Iterator[Finding]:
    registered = summary.runtime.providers if summary.runtime else ()
    asked = [name for name in registered if _short(name) not in _DEFAULTS]
    asked = asked or [summary.settings.get("provider", "default")]
    ran = {_short(operator.engine or "") for operator in summary.operators}
    if "" in ran:
        return  # Some operators do not say where they ran.
    for name in asked:
        if _short(name) not in _DEFAULTS and not any(_short(name) in engine for engine in ran):
            engines = ", ".join(engine.engine or "" for engine in summary.engines)
            fixed = advice.fixed_shapes(capture)
            yield Finding(
                code="provider-idle",
                message=f"{name} was requested, but ran nothing: all "
                f"{units.plural(len(summary.operators), 'operator')} ran on {engines}.",
                saving=summary.total,
                remedy="Check the provider's options and what it needs of a model; many take "
                "only quantised operators (onnxruntime.quantization.quantize_static), or only "
                "fixed shapes." + (_FIX_FIRST if fixed else ""),
                recipe=fixed.steps if fixed else (),
                command=fixed.command if fixed else remedy_command(capture),
            )


def _fallback(
    capture: Capture, summary: Summary, taken: list[OperatorCost], cpu: list[OperatorCost]
) -> Iterator[Finding]:
    fallen = [operator for operator in cpu if not is_hand_over(operator)]
    if share_of(fallen) >= FALLBACK_SHARE:
        file, line = code_of(fallen)
        fixed = advice.fixed_shapes(capture)
        yield Finding(
            code="cpu-fallback",
            message=f"{units.percent(share_of(fallen))} of {whole_of(summary)} "
            f"({units.cost(cost_of(fallen), summary.unit)}) is on the CPU, "
            f"{'not on' if taken[0].accelerator else 'outside'} {_engine_of(taken[0])}: "
            f"{some_of(fallen)}.",
            saving=cost_of(fallen),
            remedy="Replace these nodes with ones that the accelerator supports, or move them "
            "out of the model."
            + (f" Many accelerators support only fixed shapes.{_FIX_FIRST}" if fixed else ""),
            recipe=fixed.steps if fixed else (),
            command=fixed.command if fixed else remedy_command(capture),
            operators=ids_of(fallen),
            file=file,
            line=line,
        )


def _engine_of(operator: OperatorCost) -> str:
    return operator.engine or "the delegate"


def _partitions(
    capture: Capture, summary: Summary, taken: list[OperatorCost], cpu: list[OperatorCost]
) -> Iterator[Finding]:
    partitions = [op for op in taken if op.partition and op.parent is None]
    if len(partitions) < 2 or not (between := _between(partitions, cpu)):
        return
    file, line = code_of(between)
    is_timed = not summary.queueing and not doubts_on("operators", summary.doubts)
    yield Finding(
        code="many-partitions",
        message=f"The model runs as {len(partitions)} partitions on {_engine_of(partitions[0])}, "
        f"with the CPU in between for {some_of(between)}. Each switch between them takes "
        "time, which the profile counts as part of a partition.",
        # One partition would still do at least the work of the dearest.
        saving=cost_of(partitions[1:]) + cost_of(between) if is_timed else None,
        remedy="Replace those nodes with ones that it supports. Until then, the CPU alone may be "
        "faster.",
        command=remedy_command(capture, *_against_the_cpu(summary, partitions[0])),
        operators=ids_of(between),
        file=file,
        line=line,
    )


def _against_the_cpu(summary: Summary, partition: OperatorCost) -> tuple[str, ...]:
    if delegate := summary.settings.get("delegate"):
        has_options = any(key.startswith(("option.", "flag.")) for key in summary.settings)
        return () if has_options else ("--vary", f"delegate={delegate},xnnpack")
    if summary.runtime and summary.runtime.name == "LiteRT":
        return ()
    if any(key.startswith(("provider.", "plugin")) for key in summary.settings):
        return ()  # The CPU would be given the accelerator's options too.
    provider = summary.settings.get("provider") or _short(partition.engine or "")
    return "--vary", f"provider={provider},cpu"


def _between(partitions: list[OperatorCost], cpu: list[OperatorCost]) -> list[OperatorCost]:
    """The commonest type comes first. Operators are numbered in the order in which they ran."""
    ids = ids_of(partitions)
    first, last = min(ids), max(ids)
    between = [op for op in cpu if first < op.id < last and op.parent is None]
    counts = Counter(operator.type for operator in between)
    return sorted(between, key=lambda operator: -counts[operator.type])
