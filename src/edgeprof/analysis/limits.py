"""The gates of `--max` and `--min`, which hold a figure to a budget."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

from edgeprof import units
from edgeprof.analysis import latency
from edgeprof.analysis.compare.tally import is_cache
from edgeprof.analysis.pair import Summarized
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.judgements import (
    WORST_FIRST,
    Affected,
    Doubt,
    GateResult,
    Limit,
    doubts_on,
)
from edgeprof.analysis.results.outputs import OutputAgreement, OutputDifference
from edgeprof.analysis.statistics import ALPHA
from edgeprof.errors import InputError
from edgeprof.limits import Bound


class _Figure(NamedTuple):
    value: float | None
    low: float | None = None
    high: float | None = None
    where: str = ""  # Where there are several, such as `at depth 1,024`.
    can_pass: bool = True
    can_fail: bool = True
    remedy: str = "raise --budget"  # For when its value leaves the gate undecided.


_AFFECTED: dict[str, Affected] = {
    "memory": "memory",
    "top1": "outputs",
    "sqnr": "outputs",
    "kl": "outputs",
}
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)
_TOGETHER = "measure both in one `edgeprof run`, which checks all samples"
_TEXTS: dict[str, Callable[[float], str]] = {"us": units.duration, "bytes": units.size}


def inapplicable(bounds: Iterable[Bound], *, compares: bool, generates: bool) -> InputError | None:
    """The error for the first bound on a figure that this kind of result cannot have."""
    for bound in bounds:
        if bound.kind.of == "comparison" and not compares:
            return InputError(
                f"{bound} is about agreement with a baseline, and there is none",
                hint="use it with two models or --vary in `edgeprof run`, or in `edgeprof compare`",
            )
        if bound.kind.of == "generation" and not generates:
            return InputError(
                f"{bound} is for a model that generates tokens, and none does here",
                hint="for one run of a model, use --max latency=33ms or the like",
            )
    return None


def capture_limits(side: Summarized, bounds: Iterable[Bound]) -> tuple[Limit, ...]:
    own = (bound for bound in bounds if bound.kind.of != "comparison")
    return tuple(
        _judged(bound, list(_capture_figures(side, bound.name)), side.summary.doubts)
        for bound in own
    )


def agreement_limits(comparison: Comparison, bounds: Iterable[Bound]) -> tuple[Limit, ...]:
    is_apart = comparison.speedup.method != "paired"
    return output_limits(comparison.outputs, bounds, comparison.doubts, is_apart=is_apart)


def output_limits(
    outputs: OutputAgreement | None,
    bounds: Iterable[Bound],
    doubts: Sequence[Doubt] = (),
    *,
    is_apart: bool = False,
) -> tuple[Limit, ...]:
    own = (bound for bound in bounds if bound.kind.of == "comparison")
    return tuple(
        _judged(bound, list(_agreement_figures(outputs, bound, is_apart)), doubts) for bound in own
    )


def _capture_figures(side: Summarized, name: str) -> Iterator[_Figure]:
    summary, generation = side.summary, side.summary.generation
    if summary.model and not (side.capture.runs or side.capture.metrics or side.capture.spans):
        yield _Figure(None, where="since the model was not run; use `edgeprof run`")
    elif name == "memory":
        yield _Figure(summary.peak_memory_bytes)
    elif name == "load":
        loads = latency.stated_figures(side.capture).get("load_time", ())
        low, high = latency.interval(summary.load_us, latency.by_round(loads))
        yield _Figure(summary.load_us, low, high)
    elif name == "latency":
        several = () if generation else summary.shapes
        parts = [(each.latency, f"on {each.shapes}") for each in several] or [(summary.latency, "")]
        for own, where in parts:
            value = own.mean_us if own.median_us is None else own.median_us
            profiled = " with the profiler on" * (own.source == "profiled")
            yield _Figure(value, own.low_us, own.high_us, (where + profiled).strip())
    elif generation and name == "ttft":
        yield _Figure(generation.ttft_us, generation.ttft_low_us, generation.ttft_high_us)
    elif generation:
        for each in generation.decode:
            yield _Figure(each.tokens_per_s, each.low, each.high, f"at depth {each.depth:,}")


def _agreement_figures(
    agreement: OutputAgreement | None, bound: Bound, is_apart: bool
) -> Iterator[_Figure]:
    """One for each output that such a figure describes."""
    if agreement is None or not agreement.outputs:
        cause = "could not be compared" if agreement else "were not kept"
        yield _Figure(None, where=f"since the outputs {cause}")
        return
    are_real, is_sqnr = agreement.inputs == "real", bound.name == "sqnr"
    main = agreement.outputs[0]
    held = [each for each in agreement.outputs if each is main or not is_cache(each.name)]
    if is_sqnr:
        held = [each for each in held if each.kind != "labels"]
    else:
        kinds = ("scores", "tokens", "labels")
        held = [each for each in held if are_real and each.kind in kinds]
    if bound.name == "kl":  # Labels, and the scores of independent classes, have none.
        held = [each for each in held if each.kl is not None or each.top1_percent is None]
    if not held:
        needs = "class scores or logits" + ("" if are_real else ", on real inputs from --input")
        needs = "an output that holds numbers" if is_sqnr else needs
        yield _Figure(None, where=f"since it needs {needs}")
    for output in held:
        figure = _of_output(output, bound, is_apart=is_apart)
        if not are_real and figure.value is not None and output.verdict != "identical":
            where, remedy = (
                "on generated inputs, which say nothing about accuracy",
                "give real ones",
            )
            figure = figure._replace(where=where, can_pass=False, remedy=f"{remedy} with --input")
        if len(held) > 1 and figure.value not in (None, math.inf):
            figure = figure._replace(where=f"for {output.name!r} {figure.where}")
        yield figure


def _of_output(output: OutputDifference, bound: Bound, *, is_apart: bool) -> _Figure:
    value, low, high = {
        "top1": (output.top1_percent, output.top1_low, output.top1_high),
        "kl": (output.kl, output.kl_low, output.kl_high),
        "sqnr": (output.sqnr_db, output.sqnr_low_db, output.sqnr_high_db),
    }[bound.name]
    if output.verdict == "identical":  # That is no matter of chance.
        return _Figure({"top1": 100, "kl": 0, "sqnr": math.inf}[bound.name])
    if value is None:
        remedy = f"; {_TOGETHER}" if is_apart else ""
        return _Figure(None, where=f"since {output.name!r} {output.message}{remedy}")
    figure = _Figure(value, low, high, remedy="give more samples")
    if bound.name == "top1" and bound.side == "min":
        figure = _with_choices_needed(figure, output, bound.limit)
    if output.verdict == "not_deterministic":
        remedy = "the baseline does not repeat its own answers"
        return figure._replace(can_pass=False, can_fail=False, remedy=remedy)
    if output.misshapen:
        remedy = f"that leaves out {units.plural(output.misshapen, 'sample')} with another shape"
        return figure._replace(can_pass=False, remedy=remedy)
    return figure._replace(remedy=_TOGETHER) if is_apart else figure


def choices_to_exclude(percent: float, share_percent: float) -> float:
    """The independent choices with which Wilson's interval for that share ends at `percent`."""
    return _Z**2 * percent * (100 - percent) / (share_percent - percent) ** 2


