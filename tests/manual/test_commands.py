"""Every command in the manual and in `--help` runs, with measuring cut down to one short round."""

import os
import re
import shlex
import webbrowser
from pathlib import Path

import pytest

from edgeprof.cli.parser import build_parser, parse
from edgeprof.measure import device_check
from edgeprof.runtimes.onnxruntime import builds
from tests.lab import arm, lab_folder
from tests.lab.devices import AdbDevice, SshDevice, started
from tests.manual.desk import Desk, executable
from tests.manual.pages import ROOT, blocks, shown_commands
from tests.nx.android import Phone
from tests.nx.sdk import emulator  # noqa: F401
from tests.nx.synthetic import write_capture
from tests.nx.test_linux_targets import LAYER
from tests.programs import stand_ins
from tests.runner.conversation import LOCAL_LIBRARY, on_linux_x86_64
from tests.runner.elf_files import archive
from tests.support.cli import edgeprof
from tests.support.models import perceptron
from tests.targets.short_rounds import short_rounds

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


def place_of(words):
    return next(place for place, pattern in PLACES.items() if re.search(pattern, " ".join(words)))


def commands_for(place):
    chosen = [words for words in shown_commands() if place_of(words) == place]
    assert chosen, f"the manual has no command for {place}"
    return pytest.mark.parametrize("words", chosen, ids=shlex.join)


@pytest.fixture(scope="module", autouse=True)
def only_the_labs_devices(tmp_path_factory):
    """A new command that `PLACES` does not know must not reach a real phone or host."""
    folder = tmp_path_factory.mktemp("refusing")
    for name in ("adb", "ssh"):
        executable(folder / name, "exit 1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    return Desk(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def wheel(desk):
    return archive(
        desk.store / "official.whl", {"capi/libonnxruntime.so": LOCAL_LIBRARY.read_bytes()}
    )


@pytest.fixture
def run(desk, wheel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EDGEPROF_CACHE", str(desk.store / "cache"))
    monkeypatch.setattr(builds, "official_wheel", lambda *abi: wheel)
    monkeypatch.setattr(webbrowser, "open", lambda url: True)
    monkeypatch.setattr(device_check, "ROUNDS", 1)

    def run(words, *more):
        desk.lay_out(words)
        if words[0] == "record" and "--" not in words:
            more = (*more, "--duration", 0.3)
        if "--sustain" in words:
            more = (*more, "--sustain", 1)
        with short_rounds():
            outcome = edgeprof(*words, *more)
        # One round cannot decide a gate, and this machine has no accelerator.
        expected = 4 if "--fail-slower" in words else 1 if "--fail-fallback" in words else 0
        assert outcome.status == expected, outcome.stderr
        assert outcome.stdout or "wrote" in outcome.stderr

    return run


@commands_for("here")
def test_on_this_machine(run, words):
    run(words)


@commands_for("real hardware")
def test_what_needs_real_hardware_parses(words):
    assert parse(build_parser(), list(words)).execute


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
        run([re.sub(r"^cpus=\d.*", "cpus=0", word) for word in words])  # The lab may have few.


def test_the_python_example(run, desk, capsys):
    [example] = (b for b in blocks(ROOT / "docs/guides/profile.md", "python") if "edgeprof" in b)
    desk.lay_out(("show", "profile.json", "--model", "model.onnx"))

    with short_rounds():
        exec(example, {})

    assert "threads=2" in capsys.readouterr().out
    assert not Path("edgeprof-results").exists()
