import base64
import json
import shutil
import struct
from collections import defaultdict

import pytest

from edgeprof.errors import InputError
from edgeprof.graphs.vgf.model import load_model
from edgeprof.readers.nx.blobs import capture_of_events
from edgeprof.readers.nx.chains import split_labels
from tests.nx.support import codes, costs, edit_json, headlines, read, refusal, rewrite, show
from tests.nx.synthetic import (
    FIXTURES,
    SHARPENER,
    SHARPENER_VGF,
    Chain,
    debug_database,
    statistics,
    stripe_list,
    write_capture,
)
from tests.support.cli import edgeprof
from tests.support.samples import sample

SAMPLES = [f"nx/synthetic-g{generation}-mode{mode}" for generation in (1, 2) for mode in (0, 1)]
MIXED = FIXTURES / "mixed.vgf"
ENCODER = [Chain("encoder", {"encoder/depthwise": "DepthwiseConv2D"}, 700, 1)]
DECODER = [
    Chain("up", {"decoder/up;sample": "TransposeConv2D"}, 200, 1),
    Chain("scores", {"decoder/scores": "MatMul"}, 100, 2),
]


@pytest.mark.parametrize("name", SAMPLES)
def test_every_dispatch_chain_and_counter_equals_mlias(name):
    expected = json.loads(sample(f"{name}/expected.json").read_text())["dispatches"]
    capture = read(sample(name))
    figures = defaultdict(dict)
    for metric in capture.metrics:
        figures[metric.run, capture.operators[metric.operator].index][metric.name] = metric.value

    assert len(capture.runs) == len(expected)
    for run, dispatch in enumerate(expected):
        chains = {chain: found for (of_run, chain), found in figures.items() if of_run == run}
        assert sum(found["cost"] for found in chains.values()) == dispatch["total_cycles"]
        assert chains == {
            chain["id"]: {"cost": chain["total_cycles"]}
            | {f"nx.{counter}": value for counter, value in chain["counters"].items()}
            for chain in dispatch["chains"]
        }
        cascades = defaultdict(int)
        for operator in capture.operators:
            cascades[int(operator.attributes["cascade"])] += chains[operator.index]["cost"]
        assert cascades == {entry["id"]: entry["total_cycles"] for entry in dispatch["cascades"]}


@pytest.mark.parametrize("name", SAMPLES)
def test_each_chain_has_the_operators_that_mlia_gives_it(name):
    dispatch = json.loads(sample(f"{name}/expected.json").read_text())["dispatches"][0]
    names = {operator["spirv_id"]: operator["name"] for operator in dispatch["operators"]}
    capture = read(sample(name))

    for chain in dispatch["chains"]:
        found = [
            s.name for s in capture.sources if capture.operators[s.operator].index == chain["id"]
        ]
        assert sorted(found) == sorted(names[number] for number in chain["spirv_ids"])


@pytest.mark.parametrize("generation", ["G1", "G2"])
@pytest.mark.parametrize("mode", [0, 1])
def test_cycles_reach_pytorch_modules_and_lines(tmp_path, generation, mode):
    summary = show(write_capture(tmp_path, generation=generation, mode=mode, dispatches=1))

    dearest = summary["operators"][0]
    assert (summary["unit"], summary["total"]) == ("cycles", 100_000)
    assert (dearest["name"], dearest["cost"], dearest["module"]) == ("net.2", 60_000, "/net/net.2")
    [place] = dearest["locations"]
    assert (place["file"], place["line"]) == ("export_sharpener.py", 34)
    assert dearest["macs_per_cycle"] == pytest.approx(32 * 32 * 16 * 8 * 9 / 60_000)
    assert summary["latency"]["median_us"] is None


def test_the_spread_covers_the_dispatches_of_all_sessions(tmp_path):
    folder = write_capture(tmp_path, sessions=2, dispatches=3, step_cycles=50)

    summary = show(folder, "--warmup", "0")

    dearest = summary["operators"][0]
    assert summary["runs"]["profiled"] == 6
    assert (dearest["cost_min"], dearest["cost"], dearest["cost_max"]) == (60_000, 60_100, 60_200)


