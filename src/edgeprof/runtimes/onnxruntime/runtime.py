"""Prepares a variant for ONNX Runtime, and completes its capture."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgeprof.capture import Capture, ModelInfo
from edgeprof.errors import InputError
from edgeprof.folders import temporary_folder
from edgeprof.graphs.onnx.outline import Outline
from edgeprof.options import RunOptions
from edgeprof.runtimes.base import Runtime, Variant, model_info
from edgeprof.runtimes.driven.runtime import DeployedRuntime
from edgeprof.runtimes.driven.sound import Sound, SoundFlags
from edgeprof.runtimes.network import Network
from edgeprof.runtimes.onnxruntime import tuning
from edgeprof.runtimes.onnxruntime.builds import stage_extension
from edgeprof.runtimes.onnxruntime.completion import complete_capture
from edgeprof.runtimes.onnxruntime.exports import find_export
from edgeprof.runtimes.onnxruntime.launching import choose_launch
from edgeprof.runtimes.onnxruntime.model_files import ModelFiles, find_model_files, variant_inputs
from edgeprof.runtimes.onnxruntime.process import OrtDeployment, OrtProcess
from edgeprof.runtimes.onnxruntime.rewriter import OrtRewriter
from edgeprof.runtimes.onnxruntime.settings import SETTINGS, OrtRuntime, Settings
from edgeprof.runtimes.settings import CACHE, DEPTH, PROMPT, WORKLOAD
from edgeprof.runtimes.tuning import Rewriter, Wish
from edgeprof.targets.cpus import resolve_cpus
from edgeprof.workloads.inputs import InputSet


class OnnxRuntime(OrtRuntime, DeployedRuntime[OrtDeployment]):
    order = 90  # It takes what no other runtime does, and explains what is not an ONNX model.
    format = "onnxruntime"
    description = "an .onnx or .ort model, or a folder or archive that holds one"
    settings = (*SETTINGS, PROMPT, DEPTH, CACHE, WORKLOAD)  # type: ignore[assignment]

    @classmethod
    def accepts(cls, variant: Variant, options: RunOptions) -> bool:
        return True

    @staticmethod
    def outline(model: Path) -> Outline | None:
        with suppress(InputError), temporary_folder() as work:
            return find_model_files(model, work).outline()
        return None

    def for_target(self) -> Runtime:
        from edgeprof.runtimes.onnxruntime.generating import GeneratingOrt  # It is a subclass.

        export = find_export(self.variant, self.options, self.work.parent)
        if export is None:
            return self
        if self.options.of(SoundFlags).realtime:
            raise InputError(
                f"--realtime is for a model that takes or gives sound in one run, and "
                f"{self.variant.model} generates",
                hint="leave it out: Whisper gets its real-time factor without it",
            )
        return GeneratingOrt(self.variant, self.options, self.target, self.work, export)

    def prepare(self) -> None:
        self._files = find_model_files(self.variant.model, self.work.parent)  # All share it.
        # Bad inputs are reported before anything is pushed.
        input_sets = variant_inputs(self._files.inputs(), self._files, self.variant, self.options)
        self._deployment = self._deploy()
        self._deployment.stage_inputs(input_sets)

    def _deploy(self) -> OrtDeployment:
        settings = Settings.of(self.variant)
        return OrtDeployment(
            variant=self.variant,
            settings=settings,
            target=self.target,
            work=self.work,
            timeout_s=self.options.timeout_s,
            sound=self.options.of(SoundFlags).realtime or self._stated_sound(),
            cpus=resolve_cpus(settings.cpus, self.target.device) if settings.cpus else None,
            launch=choose_launch(self.variant, self.options, self.target, self.work),
            scratch=self.target.scratch(),
            model=self._staged(self._files),
            plugin=stage_extension(settings.plugin, self.options.push, self.target),
            custom_ops=stage_extension(settings.custom_ops, self.options.push, self.target),
            is_ort_format=self._files.signature is None,
            is_sampled=self.options.functions,
            is_paced=bool(self.options.pace_hz),
        )

    def _stated_sound(self) -> Sound | None:
        """A Piper voice's own file gives the rate of its first output."""
        stated = self._files.outline().stated()
        if stated.get("own:phoneme_id_map") and stated.sample_rate_hz:
            return Sound(self._files.outputs()[0], stated.sample_rate_hz)
        return None

    def _staged(self, files: ModelFiles) -> str:
        if self.target.is_local:
            return str(files.graph.absolute())
        return f"{self.target.stage(files.files)}/{files.graph.name}"

    def plain_run(self) -> tuple[OrtDeployment, ModelFiles, list[InputSet]]:
        """What an `OrtProcess` needs for ordinary runs of one graph."""
        return self._deployment, self._files, self._deployment.input_sets

    def network(self, capture: Capture, work: Path, related: Collection[str]) -> Network:
        from edgeprof.runtimes.onnxruntime.network import OrtNetwork  # It imports onnx.

        deployment, files, input_sets = self.plain_run()
        return OrtNetwork(replace(deployment, input_sets=input_sets), files, capture, work, related)

    def describe_model(self) -> ModelInfo:
        return model_info(self.variant.model, list(self._files.files.values()))

    def start(self, shared_cpus: tuple[int, ...] = ()) -> OrtProcess:
        return OrtProcess(self._deployment, shared_cpus)

    def profiled_run_limit(self) -> int:
        nodes = (self._files.signature and self._files.signature.node_count) or 200
        return self._runs_in_profile(nodes)

    def worth_trying(self, wish: Wish, start: Capture) -> Iterator[dict[str, str]]:
        yield from super().worth_trying(wish, start)
        yield from tuning.changes(wish, self._deployment)

    def rewriter(self, start: Capture, work: Path) -> Rewriter | str:
        if self._files.signature is None:
            return "a .ort file cannot be changed; give the .onnx file that it was made from"
        return OrtRewriter(self._deployment, self._files, start, work)

    def app_code(self, model: Path, settings: Mapping[str, str]) -> dict[str, list[str]]:
        if model.is_dir():  # Of a copy too, which keeps the name of its graph.
            model = next(model.rglob(self._files.graph.name), model)
        elif model == self.variant.model != self._files.graph:  # An archive, which an app unpacks.
            model = Path(self._files.graph.name)
        return tuning.app_code(Variant("", model, dict(settings)), self._deployment)

    def finish(self, capture: Capture) -> Capture:
        return complete_capture(super().finish(capture), self._deployment, self._files, ())
