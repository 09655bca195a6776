"""Makes changed copies of an ONNX model, by running `rewriting.py` in processes of its own."""

import itertools
import os
import pickle
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edgeprof.capture import Capture
from edgeprof.errors import InputError
from edgeprof.graphs.onnx.axes import is_batch_name
from edgeprof.runtimes.onnxruntime.model_files import ModelFiles, find_model_files
from edgeprof.runtimes.onnxruntime.process import OrtDeployment
from edgeprof.runtimes.onnxruntime.settings import OPTIMIZE
from edgeprof.runtimes.onnxruntime.tuning import NO_PACKING, provider_changes
from edgeprof.runtimes.tuning import Rewriter, Scheme, Wish
from edgeprof.targets.local import LocalTarget
from edgeprof.workloads.tensors import Value

_PROGRAM = Path(__file__).with_name("rewriting.py")
_EXTERNAL, _OPTIMISED = "weights in a file of their own", "optimised ahead"
_MOST_CHECKED_SAMPLES = 64
_MOST_CALIBRATION_RUNS = 100
# Else ONNX Runtime quantises, as it loads, a float layer that stands between quantised ones.
_LEAVE_IN_FLOAT = {"config.optimization.disable_specified_optimizers": "WeightBiasQuantization"}
_SAVED_SHARES = {"4-bit weights": 0.85}  # Of a float weight's bytes. The others save 0.75.
# One outlier in a product's input spoils the range of all its values, but only one block's.
_MILDER = {"dynamic int8": "8-bit weights"}


