"""A program that writes a changed copy of an ONNX model, with ONNX Runtime's own tools.

Its argument is a pickle of a function's name and keywords, which it replaces with the result. It
runs apart from edgeprof, so that it can be ended at a deadline, and may crash or print freely.
"""

import inspect
import logging
import pickle
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

_DYNAMIC, _STATIC = "dynamic int8", "static int8"
_BLOCKS = {"8-bit weights": (8, 128), "4-bit weights": (4, 32)}  # The bits and the block's size.
_INT8_ARITHMETIC = 4  # As the `accuracy_level` of a product with block-wise weights.
_PER_CHANNEL_OPSET = 13
_CONVOLUTIONS, _PRODUCTS = ("Conv", "ConvTranspose"), ("MatMul", "Gemm")
_LARGEST_WHOLE_BYTES = 2**30  # A protobuf holds less than twice this.
_MOST_NOISE_RUNS, _MOST_NOISE_VALUES = 8, 2**24
_LEAST_TABLE_SHARE = 0.05  # Of the weights' bytes. A smaller table is not worth its error.


def _save(model: onnx.ModelProto, output: Path, *, external: bool) -> None:
    data = output.with_name(f"{output.name}.data")
    data.unlink(missing_ok=True)  # Saving would add to it.
    onnx.save_model(model, output, save_as_external_data=external, location=data.name)


def _is_external(model: Path) -> bool:
    graph = onnx.load_model(model, load_external_data=False).graph
    return any(tensor.external_data for tensor in graph.initializer)


def move_weights(model: Path, output: Path) -> None:
    _save(onnx.load_model(model), output, external=True)


def fix_sizes(model: Path, output: Path, sizes: Mapping[str, int]) -> None:
    proto = onnx.load_model(model)
    for value in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in sizes:
                axis.dim_value = sizes[axis.dim_param]
    _save(proto, output, external=_is_external(model))


def optimise(model: Path, output: Path, fully: bool, skipped: Sequence[str] = ()) -> None:
    import onnxruntime as ort

    options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if fully else levels.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(saved := Path(folder, "model.onnx"))
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, "weights")
        ort.InferenceSession(model, options, ["CPUExecutionProvider"], disabled_optimizers=skipped)
        proto = onnx.load_model(saved)
    # It lists all its domains at their newest, which an older release on a device would refuse.
    used = {"", *(node.domain for node in _nodes(proto.graph))}
    for unused in [each for each in proto.opset_import if each.domain not in used]:
        proto.opset_import.remove(unused)
    _save(proto, output, external=True)


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)


def prepare(model: Path, prepared: Path) -> dict[str, dict[str, int]]:
    """Folds what the quantisers cannot see through. Gives each scheme's layers and their bytes."""
    proto = onnx.load_model(model)
    names: set[str] = set()
    for index, node in enumerate(proto.graph.node):
        if not node.name or node.name in names:
            node.name = f"{node.op_type}_{index}"  # As a profile calls it.
        names.add(node.name)
    # Old exporters list the weights as inputs, which keeps them from being constants.
    weights = {tensor.name for tensor in proto.graph.initializer}
    for listed in [each for each in proto.graph.input if each.name in weights]:
        proto.graph.input.remove(listed)
    proto.ir_version = max(proto.ir_version, 7)
    if any(not each.domain and each.version < _PER_CHANNEL_OPSET for each in proto.opset_import):
        proto = onnx.version_converter.convert_version(proto, _PER_CHANNEL_OPSET)
    _save(proto, named := prepared.with_name("named.onnx"), external=True)
    del proto
    # The fusion makes a Gemm, which the block-wise quantiser passes over.
    optimise(named, prepared, fully=False, skipped=["MatMulAddFusion"])
    for file in named.parent.glob("named.onnx*"):
        file.unlink()
    schemes = (_DYNAMIC, _STATIC, *_BLOCKS)
    graph = onnx.load_model(prepared, load_external_data=False).graph
    return {scheme: layers for scheme in schemes if (layers := _layers(graph, scheme))}


def _layers(graph: onnx.GraphProto, scheme: str) -> dict[str, int]:
    """Where the scheme does not suit the model, there are none."""
    sizes = {
        tensor.name: 4 * int(np.prod(tensor.dims))
        for tensor in graph.initializer
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1
    }

    def of(*types: str, weight: int = 1) -> dict[str, int]:
        nodes = (node for node in graph.node if node.op_type in types)
        return {n.name: sizes[n.input[weight]] for n in nodes if n.input[weight] in sizes}

    total = sum(sizes.values())
    tables = of("Gather", weight=0).items()
    large = {name: size for name, size in tables if size >= _LEAST_TABLE_SHARE * total}
    if scheme == _DYNAMIC:
        products = of(*_PRODUCTS, "Attention", "LSTM")
        return products and products | large
    return of("MatMul") if scheme in _BLOCKS else of(*_CONVOLUTIONS, *_PRODUCTS)


def _runs(prepared: Path) -> Iterator[dict[str, Any]]:
    return (pickle.loads(file.read_bytes()) for file in sorted(prepared.parent.glob("*.inputs")))


