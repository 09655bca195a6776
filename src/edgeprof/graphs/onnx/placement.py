"""What an executed operator is, in the terms of the user's own model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from edgeprof.capture import Capture, Operator, Role, Source, Table


class ProfiledRun(NamedTuple):
    # The type and shape of each output, by the name of the operator.
    outputs: Mapping[str, Sequence[tuple[str, tuple[int, ...]]]]
    keeps_cache: bool  # It generates, so its outputs other than the logits are the cache.


class Origin(NamedTuple):
    """A source node. The fields are those of `Source`."""

    name: str
    type: str | None
    key: str
    module: str | None = None
    file: str | None = None
    line: int | None = None
    position: int | None = None
    follows: str | None = None
    kernel_shape: tuple[int, ...] | None = None
    output_shape: tuple[int, ...] | None = None
    weight_digest: str | None = None
    line_digest: str | None = None
    cost_of: str | None = None


class Work(NamedTuple):
    macs: int | None = None
    weight_bytes: int | None = None
    activation_bytes: int | None = None  # What enters and what leaves.


class Placement(NamedTuple):
    origins: tuple[Origin, ...] = ()  # The one that does the main work comes first.
    overhead: str | None = None
    work: Work = Work()
    attributes: Mapping[str, str] = {}

    @property
    def role(self) -> Role:
        return "overhead" if self.overhead else "layer" if self.origins else "unmatched"


def with_placements(capture: Capture, placements: Mapping[int, Placement]) -> Capture:
    """`placements` has every operator's id."""
    operators, sources = [], []
    for operator in capture.operators:
        placed = placements[operator.id]
        changes = {"role": placed.role, "overhead": placed.overhead, **placed.work._asdict()}
        attributes = {**operator.attributes, **placed.attributes}
        operators.append(msgspec.structs.replace(operator, attributes=attributes, **changes))
        sources += [Source(operator=operator.id, **origin._asdict()) for origin in placed.origins]
    return replace(capture, operators=Table(Operator, operators), sources=Table(Source, sources))
