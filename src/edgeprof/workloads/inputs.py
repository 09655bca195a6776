"""Puts together the sets of inputs that a model is run on."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec import structs

from edgeprof.capture import Note
from edgeprof.capture.manifest import Fed, GivenSet, Inputs
from edgeprof.errors import InputError
from edgeprof.families import folded_names, folded_shapes
from edgeprof.graphs.onnx.assumptions import EXAMPLE_SIZE, Sizes, choose_sizes
from edgeprof.graphs.onnx.axes import Role, paired_inputs
from edgeprof.graphs.onnx.dimensions import Shape, length_name, whole
from edgeprof.graphs.onnx.outline import Outline
from edgeprof.graphs.onnx.side_files import Stated
from edgeprof.options import Preparing
from edgeprof.quoting import host_command
from edgeprof.workloads.generated import Context, Made, generate
from edgeprof.workloads.given import Given, as_taken, converted, written
from edgeprof.workloads.layouts import Layouts, fits, with_batch
from edgeprof.workloads.media import Prepared, Taker
from edgeprof.workloads.samples import Samples
from edgeprof.workloads.tensors import (
    FLOAT,
    NUMPY_TYPES,
    STRING,
    Array,
    InputSpec,
    Value,
    element_type,
    shape_text,
    tensors_of,
    value_text,
)

_MOST_ELEMENTS = 2**31
_MOST_STRINGS_OR_TENSORS = 2**20
_MOST_VARIATIONS = 3
_TIMED_SAMPLES = 4
_FEWEST_STEPS = 16
_MOST_VARIED_ELEMENTS = 2**23  # Counted in elements, so that every float width varies alike.
_SIZED_BY_VALUES = {"Range": (0, 1), "ConstantOfShape": (0,), "Expand": (1,), "Tile": (1,)}


class UnknownSizesError(InputError):
    """Its hint is `command` with the flags that set the sizes."""

    def __init__(self, model: str, names: Sequence[str], command: Sequence[str]) -> None:
        self._model, self._names = model, names
        flags = [part for name in names for part in ("--set", f"dim.{name}={EXAMPLE_SIZE}")]
        super().__init__(
            f"nothing tells what size {' and '.join(map(repr, names))} should have in {model}, "
            "and the work depends on it",
            hint=f"put your app's size in place of {EXAMPLE_SIZE}: "
            + host_command([*command, *flags]),
        )

    def after(self, command: Sequence[str]) -> "UnknownSizesError":
        """The same, for a caller that knows the whole command."""
        return UnknownSizesError(self._model, self._names, command)


@dataclass(frozen=True)
class InputRequest:
    """What the user said of one model's inputs."""

    model: Path
    files: Sequence[Path] = ()  # From `--input`.
    dims: Mapping[str, int] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)  # From `input.NAME`, as typed.
    seed: int = 0
    others: Sequence[Outline | None] = ()  # The models it is compared with; None if not readable.
    command: Sequence[str] = ()  # What the user ran, for a hint that adds to it.
    preparing: Preparing = field(default_factory=Preparing)
    left_out: int = 0  # How many of the samples, drawn by `seed`.


