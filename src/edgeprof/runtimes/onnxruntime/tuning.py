"""What is worth trying with ONNX Runtime, and the lines with which an app applies it."""

from collections.abc import Iterator
from dataclasses import replace

from edgeprof.runtimes.base import Variant
from edgeprof.runtimes.driven.runtime import usual_threads
from edgeprof.runtimes.onnxruntime.process import OrtDeployment
from edgeprof.runtimes.onnxruntime.settings import (
    ARENA,
    CPU,
    KLEIDIAI,
    MEMORY_PATTERN,
    OPTIMIZE,
    PROVIDER,
    Settings,
    for_xnnpack,
    full_provider_name,
    short_provider_name,
    uses_xnnpack,
)
from edgeprof.runtimes.tuning import Wish, literal, process_lines
from edgeprof.targets.cpus import resolve_cpus

NO_PACKING = {"config.session.disable_prepacking": "1"}
_NO_ACCELERATORS = ("cpu", "azure")
_LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED"}
_SWITCHES = {  # The attribute in Python, and the call in C.
    ARENA.key: ("enable_cpu_mem_arena", "DisableCpuMemArena"),
    MEMORY_PATTERN.key: ("enable_mem_pattern", "DisableMemPattern"),
}
# C adds these providers by a short name. Most others have a function of their own.
_NAMES_IN_C = {
    "qnn": "QNN",
    "xnnpack": "XNNPACK",
    "openvino": "OpenVINO",
    "vitisai": "VitisAI",
    "webgpu": "WebGPU",
    "coreml": "CoreML",
    "snpe": "SNPE",
    "dml": "DML",
}
_FLAGS_IN_C = {"nnapi": "Nnapi(options, 0)", "acl": "ACL(options, 0)", "dnnl": "Dnnl(options, 1)"}


def provider_changes(deployment: OrtDeployment) -> Iterator[dict[str, str]]:
    names = map(short_provider_name, deployment.observed.available)
    return ({PROVIDER.key: name} for name in names if name not in _NO_ACCELERATORS)


def changes(wish: Wish, deployment: OrtDeployment) -> Iterator[dict[str, str]]:
    architecture = deployment.target.device.architecture
    yield from provider_changes(deployment)
    if not deployment.is_ort_format:
        levels = ("extended", "basic", "none") if wish.less_memory else ("extended", "basic")
        yield from ({OPTIMIZE.key: level} for level in levels)
    if architecture == "aarch64":
        yield {KLEIDIAI.key: "off"}
    if architecture == "x86_64":
        yield {"config.session.set_denormal_as_zero": "1"}
    yield {ARENA.key: "off"}
    if wish.less_memory:
        yield {MEMORY_PATTERN.key: "off"}
        yield NO_PACKING


def app_code(variant: Variant, start: OrtDeployment) -> dict[str, list[str]]:
    device, settings = start.target.device, Settings.of(variant)
    threads = settings.threads or len(resolve_cpus(settings.cpus or "any", device))
    if uses_xnnpack(settings):
        count = threads or start.observed.threads or usual_threads(start.target)
        options, config = for_xnnpack(settings, count)
        settings = replace(settings, provider_options=options, config=settings.config | config)
    provider = CPU
    if settings.provider:
        provider = full_provider_name(settings.provider, start.observed.available, is_plugin=True)
    lines = process_lines(variant.settings, device)
    lines["python"] += _python(literal(variant.model), settings, threads, provider)
    lines["c"] += _c(literal(variant.model), settings, threads, provider)
    return lines


def _python(model: str, settings: Settings, threads: int, provider: str) -> Iterator[str]:
    yield "import onnxruntime as ort"
    yield "options = ort.SessionOptions()"
    if threads:
        yield f"options.intra_op_num_threads = {threads}"
    if level := _LEVELS.get(settings.optimize):
        yield f"options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_{level}"
    yield from (f"options.{_SWITCHES[key][0]} = False" for key in settings.switched_off)
    for key, value in settings.config.items():
        yield f"options.add_session_config_entry({literal(key)}, {literal(value)})"
    if settings.custom_ops:
        yield f"options.register_custom_ops_library({literal(settings.custom_ops)})"
    if settings.plugin:
        name = literal(provider)
        yield f"ort.register_execution_provider_library({name}, {literal(settings.plugin)})"
        yield f"devices = [each for each in ort.get_ep_devices() if each.ep_name == {name}]"
        yield f"options.add_provider_for_devices(devices[:1], {settings.provider_options})"
    chosen = (provider, settings.provider_options) if settings.provider_options else provider
    providers = "" if provider == CPU or settings.plugin else f", providers=[{chosen!r}]"
    yield f"session = ort.InferenceSession({model}, options{providers})"


def _c(model: str, settings: Settings, threads: int, provider: str) -> Iterator[str]:
    yield "OrtSessionOptions* options;"
    yield "ort->CreateSessionOptions(&options);"
    if threads:
        yield f"ort->SetIntraOpNumThreads(options, {threads});"
    if level := _LEVELS.get(settings.optimize):
        yield f"ort->SetSessionGraphOptimizationLevel(options, ORT_{level});"
    yield from (f"ort->{_SWITCHES[key][1]}(options);" for key in settings.switched_off)
    for key, value in settings.config.items():
        yield f"ort->AddSessionConfigEntry(options, {literal(key)}, {literal(value)});"
    if settings.custom_ops:
        yield f"ort->RegisterCustomOpsLibrary_V2(options, {literal(settings.custom_ops)});"
    short, options = short_provider_name(provider), settings.provider_options
    if short in _NAMES_IN_C and not settings.plugin:
        keys, values = (", ".join(map(literal, each)) for each in (options, options.values()))
        lists = f"(const char*[]){{{keys}}}, (const char*[]){{{values}}}" if keys else "NULL, NULL"
        arguments = f"{literal(_NAMES_IN_C[short])}, {lists}, {len(options)}"
        yield f"ort->SessionOptionsAppendExecutionProvider(options, {arguments});"
    elif short in _FLAGS_IN_C and not options:
        yield f"OrtSessionOptionsAppendExecutionProvider_{_FLAGS_IN_C[short]};"
    elif provider != CPU:
        yield f"// Append {provider!r} here, as its manual says, with the options {options}."
    yield f"ort->CreateSession(env, {model}, options, &session);"
