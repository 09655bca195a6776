"""Prepares a variant for LiteRT, and completes its capture with what its settings did."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from edgeprof.capture import Capture, Note
from edgeprof.capture.manifest import SettingCheck, Workload
from edgeprof.capture.model import with_checks, with_manifest, with_notes
from edgeprof.errors import InputError
from edgeprof.graphs.onnx.outline import Outline
from edgeprof.graphs.tflite import attach
from edgeprof.options import RunOptions
from edgeprof.runtimes.base import Runtime, Variant, file_stamp
from edgeprof.runtimes.benchmark_model import BenchmarkModel
from edgeprof.runtimes.driven.libraries import is_library_name
from edgeprof.runtimes.driven.process import input_request
from edgeprof.runtimes.driven.runtime import (
    DeployedRuntime,
    other_outlines,
    usual_threads,
    with_setup,
)
from edgeprof.runtimes.driven.sound import SoundFlags
from edgeprof.runtimes.litert import settings as keys
from edgeprof.runtimes.litert import tuning
from edgeprof.runtimes.litert.builds import BACKEND, choose_launch, has_default_library, release_of
from edgeprof.runtimes.litert.model_file import (
    is_tflite,
    output_room,
    output_shapes,
    read_model_file,
    weights_sha256,
)
from edgeprof.runtimes.litert.network import LiteRtNetwork
from edgeprof.runtimes.litert.process import LiteRtDeployment, LiteRtProcess
from edgeprof.runtimes.litert.settings import NONE, XNNPACK, Settings, is_external
from edgeprof.runtimes.program.process import find_program
from edgeprof.runtimes.settings import CPUS, UNSET, as_text
from edgeprof.runtimes.tuning import Wish
from edgeprof.targets.cpus import resolve_cpus
from edgeprof.units import plural
from edgeprof.workloads.inputs import make_input_sets

_HALF_PRECISION_STEP = re.compile(r"\bP?F16\b(?!, F32|,? ?QC)")


class LiteRt(DeployedRuntime[LiteRtDeployment]):
    order = 25
    format = "litert"
    description = "a .tflite model"
    settings = keys.SETTINGS

    @classmethod
    def accepts(cls, variant: Variant, options: RunOptions) -> bool:
        if runtime := keys.RUNTIME.get(variant.settings):
            is_ours = is_library_name(runtime)
        else:
            is_ours = not _only_benchmark_model_serves(options)
        return is_ours and is_tflite(variant.model)

    @classmethod
    def check_settings(cls, variant: Variant, options: RunOptions) -> None:
        super().check_settings(variant, options)
        Settings.of(variant.settings)

    @staticmethod
    def outline(model: Path) -> Outline | None:
        with suppress(InputError):
            return read_model_file(model, None).outline if is_tflite(model) else None
        return None

    @property
    def needs_profile(self) -> bool:
        """Only the operators tell what a delegate took, and in which precision it ran."""
        return bool({keys.DELEGATE.key, keys.PRECISION.key} & self.variant.settings.keys())

    @property
    def may_share_cpus(self) -> bool:
        return super().may_share_cpus and Settings.of(self.variant.settings).is_on_cpu

    def for_target(self) -> Runtime:
        """Where there is no library, a benchmark_model on the target serves, if it can."""
        if keys.RUNTIME.key in self.variant.settings or self.options.pace_hz:
            return self
        try:
            BenchmarkModel.check_settings(self.variant, self.options)
        except InputError:
            return self
        program = find_program(self.target, [BenchmarkModel.format], BenchmarkModel.places)
        if program and not has_default_library(self.target):
            return BenchmarkModel(self.variant, self.options, self.target, self.work)
        return self

    def prepare(self) -> None:
        variant, target = self.variant, self.target
        settings, cpus = Settings.of(variant.settings), CPUS.get(variant.settings)
        self._stamp = file_stamp(variant.model)
        file = read_model_file(variant.model, keys.SIGNATURE.get(variant.settings))
        self._weights_sha256 = weights_sha256(variant.model)
        outlines = other_outlines(variant)
        request = input_request(variant, self.options, outlines)
        input_sets = make_input_sets(file.inputs, request, file.outline)
        others = zip(variant.other_models, outlines, strict=True)
        onnx_models = [outline for model, outline in others if outline and not is_tflite(model)]
        self._deployment = LiteRtDeployment(
            variant=variant,
            settings=settings,
            file=file,
            output_bytes=output_room(file, [inputs.tensor_shapes for inputs in input_sets]),
            target=target,
            work=self.work,
            timeout_s=self.options.timeout_s,
            sound=self.options.of(SoundFlags).realtime,
            cpus=resolve_cpus(cpus, target.device) if cpus else None,
            launch=choose_launch(variant, self.options, target, self.work),
            scratch=target.scratch(),
            model=self._staged(variant.model),
            external=self._external(settings.delegate) if is_external(settings.delegate) else None,
            matched_threads=usual_threads(target) if onnx_models else None,
            other_outputs=output_shapes(onnx_models),
        )
        self._deployment.stage_inputs(input_sets)

    def _staged(self, file: Path) -> str:
        if self.target.is_local:
            return str(file.absolute())
        return f"{self.target.stage({file.name: file})}/{file.name}"

    def _external(self, delegate: str) -> str:
        """A file of this computer is pushed. Any other is taken to be the target's own."""
        file = Path(delegate).expanduser()
        return self._staged(file) if file.is_file() else delegate

    def start(self, shared_cpus: tuple[int, ...] = ()) -> LiteRtProcess:
        return LiteRtProcess(self._deployment, shared_cpus)

    def network(self, capture: Capture, work: Path, related: Collection[str]) -> LiteRtNetwork:
        return LiteRtNetwork(self._deployment, capture, work)

    def profiled_run_limit(self) -> int:
        return self._runs_in_profile(self._deployment.file.node_count or 1)

    def worth_trying(self, wish: Wish, start: Capture) -> Iterator[dict[str, str]]:
        yield from super().worth_trying(wish, start)
        yield from tuning.changes(wish, self._deployment)

    def app_code(self, model: Path, settings: Mapping[str, str]) -> dict[str, list[str]]:
        if self._deployment.observed.api != "compiled":  # The lines would not be what was measured.
            return {}
        return tuning.app_code(model, settings, self.target.device)

    def finish(self, capture: Capture) -> Capture:
        deployment, observed = self._deployment, self._deployment.observed
        if observed.api == "compiled":  # `TfLiteVersion` is that of the interpreter inside.
            observed.version = release_of(deployment.launch)
        observed.build = f"{observed.api} API"
        capture = with_setup(super().finish(capture), deployment, BACKEND.name)
        if capture.operators and file_stamp(self.variant.model) == self._stamp:
            capture = self._with_layers(capture)
        capture = with_checks(capture, *self._checks(capture))
        capture = with_manifest(capture, workload=Workload(weights_sha256=self._weights_sha256))
        return with_notes(capture, *self._notes())

    def _with_layers(self, capture: Capture) -> Capture:
        return attach.attach_sources(
            capture,
            self.variant.model,
            signature=self._deployment.file.signature,
            input_shapes=self._deployment.input_shapes,
        )

    def _checks(self, capture: Capture) -> Iterator[SettingCheck]:
        """LiteRT ignores what it does not know without a word, so each is judged by its effect."""
        deployment, settings = self._deployment, self._deployment.settings
        engines = set(capture.operators.column("engine"))
        if keys.DELEGATE.key in self.variant.settings:
            yield from _delegate_checks(settings, engines, deployment.observed.complaint)
        if settings.delegate == keys.GPU and deployment.observed.has_software_gpu:
            message = "LiteRT found no GPU but a software one, so these figures are the CPU's."
            yield SettingCheck("delegate", "ignored", "software-gpu", message)
        if settings.precision:
            yield from _precision_checks(settings, capture)
        threads = deployment.threads or 1
        if settings.delegate == NONE and threads > 1 and deployment.observed.new_threads == 0:
            message = f"threads={threads} was requested, but no kernel used a second thread."
            yield SettingCheck("threads", "redundant", "threads-unused", message)
        for key in settings.options:
            message = f"LiteRT does not say whether it knows {key}, and ignores it if it does not."
            yield SettingCheck(f"option.{key}", "unverified", "option-unverified", message)

    def _notes(self) -> Iterator[Note]:
        deployment, file = self._deployment, self._deployment.file
        if len(file.signatures) > 1 and keys.SIGNATURE.key not in self.variant.settings:
            others = ", ".join(key for key in file.signatures if key != file.signature)
            message = f"The signature {file.signature} ran. The model also has {others}"
            yield Note("signature-chosen", f"{message}; choose with --set signature=.", True)
        if deployment.matched_threads and not (self.threads or deployment.cpus):
            yield Note(
                "threads-matched",
                f"LiteRT was given {plural(deployment.matched_threads, 'thread')}, as many as ONNX "
                "Runtime takes by default. Its own default is one.",
            )
        if deployment.observed.disturbs_others:
            yield Note(
                "threads-stayed-busy",
                "A thread of this variant was still running seconds after its last run, and may "
                "have slowed the other variants. Run each variant by itself.",
                headline=True,
            )


