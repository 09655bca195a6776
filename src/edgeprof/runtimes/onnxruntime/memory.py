"""What ONNX Runtime's profile tells of memory: its arena, its largest run, and two settings."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from edgeprof.capture import Capture
from edgeprof.capture.facts import Facts
from edgeprof.capture.manifest import SettingCheck
from edgeprof.capture.memory import Arena
from edgeprof.capture.model import with_facts
from edgeprof.graphs.onnx.placement import ProfiledRun
from edgeprof.runtimes.onnxruntime.settings import ARENA, CPU, Settings

_KERNEL = "_kernel_time"
_FEW_KERNELS = 4
_STATES_ITS_ARENA = (1, 28)


class _Arguments(Struct):
    provider: str = ""
    output_size: int = 0
    output_type_shape: list[dict[str, tuple[int, ...]]] = []
    # The arena's levels after the kernel, and how the kernel changed them. From version 1.28.
    mem_bytes_in_use: int | None = None
    mem_in_use_delta: int = 0
    mem_in_use_peak: int = 0
    mem_arena_held: int = 0


class _Event(Struct):
    name: str = ""
    args: _Arguments = msgspec.field(default_factory=_Arguments)


@dataclass(frozen=True)
class ProfiledMemory:
    runs: list[list[_Event]]  # The kernels of each run of one session, in order.
    generates: bool

    @classmethod
    def of(cls, capture: Capture) -> "ProfiledMemory":
        stage = (
            capture.runs.column("stage")[capture.spans.column("run")[0]] if capture.spans else None
        )
        # Of a model in several graphs, each but the last has its first stage in its file's name.
        endings = (f"/{stage}-profile.json", "/profile.json")
        found = (
            r for ending in endings for name, r in capture.raw.items() if name.endswith(ending)
        )
        read = next(found, None)
        try:
            events = msgspec.json.decode(read(), type=list[_Event], strict=False) if read else []
        except msgspec.DecodeError:  # ONNX Runtime does not escape its nodes' names.
            events = []
        runs: list[list[_Event]] = [[]]
        for event in events:
            if event.name == "model_run":  # It is written when the run has ended.
                runs.append([])
            elif event.name.endswith(_KERNEL):
                runs[-1].append(event)
        return cls([run for run in runs[:-1] if run], generates=stage in ("prefill", "decode"))

    def largest_run(self) -> ProfiledRun | None:
        """The one whose kernels wrote the most."""
        run = max(self.runs, key=lambda run: sum(_sizes(run)), default=None)
        if run is None:
            return None
        outputs = {
            event.name.removesuffix(_KERNEL): [
                pair for output in event.args.output_type_shape for pair in output.items()
            ]
            for event in run
        }
        return ProfiledRun(outputs, self.generates)

    def arena(self) -> Arena | None:
        """The CPU's, from runs of new shapes: a later one takes a planned block, gaps and all."""
        firsts = {tuple(_sizes(run)): run for run in reversed(self.runs)}
        runs = [kernels for run in self.runs if (kernels := _with_figures(run))]
        if not runs:
            return None
        loaded_bytes = (runs[0][0].mem_bytes_in_use or 0) - runs[0][0].mem_in_use_delta
        levels = [k.mem_bytes_in_use or 0 for run in firsts.values() for k in _with_figures(run)]
        # Its highest level ever covers the scratch space within a kernel, but may be the load's.
        if runs[0][-1].mem_in_use_peak > runs[0][0].mem_in_use_peak:
            levels.append(runs[0][-1].mem_in_use_peak)
        return Arena(
            used_bytes=max(levels) - loaded_bytes,
            held_bytes=runs[-1][-1].mem_arena_held - loaded_bytes,
        )

    def setting_checks(
        self, settings: Settings, version: str | None, is_program: bool
    ) -> Iterator[SettingCheck]:
        """The library's own switches can be trusted, but some builds of its program drop them."""
        for key in settings.switched_off:
            is_on = self._has_arena(version) if key == ARENA.key else self._has_pattern()
            if is_on:
                message = f"{key}=off was requested, but the profile shows that it stayed on."
                yield SettingCheck(key, "ignored", "memory-setting-ignored", message)
            elif is_on is None and is_program:
                message = (
                    f"Some builds of onnxruntime_perf_test ignore the flag for {key}=off, and this "
                    "profile cannot show whether it took effect. The library itself obeys it."
                )
                yield SettingCheck(key, "unverified", "memory-setting-unverified", message)

    def _has_arena(self, version: str | None) -> bool | None:
        """Its figures are missing without one, but also in an older release."""
        if any(map(_with_figures, self.runs)):
            return True
        release = tuple(map(int, re.findall(r"\d+", version or "")[:2]))
        return False if self.runs and release >= _STATES_ITS_ARENA else None

    def _has_pattern(self) -> bool | None:
        """With one, a run like the first has its tensors in one block, so few kernels allocate."""
        alike = [run for run in self.runs if _sizes(run) == _sizes(self.runs[0])]
        counts = [sum(k.mem_in_use_delta > 0 for k in _with_figures(run)) for run in alike]
        return 2 * counts[-1] < counts[0] if len(counts) > 1 and counts[0] > _FEW_KERNELS else None


def with_larger_tensors(capture: Capture, part: Capture) -> Capture:
    """The graphs of one model run one after the other, so the one that needs the most counts."""
    facts = max(
        (capture.manifest.facts, part.manifest.facts),
        key=lambda each: max(each.live.live_bytes) if each.live else 0,
    )
    return with_facts(capture, Facts(live=facts.live, arena=facts.arena))


def _sizes(run: list[_Event]) -> list[int]:
    return [event.args.output_size for event in run]


def _with_figures(run: list[_Event]) -> list[_Arguments]:
    kernels = (event.args for event in run)
    return [each for each in kernels if each.provider == CPU and each.mem_bytes_in_use is not None]
