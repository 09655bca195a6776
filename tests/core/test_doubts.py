"""Doubts, and what the verdict, the gates and the views make of them."""

import json
import os
import zipfile

import numpy as np
import pytest

import edgeprof as api
from edgeprof.api.results import analyse
from edgeprof.capture import Note, eprof
from edgeprof.capture.facts import Facts
from edgeprof.capture.manifest import SettingCheck
from edgeprof.capture.model import with_checks, with_manifest
from edgeprof.views.markdown import comparison_markdown
from edgeprof.views.terminal.render import as_text
from tests.core.builders import noisy_pair, timed_capture
from tests.support.cli import edgeprof
from tests.support.models import perceptron

NOT_PINNED = SettingCheck("cpus", "ignored", "pinning-ignored", "It was not pinned.")


def codes(result):
    return [doubt.code for doubt in result.doubts]


def unpinned_pair(speedup):
    """Two thread counts, both of which were to be pinned."""
    return [
        with_checks(with_manifest(side, settings={"threads": threads, "cpus": "7"}), NOT_PINNED)
        for side, threads in zip(noisy_pair(speedup), "12", strict=True)
    ]


@pytest.mark.parametrize("speedup", [0.5, 2])
def test_a_doubt_on_time_makes_the_verdict_invalid_and_keeps_the_figures(speedup):
    comparison = api.compare(*unpinned_pair(speedup), fail_slower=5)

    assert (comparison.verdict, comparison.gate.result) == ("invalid", "undecided")
    assert comparison.speedup.value == pytest.approx(speedup, rel=0.01)
    [doubt] = comparison.doubts
    assert doubt.command == "edgeprof run model.onnx --vary threads=1,2"
    assert not comparison.findings


@pytest.mark.parametrize("view", [as_text, comparison_markdown])
def test_each_view_gives_the_reason_once_with_its_command(view):
    text = view(api.compare(*unpinned_pair(2)))

    assert text.count(NOT_PINNED.message) == 1
    assert "invalid" in text and "faster" not in text and "--vary threads=1,2" in text


def test_a_varied_setting_that_was_ignored_gives_no_speed_up():
    free, pinned = noisy_pair(1.1)
    pinned = with_checks(with_manifest(pinned, settings={"cpus": "7"}), NOT_PINNED)

    comparison = api.compare(free, pinned)

    assert (comparison.verdict, comparison.speedup.value) == ("invalid", None)
    assert codes(comparison) == ["switch-idle", "pinning-ignored"]


def test_emulation_spoils_times_and_not_outputs():
    comparison = api.compare(*noisy_pair(1.5, basis="emulated"))

    [doubt] = comparison.doubts
    assert comparison.verdict == "invalid" and "outputs" not in doubt.affects


def test_a_busy_machine_is_no_doubt():
    comparison = api.compare(*noisy_pair(1.5, notes=(Note("busy-device", "Busy.", True),)))

    assert (comparison.verdict, comparison.doubts) == ("faster", ())


def test_a_variant_that_slows_its_neighbours_is_not_called_faster():
    quiet, polling = noisy_pair(1.5)

    comparison = api.compare(quiet, with_manifest(polling, disturbed_others=True))

    assert (comparison.verdict, codes(comparison)) == ("invalid", ["threads-stayed-busy"])


@pytest.mark.parametrize(
    ("code", "settings", "kernels", "doubted"),
    [
        ("pinning-ignored", {"cpus": "7"}, None, True),
        ("delegate-unused", {"delegate": "gpu"}, None, True),
        ("kleidiai-ineffective", {"kleidiai": "on"}, None, True),
        ("kleidiai-ineffective", {"kleidiai": "off"}, None, False),
        ("kleidiai-ineffective", {"kleidiai": "off"}, "sme2", True),
        ("kleidiai-unverified", {"kleidiai": "on"}, None, False),
    ],
)
def test_a_capture_that_holds_its_checks_only_as_notes_gets_the_same_doubts(
    tmp_path, code, settings, kernels, doubted
):
    capture = timed_capture(
        "m",
        np.ones((3, 2)),
        settings=settings,
        notes=(Note(code, "Why.", True),),
        attributes={"kleidiai": kernels} if kernels else {},
    )
    eprof.save(capture, tmp_path / "new.eprof")
    with (
        zipfile.ZipFile(tmp_path / "new.eprof") as new,
        zipfile.ZipFile(tmp_path / "old.eprof", "w") as old,
    ):
        manifest = json.loads(new.read("manifest.json"))
        del manifest["setting_checks"], manifest["facts"]
        old.writestr("manifest.json", json.dumps(manifest))
        for name in new.namelist()[1:]:
            old.writestr(name, new.read(name))

    assert codes(api.summarize(tmp_path / "old.eprof")) == [code] * doubted


