"""Logs as they reach us: joined, doubled, prefixed or without a header. The figures are made up."""

import subprocess
import sys

import pytest
from onnx import helper, save

from edgeprof.errors import InputError
from tests.core.builders import kernel, model_run, profile_text, two_operator_runs
from tests.formats.reading import codes, costs, essence
from tests.formats.test_litert import REGULAR, log, table
from tests.formats.test_vendor_layouts import OPENVINO, TRT_8, TRT_NAME_FIRST, TRT_NAME_LAST, logged
from tests.lab import lab_folder
from tests.support.cli import edgeprof as cli

ROWS = ("CONV_2D", 3.0, 1, "[a]:0"), ("ADD", 1.0, 1, "[b]:1")
LITERT = log(4100) + REGULAR + table(*ROWS)
OPENVINO_LAYERS = """Performance counts for 0-th infer request
conv EXECUTED layerType: Convolution execType: jit_avx2 realTime (ms): 9.000 cpuTime (ms): 9.000
Total time: 9.0 milliseconds
"""
PERF_TEST = """Session creation time cost: 0.2 s
Total inference time cost: 4 s
Total inference requests: 400
Average inference time cost: 10 ms
Total inference run time: 4.01 s
"""


def openvino(before="", count=300, mean_ms=10, per_second=100):
    return (
        f"{before}Count: {count} iterations\nDuration: 3000.00 ms\nLatency:\n"
        f"  Median: {mean_ms} ms\n  Average: {mean_ms} ms\nThroughput: {per_second} FPS\n"
    )


LOGS = {
    "LiteRT": LITERT,
    "trtexec": logged(TRT_8 + TRT_NAME_FIRST),
    "trtexec, bare": TRT_NAME_LAST,
    "OpenVINO": openvino(OPENVINO_LAYERS),
    "perf_test": PERF_TEST,
}
PREFIXES = {
    "glog": "I0304 08:15:22.1{n:05d}  4242 bench.cc:{n}] ",
    "glog with a year": "I20260304 08:15:22.1{n:05d} 140213 bench.cc:77] ",
    "Abseil before set-up": "I0000 00:00:1709540122.1{n:05d}    4242 bench.cc:77] ",
    "TensorFlow": "2026-03-04 08:15:22.1{n:05d}: I tensorflow/lite/bench.cc:77] ",
    "ROS": "[INFO] [1709540122.{n:09d}] [bench]: ",
    "the kernel's log": "[{n:5d}.345678] ",
    "Python": "INFO:root:",
}


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("name", LOGS)
def test_no_logger_s_prefix_changes_a_name_or_a_figure(read, name, prefix):
    lines = enumerate(LOGS[name].splitlines(keepends=True), 5)

    prefixed = "".join(PREFIXES[prefix].format(n=n) + line for n, line in lines)

    assert essence(read(prefixed)) == essence(read(LOGS[name]))


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("LiteRT", ""),
        ("trtexec", "Timing trace"),
        ("OpenVINO", "Count:"),
        ("perf_test", ""),
    ],
)
def test_a_line_that_comes_twice_starts_no_benchmark(read, name, start):
    lines = LOGS[name].splitlines(keepends=True)

    doubled = "".join(line * (2 if start in line else 1) for line in lines)

    assert essence(read(doubled)) == essence(read(LOGS[name]))


def test_the_timings_that_the_android_app_restates_start_no_benchmark(read):
    again = (
        "Note: approximate\nAverage inference timings in us: Warmup: 9, Init: 6, Inference: 4100\n"
    )

    assert essence(read(log(4100) + again + REGULAR + table(*ROWS))) == essence(read(LITERT))


def test_the_dearest_rows_without_their_title_are_no_second_benchmark(read):
    _, header, first, second, timings = table(*ROWS).splitlines(keepends=True)

    summary = read(header + first + second + header + first + timings)

    assert (summary.total, summary.runs.counted, summary.doubts) == (4000, 50, ())


@pytest.mark.parametrize(
    ("command", "latency", "layers", "figures"),
    [
        ("./benchmark_model \\\n  --graph=a.tflite", log(9000), table(*ROWS), (9000, 4000)),
        ("trtexec --onnx=a.onnx", logged(TRT_8), TRT_NAME_LAST, (2500, 493.6)),
        ("benchmark_app -m a.xml", openvino(), OPENVINO_LAYERS.split("\n", 1)[1], (10_000, 9000)),
    ],
    ids=["LiteRT", "trtexec", "OpenVINO"],
)
def test_a_command_line_parts_two_benchmarks(read_all, command, latency, layers, figures):
    first, second = read_all(f"$ {command}\n{latency}$ {command}\n{layers}I ran {command}\n")

    assert (first.latency.mean_us, second.total) == pytest.approx(figures)
    assert (first.total, second.latency.mean_us) == (None, None)
    assert "file-incomplete" not in codes(first)


