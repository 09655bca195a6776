"""Sides that were given different work, which the user did not ask for."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from edgeprof.analysis.pair import Pair, Summarized
from edgeprof.analysis.results.comparison import Speedup
from edgeprof.analysis.results.judgements import Affected, Doubt
from edgeprof.capture.manifest import Fed, Inputs
from edgeprof.graphs.onnx.axes import Port, is_batch_name, paired_axes, paired_inputs

_AFFECTS: tuple[Affected, ...] = ("time", "operators", "memory")
_UNKNOWN_TYPE = 0


class _Axis(NamedTuple):
    side: Summarized
    inputs: Inputs
    input: Fed
    position: int

    @property
    def size(self) -> int:
        return self.input.shape[self.position]

    @property
    def name(self) -> str | None:
        return self.input.dimensions[self.position]


def doubt_pair(pair: Pair, speedup: Speedup) -> Iterator[Doubt]:
    baseline, candidate = _inputs(pair.baseline), _inputs(pair.candidate)
    if not baseline or not candidate:
        return
    differing = list(_differing(pair, baseline, candidate))
    both_ways = [*differing, *((other, one) for one, other in differing)]
    if assumed := [axes for axes in both_ways if _was_assumed(*axes, pair)]:
        one, other = assumed[0]
        message = f"{_shapes(one, other)}, because {one.name} was not set and had to be assumed."
        yield _doubt("shapes-differ", message, assumed)
    elif unused := [(a, b) for a, b in both_ways if f"dim.{a.name}" in b.inputs.unused_settings]:
        one, other = unused[0]
        message = f"{_shapes(one, other)}, since dim.{one.name} does not apply to the second."
        yield _doubt("setting-unused", message, unused)
    elif _has_same_weights(pair):
        yield from _other_fixed_sizes(pair, baseline, candidate)
    for side, own, others in (
        (pair.baseline, baseline, candidate),
        (pair.candidate, candidate, baseline),
    ):
        yield from _unused_inputs(side, own, others)


def _paired(ours: Inputs, theirs: Inputs) -> list[tuple[Fed, Fed]]:
    fed = [{each.name: each for each in inputs.fed} for inputs in (ours, theirs)]
    ports = [[Port(each.name, each.type, each.shape) for each in side.values()] for side in fed]
    return [(fed[0][port.name], fed[1][twin.name]) for port, twin in paired_inputs(*ports)]


def _has_same_weights(pair: Pair) -> bool:
    """Two models without any weights are not thereby one network."""
    first, second = (side.capture for side in (pair.baseline, pair.candidate))
    digest = first.manifest.workload.weights_sha256
    has_weights = not first.operators or any(op.weight_bytes for op in first.operators)
    return bool(digest) and digest == second.manifest.workload.weights_sha256 and has_weights


def _other_fixed_sizes(pair: Pair, ours: Inputs, theirs: Inputs) -> Iterator[Doubt]:
    """One network that was exported at two sizes. No setting can make them equal."""
    for one, other in _paired(ours, theirs):
        if len({math.prod(_fixed_sizes(*both)) for both in ((one, other), (other, one))}) > 1:
            shapes = _shapes(
                _Axis(pair.baseline, ours, one, 0), _Axis(pair.candidate, theirs, other, 0)
            )
            yield Doubt(
                code="shapes-differ",
                message=f"The two have the same weights but did different work: {shapes}. Export "
                "both at the same sizes.",
                affects=_AFFECTS,
            )
            return


def _fixed_sizes(own: Fed, other: Fed) -> list[int]:
    """Of the axes that are fixed in both."""
    if len(own.shape) != len(other.shape):
        return [] if any((*own.dimensions, *other.dimensions)) else [*own.shape]
    if sorted(own.shape) == sorted(other.shape):
        return []  # The same work in another layout.
    axes = zip(own.shape, own.dimensions, other.dimensions, strict=True)
    return [size for size, *names in axes if not any(names)]


def _differing(pair: Pair, ours: Inputs, theirs: Inputs) -> Iterator[tuple[_Axis, _Axis]]:
    for one, other in _paired(ours, theirs):
        if sorted(s for s in one.shape if s != 1) == sorted(s for s in other.shape if s != 1):
            continue  # The same work in another layout.
        for at, other_at in paired_axes(one.shape, other.shape, {}, {}):
            if one.shape[at] != other.shape[other_at]:
                yield (
                    _Axis(pair.baseline, ours, one, at),
                    _Axis(pair.candidate, theirs, other, other_at),
                )


def _was_assumed(axis: _Axis, other: _Axis, pair: Pair) -> bool:
    """`--vary dim.NAME=default,256` asks for the assumed size on one side."""
    changed = axis.side.summary.settings.items() ^ other.side.summary.settings.items()
    is_asked = any(key.startswith("dim.") for key, _ in changed) and (
        pair.shares_rounds or _is_one_model(pair)
    )
    return axis.name in axis.inputs.assumed_sizes and not is_asked


def _is_one_model(pair: Pair) -> bool:
    return pair.baseline.capture.manifest.model == pair.candidate.capture.manifest.model


def _shapes(one: _Axis, other: _Axis) -> str:
    first, second = (
        f"{axis.side.summary.label} ran on {axis.input.name} {'×'.join(map(str, axis.input.shape))}"
        for axis in (one, other)
    )
    return f"{first} and {second}"


def _doubt(code: str, message: str, axes: list[tuple[_Axis, _Axis]]) -> Doubt:
    """The command gives each of the first axes the size of the second."""
    sizes: dict[str | None, int] = {}
    for one, other in axes:
        sizes.setdefault(one.name, sizes.get(other.name, other.size))
        if other.name:
            sizes.setdefault(other.name, sizes[one.name])
    flags = [part for name, size in sizes.items() for part in ("--set", f"dim.{name}={size}")]
    message = f"The two did different work: {message} Give both the same sizes."
    return Doubt(code=code, message=message, affects=_AFFECTS, flags=tuple(flags))


def _unused_inputs(side: Summarized, own: Inputs, others: Inputs) -> Iterator[Doubt]:
    """A value that one side took, where the other has a guess of its own in its place."""
    theirs = {each.name for each in others.fed}
    keys = [key for key in own.unused_settings if key in {f"input.{name}" for name in theirs}]
    guessed = [name for name in own.guessed if name not in theirs]
    if keys and guessed:
        yield Doubt(
            code="setting-unused",
            message=f"{keys[0]} does not apply to {side.summary.label}, whose {guessed[0]} was "
            f"guessed, so the two may do different work. Set input.{guessed[0]} too.",
            affects=_AFFECTS,
        )


def _inputs(side: Summarized) -> Inputs | None:
    manifest = side.capture.manifest
    if manifest.inputs or not manifest.format.startswith("onnxruntime") or not manifest.command:
        return manifest.inputs
    # A capture without `inputs` had 1 for every free dimension that no setting or file gave.
    sizes = {} if "--input" in manifest.command else side.capture.manifest.facts.sizes
    left = [n for n, size in sizes.items() if size == 1 and f"dim.{n}" not in manifest.settings]
    is_batch = len(left) == 1 and (is_batch_name(left[0]) or left[0].endswith(("N", ":0")))
    fed = []
    for name, text in re.findall(
        r"(?:^|, )(.+?) ([\d×]+)(?=, |$)", side.summary.input_shapes or ""
    ):
        shape = tuple(int(size) for size in text.split("×") if size)
        ones = [axis for axis, size in enumerate(shape) if size == 1]
        # The names are in the order of the axes. Where they are fewer, a leading 1 is fixed.
        axes = ones[:1] if is_batch else ones[-len(left) :]
        names = dict(zip(axes, left, strict=False))
        fed.append(
            Fed(
                name=name,
                type=_UNKNOWN_TYPE,
                shape=shape,
                dimensions=tuple(map(names.get, range(len(shape)))),
            )
        )
    return Inputs(assumed_sizes=dict.fromkeys(left, 1), fed=tuple(fed))
