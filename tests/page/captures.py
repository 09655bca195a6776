"""SYNTHETIC captures whose every figure is known, for the page's tests and its benchmark."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from edgeprof.capture import (
    Capture,
    Counter,
    Device,
    Event,
    Manifest,
    Metric,
    ModelInfo,
    Note,
    Operator,
    Run,
    Sample,
    Source,
    Span,
    Table,
)

TYPES = ("Conv", "Relu", "MatMul", "Add")
SLOW_RUN_FACTOR = 7


def profile(runs=12, operators=8, label="profile", name=str, scale=1):
    """Operator `i` takes `i + 1` × 10 µs, but seven times that in the run a third of the way in.

    `name` is applied to every string that a model or a device could have chosen.
    """
    cost_ns = np.tile(np.arange(1, operators + 1) * 10_000 * scale, (runs, 1))
    cost_ns[runs // 3] *= SLOW_RUN_FACTOR
    start_ns = (np.cumsum(cost_ns) - cost_ns.ravel()).reshape(runs, operators)
    layers = [
        Operator(
            id=index,
            name=name(f"/block.{index // 4}/layer{index}"),
            type=name(TYPES[index % 4]),
            engine=name("CPUExecutionProvider"),
            macs=(index + 1) ** 2 * 10_000,
            weight_bytes=1_000,
            activation_bytes=4_000,
        )
        for index in range(operators)
    ]
    sources = [
        Source(
            operator=layer.id,
            name=layer.name,
            module="/" + name(f"block.{layer.id // 4}"),
            file=name("model.py"),
            line=layer.id + 1,
        )
        for layer in layers
    ]
    manifest = Manifest(
        label=name(label),
        format="synthetic",
        model=ModelInfo(name=name("model.onnx")),
        device=Device(target="local", name=name("board")),
        tags={name("tag"): name(label)},
        notes=(Note("synthetic", name("These figures are invented."), headline=True),),
    )
    return Capture(
        manifest,
        runs=Table.from_columns(
            Run,
            id=np.arange(runs),
            phase=["profiled"] * runs,
            start_ns=start_ns[:, 0].tolist(),
            duration_ns=cost_ns.sum(axis=1).tolist(),
        ),
        operators=Table(Operator, layers),
        sources=Table(Source, sources),
        spans=Table.from_columns(
            Span,
            run=np.repeat(np.arange(runs), operators),
            operator=np.tile(np.arange(operators), runs),
            thread=np.ones(cost_ns.size),
            start_ns=start_ns.ravel(),
            duration_ns=cost_ns.ravel(),
            self_ns=cost_ns.ravel(),
        ),
        samples=Table(
            Sample,
            [
                Sample(
                    time_ns=int(start_ns[-1, index]) + 1,
                    function=name(f"kernel_{TYPES[index % 4]}"),
                    library=name("libruntime.so"),
                    isa=("sme2", "neon")[index % 2],
                    run=runs - 1,
                    operator=index,
                )
                for index in range(operators)
                for _ in range(index % 8 + 1)
            ],
        ),
    )


PEAK_WATTS = 9.5
BOOTED_NS = 5_000 * 10**9  # A device's clock does not start with the recording.


def recording(seconds=20, rate_hz=10, cores=8, jobs_hz=5, name=str):
    """An NPU that works for half of every ten seconds, and one reading of power that peaks."""
    random = np.random.default_rng(1)
    time_s = np.arange(seconds * rate_hz) / rate_hz
    busy = (time_s % 10 >= 5).astype(float)

    def noise(size):
        return random.uniform(0, size, len(time_s))

    power = 1.5 + 2 * busy + noise(0.3)
    power[len(power) // 3] = PEAK_WATTS
    series = [
        ("npu.load", "core0", "%", busy * (70 + noise(20))),
        ("npu.frequency", "npu", "Hz", 3e8 + 6e8 * busy),
        ("dram.used", "system", "bytes", 2**30 + 2**27 * busy),
        ("temperature", "soc", "°C", 40 + 15 * time_s / seconds + noise(0.4)),
        ("power", "battery", "W", power),
        *(("cpu.load", f"cpu{core}", "%", 20 * busy + noise(40)) for core in range(cores)),
    ]
    counters = [
        Table.from_columns(
            Counter,
            name=[counter] * len(values),
            track=[name(track)] * len(values),
            unit=[unit] * len(values),
            time_ns=np.round(time_s * 1e9),
            value=values,
        )
        for counter, track, unit, values in series
    ]
    jobs = [
        Event(
            track="NPU jobs",
            name="in flight",
            start_ns=round(job / jobs_hz * 1e9),
            duration_ns=round(0.75 / jobs_hz * 1e9),
            process=name("camera"),
            attributes={"pid": 41, "queued_us": 120, name("origin"): name("synthetic")},
        )
        for job in range(seconds * jobs_hz)
        if job / jobs_hz % 10 >= 5
    ]
    return Capture(
        Manifest(
            label=name("recording"),
            format="synthetic",
            device=Device(target="adb", name=name("Synthetic board")),
        ),
        counters=Table.concatenate(Counter, counters),
        events=Table(Event, jobs),
    )


def under_stress(label="stressed", cycles=2_000_000):
    """`profile` with two input shapes, hardware counters, and throttling from 3 ms on.

    The first six runs have one shape, and with it the slow run.
    """
    plain = profile(label=label)
    runs = [replace(run, shapes=f"x[1,{64 if run.id < 6 else 128}]") for run in plain.runs]
    readings = [
        Counter(name="throttled", track="cpufreq-cpu4", unit="", time_ns=time_ns, value=value)
        for time_ns, value in ((0, 0), (3_000_000, 1), (6_000_000, 1))
    ]
    metrics = [
        Metric(name="pmu.cycles", value=cycles, unit="count/run"),
        Metric(name="pmu.instructions", value=3_000_000, unit="count/run"),
        Metric(name="pmu.instructions.counted", value=0.5, unit="share"),
    ]
    return dataclasses.replace(
        plain,
        runs=Table(Run, runs),
        counters=Table(Counter, readings),
        metrics=Table(Metric, metrics),
    )


def busy_board(readings=6_000, seed=7):
    """Forty tracks at 10 Hz, each with times of its own: too many readings for a page to keep.

    `cpu3` has the highest mean load and `cpu5` the highest peak. Of the thermal zones, `zone9` is
    the hottest on average, `zone4` peaks, and `npu` is the coolest. Nothing is known of the
    temperatures from 100 s to 110 s.
    """
    random = np.random.default_rng(seed)

    def noisy(level, spread, peak=None):
        values = level + random.uniform(-spread, spread, readings)
        values[readings // 3] = peak or level
        return values

    def stepping(levels, hold):
        return np.repeat(random.choice(levels, readings), hold)[:readings]

    loads = {3: noisy(42, 3), 5: noisy(10, 9, peak=97)}
    heats = {4: noisy(45, 2, peak=83), 9: noisy(61, 1)}
    series = [
        *(("cpu.load", f"cpu{n}", "%", loads.get(n, noisy(20, 15))) for n in range(8)),
        *(("cpu.frequency", f"cpu{n}", "Hz", stepping([5e8, 1e9, 2e9], n + 1)) for n in range(8)),
        *(("temperature", f"zone{n}", "°C", heats.get(n, noisy(40 + n, 2))) for n in range(15)),
        ("temperature", "npu", "°C", noisy(30, 1)),
        *(("npu.load", f"core{n}", "%", noisy(50, 40)) for n in range(2)),
        ("npu.frequency", "npu", "Hz", stepping([3e8, 6e8, 9e8], 40)),
        ("dram.used", "system", "bytes", noisy(2**31, 2**28).round()),
        ("dram.frequency", "clock", "Hz", stepping([8e8, 16e8], 500)),
        ("dram.frequency", "data rate", "Hz", stepping([32e8, 64e8], 500)),
        *(("power", track, "W", noisy(3, 1.5)) for track in ("battery", "usb")),
    ]
    counters = [
        Table.from_columns(
            Counter,
            name=[name] * readings,
            track=[track] * readings,
            unit=[unit] * readings,
            time_ns=BOOTED_NS + np.arange(readings) * 10**8 + position * 10**6,
            value=values,
        )
        for position, (name, track, unit, values) in enumerate(series)
    ]
    gap = Event(
        track="Gaps",
        name="unreadable",
        start_ns=BOOTED_NS + 100 * 10**9,
        duration_ns=10 * 10**9,
        attributes={"counter": "temperature"},
    )
    return Capture(
        Manifest(label="board", format="synthetic"),
        counters=Table.concatenate(Counter, counters),
        events=Table(Event, [gap]),
    )
