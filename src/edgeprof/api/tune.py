"""Searches for the best version of a model, and confirms it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from edgeprof import interrupts, progress
from edgeprof.analysis.results.tuning import Tuning
from edgeprof.api.loading import AnyPath, as_path
from edgeprof.api.results import REPORT, TUNING, Results, page_of, results_folder, save_results
from edgeprof.api.run import check_flags, input_files, measure, run_flag_groups
from edgeprof.capture.model import with_manifest
from edgeprof.errors import EdgeprofError, InputError
from edgeprof.flags import FlagGroup, taking_flags
from edgeprof.folders import temporary_folder
from edgeprof.measure.bench import Bench
from edgeprof.measure.tune.candidates import Candidate
from edgeprof.measure.tune.conclusion import Proof, conclude
from edgeprof.measure.tune.search import Search
from edgeprof.measure.tune.trials import Trials, first_line
from edgeprof.measure.variants import make_variants
from edgeprof.options import Aim, RunOptions
from edgeprof.quoting import file_argument, host_command
from edgeprof.runtimes.base import Variant
from edgeprof.runtimes.settings import DEPTH, DIM, INPUT, PROMPT, UNSET, WORKLOAD
from edgeprof.targets.connect import open_target
from edgeprof.views.json import json_text
from edgeprof.writing import write_error, write_text

_REFUSED_FLAGS = {
    "--sustain": "it makes one round, and a verdict needs five",
    "--fail-slower": "a winner is never slower; for a limit, use --max",
    "--fail-fallback": "the fastest candidate wins, wherever it runs; gate the winner with `run`",
    "--ignore-outputs": "the answers must stay; to let them change, give a floor with --min",
}
_PART_OF_THE_WORK = (DIM, INPUT, PROMPT, DEPTH, WORKLOAD)


class Tuned(NamedTuple):
    tuning: Tuning
    errors: Sequence[EdgeprofError]  # What ended it early. What was found is kept.
    interrupted: bool


def tune_flag_groups() -> list[type[FlagGroup]]:
    return [Aim, *run_flag_groups()]


@taking_flags(RunOptions, *tune_flag_groups())
def tune(model: AnyPath, **flags: Any) -> Tuning:
    """Find the fastest version of the model that is still right, and confirm it in fresh rounds.

    The keywords are those of `run`, and `goal` stands for `--for`. The winning model and the report
    are saved in `output`, or else in a new folder in `edgeprof-results`.
    """
    with temporary_folder() as saved_inputs:
        if flags.get("inputs") is not None:
            flags["inputs"] = input_files(flags["inputs"], saved_inputs)
        options = RunOptions.with_groups(tune_flag_groups(), flags)
        return tune_model(as_path(model, "a model"), options).tuning


@interrupts.handled()
def tune_model(model: Path, options: RunOptions) -> Tuned:
    """Raises only with nothing to keep."""
    varied = make_variants([model], options.settings, options.varied)
    _check(options)
    options = replace(options, tags=options.tags | {"tune": options.of(Aim).goal})
    try:
        with results_folder(options.output) as folder, temporary_folder() as work:
            _check_apart(model, folder)
            search, ended_by = _search(varied, options, work)
            favourite = search.trials.best_so_far
            if favourite.edits and search.rewriter:
                try:
                    with interrupts.deferred():
                        favourite.model = search.rewriter.keep(favourite.model, folder)
                except KeyboardInterrupt as interruption:
                    ended_by = interruption
            return _confirmed(search, favourite, options, folder, ended_by)
    except OSError as error:
        raise write_error(error.filename, error) from None


def _check(options: RunOptions) -> None:
    check_flags(options, 2)
    for declared, _ in options.changed():
        if cause := _REFUSED_FLAGS.get(declared.name):
            raise InputError(f"tune takes no {declared.name}: {cause}", hint="leave it out")
    if len(options.on) > 1:
        hint = "the best choice differs between devices, so tune for each by itself"
        raise InputError("tune takes one --on", hint=hint)
    for key in options.varied:
        if any(each.matches(key.rpartition(":")[2]) for each in _PART_OF_THE_WORK):
            raise InputError(
                f"--vary {key} would change the work, so the least work would win",
                hint=f"give your app's value with --set {key}=VALUE",
            )
    for bound in () if options.inputs else options.bounds:
        if bound.kind.of == "comparison":
            raise InputError(
                f"{bound} needs real inputs, since generated ones cannot show accuracy",
                hint="add --input with a folder of at least eight samples",
            )


def _check_apart(model: Path, results: Path) -> None:
    if results.resolve().is_relative_to(model.resolve()):
        raise InputError(
            f"the results would go inside the model's folder, {model}, which a tuned copy would "
            "leave with two models",
            hint="give -o a folder outside it",
        )


def _search(
    varied: Sequence[Variant], options: RunOptions, work: Path
) -> tuple[Search, BaseException | None]:
    """Also gives what ended it early."""
    first, target = varied[0], open_target(options.on[0], root=options.root)
    quiet = replace(options, telemetry=False, functions=False, layer_error=False)
    bench = Bench([first], quiet, target, work / "bench")
    with progress.only_task("tuning", 1.0) as bar:
        trials = Trials(bench, varied, options.of(Aim).goal, bar)
        search = Search(trials, work / "models")
        try:
            with bench.opened(), bench.collecting():
                search.run()
        except (KeyboardInterrupt, EdgeprofError) as error:
            interrupts.hold()
            if not any(each.reference and each.readings for each in trials.candidates):
                raise
            return search, error
    return search, None


def _confirmed(
    search: Search,
    favourite: Candidate,
    options: RunOptions,
    folder: Path,
    ended_by: BaseException | None,
) -> Tuned:
    trials, results = search.trials, None
    sides = [trials.run_settings(each) for each in (trials.start, favourite)]
    models = [each.model for each in dict.fromkeys((trials.start, favourite))]
    settings, shown = _as_one_run(*sides), _as_one_run(*map(trials.shown, sides))
    options = replace(options, settings=settings, varied={}, left_out=search.left_out)
    spare_s = trials.started_s + search.budget_s - time.monotonic() - search.check_s
    if not ended_by and (spare_s > 0 or not options.budget_s):
        progress.say(f"confirming {favourite.label} in fresh rounds")
        budget_s = options.budget_s and min(spare_s, search.confirming_s * len(models) / 2)
        try:
            variants = make_variants(models, settings, {})
            results = measure(variants, _for_proof(options, len(models), budget_s), folder)
        except (KeyboardInterrupt, EdgeprofError) as error:
            ended_by = error
    interrupts.hold()
    errors = [ended_by] if isinstance(ended_by, EdgeprofError) else []
    errors += results.errors if results else ()
    interrupted = isinstance(ended_by, KeyboardInterrupt) or bool(results and results.interrupted)
    obstacle = "It was stopped early." if interrupted else None
    if errors and not interrupted:
        obstacle = f"An error ended it early: {first_line(errors[0])}."
    proof = Proof(obstacle=obstacle)
    if results:
        proof = Proof(results.summaries, next(iter(results.comparisons), None), obstacle)
    else:
        assert search.first_round
        first = with_manifest(search.first_round.capture, tags=options.tags)
        results = save_results([first], folder)
    tuning = conclude(search, favourite, proof)
    is_kept = bool(tuning.winner or tuning.nearest)
    if not is_kept and favourite.edits and search.rewriter:
        search.rewriter.discard(favourite.model)
    tuning = msgspec.structs.replace(
        tuning,
        command=_command(models, shown, options) if is_kept and len(models) > 1 else None,
        elapsed_s=round(time.monotonic() - trials.started_s, 1),
        captures=tuple(map(str, results.paths)),
        report=str(folder / REPORT),
    )
    return Tuned(_saved(tuning, results, folder, errors), errors, interrupted)


def _as_one_run(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    """The `--set` of an `edgeprof run` that gives two models those settings."""
    own = {key: second.get(key, UNSET) for key in first | second}
    changed = {f"2:{key}": value for key, value in own.items() if value != first.get(key)}
    return first | changed


def _for_proof(options: RunOptions, variants: int, budget_s: float | None) -> RunOptions:
    """By itself, the start has nothing to agree with."""
    most, least = (
        tuple(bound for bound in bounds if variants > 1 or bound.kind.of != "comparison")
        for bounds in (options.most, options.least)
    )
    return replace(options, most=most, least=least, budget_s=budget_s)


def _command(models: Sequence[Path], settings: dict[str, str], options: RunOptions) -> str:
    flags = [] if options.on == ("local",) else ["--on", *options.on]
    flags += (part for key, text in settings.items() for part in ("--set", f"{key}={text}"))
    flags += options.repeated_arguments()
    flags += (part for b in options.bounds for part in (f"--{b.side}", f"{b.name}={b.text}"))
    return host_command(["edgeprof", "run", *(file_argument(str(m)) for m in models), *flags])


def _saved(tuning: Tuning, results: Results, folder: Path, errors: list[EdgeprofError]) -> Tuning:
    """With a full disk, the result is still worth printing."""
    try:
        write_text(folder / TUNING, json_text(tuning))
        write_text(folder / REPORT, page_of(results, tuning))
    except InputError as error:
        errors.append(error)
        remarks = (*tuning.remarks, f"It was not saved: {first_line(error)}.")
        return msgspec.structs.replace(tuning, report=None, remarks=remarks)
    return tuning
