"""Judges an output over all samples, in the terms of the model's task."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any, get_args

from edgeprof.analysis.compare.tally import tells_kind, worst_first
from edgeprof.analysis.results import Sides
from edgeprof.analysis.results.outputs import Agreement, OutputDifference, WorstSample
from edgeprof.analysis.statistics import ALPHA, t_critical
from edgeprof.capture.agreement import Miss, Ratio, Tally
from edgeprof.units import plural

CLOSE_DB = 20  # The error is a tenth of the signal.
BROKEN_DB = 6  # The error is half of the signal.
NEGLIGIBLE_ERROR = 1e-7
ENOUGH_LABELS = 10  # One label that flips can be a near tie.
_ENOUGH_IF_ALL_DIFFER = 4  # One from each draw of the inputs.
_CLOSE_KL = 0.02  # In nats. Each log-probability is then off by about 0.2.
# What those two ratios of signal to noise do to the angle between two vectors.
_CLOSE_COSINE, _BROKEN_COSINE = 0.995, 0.866
_FEWEST_UNITS = 3
_MOST_DEGREES = 1000


def are_most(unequal: int, compared: int) -> bool:
    """Whether so many labels or choices changed that near ties cannot explain it."""
    most = compared >= ENOUGH_LABELS and 2 * unequal > compared
    return most or unequal == compared >= _ENOUGH_IF_ALL_DIFFER


def new_non_finite_text(count: int) -> str:
    return f"has {plural(count, 'new NaN or infinite value')}"


def over_samples(tally: Tally, shapes: str, *, are_real: bool) -> OutputDifference:
    figures = _figures(tally, are_real)
    verdict, message = _judge(tally, figures, are_real)
    return OutputDifference(
        name=tally.own.name,
        kind=tally.kind,
        shapes=shapes,
        verdict=verdict,
        message=message,
        unequal=tally.unequal,
        compared=tally.compared,
        max_error=None if tally.kind == "labels" else tally.max_error,
        non_finite=Sides(baseline=tally.own.non_finite, candidate=tally.other.non_finite),
        new_non_finite=tally.other.only_non_finite,
        misshapen=tally.misshapen,
        **figures,
    )


def _figures(tally: Tally, are_real: bool) -> dict[str, Any]:
    own, figures = tally.own, dict[str, Any](samples=tally.samples)
    if tally.kind != "labels":
        figures["cosine"] = tally.cosine.value
        if own.noise.value:
            figures["sqnr_db"] = -10 * math.log10(own.noise.value)
        if own.noise.value and are_real and (ends := _interval(own.noise)):
            figures["sqnr_high_db"], figures["sqnr_low_db"] = (-10 * math.log10(e) for e in ends)
    if are_real and tally.changed.value is not None:
        figures["top1_percent"] = 100 * (1 - tally.changed.value)
        figures["choices"] = int(tally.changed.whole)
        figures["top1_low"], figures["top1_high"] = _wilson_percent(tally.changed) or (None, None)
    if are_real and own.kl.value is not None:
        figures["kl"] = own.kl.value
        figures["kl_low"], figures["kl_high"] = _interval(own.kl) or (None, None)
    if are_real and own.loss.value is not None:
        losses = (side.loss.value for side in (own, tally.other))
        first, second = (None if loss is None else math.exp(min(loss, 700)) for loss in losses)
        figures["perplexity"] = Sides(baseline=first, candidate=second)
    return figures


def _interval(ratio: Ratio) -> tuple[float, float] | None:
    """Student's, on the logarithm, since a few samples tend to carry most of an error."""
    if ratio.units < _FEWEST_UNITS or not ratio.value:
        return None
    error = math.sqrt(ratio.variance * ratio.units / (ratio.units - 1)) / ratio.value
    factor = math.exp(min(t_critical(ALPHA, min(ratio.units - 1, _MOST_DEGREES)) * error, 50))
    return ratio.value / factor, ratio.value * factor


def _wilson_percent(changed: Ratio) -> tuple[float, float] | None:
    """Of the equal choices. Those of one unit count for as many as their spread bears out."""
    kept, count = 1 - (changed.value or 0), changed.whole
    if changed.units < count:
        if changed.units < _FEWEST_UNITS:
            return None
        if variance := changed.variance * changed.units / (changed.units - 1):
            count = min(count, kept * (1 - kept) / variance)
    z = NormalDist().inv_cdf(1 - ALPHA / 2)
    centre = (count * kept + z * z / 2) / (count + z * z)
    half = z * math.sqrt(count * kept * (1 - kept) + z * z / 4) / (count + z * z)
    return 100 * max(0, min(kept, centre - half)), 100 * min(1, max(kept, centre + half))


