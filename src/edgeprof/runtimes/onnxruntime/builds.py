"""ONNX Runtime's libraries: where they come from, what goes with them, and how one is tested."""

import importlib.metadata
import importlib.util
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar, Literal

from edgeprof.errors import InputError
from edgeprof.runtimes.base import Variant
from edgeprof.runtimes.driven.binaries import ELF_MAGIC, Binary, contains, read_binary, read_header
from edgeprof.runtimes.driven.launch import Backend, program_environment
from edgeprof.runtimes.driven.libraries import (
    Library,
    dependencies_beside,
    from_archive,
    is_archive,
    is_library,
    linux_wheel,
)
from edgeprof.runtimes.driven.protocol import Channel
from edgeprof.targets.base import Target

PERF_TEST_ROUTE = (
    "build onnxruntime_perf_test for the device and pass it as --set runtime=PATH; it needs no "
    "runner, and gives rounds, profiles and layers too (docs/reference/runtimes.md)"
)
TEST_MODEL = "self-test.onnx"
_ONNXRUNTIME = re.compile(r"libonnxruntime\.so(\.\d+)*")
_PLUGIN = re.compile(r"libonnxruntime_providers_(?!shared)\w+\.so", re.ASCII)
_FIRST_MINOR_WITH_LIBRARY = 19  # Older wheels hold only the Python module.
_ANDROID_VERSION = "1.28.0"  # Earlier ones have faults in their SME convolutions.
_MAVEN = "https://repo1.maven.org/maven2/com/microsoft/onnxruntime/onnxruntime-android"


class OrtBackend(Backend):
    name = "ONNX Runtime"
    env: ClassVar = {"ORT_DISABLE_TELEMETRY": "1"}
    other_route = PERF_TEST_ROUTE
    test_model = TEST_MODEL

    def open_library(self, path: Path, architecture: str | None) -> Library:
        if read_header(path).startswith(b"\x1f\x8b"):
            raise InputError(
                f"{path} is a compressed archive",
                hint="unpack it, and give runtime= the libonnxruntime.so in its lib folder",
            )
        if is_archive(path):
            library = from_archive(path, _ONNXRUNTIME, architecture)
            if library is None:
                raise InputError(
                    f"{path} holds no libonnxruntime.so",
                    hint="use the onnxruntime-android AAR, or a Linux onnxruntime wheel of 1.19 "
                    "or later; a plug-in provider's wheel goes with --set plugin=",
                )
            return library
        binary = read_binary(path)
        if not contains(path, b"OrtGetApiBase") or "_providers_" in path.name:
            raise InputError(
                f"{path} is not the ONNX Runtime library",
                hint="give runtime= libonnxruntime.so; a plug-in provider goes with --set plugin=",
            )
        return Library(path, binary, libraries_beside(path, binary))

    def official_build(self, architecture: str, glibc_minor: int | None) -> Path:
        return official_wheel(architecture, glibc_minor)

    def android_hint(self) -> str:
        installed = _installed_version()
        recent = installed is not None and int(installed.split(".")[1]) >= 28
        version = installed if recent else _ANDROID_VERSION
        name = f"onnxruntime-android-{version}.aar"
        return f"download {_MAVEN}/{version}/{name} and add --set runtime={name}"

    def test_model_bytes(self) -> bytes:
        from onnx import TensorProto, helper

        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in "xy")
        graph = helper.make_graph([helper.make_node("Mul", ["x", "x"], ["y"])], "square", [x], [y])
        model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 14)])
        return bytes(model.SerializeToString())

    def start_test(self, channel: Channel) -> None:
        channel.ask("threads", 1)


BACKEND = OrtBackend()


def runtime_kind(path: Path) -> Literal["library", "perf_test", "other"]:
    """What a value of `runtime=` is. A damaged file gets the kind that can best say so."""
    if is_library(path):
        return "library"
    if not path.is_file():
        return "other"
    is_elf = read_header(path).startswith(ELF_MAGIC)
    is_perf_test = "perf_test" in path.name or (
        is_elf and contains(path, b"Total inference time cost")
    )
    return "perf_test" if is_perf_test else "other"


def libraries_beside(path: Path, binary: Binary) -> dict[str, Path]:
    return dependencies_beside(path, binary, "libonnxruntime_providers_*.so")


def environment(
    variant: Variant, inherited_path: str, library_folders: Iterable[str | None]
) -> dict[str, str]:
    return program_environment(variant, inherited_path, library_folders) | BACKEND.env


def official_wheel(architecture: str, glibc_minor: int | None) -> Path:
    """The release that is installed here, so that results compare, or else the newest."""
    oldest = f"1.{_FIRST_MINOR_WITH_LIBRARY}"
    return linux_wheel("onnxruntime", _installed_version(), oldest, architecture, glibc_minor)


def _installed_version() -> str | None:
    try:
        version = importlib.metadata.version("onnxruntime")
    except importlib.metadata.PackageNotFoundError:
        return None
    release = re.fullmatch(r"1\.(\d+)\.\d+", version)
    return version if release and int(release[1]) >= _FIRST_MINOR_WITH_LIBRARY else None


def open_plugin(archive: Path, architecture: str | None) -> Library:
    """The provider library in a plug-in's wheel or AAR."""
    library = from_archive(archive, _PLUGIN, architecture)
    if library is None:
        raise InputError(
            f"{archive} holds no libonnxruntime_providers_NAME.so",
            hint="use the plug-in's Linux wheel or its AAR, or name the library itself",
        )
    return library


def stage_extension(path: Path | None, pushed: Sequence[Path], target: Target) -> str | None:
    """Where a plug-in provider or a custom-operator library is on the target.

    Such a library often looks for others in its own folder, so the `--push` files join it.
    """
    if path is None:
        return None
    beside = {file.name: file for file in pushed}
    if is_archive(path):
        plugin = open_plugin(path, target.device.architecture)
        path, beside = plugin.file, plugin.dependencies | beside
    if target.is_local:  # In place, with whatever it was installed with.
        return str(path.absolute())
    return f"{target.stage({**beside, path.name: path})}/{path.name}"
