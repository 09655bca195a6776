"""Tells accelerators from the CPU. An engine is an accelerator only on evidence.

The evidence is a name that can only be hardware or, for an engine that has several back ends,
the option that chose one.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from edgeprof.capture import Manifest

Options = Mapping[str, str]

# Libraries that run on the CPU, though they plug in as a provider or a delegate.
_CPU = re.compile(
    r"cpu|[xy]nnpack|dnnl|mkl|zendnn|kleidi|portable|flex|^acl|cortex|^host$|^armnnexecutionprovider"
    r"|^nnapireference|^nnapisample"
)
_HARDWARE = re.compile(
    r"npu|gpu|dsp|tpu|dla|dpu|vpu|apu|htp|hta$|hvx|hmx|shave|^dma$|^nx$|^ane$|^aip|neuron|ethos"
    r"|hexagon|cuda|tensorrt|rocm|migraphx|dml|directml|vulkan|opencl|opengl|metal|^mps|vitis"
    r"|^cann|^vx|rknn|tidl|neutron|myriad|^js(?:executionprovider)?$|^litertcl$"
)
# A Vulkan data graph may run on an emulation layer, and that on any driver. `Delegate/…` is the
# name of a kernel.
_SAYS_NOTHING = re.compile(r"emulat|data graph|^delegate/", re.IGNORECASE)
_SOFTWARE_ADAPTER = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"


def accelerators(
    manifest: Manifest, engines: Iterable[str | None]
) -> dict[str | None, bool | None]:
    """Whether each engine is an accelerator: False for the CPU, and None where nothing tells."""
    options = _options(manifest)
    return {
        engine: chooser.decide(options) if (chooser := _chooser(engine)) else _by_name(engine)
        for engine in set(engines)
    }


def has_back_ends(engine: str | None) -> bool:
    """Whether its options choose between the CPU and an accelerator."""
    return _chooser(engine) is not None


def how_to_settle(engine: str | None, settings: Mapping[str, str]) -> str:
    """What would show where an engine of unknown kind ran."""
    chooser = _chooser(engine)
    if chooser is None:
        return (
            f"edgeprof cannot tell what hardware {engine or 'an unnamed engine'} uses, so gate on "
            "the latency with --fail-slower instead"
        )
    if not chooser.settings:
        return f"{engine} may use the CPU; {chooser.advice}"
    selection, setting = chooser.settings
    name, _, option = setting.partition("=")
    if name == "flag.external_delegate_options" and "delegate" in settings:
        is_program = "benchmark_model" in settings.get("runtime", "")
        if not is_program and not any(key.startswith("flag.") for key in settings):
            setting = "option." + option.replace(":", "=")
    if selection.partition("=")[0] not in settings:  # The profile was made elsewhere.
        return (
            f"the profile does not say whether {engine} used the CPU; measure with "
            f"`edgeprof run MODEL --set {selection} --set {setting}`{chooser.advice}"
        )
    return f"{engine} may use the CPU; rule that out with `--set {setting}`{chooser.advice}"


@cache
def _by_name(name: str | None) -> bool | None:
    if not name or _SAYS_NOTHING.search(name):
        return None
    word = re.sub(r"[^a-z0-9]|input|output", "", name.lower())
    on_cpu, on_hardware = bool(_CPU.search(word)), bool(_HARDWARE.search(word))
    return None if on_cpu == on_hardware else on_hardware


def _options(manifest: Manifest) -> Options:
    """A provider's, a delegate's and the environment's, without their prefixes."""
    options = {
        key.rpartition(".")[2]: value
        for key, value in manifest.settings.items()
        if key.startswith(("provider.", "config.ep.", "flag.", "option.", "env."))
    } | manifest.engines.options
    pairs = (
        pair.partition(":") for pair in options.get("external_delegate_options", "").split(";")
    )
    return options | {key.strip(): value.strip() for key, _, value in pairs}


def _is_on(options: Options, key: str) -> bool:
    return options.get(key, "").lower() in ("1", "true")


