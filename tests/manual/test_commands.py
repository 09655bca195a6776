"""Every command in the manual and in `--help` runs, with measuring cut down to one short round."""

import os
import re
import shlex

import pytest

from edgeprof.cli.parser import build_parser, parse
from edgeprof.runtimes.onnxruntime import builds
from tests.lab import arm, lab_folder
from tests.lab.devices import AdbDevice, SshDevice, started
from tests.manual.pages import shown_commands, shown_lines
from tests.nx.android import Phone
from tests.nx.sdk import emulator  # noqa: F401
from tests.nx.synthetic import write_capture
from tests.nx.test_linux_targets import LAYER
from tests.programs import stand_ins
from tests.runner.conversation import on_linux_x86_64
from tests.support.models import perceptron

pytestmark = on_linux_x86_64

# Where a command runs: the first pattern that it matches decides.
PLACES = {
    # These are only parsed. Other tests drive their parts through stand-ins.
    "real hardware": r"nnapi|qnn|libvx_|tflite:delegate"
    r"|--functions.* --on adb|--on adb.* --functions|--on adb.*perf_test",
    "android": r"--on adb.* --(layer|apk)",
    "adb or ssh": r"--on (adb|ssh)|^devices",
    "perf": r"--functions|--to folded",
    "emulation layer": r"^run \S+\.vgf",
    "qemu": r"emulator=",
    "openvino": r"benchmark_app",
    "llama.cpp": r"\.gguf",
    "here": r"",
}
MARKED = {line.words for line in shown_lines() if line.is_marked}


def place_of(words):
    place = next(place for place, pattern in PLACES.items() if re.search(pattern, " ".join(words)))
    return "real hardware" if place == "here" and words in MARKED else place


def commands_for(place):
    chosen = [words for words in shown_commands() if place_of(words) == place]
    assert chosen, f"the manual has no command for {place}"
    return pytest.mark.parametrize("words", chosen, ids=shlex.join)


@commands_for("here")
def test_on_this_machine(run, words):
    run(words)


@commands_for("real hardware")
def test_what_needs_real_hardware_parses(words):
    assert parse(build_parser(), list(words)).execute


def test_what_is_only_parsed_is_marked_in_the_manual():
    unmarked = [line for line in shown_lines() if not line.is_marked and line.page != "--help"]

    assert [line for line in unmarked if place_of(line.words) == "real hardware"] == []


@pytest.mark.lab("perf")
@commands_for("perf")
def test_with_perf(run, words):
    lab_folder("perf")
    if "folded" in words:
        run(("run", "model.onnx", "--functions", "-o", "results"))
    run(words)


@pytest.mark.lab("nx")
@commands_for("emulation layer")
def test_on_arms_emulation_layer(run, words, emulator):  # noqa: F811
    run(words)


@pytest.mark.lab("arm")
@commands_for("qemu")
def test_under_qemu(run, words, monkeypatch):
    monkeypatch.setattr(builds, "official_wheel", lambda *abi: arm.wheel())
    labs_qemu = f"emulator={shlex.join(arm.qemu())}"
    run([labs_qemu if word.startswith("emulator=") else word for word in words])


@pytest.mark.lab("llama")
@commands_for("llama.cpp")
def test_with_llama_bench(run, words, monkeypatch):
    monkeypatch.setenv("PATH", str(lab_folder("llama") / "bin"), prepend=os.pathsep)
    run(words)


@pytest.mark.lab("openvino")
@commands_for("openvino")
def test_with_openvino(run, words, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(lab_folder("openvino") / "venv" / "bin"), prepend=os.pathsep)
    # It reads ONNX too, which spares a conversion.
    perceptron(tmp_path / "model.onnx")
    run([word.replace(".xml", ".onnx").replace("{seconds}", "1") for word in words])


@pytest.mark.lab("nx")
class TestOnAndroidStandIns:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def device(cls, tmp_path_factory):
        with started(AdbDevice, tmp_path_factory.mktemp("android")) as device:
            phone = Phone(device)
            phone.install()
            phone.install("com.example.game")
            yield

    @commands_for("android")
    def test_command(self, run, words):
        run(words)


@pytest.mark.lab("devices")
class TestOverAdbAndSsh:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def device(cls, tmp_path_factory):
        with (
            started(AdbDevice, tmp_path_factory.mktemp("adb")) as phone,
            started(SshDevice, tmp_path_factory.mktemp("ssh")) as board,
        ):
            phone.program("benchmark_model", stand_ins.BENCHMARK_MODEL)
            board.write("/etc/passwd", board.read("/etc/passwd") + "pi:*:1001:1001::/home/one:\n")
            board.program("neuronrt", stand_ins.NEURONRT)
            board.write("/home/root/benchmark", "#!/bin/sh\nsleep 0.3\n", 0o755)
            board.write("/home/root/game", f"#!/bin/sh\n{LAYER}", 0o755)
            write_capture(board.path("/opt/capture1"))
            yield

    @commands_for("adb or ssh")
    def test_command(self, run, words):
        # The lab may have few cores, and all of one kind.
        run([re.sub(r"^cpus=(\d.*|big)", "cpus=0", word) for word in words])
