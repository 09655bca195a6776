"""Settings that did not take effect, and what that leaves of a comparison that varied them."""

from collections.abc import Iterator

from edgeprof.analysis.pair import Pair
from edgeprof.analysis.results.comparison import Speedup
from edgeprof.analysis.results.judgements import Doubt
from edgeprof.analysis.results.summary import Summary
from edgeprof.analysis.statistics import SAME_WITHIN
from edgeprof.capture import Capture, Manifest
from edgeprof.capture.manifest import MODEL, Effect, SettingCheck

_BUILT_IN_PROVIDERS = ("CPUExecutionProvider", "AzureExecutionProvider")


def doubt_capture(capture: Capture, summary: Summary) -> Iterator[Doubt]:
    """The profile still shows truly where the operators ran, so their gate can decide."""
    for check in _checks(capture):
        if check.effect == "ignored":
            keys = _with_options(check.key, capture.manifest)
            unset = (("--set", f"{key}=default") for key in keys if key in summary.settings)
            yield Doubt(
                code=check.code,
                message=check.message,
                affects=("time", "memory"),
                flags=tuple(part for flag in unset for part in flag),
            )


def _with_options(key: str, manifest: Manifest) -> list[str]:
    """The key, and those that mean nothing without it."""
    dependent = ("provider.", "plugin") if key == "provider" else ()
    return [key, *(each for each in manifest.settings if each.startswith(dependent))]


def _checks(capture: Capture) -> Iterator[SettingCheck]:
    """Those that the runtime made, and what the profile shows of the provider."""
    manifest = capture.manifest
    yield from manifest.setting_checks
    ran = set(capture.operators.column("engine"))
    if "provider" in manifest.settings and manifest.runtime and ran == {_BUILT_IN_PROVIDERS[0]}:
        for name in manifest.runtime.providers:
            if name not in _BUILT_IN_PROVIDERS:
                message = f"{name} ran no part of the model, so these figures are the CPU's."
                yield SettingCheck("provider", "ignored", "provider-idle", message)


def _keys(capture: Capture, effect: Effect) -> set[str]:
    checked = (check.key for check in _checks(capture) if check.effect == effect)
    return {each for key in checked for each in _with_options(key, capture.manifest)}


class Switches:
    """What the two sides were meant to differ in, by what became of it."""

    def __init__(self, pair: Pair) -> None:
        captures = pair.baseline.capture, pair.candidate.capture
        first, second = self._manifests = tuple(each.manifest for each in captures)
        self._were_together = pair.shares_rounds
        self._varied = pair.varied_keys | (set() if pair.has_one_model else {MODEL})
        self._redundant = {
            key
            for key in self._varied - {MODEL}
            if all(key in _keys(c, "redundant") for c in captures if key in c.manifest.settings)
        }
        self._idle = self._redundant.union(*(_keys(each, "ignored") for each in captures))
        builds = [each.runtime and each.runtime.details.get("sha256") for each in (first, second)]
        self._idle |= {"runtime"} if builds[0] and builds[0] == builds[1] else set()
        self._unverified = set().union(*(_keys(each, "unverified") for each in captures))

    def did_nothing(self, speedup: Speedup) -> Doubt | None:
        """Set where nothing that was varied is known to have changed what ran."""
        if not (self._varied and self._were_together):
            return None
        if self._varied <= self._idle:
            return Doubt(
                code="switch-idle",
                message=f"The two were meant to differ in {_joined(self._varied)}, but that did "
                "not take effect, so no speed-up is given.",
                affects=("time", "operators", "memory"),
            )
        if self._varied <= self._idle | self._unverified and not _proves_a_change(speedup):
            return Doubt(
                code="switch-unverified",
                message=f"edgeprof cannot tell whether {_joined(self._varied - self._idle)} has "
                "an effect here, and the times do not prove one, so both may have run "
                "the same code.",
                affects=("time", "operators", "memory"),
            )
        return None

    def disclaimers(self) -> Iterator[str]:
        """For a setting that is named in the labels, beside whatever else made the change."""
        if self._varied <= self._idle | self._unverified:
            return  # With nothing else to make it, a change proves the switch.
        for key in sorted(self._varied):
            if key in self._redundant and self._has_one_platform():
                yield f"None of that is due to {key}, which has no effect here."
            elif key in self._redundant:  # What it switches may still run on one side only.
                yield f"Setting {key} changed nothing."
            elif key in self._unverified:
                yield f"edgeprof cannot tell whether {key} has an effect here."

    def _has_one_platform(self) -> bool:
        one, other = (
            (
                side.settings.get("runtime"),
                side.runtime and (side.runtime.version, side.runtime.details.get("sha256")),
                side.device and (side.device.architecture, side.device.features),
            )
            for side in self._manifests
        )
        return one == other


def _proves_a_change(speedup: Speedup) -> bool:
    """Stricter than a verdict, which the same code gets by chance in one experiment of twenty."""
    low, high = speedup.low, speedup.high
    return (
        low is not None and high is not None and (low > 1 + SAME_WITHIN or high < 1 - SAME_WITHIN)
    )


def _joined(keys: set[str]) -> str:
    return " and ".join(sorted(keys))
