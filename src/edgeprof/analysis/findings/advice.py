"""What findings share: the command that tests a remedy, and the words for their evidence."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from edgeprof import units
from edgeprof.analysis.commands import run_command
from edgeprof.analysis.results.summary import OperatorCost, Summary
from edgeprof.capture import Capture
from edgeprof.capture.manifest import has_condition
from edgeprof.quoting import file_argument, host_command

# Changed models that the tools of ONNX and ONNX Runtime can make, as commands to paste.


class Recipe(NamedTuple):
    steps: tuple[str, ...]
    command: str  # Compares the model with what the steps made.


def fixed_shapes(capture: Capture) -> Recipe | None:
    if capture.manifest.generating:  # Its shapes change with every token.
        return None
    sizes = capture.manifest.facts.sizes
    # The tool addresses a dimension by its name, and refuses a size of 0.
    if not sizes or 0 in sizes.values() or any(":" in name for name in sizes):
        return None
    fixes = [("--dim_param", name, "--dim_value", str(size)) for name, size in sizes.items()]
    return _recipe(capture, "fixed", [_tool("make_dynamic_shape_fixed", *fix) for fix in fixes])


def optimised(capture: Capture) -> Recipe | None:
    """Past `basic`, fusions suit one provider and architecture; `all` suits only one CPU."""
    manifest = capture.manifest
    on_cpu = manifest.settings.get("provider", "cpu").lower().startswith("cpu")
    here = not manifest.device or manifest.device.target == "local"
    level = "extended" if on_cpu and here else "basic"
    return _recipe(capture, "optimized", [_tool("optimize_onnx_model", "--opt_level", level)])


def external_weights(capture: Capture, *more: str) -> Recipe | None:
    save = "onnx.save(onnx.load(sys.argv[1]), sys.argv[2], save_as_external_data=True)"
    return _recipe(capture, "external", [("-c", f"import onnx, sys; {save}")], *more)


def _tool(name: str, *flags: str) -> tuple[str, ...]:
    return ("-m", f"onnxruntime.tools.{name}", *flags)


def _recipe(
    capture: Capture, suffix: str, passes: Sequence[Sequence[str]], *more: str
) -> Recipe | None:
    """A pass is Python's arguments, before the two files. `more` is for the comparison."""
    model = file_argument((capture.manifest.model and capture.manifest.model.path) or "")
    if not is_runnable(capture) or not model.endswith(".onnx"):
        return None
    # Beside the model, since the optimiser's copy still refers to its external weights.
    made = f"{model.removesuffix('.onnx')}_{suffix}.onnx"
    steps = (["python", *each, made if at else model, made] for at, each in enumerate(passes))
    return Recipe(tuple(map(host_command, steps)), run_command(capture, *more, against=made))


# What findings share: the command that tests a remedy, and the words for their evidence.

_ONNX_RUNTIME_FORMATS = ("onnxruntime", "ort-")
RUNS_FOR_QUICKEST = 3  # With fewer, even the quickest may have been cold or interrupted.


def is_runnable(capture: Capture) -> bool:
    manifest = capture.manifest
    return bool(manifest.command) or manifest.format.startswith(_ONNX_RUNTIME_FORMATS)


def is_litert(capture: Capture) -> bool:
    """Whether advice must be in LiteRT's terms, and not in ONNX Runtime's."""
    model, runtime = capture.manifest.model, capture.manifest.runtime
    return bool(
        (model and model.name.endswith(".tflite")) or (runtime and runtime.name == "LiteRT")
    )


def remedy_command(capture: Capture, *more: str) -> str:
    """The command that tests a changed model: `more` is tried instead where edgeprof can run it."""
    if not is_runnable(capture):
        return "edgeprof compare THIS_PROFILE NEW_PROFILE"
    return run_command(capture, *more, against=None if more else "CHANGED_MODEL")


def tried(flags: Sequence[str]) -> dict[str, str]:
    """The setting that the flags `--vary KEY=NOW,REMEDY` try."""
    key, _, values = flags[-1].partition("=") if flags else ("", "", "")
    return {key: values.rpartition(",")[2]} if key else {}


def was_busy(summary: Summary) -> bool:
    """Whether the model had to wait for the CPU, which then explains any odd time."""
    return has_condition(summary.notes, "busy")


def quickest_cost(operator: OperatorCost) -> float:
    """Its cost in its best run, so that an interruption is not taken for a slow kernel."""
    return (operator.cost if operator.cost_min is None else operator.cost_min) or 0


def code_of(operators: Iterable[OperatorCost]) -> tuple[str | None, int | None]:
    """The file and line of the first operator that has them."""
    places = ((place.file, place.line) for operator in operators for place in operator.locations)
    return next(places, (None, None))


def cost_of(operators: Iterable[OperatorCost]) -> float:
    return sum(operator.cost or 0 for operator in operators)


def ids_of(operators: Iterable[OperatorCost]) -> tuple[int, ...]:
    return tuple(operator.id for operator in operators)


def some_of(operators: Sequence[OperatorCost], most: int = 3) -> str:
    """Such as `32 × Attention (such as /layer.0/attn), Cast /mask, and 5 more`."""
    counts = Counter(operator.type for operator in operators)
    first = {operator.type: operator.layer for operator in reversed(operators)}
    kinds = list(counts)[:most]
    parts = [
        f"{counts[kind]} × {kind or 'operator'} (such as {first[kind]})"
        if counts[kind] > 1
        else first[kind] + (f" ({kind})" if kind and kind not in first[kind] else "")
        for kind in kinds
    ]
    others = len(operators) - sum(counts[kind] for kind in kinds)
    return ", ".join(parts) + (f", and {units.plural(others, 'other')}" if others else "")
