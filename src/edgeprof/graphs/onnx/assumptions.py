"""Chooses the sizes of free dimensions that the user left open.

They come from the other models of a comparison, then from the files beside the model, then from
what each axis is. Every model of a comparison works out the same answer on its own.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

from edgeprof.capture import Note
from edgeprof.graphs.onnx.axes import MOST_COLOURS, SIDES, Role, paired_axes, paired_inputs
from edgeprof.graphs.onnx.dimensions import (
    SOURCES,
    Shape,
    Size,
    is_nameless,
    length_name,
    resolve,
)
from edgeprof.graphs.onnx.outline import Outline
from edgeprof.graphs.onnx.side_files import SOUND_S
from edgeprof.quoting import host_command

EXAMPLE_SIZE = 128  # In the command that asks for a size.
_NAMES_SHOWN = 3
_USUAL = {
    Role.BATCH: Size(1, "usual"),
    Role.SEQUENCE: Size(128, "usual", "a usual length for a sequence"),
    Role.ENCODED: Size(128, "usual", "a usual length for a sequence"),
    Role.STEP: Size(1, "usual", "one step of decoding"),
    Role.PAST: Size(128, "usual", "a usual length for the cache"),
    Role.HEIGHT: Size(224, "usual", "a usual side for a picture"),
    Role.WIDTH: Size(224, "usual", "a usual side for a picture"),
    Role.CHANNELS: Size(3, "usual", "a colour picture"),
    Role.SAMPLES: Size(SOUND_S * 16_000, "usual", f"{SOUND_S} s of sound at 16 kHz"),
    Role.FRAMES: Size(SOUND_S * 100, "usual", f"{SOUND_S} s of sound in frames of 10 ms"),
    Role.CLIP: Size(16, "usual", "a usual length for a video clip"),
    Role.TENSORS: Size(4, "usual", "a short sequence of tensors"),
}
_FEATURE_MAP = Size(56, "usual", "a usual side for a feature map")
# What to try, in order, where the graph cannot take the first choice.
_ALTERNATIVES = {
    SIDES: (224, 256, 384, 512, 640, 1024, 448, 336, 320, 299, 128, 112, 96, 64, 32, 28),
    (Role.SEQUENCE, Role.FRAMES, Role.ENCODED): (128, 256, 512, 1024, 3000, 77, 64, 32, 16),
    (Role.SAMPLES,): (81_920, 16_384, 16_000, 512),
}

Axis = tuple[int, int | str]  # A model's place in the comparison, and a free or a fixed size.


@dataclass(frozen=True)
class Sizes:
    model: Outline
    known: dict[str, Size]
    shared: frozenset[str] = frozenset()  # Others' settings that this model matches too.

    @property
    def numbers(self) -> dict[str, int]:
        return _numbers(self.known)

    @property
    def assumed(self) -> dict[str, int]:
        chosen = (item for item in self.known.items() if item[1].source not in SOURCES[:2])
        return _numbers(dict(chosen))

    @property
    def missing(self) -> list[str]:
        """The dimensions that the inputs need and that nothing tells."""
        left = (size for port in self.model.ports for size in self.resolve(port.shape or ()))
        free = (name for name in left if isinstance(name, str))
        terms = (term for name in free for term in self.model.sums.get(name, (name,)))
        return [t for t in dict.fromkeys(terms) if isinstance(t, str) and t not in self.known]

    def resolve(self, shape: Shape) -> Shape:
        return resolve(shape, self.numbers, self.model.sums)

    def of(self, role: Role) -> int | None:
        names = (name for name in self.known if self.model.roles.get(name) is role)
        return next((self.known[name].size for name in names), None)

    def notes(self) -> Iterator[Note]:
        by_reason = defaultdict(list)
        for name, size in self.assumed.items():
            role, reason = self.model.roles.get(name), self.known[name].reason
            # A preprocessor pads every clip to that many frames, so there is nothing to choose.
            is_padded = role is Role.FRAMES and "preprocessor_config" in reason
            if not (is_padded or (size == 1 and role is Role.BATCH)):
                by_reason[reason].append(f"{name}={size}")
        if by_reason:
            said = (f"{_some(sizes)} ({reason})" for reason, sizes in by_reason.items())
            name = next(iter(by_reason.values()))[0].rpartition("=")[0]
            flag = host_command(["--set", f"dim.{name}=SIZE"])
            message = f"Assumed {'; '.join(said)}. To change a size, add {flag}."
            yield Note("free-dimension", message, headline=True)


def _some(items: Sequence[str]) -> str:
    more = len(items) - _NAMES_SHOWN
    return ", ".join(items[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _numbers(sizes: Mapping[str, Size]) -> dict[str, int]:
    return {name: size.size for name, size in sizes.items()}


def choose_sizes(
    model: Outline, chosen: Mapping[str, int], others: Sequence[Outline] = ()
) -> Sizes:
    """`chosen` are the user's sizes by name, each of which may be meant for any of the models."""
    models = [model, *others]
    links = _links(models)
    fixed = [_fixed(each, chosen) for each in models]
    known = [_with_borrowed(at, models, fixed, links) for at in range(len(models))]
    proposed = [_proposal(each, sizes) for each, sizes in zip(models, known, strict=True)]
    agreed = {}
    for name in model.names:
        if name not in known[0] and name not in model.sums:
            group = _group((0, name), links)
            offers = [(at, proposed[at][n]) for at, n in group if n in proposed[at]]
            offers = [(at, size) for at, size in offers if size.source in SOURCES[3:]] or offers[:1]
            if offers:
                at, best = min(offers, key=lambda o: (SOURCES.index(o[1].source), o[1].size, o[0]))
                agreed[name] = best if at == 0 else _like(models[at], best)
    sizes = known[0] | agreed
    if sizes != proposed[0] and not _allows(model, sizes):
        sizes |= proposed[0]
    shared = frozenset(
        name
        for name, size in chosen.items()
        for at in range(1, len(models))
        for place, own in _group((at, name), links)
        if place == 0 and resolve((own,), _numbers(sizes), model.sums) == (size,)
    )
    return Sizes(model, sizes, shared)


