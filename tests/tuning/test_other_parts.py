"""The lines for an app, LiteRT, decoders, a device, and the page."""

import subprocess
from pathlib import Path

import pytest

import edgeprof as api
from edgeprof.capture import Device
from edgeprof.capture.manifest import Cluster
from edgeprof.runtimes.tuning import cluster_changes, thread_changes
from tests.lab import lab_folder
from tests.lab.devices import adb_device  # noqa: F401
from tests.runner.conversation import LOCAL_LIBRARY, on_linux_x86_64
from tests.support import tflite
from tests.support.cli import edgeprof
from tests.support.decoders import tiny_decoder
from tests.support.models import perceptron
from tests.tuning.conftest import FIXED, by_precision, fragile_model, samples

pytestmark = on_linux_x86_64
ODD = {"optimize": "basic", "arena": "off", "memory_pattern": "off", "cpus": "0", "threads": "2"}
ODD |= {"config.session.set_denormal_as_zero": "0"}
APP = """#define _GNU_SOURCE
#include <sched.h>
#include "onnxruntime_c_api.h"
int main(void) {
    const OrtApi* ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    OrtEnv* env;
    OrtSession* session = 0;
    ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "app", &env);
LINES
    return !session;
}
"""


def winner_with_odd_settings(take):
    take(lambda variant: 5 if "config.a" in variant.settings else 10)
    model = perceptron('a "b"\\ü.onnx')
    return api.tune(model, set=ODD, vary={"config.a": [None, 1]}, telemetry=False).winner


def test_the_python_lines_make_the_session_that_was_measured(take, monkeypatch):
    code, scope, pinned = winner_with_odd_settings(take).code["python"], {}, []
    monkeypatch.setattr("os.sched_setaffinity", lambda pid, cpus: pinned.extend(cpus))

    exec(code, scope)

    options = scope["session"].get_session_options()
    assert (options.intra_op_num_threads, pinned) == (2, [0])
    assert (options.enable_cpu_mem_arena, options.enable_mem_pattern) == (False, False)
    assert options.graph_optimization_level.name == "ORT_ENABLE_BASIC"
    assert options.get_session_config_entry("a") == "1"


@pytest.mark.lab("arm")
def test_the_c_lines_compile_against_the_real_header_and_load_the_model(take):
    Path("app.c").write_text(APP.replace("LINES", winner_with_odd_settings(take).code["c"]))
    Path("libonnxruntime.so.1").symlink_to(LOCAL_LIBRARY)
    include = lab_folder("arm") / "include"
    subprocess.run(["cc", "-w", "-I", include, "app.c", LOCAL_LIBRARY, "-o", "app"], check=True)

    subprocess.run(["env", "LD_LIBRARY_PATH=.", "./app"], check=True)


def test_a_phone_is_offered_its_fast_clusters():
    clusters = [Cluster(cpus=cpus) for cpus in ((0, 1, 2, 3), (4, 5, 6), (7,))]
    phone = Device(target="adb", clusters=tuple(clusters))

    assert [each["threads"] for each in thread_changes(phone, 4)] == ["1", "2", "8"]
    assert list(cluster_changes(phone, sets_threads=True)) == [
        {"cpus": "7", "threads": "1"},
        {"cpus": "4-7", "threads": "4"},
    ]


def test_litert_gets_its_own_candidates_and_lines(take):
    take(lambda variant: 5 if variant.settings.get("delegate") == "none" else 10)
    fixed = {"threads": 1, "precision": None}

    tuning = api.tune(tflite.perceptron("model.tflite"), set=fixed, telemetry=False)

    exec(tuning.winner.code["python"], scope := {})
    assert tuning.winner.settings == {"threads": "1", "delegate": "none"}
    assert scope["options"].cpu_options.kernel_mode.name == "BUILTIN"
    assert scope["model"].get_num_signatures() == 1


def test_a_decoder_is_tuned_for_its_tokens_a_second(take):
    folder = tiny_decoder(Path("decoder"))
    lengths = ("--set", "prompt=4", "--set", "depth=8")

    done = edgeprof("tune", folder, "--for", "decode", *lengths, *FIXED[2:], "--min", "decode=1")

    assert done.status == 0, done.stderr
    assert "optimize=extended" in done.stdout
    assert "Gate passed (decode at least 1 tokens/s)" in done.stdout


@pytest.mark.lab("devices")
def test_a_whole_search_over_adb(take, adb_device):  # noqa: F811
    take(by_precision)
    device = ("--on", adb_device.spec, "--set", f"runtime={LOCAL_LIBRARY}")
    floor = ("--input", samples(8), "--min", "sqnr=25")

    done = edgeprof("tune", fragile_model("model.onnx"), *device, *floor, *FIXED[2:], "--json")

    result = done.json
    assert (done.status, result["winner"]["float_layers"]) == (0, ["/layer.1/MatMul"])
    assert api.summarize(result["captures"][1]).device.target == adb_device.spec
    assert "failed" not in {each["outcome"] for each in result["candidates"]}
    assert f"--on {adb_device.spec}" in result["command"]
