"""What is worth trying with LiteRT, and the lines with which an app applies it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from edgeprof.capture import Device
from edgeprof.runtimes.litert.process import LiteRtDeployment
from edgeprof.runtimes.litert.settings import (
    DELEGATE,
    GPU,
    HALF_PRECISION_FLAGS,
    NONE,
    NPU,
    PRECISION,
    XNNPACK,
    Settings,
    is_external,
)
from edgeprof.runtimes.settings import CPUS, THREADS
from edgeprof.runtimes.tuning import Wish, literal, process_lines
from edgeprof.targets.cpus import resolve_cpus


def changes(wish: Wish, deployment: LiteRtDeployment) -> Iterator[dict[str, str]]:
    if deployment.observed.api == "compiled":
        yield {DELEGATE.key: GPU, PRECISION.key: "fp32"}
        if wish.may_round:
            yield {DELEGATE.key: GPU, PRECISION.key: "fp16"}
        if deployment.launch.pushed_folder:  # Its vendor's library comes with `--push`.
            yield {DELEGATE.key: NPU}
    if wish.may_round:
        yield {PRECISION.key: "fp16"}
    yield {DELEGATE.key: XNNPACK if deployment.settings.delegate == NONE else NONE}


def app_code(model: Path, given: Mapping[str, str], device: Device) -> dict[str, list[str]]:
    """For the compiled-model API. An external delegate has its vendor's own way."""
    settings = Settings.of(given)
    if is_external(settings.delegate):
        return {}
    threads = THREADS.get(given) or len(resolve_cpus(CPUS.get(given) or "any", device))
    engines = ["CPU"] if settings.is_on_cpu else ["CPU", settings.delegate.upper()]
    lines = process_lines(given, device)
    lines["python"] += _python(model, settings, threads, engines)
    lines["c"] += _c(settings, threads, engines)
    return lines


def _python(model: Path, settings: Settings, threads: int, engines: list[str]) -> Iterator[str]:
    yield "from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator, Options"
    yield f"options = Options({' | '.join(f'HardwareAccelerator.{each}' for each in engines)})"
    if threads:
        yield f"options.cpu_options.num_threads = {threads}"
    if settings.delegate == NONE:
        yield "from ai_edge_litert.cpu_kernel_mode import CpuKernelMode"
        yield "options.cpu_options.kernel_mode = CpuKernelMode.BUILTIN"
    if settings.delegate == GPU and settings.precision:
        yield f"options.gpu_options.enforce_f32 = {settings.precision == 'fp32'}"
    elif settings.precision == "fp16":
        yield f"options.cpu_options.xnnpack_flags = {HALF_PRECISION_FLAGS}"
    for key, value in settings.options.items():
        yield f"# Also set the option {key!r} to {value!r}."
    yield f"model = CompiledModel.from_file({literal(model)}, options=options)"


def _c(settings: Settings, threads: int, engines: list[str]) -> Iterator[str]:
    yield "LiteRtOptions options;"
    yield "LiteRtCreateOptions(&options);"
    mask = " | ".join(f"kLiteRtHwAccelerator{each.capitalize()}" for each in engines)
    yield f"LiteRtSetOptionsHardwareAccelerators(options, {mask});"
    groups = settings.option_groups(threads)
    yield from ["LiteRtOpaqueOptions group;"] * bool(groups)
    for name, text in groups.items():
        yield f"LiteRtCreateOpaqueOptions({literal(name)}, strdup({literal(text)}), free, &group);"
        yield "LiteRtAddOpaqueOptions(options, group);"
    yield "LiteRtCreateCompiledModel(environment, model, options, &compiled);"
