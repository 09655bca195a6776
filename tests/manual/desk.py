"""A folder that holds every file that the manual's commands name, known by its ending.

Models, profiles and ONNX Runtime are real. Vendors' programs and archives are stand-ins.
"""

import os
import re
import shutil
import tarfile
from pathlib import Path

from onnx import helper

from edgeprof.cli.parser import build_parser, parse
from edgeprof.runtimes.litert.builds import installed_library
from tests.agreement.made import picture, write_tokenizer
from tests.core.test_perf_test_reader import CONSOLE
from tests.layers import session
from tests.manual.pages import ROOT, blocks
from tests.nx import android, test_vela
from tests.nx.synthetic import SHARPENER_VGF, write_capture
from tests.programs import stand_ins
from tests.runner.conversation import LOCAL_LIBRARY
from tests.runner.elf_files import archive
from tests.runner.test_perf_test import build as perf_test_build
from tests.support import tflite
from tests.support.cli import edgeprof
from tests.support.decoders import tiny_decoder, tiny_whisper
from tests.support.models import perceptron, save_model, tensor
from tests.targets.short_rounds import short_rounds
from tests.tokens.gguf import tiny_gguf

_FILE_ARGUMENTS = (
    *("models", "input", "inputs", "inputs", "baseline", "candidate", "model", "optimized"),
    *("candidate_model", "candidate_optimized", "apk", "layer", "symbols", "probes", "push"),
)
_FILE_SETTINGS = ("runtime", "plugin", "custom_ops")


def files_named(words):
    arguments = vars(parse(build_parser(), list(words)))
    found = []
    for value in filter(None, map(arguments.get, _FILE_ARGUMENTS)):
        found += map(str, value) if isinstance(value, list) else [str(value)]
    for setting in (*(arguments.get("set") or ()), *(arguments.get("vary") or ())):
        key, _, values = setting.partition("=")
        found += values.split(",") if key.rpartition(":")[2] in _FILE_SETTINGS else []
    return [
        Path(name.partition("#")[0])
        for name in found
        if name not in ("-", "default") and not name.startswith("/")
    ]


