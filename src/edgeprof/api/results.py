"""The outcome of measuring, and the folder that it is saved in."""

import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path

import msgspec

from edgeprof import interrupts, progress
from edgeprof.analysis.compare.best import with_best
from edgeprof.analysis.compare.comparison import compare_sweep, refusal
from edgeprof.analysis.limits import inapplicable
from edgeprof.analysis.pair import Pair, Summarized
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.judgements import Refusal
from edgeprof.analysis.results.summary import Summary
from edgeprof.analysis.results.tuning import Tuning
from edgeprof.api.analysing import (
    gated,
    gated_summary,
    summarized_with_labels,
)
from edgeprof.api.figures import keep_figures
from edgeprof.capture import Capture, eprof
from edgeprof.capture.model import with_manifest
from edgeprof.capture.sharing import Scrubber
from edgeprof.errors import EdgeprofError, InputError
from edgeprof.folders import claiming
from edgeprof.options import Gates
from edgeprof.readers import unfinished
from edgeprof.views.exports import perfetto
from edgeprof.writing import replacing, write_error, write_text

REPORT, TUNING = "report.html", "tuning.json"
_DEFAULT_PARENT = Path("edgeprof-results")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Results:
    """One capture and summary for each variant, and each later variant against the first."""

    _analysed: tuple[Summarized, ...]
    comparisons: tuple[Comparison, ...]
    paths: tuple[Path, ...] = ()  # The `.eprof` files, where the results were saved.
    report: Path | None = None
    # What ended the measuring early, on some or all targets. The finished rounds are kept.
    errors: tuple[EdgeprofError, ...] = ()
    interrupted: bool = False

    @property
    def captures(self) -> tuple[Capture, ...]:
        return tuple(one.capture for one in self._analysed)

    @property
    def summaries(self) -> tuple[Summary, ...]:
        return tuple(one.summary for one in self._analysed)

    def __repr__(self) -> str:
        return f"<Results of {', '.join(summary.label for summary in self.summaries)}>"

    def _repr_html_(self) -> str:
        from edgeprof.views.html import notebook_frame

        return notebook_frame(self._analysed, self.comparisons)


def page_of(results: Results, tuning: Tuning | None = None) -> str:
    from edgeprof.views.html import render_page

    return render_page(results._analysed, results.comparisons, tuning=tuning)


_NO_GATES = Gates()


def analyse(
    captures: Sequence[Capture], *, warmup: int | None = None, gates: Gates = _NO_GATES
) -> Results:
    analysed = summarized_with_labels(captures, warmup)
    comparisons, refusals = [], {}
    for baseline, *candidates in _comparable_groups(analysed):
        pairs = []
        for one in candidates:
            if refused := refusal(pair := Pair(baseline, one)):
                progress.say(f"{refused.message}; each is shown by itself")
                refusals[one.summary.label] = Refusal(
                    baseline=baseline.summary.label, message=refused.message, hint=refused.hint
                )
            else:
                pairs.append(pair)
        comparisons += compare_sweep(pairs)
    outputs = {each.candidate: each.outputs for each in comparisons}
    generates = any(one.summary.generation for one in analysed)
    error = inapplicable(gates.bounds, compares=bool(comparisons), generates=generates)
    sides = []
    for one in analysed:
        summary = gated_summary(one, gates, outputs.get(one.summary.label))
        summary = msgspec.structs.replace(summary, refusal=refusals.get(summary.label))
        sides.append(replace(one, summary=summary))
    comparisons = with_best([gated(each, gates) for each in comparisons], sides)
    return Results(tuple(sides), tuple(comparisons), errors=(error,) if error else ())


def held_in_memory(capture: Capture) -> Capture:
    """For results that are not saved: their raw files are about to go with the working folder."""
    raw = {
        name: partial(zlib.decompress, zlib.compress(read(), 1))
        for name, read in capture.raw.items()
    }
    return replace(capture, raw=raw)


def _comparable_groups(analysed: Sequence[Summarized]) -> list[list[Summarized]]:
    """Variants that took turns are compared among themselves; failing any, all with the first."""
    experiments: dict[str | None, list[Summarized]] = {}
    for one in analysed:
        experiments.setdefault(one.capture.manifest.experiment, []).append(one)
    shared = [group for key, group in experiments.items() if key and len(group) > 1]
    return [part for group in shared for part in _at_equal_sizes(group)] or [list(analysed)]


def _at_equal_sizes(analysed: list[Summarized]) -> list[list[Summarized]]:
    """Where sizes or inputs were varied along with something else, like meets like.

    A variant without its like meets the baseline, so that none escapes a gate.
    """
    workloads: dict[frozenset[tuple[str, str]], list[Summarized]] = {}
    for one in analysed:
        settings = one.summary.settings.items()
        key = frozenset(each for each in settings if each[0].startswith(("dim.", "input.")))
        workloads.setdefault(key, []).append(one)
    first, *others = workloads.values()
    first += [group[0] for group in others if len(group) == 1]
    return [first, *(group for group in others if len(group) > 1)]


