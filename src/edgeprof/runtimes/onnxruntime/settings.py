"""The keys of `--set` and `--vary` for an ONNX model, and the names of execution providers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeprof.errors import InputError
from edgeprof.options import RunOptions
from edgeprof.runtimes.base import Runtime, Variant
from edgeprof.runtimes.settings import (
    CPUS,
    DIM,
    EMULATOR,
    ENV,
    INPUT,
    THREADS,
    Setting,
    existing_file,
    on_off,
)

_SUFFIX = "ExecutionProvider"
CPU = "CPU" + _SUFFIX
_ALIASES = {"directml": "dml", "trt": "tensorrt"}
# Those that ONNX Runtime does not write in capitals.
_SPELLINGS = (
    *("ArmNN", "Azure", "CoreML", "Dml", "Dnnl", "MIGraphX", "Nnapi", "NvTensorRTRTX"),
    *("OpenVINO", "Rknpu", "Tensorrt", "VitisAI", "WebGpu", "Xnnpack"),
)

OPTIMIZATION_LEVELS = {"none": 0, "basic": 1, "extended": 2, "all": 99}
STOP_SPINNING = "session.force_spinning_stop"
ALLOW_SPINNING = "session.intra_op.allow_spinning"
XNNPACK_THREADS = "intra_op_num_threads"

OPTIMIZE = Setting("optimize", "graph optimisation", str, tuple(OPTIMIZATION_LEVELS))
PROVIDER = Setting("provider", "an execution provider, such as xnnpack or qnn", str)
PROVIDER_OPTION = Setting("provider.KEY", "an option of that provider", str)
KLEIDIAI = on_off("kleidiai", "Arm's KleidiAI kernels")
ARENA = on_off("arena", "the CPU's memory arena")
MEMORY_PATTERN = on_off("memory_pattern", "planning one block for all tensors of a run")
RUNTIME = Setting(
    "runtime",
    "the build to use: a library or its package, a Python interpreter, or onnxruntime_perf_test",
    str,
)
PLUGIN = Setting("plugin", "the library of a plug-in provider", existing_file)
CUSTOM_OPS = Setting("custom_ops", "a library of custom operators", existing_file)
CONFIG = Setting("config.KEY", "a session configuration entry", str)
SETTINGS = (
    *(THREADS, CPUS, OPTIMIZE, PROVIDER, PROVIDER_OPTION, KLEIDIAI, RUNTIME, PLUGIN, CUSTOM_OPS),
    *(ARENA, MEMORY_PATTERN, EMULATOR, DIM, INPUT, CONFIG, ENV),
)


@dataclass(frozen=True)
class Settings:
    threads: int | None
    cpus: str | None
    optimize: str
    provider: str | None
    kleidiai: bool | None
    switched_off: tuple[str, ...]  # The keys of the arena and the memory pattern, where off.
    runtime: str | None
    plugin: Path | None
    custom_ops: Path | None
    dims: dict[str, int]
    inputs: dict[str, str]
    config: dict[str, str]  # With the entries that other settings stand for.
    provider_options: dict[str, str]

    @classmethod
    def of(cls, variant: Variant) -> "Settings":
        given = variant.settings
        provider_options = PROVIDER_OPTION.by_name(given)
        if "provider" not in given and (provider_options or "plugin" in given):
            raise InputError(
                "a provider's options or plug-in are set, but no provider",
                hint="add --set provider=NAME",
            )
        if provider_options and short_provider_name(given["provider"]) == "cpu":
            raise InputError("the CPU provider takes no options", hint="leave out provider.KEY")
        kleidiai = KLEIDIAI.get(given)
        config = {} if kleidiai is None else {"mlas.disable_kleidiai": "0" if kleidiai else "1"}
        return cls(
            threads=THREADS.get(given),
            cpus=CPUS.get(given),
            optimize=OPTIMIZE.get(given) or "all",
            provider=PROVIDER.get(given),
            kleidiai=kleidiai,
            switched_off=tuple(
                each.key for each in (ARENA, MEMORY_PATTERN) if each.get(given) is False
            ),
            runtime=RUNTIME.get(given),
            plugin=PLUGIN.get(given),
            custom_ops=CUSTOM_OPS.get(given),
            dims=DIM.by_name(given),
            inputs=INPUT.by_name(given),
            config=config | CONFIG.by_name(given),
            provider_options=provider_options,
        )


class OrtRuntime(Runtime):
    """What follows from the settings, whether we drive the library or its own program runs."""

    settings = SETTINGS

    @classmethod
    def check_settings(cls, variant: Variant, options: RunOptions) -> None:
        super().check_settings(variant, options)
        Settings.of(variant)

    @property
    def needs_profile(self) -> bool:
        """Only the operators tell whether the KleidiAI switch had anything to act on."""
        return "mlas.disable_kleidiai" in Settings.of(self.variant).config

    @property
    def may_share_cpus(self) -> bool:
        provider = short_provider_name(PROVIDER.get(self.variant.settings) or "cpu")
        return super().may_share_cpus and provider in ("cpu", "xnnpack")


def short_provider_name(name: str) -> str:
    short = name.lower().removesuffix(_SUFFIX.lower())
    return _ALIASES.get(short, short)


def known_provider_name(given: str) -> str:
    """The full name, where there is no runtime to ask. An unknown one must be typed in full."""
    short = short_provider_name(given)
    for spelling in _SPELLINGS:
        if spelling.lower() == short:
            return spelling + _SUFFIX
    return given if given.endswith(_SUFFIX) else short.upper() + _SUFFIX


def full_provider_name(given: str, available: Sequence[str], is_plugin: bool) -> str:
    for name in available:
        if short_provider_name(name) == short_provider_name(given):
            return name
    if is_plugin:  # It is not listed until its library is registered.
        return known_provider_name(given)
    raise InputError(
        f"this ONNX Runtime has no provider {given!r}; it has "
        + ", ".join(map(short_provider_name, available)),
        hint="name a build that has it with --set runtime=, or its plug-in with --set plugin=",
    )


def for_xnnpack(settings: Settings, threads: int) -> tuple[dict[str, str], dict[str, str]]:
    """Its options, and the further config entries that it needs.

    XNNPACK has a pool of its own, of one thread unless told. Both pools get the same number, and
    ONNX Runtime's does not spin, since it would take the other's cores.
    """
    options = {XNNPACK_THREADS: str(threads)} | settings.provider_options
    stops_spinning = options[XNNPACK_THREADS] != "1" and ALLOW_SPINNING not in settings.config
    return options, {ALLOW_SPINNING: "0"} if stops_spinning else {}


def uses_xnnpack(settings: Settings) -> bool:
    return short_provider_name(settings.provider or "") == "xnnpack"