def _with_choices_needed(figure: _Figure, output: OutputDifference, limit: float) -> _Figure:
    """Says how many would decide at the same share. Too few cannot pass for want of an interval."""
    share, choices = output.top1_percent or 0, output.choices or 1
    if limit == 100:
        remedy = "no number of samples can prove 100%, so ask for 99.9 or less"
        return figure._replace(can_pass=False, remedy=remedy)
    if share == limit:
        return figure

    needed = choices_to_exclude(limit, share)
    end = figure.low if share > limit else figure.high
    if end is not None and end != share and (independent := choices_to_exclude(end, share)):
        needed *= choices / independent
    count = math.ceil(needed)
    noun = "sample" if choices == output.samples else "top choice"
    remedy = f"at that share it takes about {units.plural(count, noun)}, and it had {choices:,}"
    return figure._replace(can_pass=end is not None or choices >= count, remedy=remedy)


def _result(bound: Bound, figure: _Figure) -> GateResult:
    if figure.value is None:
        return "undecided"
    ends = [figure.value if end is None else end for end in (figure.low, figure.high)]
    within = [end <= bound.limit if bound.side == "max" else end >= bound.limit for end in ends]
    if all(within) and figure.can_pass:
        return "passed"
    return "undecided" if any(within) or not figure.can_fail else "failed"


def _judged(bound: Bound, figures: Sequence[_Figure], doubts: Sequence[Doubt]) -> Limit:
    sign = -1 if bound.side == "max" else 1
    figure = min(
        figures,
        key=lambda each: (WORST_FIRST.index(_result(bound, each)), sign * (each.value or 0)),
        default=_Figure(None),
    )
    result, reason = _result(bound, figure), _evidence(bound, figure)
    if doubted := doubts_on(_AFFECTED.get(bound.name, "time"), doubts):
        codes = ", ".join(dict.fromkeys(doubt.code for doubt in doubted))
        result, reason = "undecided", f"{reason}, but that is in doubt ({codes})"
    elif result == "undecided" and figure.value is not None:
        reason += f"; {figure.remedy}"
    words = "at most" if bound.side == "max" else "at least"
    return Limit(
        name=bound.name,
        bound=bound.side,
        limit=bound.limit,
        unit=bound.kind.unit,
        value=figure.value if figure.value is not None and math.isfinite(figure.value) else None,
        low=figure.low,
        high=figure.high,
        result=result,
        message=f"Gate {result} ({bound.name} {words} {_text(bound, bound.limit)}): {reason}.",
    )


def _evidence(bound: Bound, figure: _Figure) -> str:
    if figure.value is None:
        return f"it is not known {figure.where}".rstrip()
    if math.isinf(figure.value):
        return "the outputs are identical"
    text = _text(bound, figure.value)
    if text == _text(bound, bound.limit) and figure.value != bound.limit:
        text = f"just {'above' if figure.value > bound.limit else 'below'} {text}"
    text = f"it is {text}"
    if figure.low is not None and figure.high is not None:
        text += f" (95% interval {_text(bound, figure.low)} to {_text(bound, figure.high)})"
    return f"{text} {figure.where}".rstrip()


def _text(bound: Bound, value: float) -> str:
    unit = bound.kind.unit
    if unit in _TEXTS:
        return _TEXTS[unit](value)
    return f"{value:.4g}{'' if unit == '%' else ' '}{unit}"
