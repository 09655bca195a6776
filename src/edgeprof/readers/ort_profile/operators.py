"""Tells a profile's operators apart, and its runs by their input shapes."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np

from edgeprof.capture import Operator
from edgeprof.capture.rows import Shape
from edgeprof.readers.ort_profile.events import Kernel
from edgeprof.readers.ort_profile.nesting import Integers

_PARTITION = re.compile(r"EPContext$|DmlFusedNode_|TRTKernel_")
_decode_tensors = msgspec.json.Decoder(list[dict[str, Shape]]).decode


class OperatorIndex:
    """Decides which kernel executions are of the same operator.

    Names and node indexes repeat across subgraphs, so the chain of owners is part of the key.
    """

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self.rows: list[Operator] = []
        self._kernels = kernels
        self._by_identity: dict[tuple[object, ...], int] = {}
        self._by_kernel: dict[tuple[int, int | None, int], int] = {}

    def of_executions(self, kernel: Integers, parent: Integers, run: Integers) -> Integers:
        """The operator of each execution. `parent` holds earlier positions, or -1."""
        # The oldest versions give unnamed nodes no index either: only their order tells them apart.
        nameless = np.array([not k.name and k.node_index is None for k in self._kernels], bool)
        one_by_one = (parent >= 0) | nameless[kernel]
        top_level = np.zeros(len(self._kernels), dtype=np.int64)
        for kernel_id in np.flatnonzero(np.bincount(kernel[~one_by_one])).tolist():
            top_level[kernel_id] = self._operator(kernel_id, None, 0)
        operator: Integers = top_level[kernel]
        seen: Counter[tuple[int, int]] = Counter()
        for position in np.flatnonzero(one_by_one).tolist():
            kernel_id = int(kernel[position])
            owner = int(operator[parent[position]]) if parent[position] >= 0 else None
            turn = int(run[position]), kernel_id
            if owner is None:
                seen[turn] += 1
            operator[position] = self._operator(
                kernel_id, owner, seen[turn] if owner is None else 0
            )
        return operator

    def as_executed(self, kernel: Integers, operator: Integers) -> list[Operator]:
        """All operators, with the shapes of those executions in place of what all runs share."""
        taken: dict[int, Operator] = {}
        for kernel_id, id_ in dict.fromkeys(zip(kernel.tolist(), operator.tolist(), strict=True)):
            row = _row(self._kernels[kernel_id], id_, self.rows[id_].parent)
            taken[id_] = _common_shapes(taken.get(id_, row), row)
        return [taken.get(row.id, row) for row in self.rows]

    def _operator(self, kernel_id: int, parent: int | None, repeat: int) -> int:
        if (kernel_id, parent, repeat) not in self._by_kernel:
            row = _row(self._kernels[kernel_id], len(self.rows), parent)
            identity = (parent, row.name, row.type, row.engine, row.index, repeat)
            known = self._by_identity.setdefault(identity, row.id)
            if known == row.id:
                self.rows.append(row)
            else:
                self.rows[known] = _common_shapes(self.rows[known], row)
            self._by_kernel[kernel_id, parent, repeat] = known
        return self._by_kernel[kernel_id, parent, repeat]


def _row(kernel: Kernel, id_: int, parent: int | None) -> Operator:
    input_types, input_shapes = tensors(kernel.inputs)
    output_types, output_shapes = tensors(kernel.outputs)
    index = str(kernel.node_index).removesuffix(".0")
    # A compiled partition is named PROVIDER_TYPE_N.
    compiled = kernel.name.startswith(f"{kernel.provider}_{kernel.type}_")
    return Operator(
        id=id_,
        name=kernel.name,
        type=kernel.type,
        engine=kernel.provider,
        parent=parent,
        index=int(index) if index.isdecimal() and len(index) < 18 else None,
        partition=compiled or bool(_PARTITION.match(kernel.type or kernel.name)),
        input_shapes=input_shapes,
        output_shapes=output_shapes,
        input_types=input_types,
        output_types=output_types,
    )


def _common_shapes(known: Operator, other: Operator) -> Operator:
    if (known.input_shapes, known.output_shapes) == (other.input_shapes, other.output_shapes):
        return known
    return msgspec.structs.replace(known, input_shapes=None, output_shapes=None)


# Tensor shapes, and which runs had the same input shapes.


@lru_cache(maxsize=4096)
def tensors(text: bytes) -> tuple[tuple[str, ...], tuple[Shape, ...]] | tuple[None, None]:
    """The types and the shapes in `[{"float": [1, 3]}]`."""
    try:
        pairs = [pair for tensor in _decode_tensors(text) for pair in tensor.items()]
    except (msgspec.MsgspecError, ValueError):
        return None, None
    return tuple(type_ for type_, _ in pairs), tuple(shape for _, shape in pairs)


def shapes_of_runs(
    kernels: Sequence[Kernel], kernel: Integers, operator: Integers, run: Integers, run_count: int
) -> list[str]:
    """A label for each run; all empty when the runs are alike. Pass top-level executions.

    A profile does not name the model's inputs, so the first operators whose inputs differ
    between runs stand for them. The search stops at an operator whose output shape depends on
    its input *values*, such as NonZero: what differs after it says nothing about the inputs.
    """
    input_ids, output_ids = _shape_ids(kernels)
    labels: list[list[str]] = [[] for _ in range(run_count)]
    group = np.zeros(run_count, dtype=np.int64)
    for positions in _varying_operators(kernel, operator):
        inputs, outputs = np.full((2, run_count), -1)
        inputs[run[positions]] = input_ids[kernel[positions]]
        outputs[run[positions]] = output_ids[kernel[positions]]
        by_inputs = _split(group, inputs)
        if by_inputs.max() > group.max():
            for position in positions.tolist():
                labels[run[position]].append(_describe(kernels[kernel[position]]))
        group = by_inputs
        if group.max() + 1 == run_count or _split(group, outputs).max() > group.max():
            break
    return ["; ".join(parts) for parts in labels]


def _shape_ids(kernels: Sequence[Kernel]) -> tuple[Integers, Integers]:
    ids: dict[object, int] = {}
    inputs = [ids.setdefault(tensors(kernel.inputs), len(ids)) for kernel in kernels]
    outputs = [ids.setdefault(tensors(kernel.outputs), len(ids)) for kernel in kernels]
    return np.array(inputs, dtype=np.int64), np.array(outputs, dtype=np.int64)


def _varying_operators(kernel: Integers, operator: Integers) -> list[Integers]:
    """The executions of each operator that ran on several shapes, earliest operator first."""
    operator_of_kernel = np.full(kernel.max(initial=0) + 1, -1)
    operator_of_kernel[kernel] = operator
    varying = np.flatnonzero(np.bincount(operator_of_kernel[operator_of_kernel >= 0]) > 1)
    positions = np.flatnonzero(np.isin(operator, varying))
    positions = positions[np.argsort(operator[positions], kind="stable")]
    executions = np.split(positions, np.flatnonzero(np.diff(operator[positions])) + 1)
    return sorted(executions, key=lambda own: own[0]) if len(positions) else []


def _split(group: Integers, values: Integers) -> Integers:
    return np.unique(group * (values.max() + 2) + values + 1, return_inverse=True)[1]


def _describe(kernel: Kernel) -> str:
    shapes = tensors(kernel.inputs)[1] or ()
    listed = ", ".join("×".join(map(str, shape)) or "scalar" for shape in shapes)
    return f"{kernel.name or kernel.type}({listed})"