def _only_benchmark_model_serves(options: RunOptions) -> bool:
    """It goes by all the values of the experiment, so that one program measures every variant.

    The official library takes no external delegate, and a vendor's benchmark_model does.
    """
    values = {**{key: [value] for key, value in options.settings.items()}, **options.varied}
    given = {key.removeprefix("tflite:"): each for key, each in values.items()}
    delegates = given.get(keys.DELEGATE.key, ())
    texts = delegates.split(",") if isinstance(delegates, str) else map(as_text, delegates)
    return any(key == "profile" or key.startswith("flag.") for key in given) or any(
        BenchmarkModel.alone_has(text.strip()) for text in texts if text != UNSET
    )


def _delegate_checks(
    settings: Settings, engines: set[str], complaint: str | None
) -> Iterator[SettingCheck]:
    if not engines:
        message = "There is no profile, so edgeprof cannot tell what the delegate ran."
        yield SettingCheck("delegate", "unverified", "delegate-unverified", message)
    elif settings.delegate == NONE:
        if attach.XNNPACK in engines:
            message = "This library applies XNNPACK by itself, so delegate=none did nothing."
            yield SettingCheck("delegate", "ignored", "delegate-unused", message)
    elif not engines - {
        attach.BUILT_IN,
        *([] if settings.delegate == XNNPACK else [attach.XNNPACK]),
    }:
        message = f"{settings.engine or attach.XNNPACK} took no part of the model."
        message += f" LiteRT said: {complaint}" if complaint else ""
        yield SettingCheck("delegate", "ignored", "delegate-unused", message)


def _precision_checks(settings: Settings, capture: Capture) -> Iterator[SettingCheck]:
    steps = [op.type or "" for op in capture.operators if op.engine == attach.XNNPACK]
    if settings.delegate == keys.GPU or not capture.operators:
        message = "LiteRT does not tell in which precision it computed."
        yield SettingCheck("precision", "unverified", "precision-unverified", message)
    elif settings.precision == "fp16" and not any(map(_HALF_PRECISION_STEP.search, steps)):
        message = "No step of XNNPACK computed in float16, so precision=fp16 did nothing."
        yield SettingCheck("precision", "ignored", "precision-ignored", message)