def _like(other: Outline, size: Size) -> Size:
    return size._replace(reason=f"as for {other.name}")


def _fixed(model: Outline, chosen: Mapping[str, int]) -> dict[str, Size]:
    sizes = {name: Size(size, "required") for name, size in model.uses.required.items()}
    return sizes | {name: Size(chosen[name], "user") for name in model.names if name in chosen}


def _links(models: Sequence[Outline]) -> dict[Axis, list[Axis]]:
    """For each free dimension, the sizes that stand for it in the other models."""
    links: dict[Axis, list[Axis]] = defaultdict(list)
    for (at, model), (other_at, other) in permutations(enumerate(models), 2):
        # Each pair is matched in one order, so that both of its models come to one answer.
        if (model.name, repr(model.ports), at) > (other.name, repr(other.ports), other_at):
            continue
        for port, twin in paired_inputs(model.ports, other.ports):
            ours = resolve(port.shape or (), model.uses.required, {})
            theirs = resolve(twin.shape or (), other.uses.required, {})
            axes = paired_axes(ours, theirs, model.roles, other.roles)
            pairs = [(ours[one], theirs[two]) for one, two in axes]
            if port.is_sequence and twin.is_sequence:
                pairs.append((length_name(port.name), length_name(twin.name)))
            for one, two in pairs:
                links[at, one].append((other_at, two))
                links[other_at, two].append((at, one))
    return {axis: linked for axis, linked in links.items() if isinstance(axis[1], str)}


def _group(start: Axis, links: Mapping[Axis, list[Axis]]) -> list[Axis]:
    """All that stands for it, in the order of the models."""
    group = [start]
    for axis in group:
        group += [each for each in dict.fromkeys(links.get(axis, ())) if each not in group]
    return sorted(group, key=lambda axis: axis[0])


def _with_borrowed(
    at: int,
    models: Sequence[Outline],
    fixed: Sequence[Mapping[str, Size]],
    links: Mapping[Axis, list[Axis]],
) -> dict[str, Size]:
    """A model's own fixed sizes, and those that it can take from the others."""
    model, borrowed = models[at], {}
    for name in (name for name in model.names if name not in fixed[at]):
        group = _group((at, name), links)
        offers = [(i, fixed[i][n].size) for i, n in group if isinstance(n, str) and n in fixed[i]]
        offers += [(i, size) for i, size in group if isinstance(size, int) and i != at]
        if offers:
            place, size = offers[0]
            borrowed[name] = Size(size, "other model", f"as in {models[place].name}")
    sizes = {**fixed[at], **borrowed}
    is_refused = borrowed and not _allows(model, _proposal(model, sizes))
    return dict(fixed[at]) if is_refused and _allows(model, _proposal(model, fixed[at])) else sizes


