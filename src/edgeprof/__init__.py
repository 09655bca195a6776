"""A profiler for neural-network inference on edge devices.

The names here are the whole public API. Each is imported on first use, so that the command line
starts quickly.
"""

from edgeprof.errors import DeviceError, EdgeprofError, InputError
from edgeprof.version import VERSION as __version__

TYPE_CHECKING = False  # Importing `typing` would delay the command line's care for Ctrl-C.
if TYPE_CHECKING:
    from typing import Any

    from edgeprof.analysis.results.comparison import Comparison
    from edgeprof.analysis.results.history import History
    from edgeprof.analysis.results.summary import Summary
    from edgeprof.analysis.results.tuning import Tuning
    from edgeprof.api.analysing import compare, summarize
    from edgeprof.api.frames import to_pandas
    from edgeprof.api.history import history
    from edgeprof.api.loading import load
    from edgeprof.api.record import record
    from edgeprof.api.results import Results
    from edgeprof.api.run import run
    from edgeprof.api.tune import tune
    from edgeprof.capture import Capture

__all__ = [
    "Capture",
    "Comparison",
    "DeviceError",
    "EdgeprofError",
    "History",
    "InputError",
    "Results",
    "Summary",
    "Tuning",
    "__version__",
    "compare",
    "history",
    "load",
    "record",
    "run",
    "summarize",
    "to_pandas",
    "tune",
]
_HOMES = {
    "Capture": "capture",
    "Comparison": "analysis.results.comparison",
    "History": "analysis.results.history",
    "Results": "api.results",
    "Summary": "analysis.results.summary",
    "Tuning": "analysis.results.tuning",
    "compare": "api.analysing",
    "history": "api.history",
    "load": "api.loading",
    "record": "api.record",
    "run": "api.run",
    "summarize": "api.analysing",
    "to_pandas": "api.frames",
    "tune": "api.tune",
}


def __getattr__(name: str) -> "Any":
    import importlib

    if name not in _HOMES:
        raise AttributeError(f"module 'edgeprof' has no attribute {name!r}")
    importlib.import_module("edgeprof.api.notebook").register_displays()
    return getattr(importlib.import_module(f"edgeprof.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
