"""From models, `--set` and `--vary` to the variants of an experiment."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from edgeprof.capture.labels import numbered, shortest_endings
from edgeprof.discovery import discover
from edgeprof.errors import InputError
from edgeprof.options import RunOptions
from edgeprof.redaction import placeholders, split_values
from edgeprof.runtimes.base import Runtime, Variant
from edgeprof.runtimes.settings import UNSET, as_text

_MOST_VARIANTS = 64
# `tflite:threads` is only for the models with that extension, and `2:threads` for the second one.
_SCOPE = re.compile(r"^(\w+):")
_Value = TypeVar("_Value")


def runtime_kinds() -> list[type[Runtime]]:
    return sorted(discover("edgeprof.runtimes", "RUNTIME"), key=lambda kind: kind.order)


def make_variants(
    models: Sequence[Path], settings: Mapping[str, object], vary: Mapping[str, Iterable[object]]
) -> list[Variant]:
    """Gives each combination of a model and the varied values. The first is the baseline."""
    fixed = {key: _text(key, value) for key, value in settings.items()}
    varied = {key: _texts(key, values) for key, values in vary.items()}
    _check(models, fixed, varied)
    names = _model_names(models)
    combinations = [
        (model, place, dict(zip(own, values, strict=True)))
        for place, model in enumerate(models, 1)
        for own in [_meant_for(model, place, varied)]
        for values in itertools.product(*own.values())
    ]
    if len(combinations) > _MOST_VARIANTS:
        raise InputError(
            f"these models and values make {len(combinations)} variants",
            hint=f"an experiment holds at most {_MOST_VARIANTS}; vary fewer things at once",
        )
    given = {key: [value] for key, value in fixed.items()} | varied
    hidden = {key: placeholders(_bare(key), values) for key, values in given.items()}
    shown = {key: _short(values) | hidden[key] for key, values in given.items()}
    telling = {key: value for key, value in fixed.items() if _scope(key).isdecimal()}
    labels = (
        " ".join(
            ([names[place - 1]] if len(models) > 1 or not varied else [])
            + [f"{_bare(key)}={shown[key][value]}" for key, value in told.items()]
        )
        for model, place, chosen in combinations
        for told in [
            (_meant_for(model, place, telling) if models.count(model) > 1 else {}) | chosen
        ]
    )
    variants = []
    for label, (model, place, chosen) in zip(numbered(list(labels)), combinations, strict=True):
        # The narrower a key's scope, the later it comes, so that it overrides the wider.
        pairs = sorted(
            (_meant_for(model, place, fixed) | chosen).items(),
            key=lambda at: (bool(_scope(at[0])), _scope(at[0]).isdecimal()),
        )
        last = {_bare(key): (key, value) for key, value in pairs}.items()
        own = {bare: value for bare, (_, value) in last if value != UNSET}
        others = tuple(other for other in dict.fromkeys(models) if other != model)
        secret = {bare: hidden[key][value] for bare, (key, value) in last if value in hidden[key]}
        variants.append(Variant(label, model, own, others, secret))
    return variants


def _scope(key: str) -> str:
    return found[1].lower() if (found := _SCOPE.match(key)) else ""


def _bare(key: str) -> str:
    return _SCOPE.sub("", key)


def _is_meant_for(model: Path, place: int, key: str) -> bool:
    return _scope(key) in ("", str(place), model.suffix[1:].lower())


def _meant_for(model: Path, place: int, settings: Mapping[str, _Value]) -> dict[str, _Value]:
    return {key: value for key, value in settings.items() if _is_meant_for(model, place, key)}


def _text(key: str, value: object) -> str:
    key = _bare(key)
    declared = (each for kind in runtime_kinds() for each in kind.settings if each.matches(key))
    return next((setting.from_python for setting in declared), as_text)(value)


def _texts(key: str, values: Iterable[object]) -> list[str]:
    if not isinstance(values, Iterable):
        raise TypeError(f"vary takes a list of values for {key}; for one value, use set")
    if isinstance(values, str):
        return split_values(values)
    return [_text(key, value) for value in values]


def _check(
    models: Sequence[Path], fixed: Mapping[str, str], varied: Mapping[str, Sequence[str]]
) -> None:
    if not models:
        raise InputError("there is no model to run", hint="name one, or try `edgeprof demo`")
    for model in models:
        if not model.exists():
            raise InputError(f"{model} does not exist", hint="check the path")
        if str(model).encode(errors="replace").decode() != str(model):
            raise InputError(f"the name {model} is not valid Unicode", hint="rename the file")
    for key in (*fixed, *varied):
        if not any(_is_meant_for(model, place, key) for place, model in enumerate(models, 1)):
            kind = "position" if _scope(key).isdecimal() else "extension"
            raise InputError(
                f"no model has the {kind} that {key} is for",
                hint=f"write {_bare(key)} by itself to set it for every model",
            )
    for key, values in varied.items():
        if key in fixed:
            raise InputError(f"{key} is both set and varied", hint="keep one of the two")
        if len(values) < 2:
            raise InputError(
                f"--vary {key} needs at least two values",
                hint=f"write --vary {key}=A,B, or use --set for one",
            )


def _model_names(models: Sequence[Path]) -> list[str]:
    """The shortest of stem, file name and folders with stem that tells the models apart."""
    paths = [Path(os.path.abspath(model)) for model in models]
    stems = [
        path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem for path in paths
    ]
    namings = (
        stems,
        [path.name for path in paths],
        shortest_endings(
            [str(path.parent / stem) for path, stem in zip(paths, stems, strict=True)]
        ),
        shortest_endings(list(map(str, paths))),
    )
    return next((names for names in namings if len(set(names)) == len(set(paths))), stems)


def _short(values: Sequence[str]) -> dict[str, str]:
    """Each value as a label has it: of a path, the shortest ending that no other value has."""
    endings = zip(values, shortest_endings(values), strict=True)
    return {value: ending if len(Path(value).parts) > 1 else value for value, ending in endings}


def runtime_for(variant: Variant, options: RunOptions) -> type[Runtime]:
    """The runtime that takes the variant, once it has checked the settings."""
    chosen = next(kind for kind in runtime_kinds() if kind.accepts(variant, options))
    try:
        chosen.check_settings(variant, options)
    except InputError as error:
        suffixes = {model.suffix[1:] for model in variant.other_models} - {variant.model.suffix[1:]}
        if other := min(filter(None, suffixes), default=None):
            error.message = f"{variant.model}: {error.message}"
            error.hint = f"{error.hint}. For the .{other} model alone, write {other}:KEY=VALUE"
        raise
    return chosen


def check_flags_are_used(runtimes: Sequence[Runtime], options: RunOptions) -> None:
    """Refuses a flag that only another kind of model takes, which would have no effect."""
    used = {group for runtime in runtimes for group in runtime.flags}
    for kind in runtime_kinds():
        for group in set(kind.flags) - used:
            for flag, _ in options.of(group).changed():
                raise InputError(f"{flag.name} is only for {kind.description}", hint="leave it out")
