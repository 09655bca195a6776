"""What the files that are published with a model say of its inputs."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgeprof.graphs.onnx.axes import SIDES, Role
from edgeprof.graphs.onnx.dimensions import Size

SOUND_S = 5  # A spoken sentence.
_LARGEST_BYTES = 16 * 2**20
_LONGEST_USUAL_TEXT = 512
_LARGEST_SIZE = 2**24  # Tokenizers write 10**30 for "no limit".
_FILES = (
    *("config.json", "preprocessor_config.json", "processor_config.json"),
    *("tokenizer_config.json", "sentence_bert_config.json", "genai_config.json"),
    "generation_config.json",
)
_TOKENIZER = "tokenizer.json"
_WIDTH_KEYS = ("hidden_size", "hidden_sizes", "d_model", "n_embd", "dim", "embed_dim")
# Where each size is stated, the most telling first.
_STATED = {
    Role.CHANNELS: ("config:num_channels", "config:vision_config.num_channels"),
    Role.SAMPLES: ("preprocessor_config:n_samples",),
    Role.FRAMES: ("preprocessor_config:nb_max_frames", "preprocessor_config:max_length"),
    Role.BANDS: ("preprocessor_config:num_mel_bins", "preprocessor_config:feature_size"),
    Role.CLIP: ("config:num_frames",),
    Role.ENCODED: ("config:max_source_positions",),
    Role.HEAD: ("genai_config:model.decoder.head_size", "config:head_dim", "config:d_kv"),
}
_POSITIONS = (
    *("config:max_position_embeddings", "config:n_positions", "config:max_target_positions"),
    *("config:text_config.max_position_embeddings", "genai_config:model.context_length"),
    *("tokenizer_config:model_max_length", "sentence_bert_config:max_seq_length"),
)
_PICTURES = (
    *("preprocessor_config:crop_size", "preprocessor_config:size"),
    *("processor_config:image_processor.crop_size", "processor_config:image_processor.size"),
    *("config:pretrained_cfg.input_size", "config:image_size", "config:vision_config.image_size"),
    "config:sample_size",
)
_RATES = ("preprocessor_config:sampling_rate", "config:sampling_rate", "own:audio.sample_rate")


@dataclass
class Stated:
    files: "SideFiles"
    sizes: dict[Role, Size] = field(default_factory=dict)
    positions: int | None = None  # The longest sequence.
    sample_rate_hz: int | None = None
    values: dict[str, list[float]] = field(default_factory=dict)  # By input name.

    def get(self, key: str) -> Any:
        """Any value, by a key such as `config:vocab_size`."""
        return self.files.get(key)


def read_side_files(
    model: Path | None, weight_sizes: Collection[int] | None, metadata: Mapping[str, str]
) -> Stated:
    """`weight_sizes` are those of all the weights' axes, which tell whose a config.json is."""
    files = SideFiles(model, weight_sizes)
    stated = Stated(
        files,
        positions=files.positions,
        sizes={role: size for role, keys in _STATED.items() for size in [*files.sizes(keys)][:1]},
    )
    for length in files.sizes(["sentence_bert_config:max_seq_length"]):
        if length.size <= _LONGEST_USUAL_TEXT:
            stated.sizes[Role.SEQUENCE] = length
    if rate := next(files.sizes(_RATES), None):
        stated.sample_rate_hz = rate.size
        reason = f"{SOUND_S} s of sound, with the rate {rate.reason}"
        stated.sizes.setdefault(Role.SAMPLES, Size(SOUND_S * rate.size, "file", reason))
    width, heads = (files.get(f"config:{key}") for key in ("hidden_size", "num_attention_heads"))
    if _is_size(width) and _is_size(heads):
        stated.sizes.setdefault(Role.HEAD, Size(width // heads, "file", "from config.json"))
    for sides, origin in _pictures(files, metadata):
        if len(sides) == 2 and all(map(_is_size, sides)):
            for role, side in zip(SIDES, sides, strict=True):
                stated.sizes.setdefault(role, Size(side, "file", f"from {origin}"))
    piper = [
        files.get(f"own:inference.{key}") for key in ("noise_scale", "length_scale", "noise_w")
    ]
    if all(type(scale) in (int, float) and 0 <= scale < 100 for scale in piper):
        stated.values["scales"] = piper
    return stated


def _pictures(files: "SideFiles", metadata: Mapping[str, str]) -> Iterator[tuple[list[Any], str]]:
    yield _sides(_parsed(metadata.get("imgsz", ""))), "the model's metadata"  # Ultralytics'.
    is_cropped = files.get("preprocessor_config:do_center_crop") is not False
    for key in _PICTURES:
        if is_cropped or "crop" not in key:
            yield _sides(files.get(key)), files.name(key)


def _sides(size: Any) -> list[Any]:
    if isinstance(size, dict):
        edge = size.get("shortest_edge", size.get("longest_edge"))
        return [size.get("height", edge), size.get("width", edge)]
    return size[-2:] if isinstance(size, list) else [size, size]


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 < value <= _LARGEST_SIZE


class SideFiles:
    """A key is `FILE:PATH.IN.IT`, and the file `own` is MODEL.json."""

    def __init__(self, model: Path | None, weight_sizes: Collection[int] | None) -> None:
        self._content: dict[str, Any] = {}
        self.tokenizer: Path | None = None
        self.paths: dict[str, Path] = {}  # Those that are the model's, by name, but for its own.
        self._own_name = f"{model.name}.json" if model else ""
        if model is None:
            return
        folder = Path(os.path.abspath(model)).parent  # Links stay: a hub's cache is made of them.
        for place in (folder.parent, folder):
            found = {name.removesuffix(".json"): _read(place / name) for name in _FILES}
            belongs = _describes(found["config"], weight_sizes)
            is_near = place == folder or folder.name.lower().startswith("onnx")
            if belongs or (belongs is None and is_near):
                self._content |= {name: content for name, content in found.items() if content}
                self.paths |= {n: place / n for n in (*_FILES, _TOKENIZER) if (place / n).is_file()}
        self.tokenizer = self.paths.get(_TOKENIZER)
        self._content["own"] = _read(folder / self._own_name)

    @classmethod
    def named(cls, path: Path) -> "SideFiles":
        """Those in a folder, or beside a file. That file counts whatever it is called."""
        files = cls(path / "model" if path.is_dir() else path, None)
        content = None if path.is_dir() else _read(path)
        if isinstance(content, dict) and "pretrained_cfg" in content:
            files._content |= {"config": content, "preprocessor_config": None}
        elif isinstance(content, dict) and not {"model", "architectures"} & content.keys():
            files._content["preprocessor_config"] = content
        elif not path.is_dir() and path.name not in _FILES:
            files.tokenizer = path
        return files

    @property
    def positions(self) -> int | None:
        return min((size.size for size in self.sizes(_POSITIONS)), default=None)

    def get(self, key: str) -> Any:
        value: Any = self._content
        for part in key.replace(":", ".").split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def name(self, key: str) -> str:
        file = key.partition(":")[0]
        return self._own_name if file == "own" else f"{file}.json"

    def sizes(self, keys: Collection[str]) -> Iterator[Size]:
        for key in keys:
            if _is_size(size := self.get(key)):
                yield Size(size, "file", f"from {self.name(key)}")


def _describes(config: Any, weight_sizes: Collection[int] | None) -> bool | None:
    """Whether the widths that it states are those of the weights. None where that is not told."""
    if not isinstance(config, dict) or not weight_sizes:
        return None
    parts = [config, *(part for part in config.values() if isinstance(part, dict))]
    stated = [part.get(key) for part in parts for key in _WIDTH_KEYS]
    last = (each[-1] if isinstance(each, list) and each else each for each in stated)
    widths = list(filter(_is_size, last))
    return any(width in weight_sizes for width in widths) if widths else None


def _read(file: Path) -> Any:
    try:
        is_usable = file.is_file() and file.stat().st_size <= _LARGEST_BYTES
        return _parsed(file.read_bytes()) if is_usable else None
    except OSError:
        return None


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
