"""A `.tflite` model, through LiteRT's `benchmark_model`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from edgeprof.capture import Capture
from edgeprof.capture.manifest import SettingCheck
from edgeprof.errors import InputError
from edgeprof.options import RunOptions
from edgeprof.runtimes.base import CommandWrapper, Variant
from edgeprof.runtimes.program.base import PROGRAM, Preset
from edgeprof.runtimes.settings import CPUS, ENV, FLAG, THREADS, Setting, on_off

_DELEGATES = ("xnnpack", "gpu", "npu", "nnapi", "hexagon", "coreml")
_ON_THE_CPU = ("", "none", "xnnpack")
_FEWEST_RUNS = 5
_DELEGATED = re.compile(r"(?:completely|partially) executed by the delegate|Replacing [1-9]")


def _delegate_flags(delegate: str) -> dict[str, str]:
    if delegate.lower() == "none":
        return {"use_xnnpack": "false"}
    if delegate.lower() in _DELEGATES:
        return {f"use_{delegate.lower()}": "true"}
    if delegate.endswith(".json"):
        return {"stable_delegate_settings_file": delegate}
    if re.search(r"\.(?:so(?:\.[\d.]+)?|dylib|dll)$", delegate):
        return {"external_delegate_path": delegate}
    raise ValueError(f"use {_DELEGATE.help}")


def _checked_delegate(text: str) -> str:
    _delegate_flags(text)
    return text


_DELEGATE = Setting(
    "delegate",
    f"none, {', '.join(_DELEGATES)}, an external delegate's library, or a stable delegate's .json "
    "settings",
    _checked_delegate,
)
_PROFILE = on_off("profile", "whether to run the program again to profile the operators")


class BenchmarkModel(Preset):
    format = "benchmark_model"
    description = "a .tflite model through benchmark_model"
    settings = (PROGRAM, THREADS, CPUS, _DELEGATE, _PROFILE, FLAG, ENV)
    suffix = ".tflite"
    places = (
        "/data/local/tmp/benchmark_model",
        "/usr/bin/tensorflow-lite-*/examples/benchmark_model",  # NXP
        "/usr/local/bin/tensorflow-lite-*/tools/benchmark_model",  # ST
    )

    @classmethod
    def check_settings(cls, variant: Variant, options: RunOptions) -> None:
        super().check_settings(variant, options)
        if options.inputs:
            raise InputError(
                "benchmark_model makes its own inputs",
                hint="for yours, use --push with --set flag.input_layer_value_files=NAME:FILE",
            )

    @staticmethod
    def alone_has(delegate: str) -> bool:
        """Whether it takes that delegate, and LiteRT's official library does not."""
        with suppress(ValueError):
            return not _delegate_flags(delegate).keys() & {"use_xnnpack", "use_gpu", "use_npu"}
        return False

    @property
    def may_share_cpus(self) -> bool:
        return super().may_share_cpus and self._delegate.lower() in _ON_THE_CPU

    @property
    def _delegate(self) -> str:
        return _DELEGATE.get(self.variant.settings) or ""

    def host_files(self) -> list[Path]:
        is_named = self._delegate.lower() in ("", "none", *_DELEGATES)
        return super().host_files() + ([] if is_named else self.if_on_host(self._delegate))

    def timed(self, seconds: float) -> Capture:
        outcome = self.execute(self._arguments(seconds, {}), self.target.scratch(), seconds)
        capture = self.latency_in(outcome)
        self.checks += self._checks(outcome.text)
        return capture

    def profiled(self, seconds: float, wrap: CommandWrapper) -> Capture | None:
        if _PROFILE.get(self.variant.settings) is False:
            return None
        # LiteRT 2 renamed the flag. Each build passes over the one that it does not know.
        argv = self._arguments(seconds, {"enable_op_profiling": "true", "use_profiler": "true"})
        return self.detail_in(self.execute(argv, self.target.scratch(), seconds, wrap=wrap))

    def _arguments(self, seconds: float, more: dict[str, str]) -> list[str]:
        flags = {
            "graph": self.model,
            "num_runs": str(_FEWEST_RUNS),  # It goes on until `min_secs` have passed too.
            "min_secs": f"{seconds:.3f}",
            "max_secs": f"{seconds + self.options.timeout_s:.0f}",  # By default it stops at 150.
            "warmup_runs": "1",
            "warmup_min_secs": f"{min(0.5, seconds / 4):.3f}",
            **({"num_threads": str(self.threads)} if self.threads else {}),
            **(_delegate_flags(self._delegate) if self._delegate else {}),
            **FLAG.by_name(self.variant.settings),
            **more,
        }
        return [self.executable, *(f"--{name}={self._value(text)}" for name, text in flags.items())]

    def _value(self, text: str) -> str:
        """Gives pushed files their paths, also in the `NAME:FILE` of `input_layer_value_files`."""
        if self.program.on_target(text) != text:
            return self.program.on_target(text)
        return "".join(map(self.program.on_target, re.split("([:,])", text)))

    def _checks(self, log: str) -> Iterator[SettingCheck]:
        """Finds in the log each delegate or flag that this build lacks, and ran on without."""
        delegate = self._delegate.lower()
        delegated = [line.lower() for line in log.split("\n") if _DELEGATED.search(line)]
        # XNNPACK takes the model by default when the delegate that was asked for is missing.
        if delegate not in _ON_THE_CPU and all("xnnpack" in each for each in delegated):
            message = "The log shows no part of the model on the delegate that was set."
            yield SettingCheck("delegate", "ignored", "delegate-unused", message)
        flags = {f"flag.{name}": name for name in FLAG.by_name(self.variant.settings)}
        flags |= {"threads": "num_threads"} if self.threads else {}
        flags |= {"delegate": "use_xnnpack"} if delegate == "none" else {}
        unknown = " ".join(re.findall(r"Unconsumed cmdline flags: (.*)", log))
        for key, name in flags.items():
            # Older builds list an external delegate's flags there, and then take them.
            if f"--{name}=" in unknown and not name.startswith("external_delegate_"):
                message = f"This benchmark_model does not know --{name}, so {key} did nothing."
                yield SettingCheck(key, "ignored", "flag-ignored", message)


RUNTIME = BenchmarkModel
