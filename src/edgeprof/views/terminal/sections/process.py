"""The rows of a comparison's headline on peak memory and load time."""

from collections.abc import Iterator

from edgeprof import units
from edgeprof.analysis.compare.process import memory_text, time_text
from edgeprof.analysis.results.comparison import Comparison


def process_rows(comparison: Comparison, *, details: bool = False) -> Iterator[tuple[str, str]]:
    for name, change, figures, words in (
        ("Peak memory", comparison.memory, units.sizes, memory_text),
        ("Load time", comparison.load, units.durations, time_text),
    ):
        if change:
            sides = " → ".join(figures(change.baseline, change.candidate))
            yield name, f"{sides}: {words(change, interval=details)}"