def executable(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
    path.chmod(0o755)


class Desk:
    """What is slow to make is made once, in `store`."""

    def __init__(self, store):
        self.store = store
        self.model = perceptron(store / "model.onnx", rows="sequence_length")
        session.profile(str(self.model), store, "all", runs=3)
        self.profile, self.optimized = session.files(store, "all")
        with short_rounds():
            done = edgeprof("run", self.model, "--vary", "threads=1,2", "-o", store / "results")
        assert done.status == 0, done.stderr

    def lay_out(self, words):
        """In the working folder."""
        files = files_named(words)
        for path in files:
            if path.match("*.onnx") and Path("pictures") in files:
                path.parent.mkdir(parents=True, exist_ok=True)
                self.classifier(path)
            assert self.provide(path), f"add a way to make {path} to {__name__}"
        for name in re.findall(r"\./([\w-]+) ", " ".join(words) + " "):
            if not os.path.exists(name):
                executable(Path(name), "echo mean: 2.5 ms")

    def provide(self, name):
        """Makes the file if it is of a known kind, and says whether it is."""
        path = Path(name)
        make = next((make for pattern, make in _KINDS.items() if path.match(pattern)), None)
        if make and not path.exists() and not path.is_absolute():
            path.parent.mkdir(parents=True, exist_ok=True)
            make(self, path)
        return bool(make)

    def capture(self, path):
        shutil.copy(self.store / "results" / "threads=1.eprof", path)

    def farm(self, path):
        captured = self.store / "results" / "threads=1.eprof"
        assert edgeprof("export", captured, "--to", "parquet", "-o", path / "board").status == 0

    def batched_model(self, path):
        x, y = (tensor(name, ["batch_size", "sequence_length"]) for name in "xy")
        save_model(path, [helper.make_node("Tanh", ["x"], ["y"])], [x], [y])

    def classifier(self, path):
        nodes = [helper.make_node("ReduceMean", ["x"], ["logits"], axes=[2, 3], keepdims=0)]
        save_model(path, nodes, [tensor("x", [1, 3, 8, 8])], [tensor("logits", [1, 3])])
        path.with_name("preprocessor_config.json").write_text('{"do_normalize": false}')

    def classifier_folder(self, path):
        path.mkdir()
        self.classifier(path / "model.onnx")

    def chat_model(self, path):
        write_tokenizer(tiny_decoder(path), ["one", "two", "three"])

    def pictures(self, path):
        path.mkdir()
        for number in range(8):
            picture().save(path / f"{number}.png")

    def layer(self, path):
        library = self.store / android.LIBRARY
        library.write_text("a stand-in for the layer")
        with tarfile.open(path, "w:gz") as tar:
            tar.add(library, library.name)

    def aar(self, path):
        """With this machine's library, since the lab's phone has this machine's processor."""
        stored = self.store / "runtime.aar"
        if not stored.exists():
            archive(stored, {"jni/x86_64/libonnxruntime.so": LOCAL_LIBRARY.read_bytes()})
        path.symlink_to(stored)

    def litert_aar(self, path):
        archive(path, {"jni/x86_64/libLiteRt.so": installed_library().read_bytes()})

    def perf_test(self, path):
        path.parent.rmdir()
        perf_test_build(path.parent)

    def vela_output(self, path):
        path.mkdir()
        (path / "net_per-layer.csv").write_text(test_vela.HEADER + "".join(test_vela.ROWS))

    def probes(self, path):
        path.write_text(blocks(ROOT / "docs/reference/telemetry.md", "toml")[0], encoding="utf-8")


_KINDS = {
    "resnet18*.onnx": Desk.classifier,
    "resnet18": Desk.classifier_folder,
    "smol-*": Desk.chat_model,
    "sample.txt": lambda desk, path: path.write_text("one two three " * 4),
    "whisper-*": lambda desk, path: tiny_whisper(path),
    "pictures": Desk.pictures,
    "onnx/*.onnx": Desk.batched_model,
    "*optimized.onnx": lambda desk, path: shutil.copy(desk.optimized, path),
    "*.onnx": lambda desk, path: shutil.copy(desk.model, path),
    "*.json": lambda desk, path: shutil.copy(desk.profile, path),
    "*.eprof": Desk.capture,
    "results": lambda desk, path: shutil.copytree(desk.store / "results", path),
    "farm": Desk.farm,
    "nightly.log": lambda desk, path: path.write_text(CONSOLE * 2),
    "*.log": lambda desk, path: path.write_text(CONSOLE),
    "*.txt": lambda desk, path: path.write_text(CONSOLE),
    "*.csv": lambda desk, path: path.write_text(test_vela.HEADER + "".join(test_vela.ROWS)),
    "VELA_*": Desk.vela_output,
    "*.toml": Desk.probes,
    "litert*.aar": Desk.litert_aar,
    "*.aar": Desk.aar,
    "libonnxruntime.so": lambda desk, path: path.symlink_to(LOCAL_LIBRARY),
    "onnxruntime_perf_test": Desk.perf_test,
    "*.vgf": lambda desk, path: shutil.copy(SHARPENER_VGF, path),
    "*.apk": lambda desk, path: android.write_apk(path),
    "*.tar.gz": Desk.layer,
    android.LIBRARY: lambda desk, path: path.write_text("a stand-in for the layer"),
    "CAPTURE": lambda desk, path: write_capture(path),
    "benchmark_model": lambda desk, path: executable(path, stand_ins.BENCHMARK_MODEL),
    "llm-*": lambda desk, path: tiny_decoder(path),
    "*.gguf": lambda desk, path: tiny_gguf(path),
    "*.tflite": lambda desk, path: tflite.convnet(path),
    **dict.fromkeys(("*.dla", "*.bin"), lambda desk, path: path.write_text("bytes")),
}