def test_the_pipelines_of_one_inference_add_up_and_a_shader_has_no_cost(tmp_path):
    folder = write_capture(tmp_path, pipelines=[(None, ENCODER), (None, DECODER)])

    summary = show(folder, "--model", MIXED)

    assert costs(summary) == {
        "encoder/depthwise": 700,
        "decoder/up;sample": 200,
        "decoder/scores": 100,
        "compute_segment_0": None,
    }
    assert summary["operators"][1]["attributes"]["segment"] == "graph_segment_1"
    assert "nx-shader-segments" in codes(summary["findings"])


def test_a_pipeline_that_ran_less_often_is_not_made_to_look_cheaper(tmp_path):
    folder = write_capture(
        tmp_path, pipelines=[(None, ENCODER), (None, DECODER)], dispatches=[4, 1]
    )

    summary = show(folder)

    assert summary["total"] == 1000
    assert "nx-uneven-pipelines" in headlines(summary)


def test_a_model_that_was_loaded_twice_does_not_quietly_cost_double(tmp_path):
    write_capture(tmp_path, pipelines=[(SHARPENER_VGF, SHARPENER)] * 2, dispatches=1)

    summary = show(tmp_path, "--model", SHARPENER_VGF)

    assert "2 pipelines" in headlines(summary)["nx-repeated-pipeline"]


def test_a_segment_without_counters_is_said_to_be_left_out(tmp_path):
    summary = show(write_capture(tmp_path, pipelines=[(None, DECODER)]), "--model", MIXED)

    assert "graph_segment_0" in headlines(summary)["nx-segment-missing"]


def test_a_convolution_that_two_chains_name_is_counted_once(tmp_path):
    graph = load_model(SHARPENER_VGF).segments[0].graph
    label = next(operator.label for operator in graph if operator.id == 243)
    chains = [Chain("a", {label: "Conv2D"}, 900, 1), Chain("b", {label: "Rescale"}, 100, 1)]

    capture = read(write_capture(tmp_path, pipelines=[(SHARPENER_VGF, chains)]))

    assert [operator.macs for operator in capture.operators] == [32 * 32 * 16 * 8 * 9, None]


def test_a_semicolon_inside_a_label_does_not_split_it():
    cell = 'a;b;plain;{"code": "x; y"};'

    assert split_labels(cell, {"a", "a;b"}) == ["a;b", "plain", '{"code": "x; y"}']


def test_blobs_without_headers_and_a_stripe_list_as_text_read_the_same(tmp_path):
    home = write_capture(tmp_path) / "pipeline_000000"
    rewrite(home / "debug_database.bin", lambda data: data[12:].replace(b"\n", b"\r\n"))
    (home / "info.txt").write_bytes(b"0, 1;2 0x3\n4 5 6 007\0\0")
    as_text = {"path": "pipeline_000000/info.txt", "size": None}
    edit_json(home / "pipeline.json", lambda pipeline: pipeline["artifacts"][1].update(as_text))

    assert costs(show(tmp_path))["net.2"] == 60_000


def test_unknown_keys_and_the_layers_temporary_files_are_passed_over(tmp_path):
    write_capture(tmp_path)
    for path in tmp_path.rglob("*.json"):
        edit_json(path, lambda document: document.update(added_later={"x": [1]}))
    (tmp_path / ".capture-internal-1.tmp").write_text("{")

    summary = show(tmp_path)

    assert (summary["total"], headlines(summary)) == (100_000, {})


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("inner", [".", "files/cap"])
def test_an_archive_reads_as_its_folder_does(tmp_path, kind, inner):
    write_capture(tmp_path / "tree" / inner, dispatches=1)

    summary = show(shutil.make_archive(tmp_path / "saved", kind, tmp_path / "tree"))

    assert (summary["label"], summary["total"]) == ("saved", 100_000)