def quantise(
    prepared: Path,
    output: Path,
    scheme: str,
    seven_bits: bool,
    spared: Collection[str],
    milder: str | None = None,
    is_probe: bool = False,
) -> None:
    """The spared products stay in float, or else take the block-wise scheme `milder`.

    In a probe, only layers with weights are quantised, and none of those between them.
    """
    from onnxruntime import quantization

    graph = onnx.load_model(prepared, load_external_data=False).graph
    layers = _layers(graph, scheme)
    chosen = [name for name in layers if name not in spared]
    is_large = prepared.with_name(f"{prepared.name}.data").exists() and (
        sum(file.stat().st_size for file in prepared.parent.glob(f"{prepared.name}*"))
        > _LARGEST_WHOLE_BYTES
    )
    shared = {"per_channel": True, "reduce_range": seven_bits, "use_external_data_format": is_large}
    if scheme in _BLOCKS:
        _save(_in_blocks(prepared, *_BLOCKS[scheme], spared), output, external=is_large)
    elif scheme == _DYNAMIC:
        quantization.quantize_dynamic(
            prepared,
            output,
            ["MatMul", "Attention", "LSTM", "Gather"],
            nodes_to_quantize=[*chosen, *(f"{name}_MatMul" for name in chosen)],  # Of a Gemm.
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
            **shared,
        )
    else:
        if "calibration_cache_path" in inspect.signature(quantization.quantize_static).parameters:
            shared["calibration_cache_path"] = prepared.with_name(f"{scheme}.json")  # type: ignore[assignment]
        is_convolutional = any(node.op_type in _CONVOLUTIONS for node in graph.node)
        is_plain = is_convolutional and not any(
            n.op_type == "LayerNormalization" for n in graph.node
        )
        quantization.quantize_static(
            prepared,
            output,
            _Reader(_runs(prepared)),
            # Between a transformer's products stand masks and outliers, which eight bits lose.
            op_types_to_quantize=None if is_plain else [*_CONVOLUTIONS, *_PRODUCTS],
            nodes_to_quantize=chosen if is_probe or not is_plain else None,
            nodes_to_exclude=_with_followers(graph, spared),
            activation_type=quantization.QuantType.QUInt8,
            **shared,
        )
    if milder:
        # The dynamic quantiser has split each spared Gemm, which is to stay in float.
        split = [f"{name}_MatMul" for name in spared]
        _save(_in_blocks(output, *_BLOCKS[milder], split), output, external=is_large)


def _with_followers(graph: onnx.GraphProto, spared: Collection[str]) -> list[str]:
    """The layers and their activations, which would else round a float layer's result."""
    results = {node.output[0] for node in graph.node if node.name in spared}
    activations = (node for node in graph.node if node.op_type in ("Relu", "Clip"))
    return [*spared, *(node.name for node in activations if node.input[0] in results)]


class _Reader:
    def __init__(self, runs: Iterator[dict[str, Any]]) -> None:
        self._runs = runs

    def get_next(self) -> dict[str, Any] | None:
        return next(self._runs, None)


def _in_blocks(prepared: Path, bits: int, size: int, spared: Collection[str]) -> onnx.ModelProto:
    from onnxruntime.quantization import matmul_nbits_quantizer as blocks

    how = blocks.DefaultWeightOnlyQuantConfig(size, True, _INT8_ARITHMETIC, bits=bits)
    model = onnx.load_model(prepared)
    quantiser = blocks.MatMulNBitsQuantizer(model, nodes_to_exclude=spared, algo_config=how)
    quantiser.process()
    quantised: onnx.ModelProto = quantiser.model.model
    return quantised


def noise(
    prepared: Path, scheme: str, seven_bits: bool, groups: Sequence[Sequence[str]], are_scores: bool
) -> list[float]:
    runs, expected = [], []
    for run, values in zip(_runs(prepared), _outputs(prepared, _runs(prepared)), strict=True):
        runs.append(run)
        expected.append(values)
        if len(runs) == _MOST_NOISE_RUNS or sum(map(len, expected)) > _MOST_NOISE_VALUES:
            break

    def squares(values: Any) -> float:  # Adding one number to all scores changes no choice.
        return float(np.square(values - are_scores * values.mean(), dtype=np.float64).sum())

    def error(spared: Collection[str], *, is_probe: bool = False) -> float:
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "copy.onnx")
            quantise(prepared, copy, scheme, seven_bits, spared, is_probe=is_probe)
            pairs = zip(expected, _outputs(copy, iter(runs)), strict=True)
            total = sum(squares(a - b if a.shape == b.shape else a) for a, b in pairs)
        return float(np.nan_to_num(total / (sum(map(squares, expected)) or 1), nan=1e9))

    layers = _layers(onnx.load_model(prepared, load_external_data=False).graph, scheme)
    found = [error(layers.keys() - {*group}, is_probe=True) for group in groups]
    if scheme == _STATIC and (suspects := len(groups) // 4):
        # A spared layer's result is still rounded for the next, so sparing it may mend little.
        whole, typical = error(()), float(np.median(found))
        for worst in np.argsort(found)[::-1][:suspects]:
            found[worst] = min(found[worst], max(whole - error(groups[worst]), typical))
    return found


def _outputs(model: Path, runs: Iterator[dict[str, Any]]) -> Iterator[Any]:
    """All the numbers that each run gives, but for a language model's cache."""
    import onnxruntime as ort

    skipped = ["WeightBiasQuantization"]  # It would quantise a spared layer after all.
    session = ort.InferenceSession(
        model, providers=["CPUExecutionProvider"], disabled_optimizers=skipped
    )
    names = [each.name for each in session.get_outputs() if "present" not in each.name]
    for run in runs:
        arrays = (each for each in session.run(names, run) if isinstance(each, np.ndarray))
        numbers = [each.ravel().astype(np.float32) for each in arrays if each.dtype.kind in "fiu"]
        yield np.concatenate(numbers)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    job = Path(sys.argv[1])
    name, keywords = pickle.loads(job.read_bytes())
    job.write_bytes(pickle.dumps(globals()[name](**keywords)))