def _proposal(model: Outline, known: Mapping[str, Size]) -> dict[str, Size]:
    """`known`, and what the model would choose for the rest if it were alone."""
    open_ = {name: role for name, role in model.roles.items() if name not in known}
    if not open_:
        return dict(known) | _from_sums(model, known, {})
    stated = model.stated()
    limits = [limit for limit in (model.uses.positions, stated.positions) if limit and limit > 1]
    guesses = {}
    for name, role in open_.items():
        size = _from_sibling(model, name, known) or stated.sizes.get(role) or _usual(model, name)
        if role is Role.STEP:
            size = _from_sibling(model, name, known) or _USUAL[role]
        if size and role in (Role.SEQUENCE, Role.PAST) and limits:
            longest = min(limits) - (role is Role.PAST)
            if size.size > longest:
                size = Size(longest, "accepted", "the most that the model allows")
        if size:
            guesses[name] = size
    guesses |= _empty_cache(model, known, guesses)
    guesses |= _from_sums(model, known, guesses)
    return {**known, **_accepted(model, known, guesses)}


def _usual(model: Outline, name: str) -> Size | None:
    role = model.roles[name]
    if role in SIDES:
        shape = next(port.shape for port in model.ports if port.shape and name in port.shape)
        shape = resolve(shape, model.uses.required, {})
        fixed = [size for size in shape[-3:] if isinstance(size, int)]
        if len(fixed) == 1 and fixed[0] > MOST_COLOURS:
            return _FEATURE_MAP
    return _USUAL.get(role)


def _from_sibling(model: Outline, name: str, known: Mapping[str, Size]) -> Size | None:
    """An unnamed axis goes with another of its kind, and a picture is square."""
    role = model.roles[name]
    kinds = [role] * is_nameless(name) + [side for side in SIDES if role in SIDES and side != role]
    for kind in kinds:
        for other, size in known.items():
            if model.roles.get(other) is kind and size.source != "required":
                return Size(size.size, "other model", f"as {other}")
    return None


def _empty_cache(
    model: Outline, known: Mapping[str, Size], guesses: Mapping[str, Size]
) -> dict[str, Size]:
    """Several new tokens at once are a prompt, which comes before any cache."""
    steps = [name for name, role in model.roles.items() if role is Role.STEP]
    has_prompt = any(name in known and known[name].size > 1 for name in steps)
    takes_prompt = not steps and any(
        model.roles.get(str(port.shape[-1])) is Role.SEQUENCE
        for port in model.ports
        if port.shape and port.name == "input_ids"
    )
    pasts = (name for name in guesses if model.roles[name] is Role.PAST)
    empty = Size(0, "usual", "a prompt comes before any cache")
    return dict.fromkeys(pasts, empty) if has_prompt or takes_prompt else {}


def _from_sums(
    model: Outline, known: Mapping[str, Size], guesses: Mapping[str, Size]
) -> dict[str, Size]:
    """Where a sum is known, its first open term makes up the rest."""
    found = {}
    for name, terms in model.sums.items():
        open_ = next((term for term in terms if isinstance(term, str) and term not in known), None)
        if name in known and open_:
            rest = resolve(terms, _numbers({**guesses, **known}) | {open_: 0}, {})
            size = known[name].size - sum(term for term in rest if isinstance(term, int))
            found[open_] = Size(max(size, 0), "accepted", f"the rest of {name}")
    return found


def _accepted(
    model: Outline, known: Mapping[str, Size], guesses: dict[str, Size]
) -> dict[str, Size]:
    """The guesses, or the first usual sizes at which the graph's tensors fit each other."""
    for roles, alternatives in _ALTERNATIVES.items():
        names = [name for name in guesses if model.roles.get(name) in roles]
        if not names or model.accepts(_numbers({**known, **guesses})):
            continue
        for size in alternatives:
            other = Size(size, "accepted", "a usual size that the model accepts")
            changed = guesses | dict.fromkeys(names, other)
            if _allows(model, {**known, **changed}):
                return changed
    return guesses


def _allows(model: Outline, sizes: Mapping[str, Size]) -> bool:
    lengths = (size.size for name, size in sizes.items() if model.roles.get(name) is Role.SEQUENCE)
    longest = model.uses.positions
    return (not longest or max(lengths, default=0) <= longest) and model.accepts(_numbers(sizes))