def test_the_index_file_or_one_dispatchs_folder_can_stand_for_the_input(tmp_path):
    write_capture(tmp_path, step_cycles=10)

    assert show(tmp_path / "capture.json", "--warmup", "0")["runs"]["profiled"] == 3
    assert show(next(tmp_path.rglob("dispatch_000002")))["total"] == 100_000 + 8 * 20


def test_the_same_model_converted_again_is_accepted():
    summary = show(sample(SAMPLES[0]), "--model", sample("nx/models/upscaler-0.5.0.vgf"))

    assert summary["operators"][0]["attributes"]["segment"] == "graph_segment_0"


def test_a_model_that_differs_only_in_width_is_refused():
    wide = sample("nx/models/upscaler-wide-0.4.3.vgf")

    assert "is not the model of" in refusal("show", sample(SAMPLES[0]), "--model", wide)


def test_two_captures_compare_by_layer(tmp_path):
    before = write_capture(tmp_path / "before")
    after = write_capture(tmp_path / "after", generation="G2", scale={"net.2": 0.5})

    layers = edgeprof("compare", before, after, "--json").json["layers"]

    changed = [(x["name"], x["baseline"], x["candidate"]) for x in layers]
    assert [entry for entry in changed if entry[1] != entry[2]] == [("net.2", 60_000, 30_000)]
    assert len(changed) == len(SHARPENER)


def test_cycles_are_not_compared_across_modes(tmp_path):
    folders = [write_capture(tmp_path / str(mode), mode=mode) for mode in (0, 1)]

    message = refusal("compare", *folders)

    assert "mode 0" in message and "mode 1" in message


def test_sql_reaches_each_dispatchs_counters(tmp_path):
    query = (
        "select max(value) as most from metrics join operators on operator = id"
        " where metrics.name = 'nx.ce_src1_stall' and operators.name = 'net.2'"
    )

    assert "30000" in edgeprof("query", write_capture(tmp_path), query, "--json").stdout


def etdump_event(**keys):
    blobs = {
        "debug_database": debug_database(SHARPENER),
        "statistics_info": stripe_list(SHARPENER),
        "statistics_memory": statistics(SHARPENER, "G2"),
    }
    segment = {name: {"data": base64.b64encode(data).decode()} for name, data in blobs.items()}
    return json.dumps({"segments": [segment], **keys})


def test_the_blobs_of_an_etdump_decode_as_a_capture_does():
    target = {"device_name": "Mali-G2-Pro-NX MC1", "vendor_id": 5045}
    event = etdump_event(statistics_mode={"executorch_index": 1}, target=target)

    capture = capture_of_events("run", [event, event], SHARPENER_VGF)

    (net_2,) = (operator.id for operator in capture.operators if operator.name == "net.2")
    cycles = [m.value for m in capture.metrics if (m.name, m.operator) == ("cost", net_2)]
    assert cycles == [60_000, 60_000]


def test_an_etdump_that_names_no_mode_is_not_guessed_at():
    with pytest.raises(InputError, match="no device or statistics mode"):
        capture_of_events("run", [etdump_event()])


def test_mode_1_takes_each_counters_maximum_over_cores(tmp_path):
    chains = [Chain("a", {243: "Conv2D"}, 0, 1)]
    write_capture(tmp_path, pipelines=[(SHARPENER_VGF, chains)], dispatches=1)
    tasks = [(0, 10, 0, 9), (3, 8, 0, 1), (3, 7, 0, 1)]  # Core, nx_active, dl_active, ir_active.
    block = b"".join(struct.pack("<4I", *task).ljust(128, b"\0") for task in tasks)
    rewrite(next(tmp_path.rglob("statistics_mode1.bin")), lambda _: block.ljust(32768, b"\0"))

    figures = {metric.name: metric.value for metric in read(tmp_path).metrics}

    assert (figures["cost"], figures["nx.ir_active"]) == (15, 9)