@contextmanager
def results_folder(chosen: Path | None) -> Iterator[Path]:
    """A folder without results, which no other command takes during the block.

    It is claimed before measuring, so that a place that cannot be written costs no time.
    """
    if chosen is None:
        stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
        first, later = _DEFAULT_PARENT / stamp, (f"{stamp}-{n}" for n in itertools.count(2))
    else:
        first, later = chosen, (f"run-{n}" for n in itertools.count(2))
    parent = chosen or _DEFAULT_PARENT
    with interrupts.handled(), ExitStack() as stack:
        try:
            with interrupts.deferred():
                candidates = itertools.chain([first], (parent / name for name in later))
                folder = next(each for each in candidates if _claim(each, stack))
        except OSError as error:
            raise write_error(parent, error) from None
        if chosen not in (None, folder):
            progress.say(f"{chosen} is taken by another run, so these results go to {folder}")
        yield folder


def _claim(folder: Path, stack: ExitStack) -> bool:
    if _holds_results(folder):
        return False
    with ExitStack() as attempt:
        folder.mkdir(parents=True, exist_ok=True)
        attempt.callback(_discard_if_empty, folder)
        try:
            is_claimed = attempt.enter_context(claiming(folder))
        except FileNotFoundError:  # Another command has just given it up, empty.
            return False
        if not is_claimed or _holds_results(folder):  # One may have finished since the first look.
            return False
        stack.push(attempt.pop_all())
        return True


def _holds_results(folder: Path) -> bool:
    suffixes = ("*.eprof", "*.trace.json", "*.stream")
    patterns = (REPORT, TUNING, *suffixes, unfinished.FOLDER.format("*"))
    return any(any(folder.glob(pattern)) for pattern in patterns)


def _discard_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
        if folder.parent == _DEFAULT_PARENT:
            folder.parent.rmdir()


def save_results(captures: Sequence[Capture], folder: Path, gates: Gates = _NO_GATES) -> Results:
    """The captures are written first, so that nothing that fails later can lose them."""
    try:
        paths = save_captures(captures, folder)
    except InputError as error:  # With a full disk, the figures are still worth printing.
        results = analyse(list(map(held_in_memory, captures)), gates=gates)
        return replace(results, errors=(error, *results.errors))
    return report_on_saved(paths, folder, gates)


def save_captures(captures: Sequence[Capture], folder: Path) -> tuple[Path, ...]:
    with progress.task("saving the results"):
        stems = _file_stems(_without_addresses(captures), folder)
        paths = tuple(folder / f"{stem}.eprof" for stem in stems)
        # All appear together, so that a folder with only some never passes for the whole.
        with ExitStack() as renaming:
            for position, (capture, path) in enumerate(zip(captures, paths, strict=True)):
                hidden = renaming.enter_context(replacing(path))
                try:
                    eprof.save(with_manifest(capture, position=position), hidden)
                except InputError as error:
                    error.message = error.message.replace(str(hidden), str(path))
                    raise
    return paths


def report_on_saved(paths: tuple[Path, ...], folder: Path, gates: Gates = _NO_GATES) -> Results:
    """The captures are read back, so that what is shown now is what `show` gives later."""
    with progress.task("writing the report"):
        try:
            results = analyse([eprof.load(path) for path in paths], gates=gates)
        except (InputError, OSError) as cause:
            failure = write_error(None, cause) if isinstance(cause, OSError) else cause
            failure.message += f". The captures are saved in {folder}"
            raise failure from None
        results = replace(results, paths=paths)
        keep_figures(paths, results._analysed, results.comparisons)
        try:
            write_text(folder / REPORT, page_of(results))
            results = replace(results, report=folder / REPORT)
            for capture, path in zip(results.captures, paths, strict=True):
                perfetto.write_trace(capture, path.with_suffix(".trace.json"))
        except InputError as error:
            error.message += f". The captures are saved in {folder}"
            return replace(results, errors=(error, *results.errors))
    return results


def _without_addresses(captures: Sequence[Capture]) -> Iterator[str]:
    """Their labels. A file's name goes wherever the file is shared."""
    scrub = Scrubber(captures)
    for capture in captures:
        start, on, target = capture.manifest.label.rpartition(" on ")
        yield start + on + (scrub(target) if on else target)


def _file_stems(labels: Iterable[str], folder: Path) -> list[str]:
    """Valid on every system, and distinct even where letter case is not."""
    taken = {file.stem.lower() for file in folder.glob("*.eprof")}
    stems = []
    for label in labels:
        base = re.sub(r"[^\w.+=-]+", "_", label).strip("._-")[-60:] or "capture"
        base = f"_{base}" if _WINDOWS_DEVICE.match(base) else base
        options = (base if n == 1 else f"{base}-{n}" for n in itertools.count(1))
        stems.append(next(stem for stem in options if stem.lower() not in taken))
        taken.add(stems[-1].lower())
    return stems