def _all_of(devices: str) -> bool | None:
    """An engine that may choose from a list is known only where the list is of one kind."""
    kinds = {_by_name(device.strip()) for device in devices.split(",")}
    return kinds.pop() if len(kinds) == 1 else None


def _nnapi_provider(options: Options) -> bool | None:
    if _is_on(options, "NNAPI_FLAG_CPU_ONLY"):
        return False
    return _is_on(options, "NNAPI_FLAG_CPU_DISABLED") or None


def _nnapi_delegate(options: Options) -> bool | None:
    if name := options.get("nnapi_accelerator_name"):  # It overrides `disable_nnapi_cpu`.
        return _by_name(name)
    if _all_of(options.get("nnapi_accelerators_available", "")) is False:
        return False
    return _is_on(options, "disable_nnapi_cpu") or None


def _qnn(options: Options) -> bool | None:
    library = re.split(r"[/\\]", options.get("backend_path", ""))[-1]
    return _by_name(options.get("backend_type") or library)


def _openvino(options: Options) -> bool | None:
    """`GPU.1`, `CPU_FP32`, `HETERO:NPU,CPU`, or `AUTO:-CPU` for any device but the CPU."""
    devices = options.get("device_type", "").rpartition(":")[2]
    listed = devices.upper().replace(" ", "").split(",")
    if "-CPU" in listed:
        return True
    return None if any(name.startswith("-") for name in listed) else _all_of(devices)


def _core_ml(options: Options) -> bool | None:
    """Every choice of compute units includes the CPU."""
    only_cpu = options.get("MLComputeUnits", "").lower() == "cpuonly"
    return False if only_cpu or _is_on(options, "COREML_FLAG_USE_CPU_ONLY") else None


class _Chooser(NamedTuple):
    """An engine that runs on the CPU or on an accelerator, as its options say."""

    name: str  # A pattern.
    decide: Callable[[Options], bool | None]
    settings: tuple[str, str] | None = None  # One selects the engine, and one an accelerator.
    advice: str = ""  # It follows the settings in a message, or stands in for them.


_CHOOSERS = (
    _Chooser(
        "^nnapiexecutionprovider",
        _nnapi_provider,
        ("provider=nnapi", "provider.NNAPI_FLAG_CPU_DISABLED=1"),
    ),
    _Chooser(
        "nnapi.*delegate",
        _nnapi_delegate,
        ("delegate=nnapi", "flag.disable_nnapi_cpu=true"),
        ", and let nnapi_accelerator_name name a GPU, DSP or NPU, or nothing",
    ),
    _Chooser(
        "^qnn.*executionprovider",
        _qnn,
        ("provider=qnn", "provider.backend_type=htp"),
        " (or gpu; before ONNX Runtime 1.22, provider.backend_path=libQnnHtp.so)",
    ),
    _Chooser(
        "qnn.*delegate",
        _qnn,
        ("delegate=libQnnTFLiteDelegate.so", "flag.external_delegate_options=backend_type:htp"),
    ),
    _Chooser(
        "^openvino.*executionprovider",
        _openvino,
        ("provider=openvino", "provider.device_type=GPU"),
        " (or NPU)",
    ),
    _Chooser(
        "^snpe",
        lambda options: _by_name(options.get("runtime")),
        ("provider=snpe", "provider.runtime=DSP"),
        " (or GPU)",
    ),
    _Chooser(
        "armnn.*delegate",
        lambda options: _all_of(options.get("backends", "")),
        ("delegate=libarmnnDelegate.so", "flag.external_delegate_options=backends:GpuAcc"),
    ),
    _Chooser(
        "coreml",
        _core_ml,
        advice="no setting rules that out, so gate on the latency with --fail-slower instead",
    ),
    _Chooser(
        "^webgpuexecutionprovider",
        lambda options: None if _is_on(options, _SOFTWARE_ADAPTER) else True,
        advice=f"leave out env.{_SOFTWARE_ADAPTER}, so that it takes only a real GPU",
    ),
)


@cache
def _chooser(engine: str | None) -> _Chooser | None:
    return next((each for each in _CHOOSERS if re.search(each.name, (engine or "").lower())), None)
