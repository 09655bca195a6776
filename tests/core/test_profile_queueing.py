"""Providers that only queue work: costs are the device's own times, or unknown.

The profiles are synthetic, but for the samples and the runs on the WebGPU plug-in.
"""

import json

import onnx
import pytest

import edgeprof
from edgeprof.analysis.gates import fallback_gate
from edgeprof.runtimes.base import Timing
from edgeprof.runtimes.driven.process import on_run_clock
from edgeprof.runtimes.program.results import off_the_timeline
from tests.core.builders import event, kernel, model_run
from tests.lab import lab_folder
from tests.runner import models
from tests.runner.conversation import LOCAL_LIBRARY
from tests.support.cli import edgeprof as cli
from tests.support.samples import sample

RUN_US = 10_000
STARTS = (20_000, 40_000, 60_000)
# Name, type, time on the host, and the times of its kernels.
NODES = (("relu", "Relu", 90, [40]), ("big", "MatMul", 30, [7000, 600]), ("view", "Reshape", 9, []))


def profile(provider, device_event=None, nodes=NODES, cpu_us=100, run_us=RUN_US, replays=0):
    """A CPU node, then the `nodes`. The last runs may be replays."""
    events = []
    for run, start in enumerate(STARTS):
        host, device = start + 1, start + cpu_us + 200
        own = [("pre", "Hardmax", cpu_us, [])] * bool(cpu_us) + [*nodes]
        for index, (name, type_, host_us, kernels_us) in enumerate(own):
            if run < len(STARTS) - replays:
                where = "CPU" if name == "pre" else provider
                shown = name or f"{type_}_{index}"
                events.append(kernel(shown, host, host_us, type_, index=index, provider=where))
            for us in kernels_us if device_event else ():
                events.append(device_event(name, type_, device, us))
                device += us
            host += host_us + 1
        events.append(model_run(start, run_us))
    if device_event is webgpu:  # Its own clock starts at its first kernel.
        for each in events:
            each["ts"] -= (STARTS[0] + cpu_us + 200) * (each["cat"] == "Api")
    return events


def webgpu(name, type_, ts, dur):
    return event("Api", f"{name}&{type_}&Program", ts, dur, -1)


def cuda(name, type_, ts, dur):
    arguments = {"op_name": type_, "parent_name": f"{name}_kernel_time"}
    return event("Kernel", "sgemm", ts, dur, -1, arguments)


def old_cuda(name, type_, ts, dur):
    return event("Kernel", "sgemm", ts, dur, -1, {"op_name": type_})


@pytest.fixture
def load(tmp_path):
    def load(events):
        (tmp_path / "profile.json").write_text(json.dumps(events))
        return edgeprof.load(tmp_path / "profile.json")

    return load


def costs(summary):
    return {row.name: row.cost for row in summary.operators}


def codes(items):
    return [item.code for item in items]


@pytest.mark.parametrize("provider", ["WebGpu", "CUDA", "ROCM", "Dml", "Js", "Tensorrt", "Novel"])
@pytest.mark.parametrize("convert", [lambda capture: capture, off_the_timeline])
def test_without_device_times_costs_are_unknown_and_shares_are_of_the_run(provider, convert, load):
    copy = ("copy", "MemcpyToHost", 9000, [])

    summary = edgeprof.summarize(convert(load(profile(provider, nodes=(*NODES, copy)))))

    assert costs(summary) == {"pre": 100, "relu": None, "big": None, "view": None, "copy": None}
    assert (summary.total, summary.types, summary.findings, summary.doubts) == (None, (), (), ())
    assert summary.operators[0].share == summary.engines[0].share == 100 / RUN_US
    assert (summary.breakdown.cpu, summary.breakdown.unaccounted) == (100, RUN_US - 100)
    assert summary.latency.median_us == RUN_US and "host-side-times" in codes(summary.notes)
    assert fallback_gate(summary, 5).result == ("undecided" if provider == "Novel" else "passed")


def test_real_fallback_beside_queued_work_is_found(load):
    summary = edgeprof.summarize(load(profile("WebGpu", cpu_us=3000)))

    [finding] = summary.findings
    assert finding.message.startswith("30.0% of a profiled run") and finding.saving == 3000
    assert fallback_gate(summary, 5).result == "failed"


@pytest.mark.parametrize("provider", ["Tensorrt", "MIGraphX", "QNN", "Xnnpack"])
def test_an_operator_that_waits_for_its_own_work_keeps_its_cost(provider, load):
    summary = edgeprof.summarize(load(profile(provider, nodes=[("all", "Fused", 9000, [])])))

    assert (costs(summary), summary.queueing) == ({"all": 9000, "pre": 100}, ())


@pytest.mark.parametrize(
    ("provider", "device_event"), [("WebGpu", webgpu), ("CUDA", cuda), ("ROCM", old_cuda)]
)
@pytest.mark.parametrize("convert", [lambda capture: capture, off_the_timeline])
def test_the_devices_kernels_are_the_costs(provider, device_event, convert, load):
    summary = edgeprof.summarize(convert(load(profile(provider, device_event))))

    assert costs(summary) == {"big": 7600, "pre": 100, "relu": 40, "view": None}
    assert (summary.total, summary.doubts, summary.findings) == (7740, (), ())


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([("a&b", "MatMul", 30, [70, 6])], {"a&b": 76}),
        ([("", "Conv", 9, [70]), ("", "Conv", 9, [5])], {"Conv_1": 70, "Conv_2": 5}),
        ([("", "Conv", 9, [7, 8, 9]), ("", "Conv", 9, [5])], {"Conv_1": None, "Conv_2": None}),
    ],
    ids=["one node", "unnamed", "ambiguous"],
)
def test_kernels_are_tied_by_their_order_only_where_it_is_clear(nodes, expected, load):
    summary = edgeprof.summarize(load(profile("WebGpu", webgpu, nodes)))

    assert costs(summary) == {"pre": 100, **expected}


