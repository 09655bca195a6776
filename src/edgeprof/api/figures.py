"""The main figures of stored captures, without analysing each of them again.

Analysing a capture takes about a tenth of a second, and a history has thousands. So `run` keeps
the figures in each capture, with a key for the data and for the code that computed them. Where
the key does not fit, they are computed again and kept in the cache.
Reading never changes a capture.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from edgeprof import progress
from edgeprof.analysis.figures import Figures, figures_of
from edgeprof.analysis.pair import Summarized
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.api.finding import Finds, Found, runs_of
from edgeprof.capture import eprof
from edgeprof.errors import InputError
from edgeprof.folders import cache_folder
from edgeprof.version import VERSION
from edgeprof.writing import replacing

_LARGEST_COPIED_BYTES = 64 * 2**20  # Adding to a capture takes as much room again.


class _Kept(msgspec.Struct):
    key: str  # Of this capture.
    run_key: str  # Of all in its experiment, on which its comparison depends.
    figures: Figures


_decode = msgspec.json.Decoder(_Kept).decode


@cache
def _code_digest() -> str:
    """A release's number is not enough, since installs from git share one."""
    digest = hashlib.sha256(VERSION.encode())
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _key(covers: Sequence[eprof.Cover], warmup: int | None = None) -> str:
    parts = (_code_digest(), warmup, sorted(cover.digest for cover in covers))
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]


def keep_figures(
    paths: Sequence[Path], analysed: Sequence[Summarized], comparisons: Sequence[Comparison]
) -> None:
    """In the captures that a run has just saved. A failure costs only time, later."""
    with suppress(InputError, OSError):
        covers = [eprof.cover(path) for path in paths]
        for path, cover, figures in zip(
            paths, covers, figures_of(analysed, comparisons), strict=True
        ):
            experiment = cover.manifest.experiment
            run = [each for each in covers if experiment and each.manifest.experiment == experiment]
            if cover.figures is None and path.stat().st_size <= _LARGEST_COPIED_BYTES:
                kept = _Kept(_key([cover]), _key(run or [cover]), figures)
                eprof.add_figures(path, msgspec.json.encode(kept))


def with_figures(
    finds: Finds, warmup: int | None, *, compared: bool
) -> list[list[tuple[Found, Figures]]]:
    """By run, oldest first. A capture that proves to be damaged moves to the faults."""
    runs = runs_of(finds.found) if compared else [[each] for each in finds.found]
    done = []
    with progress.task("reading the figures", len(runs)) as task:
        for count, run in enumerate(runs):
            task.update(count)
            run = sorted(run, key=lambda each: each.manifest.position)
            try:
                done.append(list(zip(run, _of_run(run, warmup), strict=True)))
            except InputError:
                if run := [each for each in run if _is_whole(each, finds, warmup)]:
                    done.append(list(zip(run, _of_run(run, warmup), strict=True)))
    finds.found = [each for each in finds.found if each.origin not in finds.faults]
    return done


def _is_whole(found: Found, finds: Finds, warmup: int | None) -> bool:
    try:
        _computed([found], warmup)
        capture = found.open()
        len(capture.outputs), len(capture.agreements)  # Only a comparison decodes these.
    except InputError as error:
        finds.faults[found.origin] = error
        return False
    return True


def _of_run(run: Sequence[Found], warmup: int | None) -> list[Figures]:
    covers = [each.source for each in run if isinstance(each.source, eprof.Cover)]
    if len(covers) < len(run):
        return _computed(run, warmup)
    run_key = _key(covers, warmup)
    with suppress(msgspec.DecodeError, ValueError):
        kept = [_decode(cover.figures or b"") for cover in covers]
        if all(each.run_key == run_key for each in kept):
            return [each.figures for each in kept]
        if len(kept) == 1 and kept[0].key == run_key:
            return [msgspec.structs.replace(kept[0].figures, baseline=None, paired=None)]
    file = cache_folder() / "figures" / f"{run_key}.json"
    with suppress(msgspec.DecodeError, ValueError, OSError):
        if len(cached := msgspec.json.decode(file.read_bytes(), type=list[Figures])) == len(run):
            return cached
    figures = _computed(run, warmup)
    with suppress(InputError), replacing(file) as temporary:
        temporary.write_bytes(msgspec.json.encode(figures))
    return figures


def _computed(run: Sequence[Found], warmup: int | None) -> list[Figures]:
    from edgeprof.api.results import analyse

    with progress.reporting_to(progress.Reporter()):
        results = analyse([each.open() for each in run], warmup=warmup)
    return figures_of(results._analysed, results.comparisons)
