"""Prepares a language or speech model to generate on ONNX Runtime, and completes its capture."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from edgeprof.capture import Capture, ModelInfo, Note
from edgeprof.capture.manifest import Generating, Workload
from edgeprof.capture.model import with_manifest, with_notes
from edgeprof.capture.parts import of_runs, with_operators_of
from edgeprof.capture.rows import Stage
from edgeprof.options import RunOptions
from edgeprof.runtimes.base import MAIN_STEP, Variant, model_info
from edgeprof.runtimes.driven.process import input_request
from edgeprof.runtimes.driven.runtime import other_outlines
from edgeprof.runtimes.onnxruntime.completion import complete_capture
from edgeprof.runtimes.onnxruntime.exports import Export
from edgeprof.runtimes.onnxruntime.generating_process import GeneratingProcess, Plan
from edgeprof.runtimes.onnxruntime.memory import with_larger_tensors
from edgeprof.runtimes.onnxruntime.model_files import ModelFiles
from edgeprof.runtimes.onnxruntime.process import OrtDeployment, OrtObserved
from edgeprof.runtimes.onnxruntime.runtime import OnnxRuntime
from edgeprof.runtimes.onnxruntime.settings import short_provider_name
from edgeprof.runtimes.tuning import Rewriter
from edgeprof.targets.base import Target
from edgeprof.workloads.decoders import is_width_name
from edgeprof.workloads.generation import Generation, refuse_oversized_cache
from edgeprof.workloads.inputs import (
    InputRequest,
    InputSet,
    inputs_facts,
    make_input_sets,
    read_samples,
)

# An app keeps the cache in the memory of these providers' devices.
_OWN_MEMORY = ("cuda", "tensorrt", "nvtensorrtrtx", "dml", "rocm", "migraphx", "webgpu")


class GeneratingOrt(OnnxRuntime):
    """Its own deployment and files are those of the decoding steps."""

    may_generate = True

    def __init__(
        self, variant: Variant, options: RunOptions, target: Target, work: Path, export: Export
    ) -> None:
        super().__init__(variant, options, target, work)
        self._export = export
        self._files = export.later
        self._clip_steps: int | None = None

    def prepare(self) -> None:
        export, variant = self._export, self.variant
        # Whatever is refused is refused before anything is pushed.
        request = input_request(variant, self.options, other_outlines(variant))
        heard = None
        if export.encoder:
            outline = export.encoder.outline()
            dims = {name: size for name, size in request.dims.items() if name in outline.names}
            request = replace(request, dims=dims, others=())
            heard = _heard(export.encoder, request)
        generation = export.generation(variant, self.options.seed, heard, self.work.parent)
        self._refuse_what_does_not_fit(generation)
        self._deployment = main = self._deploy()
        first = self._part(export.first, "first") if export.first else main
        parts: dict[Stage, OrtDeployment] = {"prefill": first, "decode": main}
        self._plan = plan = Plan(generation, parts, export.stated.get)
        if generation.has_prefill:
            first.input_sets = [generation.inputs_of(plan.steps["prefill"])]
        main.input_sets = [generation.inputs_of(plan.steps[MAIN_STEP])]
        main.spare_input_bytes = generation.spare_bytes
        if export.encoder and heard:
            encoder = self._part(export.encoder, "encoder")
            encoder.stage_inputs([heard])
            plan.parts = {"encode": encoder, **parts}
            plan.encoded_output = export.encoded_output
            plan.encoder_outputs = export.encoder.outputs()
            main.samples = encoder.samples
            if heard.sound_s or (export.sound_s and heard.facts.given):
                self._clip_steps = self._count_clip_steps()
        else:
            files = export.first or export.later
            sizes = generation.inputs_of(plan.steps[MAIN_STEP]).dimensions
            widths = {name: size for name, size in sizes.items() if is_width_name(name)}
            widths = {name: widths[name] for name in files.outline().names if name in widths}
            main.samples = read_samples(
                files.inputs(), replace(request, dims=widths), files.outline()
            )

    def _count_clip_steps(self) -> int:
        """Transcribes the clip, since the length of its text decides how long decoding takes."""
        with (process := self.start()):
            process.load(profiled=False)
            process.steps()["encode"](1)
            text = process.conversation().greedy(self._plan.generation.start_tokens)
            return sum(1 for _ in text) - 1  # The prefill gives the first token.

    def _part(self, files: ModelFiles, name: str) -> OrtDeployment:
        (work := self.work / name).mkdir()
        return replace(
            self._deployment,
            work=work,
            scratch=self.target.scratch(),
            model=self._staged(files),
            is_ort_format=files.signature is None,
            input_sets=[],
            spare_input_bytes=0,
            sample_files={},
            memory_logs=[],
            observed=OrtObserved(),
        )

    @property
    def _all_files(self) -> dict[Stage, ModelFiles]:
        """By the first stage that each graph runs, other than prefill for the decoding one."""
        export = self._export
        stages: dict[Stage, ModelFiles | None]
        stages = {"encode": export.encoder, "prefill": export.first, "decode": export.later}
        return {stage: files for stage, files in stages.items() if files}

    @property
    def _paths(self) -> list[Path]:
        return [path for files in self._all_files.values() for path in files.files.values()]

    def _refuse_what_does_not_fit(self, generation: Generation) -> None:
        refuse_oversized_cache(
            self.variant.model,
            generation.capacity_tokens,
            generation.needed_bytes,
            sum(path.stat().st_size for path in self._paths),
            target=self.target.name,
            free_bytes=self.target.available_memory_bytes() or self.target.device.memory_bytes,
        )

    def describe_model(self) -> ModelInfo:
        return model_info(self.variant.model, self._paths)

    def start(self, shared_cpus: tuple[int, ...] = ()) -> GeneratingProcess:
        return GeneratingProcess(self._plan, shared_cpus)

    def plain_run(self) -> tuple[OrtDeployment, ModelFiles, list[InputSet]]:
        """That of the encoder, or else of the prompt with an empty cache."""
        stage, files = next(iter(self._all_files.items()))
        part, generation = self._plan.parts[stage], self._plan.generation
        if stage == "encode":
            return part, files, part.input_sets
        if samples := self._deployment.samples:
            return part, files, samples.first(1)
        tokens = generation.checked_tokens[0][: None if generation.has_prefill else 1]
        return part, files, [generation.inputs_of(generation.step([tokens], 0))]

    def rewriter(self, start: Capture, work: Path) -> Rewriter | str:
        if len(self._all_files) > 1:
            return "it is made of several graphs; name one, with --set workload=single"
        return super().rewriter(start, work)

    def finish(self, capture: Capture) -> Capture:
        *others, _ = self._all_files.items()
        stages = capture.runs.column("stage")
        is_others = np.isin(stages.astype(str), [stage for stage, _ in others])
        own, ids = of_runs(capture, ~is_others)
        own = super().finish(own)
        whole = replace(own, operators=capture.operators, sources=capture.sources)
        whole = with_operators_of(replace(whole, spans=capture.spans), own, ids)
        workloads = [own.manifest.workload]
        for stage, files in others:
            part, ids = of_runs(capture, stages == stage)
            part = complete_capture(part, self._plan.parts[stage], files, ())
            whole = with_larger_tensors(with_operators_of(whole, part, ids), part)
            workloads.append(part.manifest.workload)
        encoder = self._plan.parts.get("encode")
        heard = encoder.input_sets if encoder else []
        whole = with_manifest(
            whole,
            generating=self._generating(),
            inputs=inputs_facts([*self._deployment.input_sets, *heard]),
            workload=_joined(workloads),
        )
        return with_notes(whole, *(note for each in heard for note in each.notes), *self._notes())

    def _generating(self) -> Generating:
        generation, encoder = self._plan.generation, self._plan.parts.get("encode")
        has_cache, is_shared = generation.cache != "none", generation.cache == "shared"
        lengths = sorted({generation.prompt_tokens, *generation.depths})
        return Generating(
            cache=generation.cache,
            cache_bytes={length: generation.cache_bytes(length) for length in lengths if has_cache},
            reserved_bytes=generation.needed_bytes if is_shared else None,
            context_tokens=generation.context_tokens,
            sound_s=(encoder and encoder.input_sets[0].sound_s) or self._export.sound_s,
            clip_steps=self._clip_steps,
        )

    def _notes(self) -> Iterator[Note]:
        generation, provider = self._plan.generation, self._deployment.settings.provider
        names = ", ".join(files.graph.name for files in self._all_files.values())
        if len(self._all_files) > 1:
            yield Note("several-graphs", f"These ran as one model: {names}.")
        elif self._export.is_one_of_several:
            message = f"Of the folder's models, {names} ran. To time another, name its file."
            yield Note("several-graphs", message, headline=True)
        if self._deployment.samples and not self._export.encoder:
            yield Note(
                "samples-timed",
                f"The times are for a generated prompt of {generation.prompt_tokens:,} tokens, "
                "which --set prompt= changes. --input serves only to compare outputs.",
                headline=True,
            )
        if not generation.has_prefill:
            yield Note(
                "no-prefill",
                f"{self._files.graph.name} takes one token at a time, so there is no time to the "
                "first token. For it, put the decoder_model of the same export beside it.",
                headline=True,
            )
        if generation.cache != "none" and short_provider_name(provider or "cpu") in _OWN_MEMORY:
            yield Note(
                "cache-on-cpu",
                f"edgeprof keeps the cache in the CPU's memory, so {provider} copies it in each "
                "step. An app would keep it on the device. Profile your app to see that.",
                headline=True,
                affects=("time",),
            )


def _heard(encoder: ModelFiles, request: InputRequest) -> InputSet:
    """One set alone: runs through several would leave the decoder another one each time."""
    samples = read_samples(encoder.inputs(), request, encoder.outline())
    if samples is None:
        (heard,) = make_input_sets(encoder.inputs(), request, encoder.outline())
    else:
        (heard,) = samples.first(1)
        heard = replace(heard, notes=(*heard.notes, *samples.notes(1)), samples=samples)
    return replace(heard, variations=())


def _joined(workloads: list[Workload]) -> Workload:
    """The weights are the same only if those of every part are."""
    first, *others = workloads
    digests = [each.weights_sha256 or "" for each in workloads]
    digest = hashlib.sha256("".join(digests).encode()).hexdigest() if all(digests) else None
    subnormal = tuple(weights for each in workloads for weights in each.subnormal)
    return structs.replace(first, weights_sha256=digest, subnormal=subnormal) if others else first