def _judge(tally: Tally, figures: dict[str, Any], are_real: bool) -> tuple[Agreement, str]:
    if tally.other.only_non_finite:
        return "broken", new_non_finite_text(tally.other.only_non_finite)
    if not tally.unequal and not tally.misshapen:
        return "identical", "is identical"
    sqnr_db = figures.get("sqnr_db", -math.inf if tally.own.noise.part else math.inf)
    verdict = _in_own_terms(tally, sqnr_db, are_real)
    if tally.kind in ("scores", "embedding") and not tells_kind(tally.own.name):
        # Its kind is a guess, which must not excuse a large error.
        verdict = max(verdict, _as_values(tally, sqnr_db), key=get_args(Agreement).index)
    phrases = list(_phrases(tally, figures))
    if tally.misshapen:
        phrases.append(f"has another shape on {tally.misshapen:,} of {_samples(tally)}")
    if tally.own.only_non_finite:
        phrases.append(f"lacks {plural(tally.own.only_non_finite, 'NaN or infinite value')}")
    is_odd = tally.misshapen or tally.own.only_non_finite
    return "differs" if verdict == "close" and is_odd else verdict, ", ".join(phrases)


def _in_own_terms(tally: Tally, sqnr_db: float, are_real: bool) -> Agreement:
    changed, choices, kl = int(tally.changed.part), int(tally.changed.whole), tally.own.kl.value
    as_values = _as_values(tally, sqnr_db)
    if tally.kind == "labels":
        return "broken" if are_most(changed, choices) else "differs"
    if changed and not are_real:  # Noise has near ties, so only the error's size shows a fault.
        return "broken" if as_values == "broken" else "differs"
    if changed:
        is_far = as_values == "broken" and (kl is None or kl > _CLOSE_KL)
        is_broken = are_most(changed, choices) or (is_far and choices < ENOUGH_LABELS)
        return "broken" if is_broken else "differs"
    if kl is not None and are_real:
        return "close" if kl <= _CLOSE_KL else "differs"
    if tally.kind == "embedding" and (cosine := tally.cosine.value) is not None:
        has_outlier = any((miss.cosine or 0) < _BROKEN_COSINE for miss in tally.worst)
        is_close = cosine >= _CLOSE_COSINE and as_values != "broken" and not has_outlier
        return "broken" if cosine < _BROKEN_COSINE else "close" if is_close else "differs"
    return as_values


def _as_values(tally: Tally, sqnr_db: float) -> Agreement:
    lowest_db = tally.own.lowest_sqnr_db
    is_close = sqnr_db >= CLOSE_DB and (lowest_db is None or lowest_db >= BROKEN_DB)
    if is_close or tally.max_error <= NEGLIGIBLE_ERROR:
        return "close"
    return "broken" if sqnr_db < BROKEN_DB else "differs"


def _samples(tally: Tally) -> str:
    return plural(tally.samples, "sample")


def _phrases(tally: Tally, figures: dict[str, Any]) -> Iterator[str]:
    changed, choices = int(tally.changed.part), int(tally.changed.whole)
    if (percent := figures.get("top1_percent")) is not None:
        what = {"tokens": "top token", "labels": "label"}.get(tally.kind, "top choice")
        where = "item" if choices == tally.changed.units else "position"
        where = "sample" if choices == tally.samples else where
        low, high = figures["top1_low"], figures["top1_high"]
        interval = "" if low is None else f", 95% interval {low:.1f} to {high:.1f}"
        shown = min(percent, 99.9) if changed else percent
        counts = f"{choices - changed:,} of {plural(choices, where)}"
        yield f"keeps the {what} in {counts} ({shown:.1f}%{interval})"
    elif changed:
        yield "has other labels" if tally.kind == "labels" else "changes its top choice"
    if (kl := figures.get("kl")) is not None:
        yield f"KL {kl:.3g}"
    if (perplexity := figures.get("perplexity")) and perplexity.candidate is not None:
        yield f"perplexity {perplexity.candidate:.4g} against {perplexity.baseline:.4g}"
    if tally.kind == "embedding" and tally.cosine.value is not None:
        yield f"has a mean cosine of {tally.cosine.value:.4f}"
    elif not choices and tally.unequal:
        yield f"differs by up to {tally.max_error:.3g}"
    if (sqnr_db := figures.get("sqnr_db")) is not None:
        yield f"SQNR {sqnr_db:.1f} dB"
        lowest_db = tally.own.lowest_sqnr_db
        if tally.kind == "values" and lowest_db is not None and lowest_db < BROKEN_DB <= sqnr_db:
            yield f"but under {BROKEN_DB} dB on its worst sample"


def worst_samples(tally: Tally) -> tuple[WorstSample, ...]:
    return tuple(_worst_sample(miss, tally) for miss in sorted(tally.worst, key=worst_first))


def _worst_sample(miss: Miss, tally: Tally) -> WorstSample:
    kl = miss.kl[0] if miss.kl else None
    sqnr_db = miss.sqnr_db[0] if miss.sqnr_db and tally.kind != "labels" else None
    phrases = [new_non_finite_text(miss.non_finite[1])] if miss.non_finite[1] else []
    if miss.is_misshapen:
        phrases.append("has another shape")
    if miss.change:
        phrases.append(miss.change)
    if kl is not None:
        phrases.append(f"KL {kl:.3g}")
    if miss.cosine is not None:
        phrases.append(f"cosine {miss.cosine:.4f}")
    if sqnr_db is not None and kl is None:
        phrases.append(f"SQNR {sqnr_db:.1f} dB")
    return WorstSample(
        name=miss.name,
        message=", ".join(phrases) or "differs",
        top1_percent=100 * (1 - miss.changed / miss.choices) if miss.choices else None,
        kl=kl,
        cosine=miss.cosine,
        sqnr_db=sqnr_db,
    )