def test_the_summary_of_performance_options_names_each_benchmark_once(read_all):
    summary = (
        "===Summary of All Runs w/ Different Performance Options===\n"
        "INFO:    gpu-fp16: count=60 first=4200 curr=4000 min=3900 max=4300 avg=4100 std=80\n"
        "INFO: cpu w/ 1 threads: count=50 curr=9000(all same)\n"
        "INFO: nnapi(qti-dsp):  failed!\n"
    )

    alone, whole = read_all(summary), read_all(LITERT + summary)

    named = [("saved: gpu-fp16", 4100), ("saved: cpu w/ 1 threads", 9000)]
    for found in (alone, whole):
        assert [(each.label, each.latency.mean_us) for each in found] == named
        assert "file-incomplete" in codes(found[0])
    assert (alone[0].runs.counted, whole[0].total) == (60, 4000)


@pytest.mark.parametrize(
    ("rows", "header"),
    [
        (table(*ROWS).split("\n", 2)[2], r"\[node type\]"),
        (REGULAR + table(*ROWS).split("\n", 2)[2], r"\[node type\]"),
        (logged(TRT_NAME_LAST.split("\n", 2)[2]), r"Time\(ms\)"),
        (OPENVINO.split("\n", 1)[1], "layerName;execStatus"),
    ],
    ids=["LiteRT", "LiteRT under its title", "trtexec", "OpenVINO"],
)
def test_rows_without_their_header_name_it(read, rows, header):
    with pytest.raises(InputError, match=f"not their header: {header}"):
        read(rows)


def test_a_log_whose_table_lost_its_header_keeps_its_latency_and_says_so(read):
    summary = read(log(4100) + table(*ROWS).split("\n", 2)[2])

    assert summary.latency.mean_us == 4100
    assert any("lacks the header [node type]" in note.message for note in summary.notes)


def test_openvino_2022_s_times_are_read_on_the_console_and_refused_where_rounded(read):
    summary = read(
        "conv Status.EXECUTEDlayerType: Convolution realTime: 0:00:01.001500cpu: 0:00:01\n"
        "add  Status.EXECUTEDlayerType: Add realTime: 0:00:02   cpu: 0:00:02 execType: a\n"
        "Total time:     0:00:03.001500 microseconds\n"
    )

    assert (costs(summary), summary.doubts) == ({"conv": 1_001_500, "add": 2_000_000}, ())
    with pytest.raises(InputError, match="whole milliseconds"):
        read(OPENVINO.replace("1.500", "0:00:00.000002"))


OVERLAPPING_RUNS = [
    each
    for thread in (1, 2, 3)
    for start in (1000, 2000)
    for each in (kernel("a", start + 2, 900, tid=thread), model_run(start, 950, thread))
]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (openvino("(Start inference asyncronously, 6 inference requests)\n", mean_ms=60), "6 "),
        (openvino(mean_ms=40), "At least 4 "),
        (PERF_TEST.replace("4.01 s", "1.01 s"), "At least 4 "),
        (logged("Inference Streams: 3\n" + TRT_8), "3 "),
        (logged(TRT_8 + "* Multiple inference streams are used.\n"), "At least 2 "),
        (profile_text(OVERLAPPING_RUNS), "3 "),
        *((text, None) for text in LOGS.values()),
    ],
    ids=["said", "inferred", "-c", "streams", "warned", "profile", *LOGS],
)
def test_requests_at_once_are_said_and_are_no_doubt(read, text, count):
    summary = read(text)

    said = [n.message.partition("inf")[0] for n in summary.notes if n.code == "concurrent-requests"]
    assert (said, summary.doubts) == ([count] if count else [], ())


@pytest.mark.parametrize(
    "text",
    [
        openvino("(Start inference synchronously, limits)\n", mean_ms=40),
        openvino(mean_ms=10_000),
        PERF_TEST.replace("10 ms", "1 ms"),
        logged("Streams: 1\n" + TRT_8.replace("900", "9000")),
        LITERT.replace("(avg): 4100", "(avg): 4900"),
    ],
    ids=["one request", "another unit", "perf_test", "trtexec", "LiteRT"],
)
def test_a_latency_that_the_log_s_other_figures_rule_out_is_doubted(read, text):
    assert [doubt.affects for doubt in read(text).doubts] == [("time",)]