class OrtRewriter(Rewriter):
    """Each copy has a folder of its own, which also holds the files that describe its inputs."""

    def __init__(
        self, deployment: OrtDeployment, files: ModelFiles, start: Capture, work: Path
    ) -> None:
        self._deployment, self._files, self._start, self._work = deployment, files, start, work
        self._numbers = itertools.count()
        self._prepared = work / "prepared" / "model.onnx"
        model = deployment.variant.model
        is_export = bool(start.manifest.generating) and model.is_dir()
        self._is_folder = is_export or bool(files.test_data)  # Only a folder is run on such data.
        self._name = f"{model.resolve().name if is_export else files.graph.stem}-tuned"
        self._sizes: dict[str, int] = {}

    def edits(self, wish: Wish) -> Iterator[tuple[str, dict[str, str]]]:
        self._sizes = self._constant_sizes()
        if sizes := ", ".join(f"{name}={size}" for name, size in self._sizes.items()):
            yield f"fixed {sizes}", {}
            # Many accelerators take no layer that has a free dimension.
            yield from ((f"fixed {sizes}", each) for each in provider_changes(self._deployment))
        if wish.less_memory and len(self._files.files) == 1:
            yield _EXTERNAL, {}
            yield _EXTERNAL, NO_PACKING  # Either alone still holds the weights twice.
        if wish.less_memory and self._runs_here:
            yield f"{_OPTIMISED} for this CPU", {OPTIMIZE.key: "none"}
        elif wish.less_memory:
            yield _OPTIMISED, {}

    @property
    def _runs_here(self) -> bool:
        """Only then may a file hold the layouts and fusions that suit this CPU and build."""
        settings = self._deployment.settings
        return self._deployment.target.is_local and not (settings.runtime or settings.provider)

    def _constant_sizes(self) -> dict[str, int]:
        """The free dimensions that the user's work never changes, as far as is known."""
        manifest, samples = self._start.manifest, self._deployment.samples
        assumed = manifest.inputs.assumed_sizes if manifest.inputs else {}
        sizes = {
            name: size
            for name, size in ({} if manifest.generating else manifest.facts.sizes).items()
            if size and ":" not in name and (name not in assumed or is_batch_name(name))
        }
        for sample in itertools.islice(samples or (), _MOST_CHECKED_SAMPLES if sizes else 0):
            for run in sample.runs:
                sizes = {n: size for n, size in sizes.items() if run.dimensions.get(n) == size}
        return sizes

    def edited(self, model: Path, edit: str, timeout_s: float) -> Path:
        graph = self._files.graph
        if model != self._deployment.variant.model:
            graph = find_model_files(model, self._work).graph
        if edit.startswith(_OPTIMISED):
            return self._copy("optimise", timeout_s, model=graph, fully=self._runs_here)
        if edit == _EXTERNAL:
            return self._copy("move_weights", timeout_s, model=graph)
        return self._copy("fix_sizes", timeout_s, model=graph, sizes=self._sizes)

    def check_quantisers(self) -> None:
        for module, extra in (("onnxruntime", "cpu,tune"), ("onnx_ir", "tune")):
            if not find_spec(module):
                raise InputError(
                    f"quantising needs the package {module} on this computer",
                    hint=f"install edgeprof with the extra [{extra}], or leave out the floor on "
                    "agreement to tune only the settings",
                )

    def schemes(self, runs: Iterable[Mapping[str, Value]], timeout_s: float) -> Sequence[Scheme]:
        self._prepared.parent.mkdir(parents=True)
        for number, tensors in enumerate(itertools.islice(runs, _MOST_CALIBRATION_RUNS)):
            self._prepared.with_name(f"{number:03}.inputs").write_bytes(pickle.dumps(dict(tensors)))
        found = self._do("prepare", timeout_s, model=self._files.graph, prepared=self._prepared)
        return [
            Scheme(
                name,
                {layer: round(size * _SAVED_SHARES.get(name, 0.75)) for layer, size in own.items()},
                _LEAVE_IN_FLOAT if is_static else {},
                _MILDER.get(name),
                is_static,
            )
            for name, own in found.items()
            # Calibration sees prompts alone, and not the steps that follow them.
            if not ((is_static := name.startswith("static")) and self._start.manifest.generating)
        ]

    def quantised(
        self, scheme: Scheme, spared: Iterable[str], timeout_s: float, *, blends: bool
    ) -> Path:
        more = self._how(scheme) | {"milder": scheme.milder if blends else None}
        return self._copy("quantise", timeout_s, spared=list(spared), **more)

    def noise(
        self, scheme: Scheme, groups: Sequence[Sequence[str]], are_scores: bool, timeout_s: float
    ) -> list[float]:
        more = self._how(scheme) | {"groups": groups, "are_scores": are_scores}
        return list(self._do("noise", timeout_s, **more))

    def _how(self, scheme: Scheme) -> dict[str, Any]:
        device = self._deployment.target.device
        # Without VNNI, x86 adds two products of eight bits in sixteen, which can overflow.
        overflows = device.architecture == "x86_64" and not any(
            "vnni" in feature for feature in device.features
        )
        return {"prepared": self._prepared, "scheme": scheme.name, "seven_bits": overflows}

    def keep(self, model: Path, folder: Path) -> Path:
        names = itertools.chain([self._name], (f"{self._name}-{n}" for n in itertools.count(2)))
        kept = next(folder / name for name in names if not os.path.lexists(folder / name))
        shutil.move(self._folder_of(model), kept)
        return kept if self._is_folder else kept / model.name

    def discard(self, model: Path) -> None:
        shutil.rmtree(self._folder_of(model), ignore_errors=True)

    def _folder_of(self, model: Path) -> Path:
        return model if self._is_folder else model.parent

    def _copy(self, job: str, timeout_s: float, **arguments: object) -> Path:
        graph, folder = self._files.graph, self._work / str(next(self._numbers)) / self._name
        folder.mkdir(parents=True)
        output = folder / (graph.name if self._is_folder else f"{self._name}.onnx")
        self._do(job, timeout_s, output=output, **arguments)
        beside = self._files.outline().stated().files.paths
        for name, file in (beside | {f"{output.name}.json": Path(f"{graph}.json")}).items():
            if file.is_file():
                shutil.copyfile(file, folder / name)
        if test_data := self._files.test_data:
            shutil.copytree(test_data, folder / test_data.name)
        return folder if self._is_folder else output

    def _do(self, job: str, timeout_s: float, **arguments: object) -> Any:
        self._work.mkdir(exist_ok=True)
        (file := self._work / "job.pickle").write_bytes(pickle.dumps((job, arguments)))
        # The quantisers' temporary files go where they are removed, however the process ends.
        env = dict.fromkeys(("TMPDIR", "TEMP"), str(self._work)) | {"ORT_DISABLE_TELEMETRY": "1"}
        argv = [sys.executable, "-P", str(_PROGRAM), str(file)]
        target = self._deployment.target
        with nullcontext(target) if target.is_local else LocalTarget() as host:
            done = host.run(argv, env=env, timeout_s=max(timeout_s, 0.1))
        if done.status:
            said = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.status}"
            raise InputError(f"ONNX Runtime's tools could not change the model: {said}")
        return pickle.loads(file.read_bytes())