@pytest.mark.parametrize(
    ("settings", "pairs"),
    [
        ("a:128 a:1024 b:128 b:1024", [("a:128", "b:128"), ("a:1024", "b:1024")]),
        ("a:128 b:128 a:256", [("a:128", "b:128"), ("a:128", "a:256")]),
        ("a:128 a:256 a:512", [("a:128", "a:256"), ("a:128", "a:512")]),
    ],
)
def test_models_are_compared_at_equal_sizes(settings, pairs):
    captures = [
        timed_capture(label, np.ones((5, 2)), settings={"dim.n": label[2:]})
        for label in settings.split()
    ]

    assert [(each.baseline, each.candidate) for each in analyse(captures).comparisons] == pairs


def real_comparison(tmp_path, *flags):
    model = perceptron(tmp_path / "net.onnx")
    quick = ("--budget", 0.1, "--no-telemetry", "--json", "-o", tmp_path / "out")
    outcome = edgeprof("run", model, *flags, "--fail-slower", 5, *quick)
    [comparison] = outcome.json["comparisons"]
    return outcome.status, comparison


@pytest.mark.parametrize(
    ("key", "doubts"), [("disable_prepacking", []), ("disable_prepaking", ["switch-unverified"])]
)
def test_a_misspelt_config_key_gives_no_verdict(tmp_path, key, doubts):
    _, comparison = real_comparison(tmp_path, "--vary", f"config.session.{key}=0,1")

    assert [doubt["code"] for doubt in comparison["doubts"]] == doubts


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_pinning_that_the_kernel_narrows_leaves_the_gate_undecided(tmp_path, monkeypatch):
    offline = (min(os.sched_getaffinity(0)), 1000)
    monkeypatch.setattr("edgeprof.runtimes.onnxruntime.runtime.resolve_cpus", lambda *_: offline)

    status, comparison = real_comparison(tmp_path, "--set", "cpus=0", "--vary", "optimize=none,all")

    assert (status, comparison["verdict"]) == (4, "invalid")
    assert [doubt["code"] for doubt in comparison["doubts"]] == ["pinning-ignored"]


LITERT_TABLE = """Operator-wise Profiling Info for Regular Benchmark Runs:
============================== Run Order ==============================
 [node type] [first] [avg ms] [%] [cdf%] [mem KB] [times called] [Name]
 TfLiteGpuDelegateV2 2.0 2.0 20.0% 20.0% 0.0 1 [body]:2
 CONV_2D 8.0 8.0 80.0% 100.0% 0.0 1 [head]:1
Timings (microseconds): count=20 first=10000 curr=10000 min=10000 max=10000 avg=10000 std=0
"""


@pytest.mark.parametrize(("lines", "status"), [(6, 1), (4, 4)])
def test_a_table_that_lost_its_cpu_rows_does_not_pass_the_fallback_gate(tmp_path, lines, status):
    (tmp_path / "log.txt").write_text("".join(LITERT_TABLE.splitlines(True)[:lines]))

    outcome = edgeprof("show", tmp_path / "log.txt", "--fail-fallback", 5, "--json")

    assert outcome.status == status
    assert [doubt["code"] for doubt in outcome.json["doubts"]] == ["file-incomplete"] * (lines < 6)


@pytest.mark.parametrize(("measured_s", "budget"), [(0.9, "1.8"), (61, "120")])
def test_the_advised_budget_is_the_advised_multiple(measured_s, budget):
    sides = (timed_capture(label, [[1.0] * 4] * 3) for label in "ab")
    sides = (with_manifest(each, facts=Facts(measured_s=measured_s)) for each in sides)

    [note] = [each for each in api.compare(*sides).notes if each.code == "inconclusive"]

    assert note.message.endswith(f"Measure about 2 times as long, with --budget {budget}.")
