"""The keys of `--set` and `--vary` for a `.tflite` model that edgeprof drives."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

from edgeprof.errors import InputError
from edgeprof.runtimes.settings import CPUS, DIM, EMULATOR, ENV, INPUT, THREADS, Setting

XNNPACK, NONE, GPU, NPU = _NAMED = ("xnnpack", "none", "gpu", "npu")
_LIBRARY = re.compile(r".*\.(?:so(?:\.[\d.]+)?|dylib|dll)")
# The identifiers of LiteRT's groups of options, where they are not the names that users give.
_GROUPS = {
    "cpu": ("cpu_options", "xnnpack"),  # It was renamed after 2.3.0, and an unknown one is ignored.
    "gpu": ("gpu_options",),
    "compiler": ("compiler_options_string",),
}
FORCE_FP16 = 4  # A flag of XNNPACK.
# With its default flags, for quantised operators, which the compiled-model API would drop.
HALF_PRECISION_FLAGS = 3 | FORCE_FP16
_GPU_PRECISIONS = {"fp16": 1, "fp32": 2}


def is_external(delegate: str) -> bool:
    return bool(_LIBRARY.fullmatch(delegate))


def _delegate(text: str) -> str:
    if text.lower() in _NAMED or is_external(text):
        return text if is_external(text) else text.lower()
    raise ValueError(f"use {DELEGATE.help}; runtime=benchmark_model has more")


def _one_line(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise ValueError("give one line")
    return text


DELEGATE: Setting[str] = Setting(
    "delegate", f"{', '.join(_NAMED)}, or an external delegate's library", _delegate
)
PRECISION = Setting(
    "precision", "the precision that XNNPACK or the GPU computes in", str, ("fp32", "fp16")
)
OPTION = Setting("option.KEY", "an option of the delegate, or GROUP.KEY of LiteRT", _one_line)
SIGNATURE = Setting("signature", "which of the model's signatures to run", str)
RUNTIME = Setting("runtime", "a library, wheel or AAR", str)
SETTINGS = (
    *(THREADS, CPUS, DELEGATE, PRECISION, OPTION, SIGNATURE, RUNTIME, EMULATOR, DIM, INPUT, ENV),
)


@dataclass(frozen=True)
class Settings:
    delegate: str
    precision: str | None
    options: dict[str, str]

    @classmethod
    def of(cls, given: Mapping[str, str]) -> "Settings":
        settings = cls(DELEGATE.get(given) or XNNPACK, PRECISION.get(given), OPTION.by_name(given))
        if settings.precision == "fp16" and settings.delegate not in (XNNPACK, GPU):
            raise InputError(
                f"precision=fp16 is for XNNPACK and the GPU, not for delegate={settings.delegate}",
                hint="leave it out; a vendor's own switch goes in option.KEY",
            )
        for key in () if settings.delegate in (XNNPACK, NONE, GPU) else settings.options:
            if settings.delegate == NPU and "." not in key:
                raise InputError(
                    f"option.{key} does not name the vendor that it is for",
                    hint=f"write it as option.mediatek.{key}, option.qualcomm.{key} or the like",
                )
        return settings

    @property
    def is_on_cpu(self) -> bool:
        return self.delegate in (XNNPACK, NONE)

    @property
    def engine(self) -> str | None:
        """The name of what runs the parts that are not the CPU's."""
        if is_external(self.delegate):
            return PurePath(self.delegate).name.partition(".")[0].removeprefix("lib")
        return None if self.is_on_cpu else self.delegate.upper()

    def option_groups(self, threads: int | None) -> dict[str, str]:
        """The text of each group of options, by its identifier in the compiled-model API."""
        groups: dict[str, dict[str, object]] = {"cpu": {}, "gpu": {}}
        if threads:
            groups["cpu"]["num_threads"] = threads
        if self.delegate == NONE:
            groups["cpu"]["kernel_mode"] = '"builtin"'
        if self.precision and self.delegate == GPU:
            groups["gpu"]["precision"] = _GPU_PRECISIONS[self.precision]
        elif self.precision == "fp16":
            groups["cpu"]["flags"] = HALF_PRECISION_FLAGS
        for name, text in self.options.items():
            group, _, key = name.rpartition(".")
            group = group or ("gpu" if self.delegate == GPU else "cpu")
            groups.setdefault(group, {})[key] = _as_toml(text)
        return {
            identifier: "".join(f"{key} = {value}\n" for key, value in options.items())
            for group, options in groups.items()
            for identifier in _GROUPS.get(group, (group,))
            if options
        }


def _as_toml(text: str) -> str:
    is_literal = re.fullmatch(r'true|false|-?\d+(\.\d+)?|".*"|\[.*\]', text)
    return text if is_literal else f'"{text}"'