@pytest.fixture
def compare(tmp_path):
    def compare(first, second):
        (tmp_path / "both.log").write_text(first + second, encoding="utf-8")
        found = cli("compare", f"{tmp_path}/both.log#1", f"{tmp_path}/both.log#2", "--json").json
        differences = {d["what"]: (d["baseline"], d["candidate"]) for d in found["differences"]}
        notes = {note["code"]: note["message"] for note in found["notes"]}
        return found["speedup"]["value"], differences, notes

    return compare


@pytest.mark.parametrize(
    "line", ["[Step 5/11]\nModel batch size: {}\n", ""], ids=["said", "inferred"]
)
def test_another_batch_size_is_a_difference(compare, line):
    ratio, differences, notes = compare(
        openvino(line.format(1)), openvino(line.format(4), 120, 25, 160)
    )

    assert (ratio, differences) == (0.4, {"batch size": ("1", "4")})
    assert "1.60× faster" in notes["batch-differs"]


def test_copies_on_one_side_only_are_left_out_of_the_speed_up(compare):
    without = TRT_8.replace("mean = 2.5 ms, median = 2 ms", "mean = 1.5 ms, median = 1.4 ms")
    start = "=== Model Options ===\nData transfers: {}\n"

    ratio, differences, notes = compare(
        logged(start.format("Enabled") + TRT_8), logged(start.format("Disabled") + without)
    )

    assert (ratio, differences) == (1, {"copies to and from the device": ("timed", "left out")})
    assert "copies-differ" in notes


def test_trtexec_s_shapes_and_streams_and_litert_s_threads_are_differences(compare):
    start = "=== Model Options ===\nInput inference shape (profile 0): x={0}x3\nStreams: {0}\n"

    _, trtexec, _ = compare(*(logged(start.format(n) + TRT_8) for n in (1, 2)))
    _, litert, _ = compare(*(log(4100, f"Num threads: [{n}]\n") for n in (1, 2)))

    assert trtexec == {"input shapes": ("x=1x3", "x=2x3"), "requests at once": ("1", "2")}
    assert litert == {"threads": ("1", "2")}


def test_an_operator_event_that_fits_no_run_is_a_doubt_unless_the_file_was_trimmed(read):
    events = two_operator_runs(3)
    trimmed = read(profile_text(events[:-1]))
    events[3]["dur"] *= 1000

    assert (trimmed.total, trimmed.doubts) == (90, ())
    assert [doubt.affects for doubt in read(profile_text(events)).doubts] == [("operators",)]


RAW_NAMES = [r"net\node", r"net\tail", r"\\host\bin", r"a\/b", r"a\u0041", r"a\"b", "end\\"]


@pytest.mark.parametrize("name", RAW_NAMES)
def test_an_old_onnx_runtime_s_backslashes_stay_as_they_are(read, name):
    assert costs(read(profile_text([kernel(name, 2, 60), model_run(0, 100)]))) == {name: 60}


PROFILE = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.enable_profiling = True
session = onnxruntime.InferenceSession("names.onnx", options, ["CPUExecutionProvider"])
session.run(None, {"t0": numpy.ones(4, "float32")})
print(session.end_profiling())
"""


@pytest.mark.lab("runtimes")
@pytest.mark.parametrize("release", ["oldest", "newest"])
def test_a_real_onnx_runtime_s_backslashes_stay_as_they_are(read, tmp_path, release):
    nodes = [
        helper.make_node("Sin", [f"t{n}"], [f"t{n + 1}"], name) for n, name in enumerate(RAW_NAMES)
    ]
    ends = ([helper.make_tensor_value_info(f"t{n}", 1, [4])] for n in (0, len(nodes)))
    graph, opsets = helper.make_graph(nodes, "names", *ends), [helper.make_opsetid("", 13)]
    save(helper.make_model(graph, ir_version=8, opset_imports=opsets), tmp_path / "names.onnx")
    python = lab_folder("runtimes") / "oldest/bin/python" if release == "oldest" else sys.executable

    written = subprocess.check_output([python, "-c", PROFILE], cwd=tmp_path, text=True).strip()

    assert costs(read((tmp_path / written).read_bytes())).keys() == set(RAW_NAMES)


def test_one_name_that_is_no_json_shows_that_the_others_are_raw(read):
    events = [kernel(r"a\tail", 2, 30), kernel(r"a\query", 40, 50), model_run(0, 100)]
    events[0]["args"]["mem_arena_held"] = "0"  # From 1.28, so the names might be escaped.

    assert costs(read(profile_text(events))) == {r"a\tail": 30, r"a\query": 50}


def test_trtexec_s_unescaped_backslashes_stay_as_they_are(read):
    text = r'[{"count": 2}, {"name": "net\node", "timeMs": 2, "averageMs": 1, "percentage": 100}]'

    assert costs(read(text)) == {r"net\node": 1000}
