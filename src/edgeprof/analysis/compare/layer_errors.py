"""Ranks the layers by the error that each adds, beside the time that each gained."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import asdict, replace

from edgeprof.analysis.pair import Pair
from edgeprof.analysis.results.comparison import Comparison, LayerChange
from edgeprof.analysis.results.layer_errors import LayerError, LayerSearch
from edgeprof.capture.layer_check import CheckedLayer, LayerCheck
from edgeprof.units import plural

_FLOAT_ROUNDING_DB = 100


def with_layer_errors(pair: Pair, comparison: Comparison) -> Comparison:
    """Adds them where the candidate was checked against this very baseline."""
    first, check = (side.capture.manifest.layer_check for side in (pair.baseline, pair.candidate))
    if not (pair.shares_rounds and first and check and check.baseline == first.variant):
        return comparison
    gains = _gains(check.layers, comparison.layers)
    errors = [
        LayerError(**asdict(layer), position=position, gained=gains.get(position))
        for position, layer in enumerate(check.layers)
    ]
    errors.sort(key=LayerError.rank)
    search = LayerSearch(
        message=" ".join(filter(None, (first_fault(check), check.obstacle or _conclusion(errors)))),
        caveats=tuple(_caveats(check)) if errors else (),
        real_inputs=check.are_real,
        samples=check.samples,
        first_nan=check.first_nan,
        first_infinite=check.first_infinite,
    )
    return replace(comparison, layer_errors=tuple(errors), layer_search=search)


def first_fault(check: LayerCheck) -> str | None:
    """Says where values first stop being finite."""
    nan, infinite = check.first_nan, check.first_infinite
    if nan and infinite:
        return f"{infinite} makes the first infinite value, and {nan} the first NaN."
    if nan or infinite:
        return f"{nan or infinite} makes the first {'NaN' if nan else 'infinite value'}."
    return None


def _conclusion(errors: Sequence[LayerError]) -> str | None:
    worst = errors[0]
    if worst.own == "exact":
        return "Every layer gives exactly the baseline's result."
    if worst.own == "unknown":
        return "No layer that could be judged adds an error."
    if worst.own_sqnr_db is None:
        return None if worst.non_finite else f"{worst.name} overflows on the baseline's inputs."
    if worst.own_sqnr_db >= _FLOAT_ROUNDING_DB:
        return "No layer adds more error than the rounding of float32 does."
    return f"{worst.name} adds the most error: {worst.own_sqnr_db:.1f} dB SQNR by itself."


def _caveats(check: LayerCheck) -> Iterator[str]:
    if check.are_real:
        yield f"This is from {plural(check.samples, 'sample')} of real inputs."
    else:
        yield (
            "The inputs were generated, which shows only large faults. Real inputs may rank the "
            "layers differently, so give some with --input."
        )
    if partitions := [layer for layer in check.layers if layer.partition]:
        nodes = len({name for layer in partitions for name in layer.sources})
        yield (
            f"{plural(nodes, 'node')} ran in {plural(len(partitions), 'compiled partition')}. "
            "Which node inside a partition adds the error cannot be known."
        )
    if unknown := sum(layer.own == "unknown" for layer in check.layers):
        yield (
            f"The error added by {plural(unknown, 'layer')} is unknown, because they compute "
            "differently when they are cut off from the layers before them."
        )


def _gains(layers: Sequence[CheckedLayer], changes: Sequence[LayerChange]) -> dict[int, float]:
    """By position. A time that covers several of the layers goes to the one that it is named by."""
    places = {name: at for at, layer in reversed(list(enumerate(layers))) for name in layer.sources}
    places |= {layer.name: at for at, layer in enumerate(layers)}
    gains = defaultdict(list)
    for change in (each for each in changes if each.role == "layer"):
        held = (places[name] for name in (change.name, *change.sources) if name in places)
        if (place := next(held, None)) is not None:
            before, after = change.baseline, change.candidate
            gains[place].append(math.nan if before is None or after is None else before - after)
    return {place: sum(own) for place, own in gains.items() if not math.isnan(sum(own))}
