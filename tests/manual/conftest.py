"""Runs a command of the manual, with measuring cut down to one short round."""

import io
import os
import sys
import webbrowser

import pytest

from edgeprof.measure import device_check
from edgeprof.runtimes.onnxruntime import builds
from tests.core.test_perf_test_reader import CONSOLE
from tests.manual.desk import Desk, executable
from tests.runner.conversation import LOCAL_LIBRARY
from tests.runner.elf_files import archive
from tests.support.cli import edgeprof
from tests.targets.short_rounds import short_rounds


@pytest.fixture(scope="module", autouse=True)
def only_the_labs_devices(tmp_path_factory):
    """A new command that `PLACES` does not know must not reach a real phone or host."""
    folder = tmp_path_factory.mktemp("refusing")
    for name in ("adb", "ssh"):
        executable(folder / name, "exit 1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture(scope="package")
def desk(tmp_path_factory):
    return Desk(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="package")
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
        if words[0] == "tune":
            more = (*more, "--budget", 1)
        if "-" in words:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CONSOLE.encode())))
        with short_rounds():
            outcome = edgeprof(*words, *more)
        # One round cannot decide a gate, and this machine has no accelerator.
        expected = 4 if "--fail-slower" in words else 1 if "--fail-fallback" in words else 0
        if words[0] == "tune" and {"--min", "--max"} & {*words}:
            expected = 4
        assert outcome.status == expected, outcome.stderr
        assert outcome.stdout or "wrote" in outcome.stderr

    return run