@pytest.mark.parametrize("own_clock", [True, False])
@pytest.mark.parametrize("host_runs", [(0, 1, 2), (1, 2), (0, 1), (2,)], ids=str)
@pytest.mark.parametrize("device_runs", [(0, 1, 2), (1, 2), (0, 1), (0,)], ids=str)
def test_a_trimmed_webgpu_profile_has_the_right_costs_or_none(
    own_clock, host_runs, device_runs, load
):
    def is_kept(each):
        is_device = each["cat"] == "Api"
        run = (each["ts"] + STARTS[0] * is_device) // STARTS[0] - 1
        return run in (device_runs if is_device else host_runs)

    events = list(filter(is_kept, profile("WebGpu", webgpu, NODES[:2])))
    for each in events:
        each["ts"] += (STARTS[0] + 300) * (each["cat"] == "Api" and not own_clock)

    cost = costs(edgeprof.summarize(load(events)))["big"]

    assert cost == 7600 if host_runs == device_runs else cost in (7600, None)


def test_a_layer_whose_kernels_are_missing_leaves_the_total_unknown(load):
    summary = edgeprof.summarize(load(profile("CUDA", cuda, (*NODES, ("lost", "Conv", 9, [])))))

    assert (summary.total, costs(summary)["lost"]) == (None, None)
    assert summary.operators[0].share == 7600 / RUN_US


@pytest.mark.parametrize(("provider", "doubts"), [("WebGpu", ["work-not-awaited"]), ("CUDA", [])])
def test_a_replayed_graph_has_no_costs_and_a_latency_only_where_it_waits(provider, doubts, load):
    summary = edgeprof.summarize(load(profile(provider, replays=2)))

    assert set(costs(summary).values()) == {None} and summary.total is None
    assert codes(summary.doubts) == doubts


def test_a_replayed_graph_with_device_times_has_costs(load):
    summary = edgeprof.summarize(load(profile("WebGpu", webgpu, cpu_us=0, replays=2)))

    assert (costs(summary)["big"], summary.doubts) == (7600, ())


def test_a_run_that_is_shorter_than_its_kernels_is_no_latency(load):
    summary = edgeprof.summarize(load(profile("WebGpu", webgpu, run_us=300)))

    assert [(doubt.code, doubt.affects) for doubt in summary.doubts] == [
        ("work-not-awaited", ("time",))
    ]


def test_the_runs_that_record_a_graph_are_one_call(load):
    timings = [Timing(20_000_000, 30_000_000, ""), Timing(60_000_000, 10_000_000, "")]

    capture = on_run_clock(load(profile("CUDA", replays=1)), timings, [0])

    assert [(run.start_ns, run.duration_ns) for run in capture.runs] == [t[:2] for t in timings]
    assert {span.run for span in capture.spans} == {0}


def test_the_terminal_and_sql_name_no_costliest_operator(load, tmp_path):
    load(profile("WebGpu"))

    shown = cli("show", tmp_path / "profile.json").stdout
    known = cli(
        "query", tmp_path / "profile.json", "SELECT name FROM costs WHERE cost IS NOT NULL"
    ).stdout

    assert "unknown" in shown and "Slowest layers (" not in shown and "relu" not in shown
    assert "pre" in known and "relu" not in known


def test_the_recorded_samples():
    queued, timed, mixed, replayed = (
        edgeprof.summarize(sample(f"faults/{name}.json"))
        for name in ("gpu-queue-a", "gpu-queue-c", "gpu-queue-d", "graph-replay-a")
    )

    assert set(costs(queued).values()) == set(costs(replayed).values()) == {None}
    assert costs(timed)["/wide/MatMul"] == 7600
    assert (round(100 * mixed.engines[0].share, 2), mixed.findings) == (0.08, ())
    assert [len(each.doubts) for each in (queued, timed, mixed, replayed)] == [0, 0, 0, 1]


@pytest.mark.lab("providers")
def test_the_real_webgpu_plug_in_gives_no_queueing_time_as_a_cost(tmp_path):
    lab = lab_folder("providers")
    (driver,) = lab.glob("vulkan/share/vulkan/icd.d/lvp_icd*.json")
    onnx.save(models.matrix_product()[0], tmp_path / "product.onnx")

    outcome = cli(
        *("run", tmp_path / "product.onnx", "--budget", 1, "--json", "-o", tmp_path / "out"),
        *("--set", f"runtime={LOCAL_LIBRARY}", "--set", "provider=webgpu", "--fail-fallback", 5),
        *("--set", f"plugin={lab / 'webgpu-plugin.whl'}"),
        *("--push", lab / "vulkan/lib/libvulkan.so.1", "--set", f"env.VK_DRIVER_FILES={driver}"),
        *("--set", "env.ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1"),
    )

    (summary,) = outcome.json["summaries"]
    assert {row["cost"] for row in summary["operators"]} == {None}
    assert summary["queueing"] == ["WebGpuExecutionProvider"] and not summary["doubts"]
    assert outcome.status == 4  # This GPU is a driver on the CPU.
