"""What telemetry explains: throttling, an idle NPU, missed frames and the cost in energy."""

import re
from collections.abc import Iterator

from edgeprof import units
from edgeprof.analysis.findings.advice import remedy_command
from edgeprof.analysis.results.judgements import Finding
from edgeprof.analysis.results.summary import Summary
from edgeprof.analysis.results.telemetry import Drift, Telemetry, Throttle
from edgeprof.capture import Capture
from edgeprof.capture.manifest import has_condition

THROTTLED_SHARE = 0.02
SLOWED = 0.05
MISSED_SHARE = 0.01
_LONGEST_LAG_US = 2e6
_NPU_PROVIDERS = re.compile(r"qnn|nnapi|vitis|npu|neuron|neutron", re.IGNORECASE)
_OTHER_BACKEND = re.compile(r"gpu|cpu", re.IGNORECASE)


def find(capture: Capture, summary: Summary) -> Iterator[Finding]:
    if (telemetry := summary.telemetry) and summary.basis == "measured":
        yield from _throttling(capture, summary, telemetry)
        yield from _idle_npu(summary, telemetry)
        yield from _failed_jobs(telemetry)
        yield from _missed_deadlines(capture, telemetry)
        yield from _energy(capture, telemetry)


def _share(throttle: Throttle) -> float:
    return throttle.share if throttle.share_of_runs is None else throttle.share_of_runs


def _stayed_slower(drift: Drift) -> bool:
    """Noise goes up and down, so the whole last third must be clear of the start."""
    first, *later = (window.median_us for window in drift.windows)
    return bool(later) and min(later[-max(1, len(later) // 3) :]) > (1 + SLOWED) * first


def _throttling(capture: Capture, summary: Summary, telemetry: Telemetry) -> Iterator[Finding]:
    throttles = [one for one in telemetry.throttling or () if _share(one) >= THROTTLED_SHARE]
    if not throttles:
        return
    worst = max(throttles, key=_share)
    of = "recording" if worst.share_of_runs is None else "timed runs"
    message = (
        f"The device was throttled ({', '.join(one.source for one in throttles[:4])}) for "
        f"{units.percent(_share(worst))} of the {of}, first after {worst.first_us / 1e6:.1f} s."
    )
    heat = [one for one in summary.counters if (one.name, one.unit) == ("temperature", "°C")]
    if hottest := max(heat, key=lambda one: one.max, default=None):
        message += f" {hottest.track} reached {hottest.max:.1f} °C."
    drift, saving = telemetry.drift, None
    if drift and _stayed_slower(drift):
        message += f" Latency rose by {units.percent(drift.change)}."
        if summary.unit == "us":
            saving = drift.windows[-1].median_us - drift.windows[0].median_us
    yield Finding(
        code="throttled",
        message=message,
        saving=saving,
        remedy="Use a stronger power supply."
        if any("voltage" in one.source for one in throttles)
        else (
            "Let the device cool down, or improve its cooling. If your app runs for this long, "
            "the throttled speed is its real speed."
        ),
        command=remedy_command(capture, "--sustain", "60") if capture.runs and not drift else None,
    )


def _asked_npu(summary: Summary) -> str | None:
    """The provider, where it was asked to use an NPU."""
    settings = summary.settings
    options = " ".join(
        value
        for key, value in settings.items()
        if key.startswith(("provider.backend", "provider.device_type"))
    )
    if settings.get("delegate", "").lower() == "npu":
        return "delegate=npu"
    registered = summary.runtime.providers if summary.runtime else ()
    for provider in (*registered, *re.findall(r"[^+,\s]+", settings.get("provider", ""))):
        if _NPU_PROVIDERS.search(provider) and not _OTHER_BACKEND.search(options):
            return provider
        if "openvino" in provider.lower() and "NPU" in options:
            return provider
    return None


def _idle_npu(summary: Summary, telemetry: Telemetry) -> Iterator[Finding]:
    provider = _asked_npu(summary)
    if provider is None:
        return
    remedy = "Read the provider's log: it may have fallen back to a CPU or GPU path of its own."
    loads = [load for load in telemetry.loads if load.name == "npu.load"]
    is_zero = bool(loads) and all(load.during_runs_percent == 0 for load in loads)
    if has_condition(summary.notes, "npu-load-lags"):  # The work may show after the runs, or never.
        is_long = telemetry.duration_us > _LONGEST_LAG_US
        is_zero = is_zero and is_long and not any(load.peak_percent for load in loads)
    if is_zero and has_condition(summary.notes, "npu-load-counts-calls"):
        yield Finding(
            code="npu-no-jobs",
            message=f"{provider} was requested, but the timed runs made no call to the DSP. "
            "Either the NPU stayed idle, or its work was passed through shared memory.",
            remedy=remedy,
        )
    elif is_zero:
        yield Finding(
            code="npu-idle",
            message=f"{provider} was requested, but NPU load was 0% in all the timed runs.",
            saving=summary.total,
            remedy=remedy,
        )
    elif not loads and has_condition(summary.notes, "npu-silent"):
        yield Finding(
            code="npu-no-jobs",
            message=f"{provider} was requested, but the NPU's driver reported no job. Either the "
            "NPU stayed idle, or this driver never reports jobs.",
            remedy=f"{remedy} To test the driver, record a workload that is known to use the NPU.",
        )


def _failed_jobs(telemetry: Telemetry) -> Iterator[Finding]:
    if (jobs := telemetry.npu_jobs) and jobs.failed:
        yield Finding(
            code="npu-jobs-failed",
            message=f"{jobs.failed:,} of {units.plural(jobs.count, 'NPU job')} gave an error.",
            remedy="Each has its code in the attribute `error`. The kernel's log may say more.",
        )


def _missed_deadlines(capture: Capture, telemetry: Telemetry) -> Iterator[Finding]:
    pacing = telemetry.pacing
    if pacing and pacing.missed >= MISSED_SHARE * pacing.frames:
        deadline = units.duration(pacing.deadline_us)
        yield Finding(
            code="missed-deadlines",
            message=f"At {pacing.rate_hz:g} Hz, {pacing.missed:,} of {pacing.frames:,} frames "
            f"were not done within {deadline}. The longest run took "
            f"{units.duration(pacing.worst_us)}.",
            remedy="Lower the rate, or make the model faster. Clocks fall between frames, so a "
            "paced run can be slower than one in a tight loop.",
            command=remedy_command(capture, "--pace", f"{pacing.rate_hz / 2:g}"),
        )


def _energy(capture: Capture, telemetry: Telemetry) -> Iterator[Finding]:
    energy = telemetry.energy[0] if telemetry.energy else None
    if energy and energy.per_inference_j is not None:
        yield Finding(
            code="energy",
            message="An inference takes "
            f"{'roughly ' if energy.rough else ''}{units.significant(energy.per_inference_j * 1e3)}"
            f" mJ at the sensor {energy.track}, including the idle power.",
            remedy=(
                "The timed runs were too short for a power sensor to follow. For a closer "
                "figure, keep the model running for longer."
            )
            if energy.rough
            else None,
            command=remedy_command(capture, "--sustain", "30") if energy.rough else None,
        )
