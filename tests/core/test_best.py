"""Which variant of a sweep is named the best."""

import numpy as np
import pytest

from edgeprof.api.results import analyse
from edgeprof.options import Gates
from tests.core.sweeps import ANSWER, DOUBT, sweep, variant

NAN = ANSWER * np.nan


def best_of(*variants, **gates):
    first, *others = analyse(variants, gates=Gates.from_keywords(gates)).comparisons
    assert all(other.best == first.best for other in others)
    return first.best


def test_the_best_is_the_fastest_without_broken_outputs_or_a_doubt():
    best = best_of(*sweep())

    assert (best.label, best.tied) == ("quick", ())
    assert best.ruled_out == {
        "nan": "its outputs are broken",
        "doubted": "its figures are in doubt",
    }


@pytest.mark.parametrize(
    ("base", "first", "second", "label", "tied"),
    [
        ({}, {"speedup": 0.5}, {"speedup": 0.8}, "base", ()),
        ({}, {"speedup": 1.05, "spread": 0.3}, {"speedup": 0.5}, "base", ("a",)),
        ({}, {"speedup": 3, "spread": 9}, {"speedup": 2}, "b", ("a",)),
        ({}, {"speedup": 2, "spread": 0.1}, {"speedup": 2.02}, "b", ("a",)),
        ({}, {"speedup": 2, "answer": NAN}, {"speedup": 3, "answer": -ANSWER}, "base", ()),
        ({"answer": NAN}, {"speedup": 2, "answer": NAN}, {"speedup": 3, "answer": NAN}, None, ()),
        ({"notes": (DOUBT,)}, {"speedup": 2}, {"speedup": 3}, None, ()),
        ({"rounds": 3}, {"speedup": 2, "rounds": 3}, {"speedup": 3, "rounds": 3}, None, ()),
        ({"experiment": "1"}, {"speedup": 2, "experiment": "2"}, {"experiment": "3"}, None, ()),
        ({}, {"speedup": 2, "settings": {"dim.N": "1"}}, {"settings": {"dim.N": "2"}}, None, ()),
    ],
)
def test_no_more_is_claimed_than_was_shown(base, first, second, label, tied):
    best = best_of(variant("base", **base), variant("a", **first), variant("b", **second))

    assert (best.label, best.tied) == (label, tied)


def test_a_variant_that_fails_a_gate_is_not_the_best():
    variants = variant("base"), variant("rough", 3, answer=ANSWER * 1.15), variant("exact", 2)

    free, held = best_of(*variants), best_of(*variants, min={"sqnr": 40})

    assert (free.label, held.label) == ("rough", "exact")
    assert "outputs differ" in free.message


def test_two_variants_have_a_verdict_and_no_best():
    assert best_of(variant("base"), variant("new", 2)) is None
