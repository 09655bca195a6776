"""Measures models."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeprof import interrupts
from edgeprof.analysis.limits import inapplicable
from edgeprof.api.loading import AnyPath, as_path
from edgeprof.api.results import (
    Results,
    analyse,
    held_in_memory,
    results_folder,
    save_results,
)
from edgeprof.errors import DeviceError, EdgeprofError, InputError
from edgeprof.flags import FlagGroup, taking_flags
from edgeprof.folders import temporary_folder
from edgeprof.measure.checkpoint import Checkpoint
from edgeprof.measure.collectors.base import collector_kinds
from edgeprof.measure.experiment import label_suffix, run_on_targets
from edgeprof.measure.variants import make_variants, runtime_kinds
from edgeprof.options import Preparing, RunOptions
from edgeprof.runtimes.base import Variant
from edgeprof.workloads.given import save_input, save_sample
from edgeprof.workloads.inputs import UnknownSizesError
from edgeprof.writing import write_error


def run_flag_groups() -> list[type[FlagGroup]]:
    """The groups that runtimes and collectors add to `RunOptions`."""
    groups = [group for kind in runtime_kinds() for group in kind.flags]
    groups += [group for kind in collector_kinds(RunOptions) for group in kind.flags]
    return list(dict.fromkeys(groups))


@taking_flags(RunOptions, *run_flag_groups())
def run(*models: AnyPath, **flags: Any) -> Results:
    """Measure each combination of the models and the `vary` values, against the first.

    The keywords are the flags of `edgeprof run`, in the same units, and None leaves a flag's
    default. `inputs` may also be an array, arrays by name, or a list of samples: paths, arrays,
    arrays by name or pictures from Pillow. Nothing is saved without `output`.
    """
    with temporary_folder() as saved_inputs:
        if flags.get("inputs") is not None:
            flags["inputs"] = input_files(flags["inputs"], saved_inputs)
        options = RunOptions.with_groups(run_flag_groups(), flags)
        paths = [as_path(model, "a model") for model in models]
        variants = make_variants(paths, options.settings, options.varied)
        with results_folder(options.output) if options.output else nullcontext() as folder:
            return measure(variants, options, folder)


def input_files(inputs: Any, folder: Path) -> list[Path]:
    if isinstance(inputs, np.ndarray):
        return [save_input(folder / "inputs", inputs)]
    if isinstance(inputs, Mapping):
        files = []
        for position, (name, values) in enumerate(inputs.items()):
            if not isinstance(values, str | os.PathLike):
                values = save_input(folder / str(position), values)
            files.append(Path(f"{name}={os.fspath(values)}"))
        return files
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    files, are_all_saved = [], True
    for position, sample in enumerate(listed):
        if (
            isinstance(sample, Mapping)
            or hasattr(sample, "__array__")
            or hasattr(sample, "getexif")
        ):
            files.append(save_sample(folder / f"inputs[{position}]", sample))
        else:
            files.append(as_path(sample, "an input"))
            are_all_saved = False
    return [folder] if files and are_all_saved else files


def check_flags(options: RunOptions, variants: int) -> None:
    """Refuses those that can have no effect with that many variants."""
    compares = variants * len(options.on) > 1
    if refusal := inapplicable(options.bounds, compares=compares, generates=True):
        raise refusal
    preparing = {declared.name for _, declared in Preparing.flags()}
    for declared, _ in () if options.inputs else options.changed():
        if declared.name in preparing:
            hint = "add --input with a folder of samples, or leave it out"
            raise InputError(f"{declared.name} is for real inputs", hint=hint)
    if options.slower_percent is not None and variants < 2:
        raise InputError(
            "--fail-slower needs something to compare with",
            hint="name the old and the new model together, or use --vary",
        )
    if options.slower_percent is not None and options.sustain_s:
        raise InputError(
            "--sustain makes one round, and --fail-slower needs five", hint="leave one out"
        )


@interrupts.handled()
def measure(variants: Sequence[Variant], options: RunOptions, folder: Path | None) -> Results:
    """Runs the experiment, and saves its results in `folder`. Raises only with nothing to keep."""
    check_flags(options, len(variants))
    try:
        with temporary_folder() as work:
            checkpoints = [
                Checkpoint(folder, number, label_suffix(spec, options))
                for number, spec in enumerate(options.on)
            ]
            outcomes = run_on_targets(variants, options, work, checkpoints)
            captures = [capture for outcome in outcomes for capture in outcome.captures]
            errors = tuple(error for outcome in outcomes for error in outcome.errors)
            if not captures:
                raise _all_of(errors) if errors else KeyboardInterrupt
            interrupts.hold()
            if folder is None:
                results = analyse(list(map(held_in_memory, captures)), gates=options)
            else:
                results = save_results(captures, folder, options)
            for checkpoint in checkpoints if results.paths else ():
                checkpoint.discard()
    except OSError as error:
        raise write_error(error.filename, error) from None
    interrupted = any(outcome.interrupted for outcome in outcomes)
    return replace(results, errors=(*errors, *results.errors), interrupted=interrupted)


def _all_of(errors: Sequence[EdgeprofError]) -> EdgeprofError:
    if len(set(map(str, errors))) == 1 or all(isinstance(e, UnknownSizesError) for e in errors):
        return errors[0]
    kind = DeviceError if any(isinstance(each, DeviceError) for each in errors) else InputError
    return kind("\n".join(dict.fromkeys(map(str, errors))))