@dataclass(frozen=True)
class InputSet:
    tensors: dict[str, Value]  # In the model's order and types.
    sha256: str  # Of the values, whatever the inputs are called and however wide their floats.
    notes: tuple[Note, ...]
    dimensions: dict[str, int]  # The sizes that the model's free ones have here.
    # Other values for some inputs, in the same shapes. Runs go through `tensors` and these in turn.
    variations: tuple[dict[str, Value], ...] = ()
    suffix: str = ""  # Sets of one shape may still differ in cost, as a loop count does.
    facts: Inputs = field(default_factory=Inputs)
    copies: int = 1  # Of one sample, that fill its batch.
    length: int | None = None  # Of a text's tokens, without their padding.
    sound_s: float | None = None  # Likewise, of a clip.
    samples: Samples | None = None  # All that the user gave, of which it holds a few.
    files: tuple[str, ...] = ()  # The names of those few.

    @property
    def shapes(self) -> str:
        return self.bare_shapes + self.suffix

    @property
    def bare_shapes(self) -> str:
        return ", ".join(folded_shapes((n, value_text(t)) for n, t in self.tensors.items()))

    @property
    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the inputs that are not sequences."""
        return {name: t.shape for name, t in self.tensors.items() if not isinstance(t, list)}


def make_input_sets(
    specs: Sequence[InputSpec], request: InputRequest, model: Outline | None = None
) -> list[InputSet]:
    """Gives those to time. What the files and the `input.` settings leave open is generated."""
    samples = read_samples(specs, request, model)
    if samples is None:
        return [_Maker(specs, model, request).make({})]
    sets = samples.first(len(samples) if samples.are_few_arrays else _TIMED_SAMPLES)
    notes = tuple(samples.notes(len(sets)))
    sets = sets if samples.are_few_arrays else _taken_in_turn(sets)
    alike = Counter(inputs.shapes for inputs in sets)
    return [
        replace(
            inputs,
            suffix=f" (set {number})" if alike[inputs.shapes] > 1 else "",
            notes=(*inputs.notes, *notes),
            samples=samples,
        )
        for number, inputs in enumerate(sets, 1)
    ]


def read_samples(
    specs: Sequence[InputSpec], request: InputRequest, model: Outline | None = None
) -> Samples | None:
    """None without `--input`."""
    if not request.files:
        return None
    maker = _Maker(specs, model, request)
    samples = Samples(request.files, maker.taker, maker.make_sample)
    samples.leave_out(request.left_out, request.seed)
    return samples


def _taken_in_turn(sets: Sequence[InputSet]) -> list[InputSet]:
    """Samples of one shape become one set, whose runs go through them."""
    by_shape: dict[str, list[InputSet]] = {}
    for inputs in sets:
        by_shape.setdefault(inputs.shapes, []).append(inputs)
    return [
        replace(
            first,
            sha256=hashlib.sha256(" ".join(s.sha256 for s in (first, *more)).encode()).hexdigest(),
            variations=tuple({name: s.tensors[name] for name in s.facts.given} for s in more),
            files=tuple(name for s in (first, *more) for name in s.files),
        )
        if more
        else first
        for first, *more in by_shape.values()
    ]


def _refuse_unfeedable(specs: Sequence[InputSpec], request: InputRequest) -> None:
    for spec in specs:
        if element_type(spec.type) is None:
            raise InputError(
                f"edgeprof cannot feed the input {spec.name!r} of {request.model}: it is a map, "
                "or holds complex numbers or numbers of under 16 bits that are not bytes",
                hint="profile the model in your own program, and open that with `edgeprof show`",
            )


def inputs_facts(input_sets: Sequence[InputSet]) -> Inputs | None:
    """Joins what the sets tell of where their values came from, for the manifest."""
    facts = [inputs.facts for inputs in input_sets]
    joined = {
        kind: tuple(dict.fromkeys(name for each in facts for name in getattr(each, kind)))
        for kind in ("generated", "guessed", "filled", "given")
    }
    given = tuple(GivenSet(each.shapes, each.files) for each in input_sets if each.files)
    sets = given if len(given) > 1 else ()
    return structs.replace(facts[0], **joined, sets=sets) if facts else None


class _Maker:
    """Completes the sets of one variant."""

    def __init__(
        self, specs: Sequence[InputSpec], model: Outline | None, request: InputRequest
    ) -> None:
        _refuse_unfeedable(specs, request)
        ports = tuple(spec.port for spec in specs)
        self._specs = {spec.name: spec for spec in specs}
        self._model = model = model or Outline(request.model.name, ports, path=request.model)
        self._request = request
        self._others = [other for other in request.others if other]
        self._layouts = Layouts(model, self._others)
        self.taker = Taker(specs, model, self._others, request.dims, request.preparing)
        self._last_sizes: tuple[dict[str, int], Sizes] | None = None  # Most samples have the same.
        for noun, given, known in (
            ("free dimension", request.dims, model.names),
            ("input", request.values, list(self._specs)),
        ):
            for name in () if request.others else sorted(given.keys() - set(known)):
                raise InputError(
                    f"{request.model.name} has no {noun} named {name!r}",
                    hint=f"it has: {', '.join(folded_names(known)) or 'none'}",
                )

    @cached_property
    def _setting_names(self) -> dict[str, str]:
        """For each input that is set, the name that it is set by: its own, or another model's."""
        names = {name: name for name in self._specs if name in self._request.values}
        for other in self._others:
            for port, twin in paired_inputs(self._model.ports, other.ports):
                if twin.name in self._request.values:
                    names.setdefault(port.name, twin.name)
        return names

    def make_sample(self, from_files: Mapping[str, Given], prepared: Prepared) -> InputSet:
        made = self.make(from_files, is_text=prepared.length is not None)
        return replace(
            made, copies=prepared.copies, length=prepared.length, sound_s=prepared.sound_s
        )

    def make(self, from_files: Mapping[str, Given], *, is_text: bool = False) -> InputSet:
        specs = self._specs
        typed = {
            name: written(specs[name], self._request.values[key], f"input.{key}")
            for name, key in self._setting_names.items()
        }
        fills = {n: g for n, g in typed.items() if not g.values.ndim and specs[n].shape is not None}
        given = {
            n: with_batch(specs[n], self._layouts.in_own(specs[n], as_taken(specs[n], g)))
            for n, g in {**from_files, **typed}.items()
            if n not in fills
        }
        sizes = self._sizes(given, is_text)
        self._refuse_unknown(sizes)
        context = self._context(sizes, given)
        for name, (value, origin) in fills.items():
            filled = np.full(context.shapes[name], value)
            count = sizes.numbers.get(length_name(name), 0)
            given[name] = Given([filled] * count if specs[name].is_sequence else filled, origin)
        made = self._generate([name for name in specs if name not in given], context, draw=0)
        for name, each in made.items():
            if not any(tensor.size for tensor in tensors_of(each.values)):  # An empty cache.
                made[name] = each._replace(how="filled")
        given |= {name: Given(each.values, "generated") for name, each in made.items()}
        tensors = {name: converted(spec, *given[name]) for name, spec in specs.items()}
        unused = self._unused_settings(sizes)
        facts = Inputs(
            generated=tuple(name for name, each in made.items() if each.how != "filled"),
            guessed=tuple(name for name, each in made.items() if each.how == "guessed"),
            filled=tuple(name for name, each in made.items() if each.how == "filled"),
            given=tuple(name for name in from_files if name not in typed),
            assumed_sizes=sizes.assumed,
            fed=tuple(_fed(spec, context.shapes[name]) for name, spec in specs.items()),
            unused_settings=unused,
        )
        return InputSet(
            tensors,
            _digest([self._layouts.in_common(name, given[name].values) for name in specs]),
            (*self._unused_notes(unused), *sizes.notes(), *_guess_notes(made)),
            {
                name: size
                for fed in facts.fed
                for name, size in zip(fed.dimensions, fed.shape, strict=True)
                if name
            },
            tuple(self._variations(made, context)),
            facts=facts,
        )

    def _sizes(self, given: Mapping[str, Given], is_text: bool) -> Sizes:
        """Those of the free dimensions: from given tensors, the settings and the other models."""
        taken: dict[str, int] = {}
        for name, spec in self._specs.items():
            if name in given:
                tensors, origin = tensors_of(given[name].values), given[name].origin
                for tensor in reversed(tensors):
                    taken |= _sizes_in(spec, tensor.shape, origin, self._request.dims)
                if spec.is_sequence:
                    taken[length_name(name)] = len(tensors)
        if is_text:  # Nothing comes before it.
            taken |= {name: 0 for name, role in self._model.roles.items() if role is Role.PAST}
        if not self._last_sizes or self._last_sizes[0] != taken:
            chosen = {**self._request.dims, **taken}
            self._last_sizes = taken, choose_sizes(self._model, chosen, self._others)
        return self._last_sizes[1]

    def _refuse_unknown(self, sizes: Sizes) -> None:
        """Those of the other models are asked for too, so that one command does."""
        if not (missing := sizes.missing):
            return
        models = [self._model, *self._others]
        for other in self._others:
            chosen = {**self._request.dims, **sizes.numbers, **dict.fromkeys(missing, 2)}
            missing += choose_sizes(other, chosen, [m for m in models if m is not other]).missing
        raise UnknownSizesError(self._request.model.name, missing, self._request.command)

    @cached_property
    def _stated(self) -> list[Stated]:
        """A quantised copy often comes without the files of the model that it was made from."""
        return [model.stated() for model in (self._model, *self._others)]

    def _context(self, sizes: Sizes, given: Mapping[str, Given]) -> Context:
        shapes = {
            name: tensors_of(given[name].values)[0].shape if name in given else _shape(spec, sizes)
            for name, spec in self._specs.items()
        }
        stated = self._stated
        values = {name: each for files in stated[::-1] for name, each in files.values.items()}
        rates = (files.sample_rate_hz for files in stated if files.sample_rate_hz)
        return Context(shapes, sizes, values, next(rates, None))

    def _generate(self, names: Sequence[str], context: Context, draw: int) -> dict[str, Made]:
        made = {}
        repeats: Counter[tuple[int, ...]] = Counter()
        for name in sorted(names):
            spec = _as_drawn(self._specs[name])
            order = self._layouts.axis_orders.get(name)
            shape = (
                tuple(context.shapes[name][axis] for axis in order or ()) or context.shapes[name]
            )
            # Seeded by shape, so that a copy of the model with renamed inputs gets the same values.
            repeats[shape] += 1
            seeds = np.random.SeedSequence([self._request.seed, repeats[shape], *shape])
            random = np.random.default_rng(seeds.spawn(draw)[-1] if draw else seeds)
            drawn = replace(context, shapes={**context.shapes, name: shape})
            made[name] = generate(spec, drawn, random)
            if order:
                made[name] = made[name]._replace(
                    values=made[name].values.transpose(np.argsort(order))
                )
            if spec.is_sequence:
                count = context.sizes.numbers[length_name(name)]
                more = (generate(spec, context, random).values for _ in range(count - 1))
                made[name] = made[name]._replace(values=[made[name].values, *more])
        return made

    def _variations(self, made: Mapping[str, Made], context: Context) -> Iterator[dict[str, Value]]:
        """Other draws of what is random, the smallest inputs first while there is room."""
        counts = {n: sum(t.size for t in tensors_of(m.values)) for n, m in made.items()}
        names, total = [], 0
        for name in sorted((n for n in made if made[n].how == "drawn"), key=counts.__getitem__):
            if counts[name] and total + counts[name] <= _MOST_VARIED_ELEMENTS:
                names.append(name)
                total += counts[name]
        # Other phonemes would be speech of another length, so they are only rotated.
        models = (self._model, *self._others)
        is_speech = any(map(_is_sized_by_values, models))
        tokens = [n for n in names if self._specs[n].table_rows and counts[n] > _MOST_VARIATIONS]
        for draw in range(1, 1 + min(_MOST_VARIATIONS, total and _MOST_VARIED_ELEMENTS // total)):
            if is_speech and tokens:
                values = {name: np.roll(made[name].values, draw) for name in tokens}
            else:
                values = {n: m.values for n, m in self._generate(names, context, draw).items()}
            yield {name: converted(self._specs[name], values[name], "generated") for name in values}

    def _unused_settings(self, sizes: Sizes) -> tuple[str, ...]:
        """A copy of the other model with that dimension fixed, as findings ask for, uses it."""
        dims = self._request.dims.keys() - {*self._model.names, *sizes.shared}
        if len(self._others) < len(self._request.others):
            fixed = {size for port in self._model.ports for size in port.shape or ()}
            dims = {name for name in dims if self._request.dims[name] not in fixed}
        inputs = self._request.values.keys() - set(self._setting_names.values())
        return (*(f"dim.{n}" for n in sorted(dims)), *(f"input.{n}" for n in sorted(inputs)))

    def _unused_notes(self, keys: Sequence[str]) -> Iterator[Note]:
        for key in keys:
            prefix, _, name = key.partition(".")
            noun = "free dimension" if prefix == "dim" else "input"
            message = f"{self._request.model.name} has no {noun} named {name!r}"
            yield Note("setting-unused", f"{message}, so {key} does nothing.", headline=True)


def _as_drawn(spec: InputSpec) -> InputSpec:
    """A quantised input gets the values of a float one, where it can tell enough of them apart."""
    if spec.quantisation is None or spec.table_rows:
        return spec
    limits = np.iinfo(NUMPY_TYPES[spec.type])
    low, high = spec.quantisation.steps(np.array([0.0, 1.0]))
    is_fine = limits.min <= low and low + _FEWEST_STEPS <= high <= limits.max + 1
    return replace(spec, type=FLOAT) if is_fine else spec


def _sizes_in(
    spec: InputSpec, shape: tuple[int, ...], origin: str, chosen: Mapping[str, int]
) -> dict[str, int]:
    if spec.shape is None:
        return {}
    wanted: Shape = tuple(chosen.get(s, s) if isinstance(s, str) else s for s in spec.shape)
    if not fits(wanted, shape):
        raise InputError(
            f"{origin} has the shape {shape_text(shape)}, but the input {spec.name!r} takes "
            f"{shape_text(wanted)}",
            hint="give it that shape; a name stands for any size",
        )
    return {name: size for name, size in zip(wanted, shape, strict=True) if isinstance(name, str)}


def _shape(spec: InputSpec, sizes: Sizes) -> tuple[int, ...]:
    shape = None if spec.shape is None else whole(sizes.resolve(spec.shape))
    if shape is None:
        raise InputError(
            f"the model does not say what shape its input {spec.name!r} has",
            hint=f"give it with --input FILE.{'npz' if spec.is_sequence else 'npy'}",
        )
    count = sizes.numbers[length_name(spec.name)] if spec.is_sequence else 1
    if not count:
        hint = f"set dim.{length_name(spec.name)} to 1 or more"
        raise InputError(f"the sequence {spec.name!r} cannot be empty", hint=hint)
    most = _MOST_STRINGS_OR_TENSORS if spec.type == STRING else _MOST_ELEMENTS
    if count * math.prod(shape) > most or count > _MOST_STRINGS_OR_TENSORS:
        size = shape_text((count, *shape) if spec.is_sequence else shape)
        raise InputError(
            f"the input {spec.name!r} would be {size}, too large to generate",
            hint="set smaller sizes with --set dim.NAME=SIZE",
        )
    return shape


def _fed(spec: InputSpec, shape: tuple[int, ...]) -> Fed:
    declared = shape if spec.shape is None else spec.shape
    names = tuple(size if isinstance(size, str) else None for size in declared)
    return Fed(name=spec.name, type=spec.type, shape=shape, dimensions=names)


def _digest(inputs: Sequence[Value]) -> str:
    """Inputs of one shape could be mistaken for each other, so their order counts."""

    def one(values: Array) -> bytes:
        if values.dtype.kind == "O":
            content = json.dumps(values.ravel().tolist()).encode()
        else:
            content = values.astype(np.float32 if values.dtype.kind == "f" else np.int64).tobytes()
        return hashlib.sha256(str(values.shape).encode() + content).digest()

    tensors = sorted((t for values in inputs for t in tensors_of(values)), key=lambda t: t.shape)
    return hashlib.sha256(b"".join(map(one, tensors))).hexdigest()


def _guess_notes(made: Mapping[str, Made]) -> Iterator[Note]:
    guessed = folded_names(
        f"input.{name}={json.dumps(first.flat[0].item())}"
        for name, each in made.items()
        if each.how == "guessed" and (first := tensors_of(each.values)[0]).size
    )
    if guessed:
        yield Note(
            "input-guessed",
            f"These values were guessed and may decide how much work is done: {', '.join(guessed)}"
            ". Change them with --set.",
            headline=True,
        )


def _is_sized_by_values(model: Outline) -> bool:
    """Whether the data decide how long a tensor is, as phonemes do for speech."""
    graph = model.graph
    return graph is not None and any(
        node.input(position) not in graph.data_free
        for node in graph.nodes
        for position in _SIZED_BY_VALUES.get(node.type, ())
    )
