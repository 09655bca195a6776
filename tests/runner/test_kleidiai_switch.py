"""Whether the KleidiAI switch can have had an effect, from made-up captures and libraries."""

from pathlib import Path

import pytest

import edgeprof as api
from edgeprof.capture import Capture, Device, Manifest, Operator, RuntimeInfo, Table
from edgeprof.capture.manifest import SettingCheck
from edgeprof.capture.model import with_checks, with_manifest
from edgeprof.runtimes.onnxruntime.kleidiai import verify_kleidiai
from edgeprof.runtimes.onnxruntime.process import OrtProcess
from tests.core.builders import noisy_pair
from tests.support.cli import edgeprof

SMSTART = bytes.fromhex("7f4703d5")
SWITCH = b"mlas.disable_kleidiai\0"
FOUR_BIT = b"kai_run_matmul_clamp_f32_qai8dxp4x8_qsi4c32p4x8_16x4x32_neon_i8mm\0"
FULL = SMSTART + SWITCH + FOUR_BIT
FLOAT_NEON = b"kai_run_matmul_clamp_f32_f32_neon_mla\0"
# As the symbols of the official macOS build name it.
FLOAT_SVE = b"_kai_matmul_clamp_f16_f16_f16p16vsx2bf16_6x16vs_sve2p1_dot\0"
XNNPACK = b"xnn_create_convolution2d_nhwc_f32\0"
SME2, DOTPROD = ("dotprod", "sme", "sme2"), ("dotprod", "i8mm")
QUANTISED = {"features": DOTPROD, "operator": ("MatMulNBits", "CPUExecutionProvider")}


def verified(
    content=FULL,
    features=SME2,
    version="1.32.0",
    operator=("Conv", "CPUExecutionProvider"),
    architecture="aarch64",
    settings=None,
    attributes=None,
):
    library = Path("libonnxruntime.so") if content else None
    if library:
        library.write_bytes(content)
    manifest = Manifest(
        label="v",
        format="onnxruntime",
        settings={"kleidiai": "on"} if settings is None else settings,
        runtime=RuntimeInfo(name="ONNX Runtime", version=version),
        device=Device(target="adb", architecture=architecture, features=features),
    )
    rows = []
    if operator:
        kind = {"type": operator[0], "engine": operator[1], "attributes": attributes or {}}
        rows.append(Operator(id=0, name="n", **kind))
    return verify_kleidiai(Capture(manifest, operators=Table(Operator, rows)), library).manifest


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ({"architecture": "x86_64"}, "this ran on x86_64"),
        ({"version": "1.24.4", "content": SMSTART}, "1.24.4 ignores it"),
        ({"version": None, "content": SMSTART}, "older than 1.25"),
        ({"content": SWITCH}, "holds no KleidiAI code"),
        ({"features": ("fp16",)}, "lacks the instructions"),
        ({"features": DOTPROD}, "processor has no SME"),
        ({"features": DOTPROD, "content": None}, "processor has no SME"),
        (QUANTISED | {"attributes": {"bits": "4"}}, "with accuracy_level 4"),
        (QUANTISED | {"attributes": {"bits": "8", "accuracy_level": "4"}}, "only 4-bit"),
        ({"features": DOTPROD, "content": FULL + FLOAT_SVE, "version": None}, "has no SME"),
        ({"features": DOTPROD, "content": FULL + FLOAT_NEON + XNNPACK}, "has no SME"),
        ({"content": SWITCH + FOUR_BIT}, "build has no SME code"),
        ({"operator": ("Conv", "XnnpackExecutionProvider")}, "ran no operator"),
    ],
)
def test_a_switch_that_did_nothing_is_marked_with_its_cause(case, cause):
    manifest = verified(**case)

    (note,) = manifest.notes
    assert manifest.attributes["ineffective_settings"] == "kleidiai"
    assert note.code == "kleidiai-ineffective" and note.headline and cause in note.message


@pytest.mark.parametrize(
    ("case", "kernels"),
    [
        ({}, "sme2"),
        ({"settings": {"kleidiai": "off"}}, "off"),
        ({"version": None}, "sme2"),
        ({"features": ("sme",)}, "sme"),
        (QUANTISED, "neon"),
        (QUANTISED | {"attributes": {"bits": "4", "accuracy_level": "4"}}, "neon"),
        # As Android's build is.
        ({"content": FULL + XNNPACK + b"ZN11ArmKleidiAI13MlasGemmBatchE"}, "sme2"),
    ],
)
def test_a_switch_that_can_work_is_left_alone(case, kernels):
    manifest = verified(**case)

    assert manifest.attributes == {"kleidiai": kernels}
    assert not any(note.headline for note in manifest.notes)


@pytest.mark.parametrize(
    ("case", "doubt"),
    [
        ({"content": None}, "could not be read"),
        ({"features": ()}, "does not tell its features"),
        ({"features": DOTPROD, "operator": None}, "no profile"),
        ({"content": FULL + XNNPACK}, "may be XNNPACK's"),
        # A later release may bring Neon kernels for other types.
        ({"features": DOTPROD, "content": FULL + FLOAT_NEON, "version": "1.99.0"}, "not known"),
    ],
)
def test_what_cannot_be_told_is_said_to_be_unknown(case, doubt):
    manifest = verified(**case)

    (note,) = manifest.notes
    assert manifest.attributes["unverified_settings"] == "kleidiai"
    assert note.code == "kleidiai-unverified" and note.headline and doubt in note.message


def switched(capture, effect, **settings):
    check = SettingCheck("kleidiai", effect, f"kleidiai-{effect}", "Why.")
    return with_checks(with_manifest(capture, settings=settings), check)


def compared(speedup, effect, also=None, noise=0.002):
    off, on = noisy_pair(speedup, noise=noise)
    return api.compare(
        switched(off, effect, kleidiai="off"), switched(on, effect, kleidiai="on", **(also or {}))
    )


@pytest.mark.parametrize(
    ("case", "effects"),
    [
        ({"features": DOTPROD}, ["redundant", "ignored"]),
        ({"content": SMSTART, "version": "1.24.4"}, ["ignored", "redundant"]),
    ],
)
def test_only_the_position_that_does_not_hold_anyway_is_ignored(case, effects):
    manifests = (verified(**case, settings={"kleidiai": value}) for value in ("off", "on"))

    assert [manifest.setting_checks[0].effect for manifest in manifests] == effects


@pytest.mark.parametrize(("speedup", "noise"), [(1.0, 0.002), (1.022, 0.01), (1.1, 0.5)])
def test_an_unchecked_switch_gives_no_ratio_that_the_same_code_could_give(speedup, noise):
    comparison = compared(speedup, "unverified", noise=noise)

    assert comparison.speedup.value is None and not comparison.layers
    assert (comparison.verdict, comparison.doubts[0].code) == ("invalid", "switch-unverified")


@pytest.mark.parametrize(("speedup", "verdict"), [(3.4, "faster"), (0.8, "slower")])
def test_times_that_clearly_differ_prove_an_unchecked_switch(speedup, verdict):
    comparison = compared(speedup, "unverified")

    assert comparison.speedup.value == pytest.approx(speedup, rel=0.01)
    assert f"× {verdict} than old" in comparison.headline and comparison.headline.endswith("×).")
    assert comparison.verdict == verdict


@pytest.mark.parametrize(
    ("effect", "ending"),
    [
        ("redundant", "None of that is due to kleidiai, which has no effect here."),
        ("unverified", "edgeprof cannot tell whether kleidiai has an effect here."),
    ],
)
def test_the_gain_of_another_setting_is_not_credited_to_the_switch(effect, ending):
    comparison = compared(1.8, effect, also={"threads": "2"})

    assert comparison.verdict == "faster" and comparison.headline.endswith(ending)


def test_a_build_without_kleidiai_is_not_said_to_lose_nothing_by_it():
    with_it, without = noisy_pair(0.5, noise=0.002)

    comparison = api.compare(
        with_it, switched(without, "redundant", runtime="plain.so", kleidiai="off")
    )

    assert comparison.headline.startswith("new is 2.00× slower than old")
    assert comparison.headline.endswith("×). Setting kleidiai changed nothing.")


def test_an_ignored_off_still_runs_the_kernels():
    manifest = verified(SMSTART, version="1.24.4", settings={"kleidiai": "off"})

    assert manifest.attributes["kleidiai"] == "sme2"


def test_the_raw_config_key_is_verified_too():
    manifest = verified(SWITCH, settings={"config.mlas.disable_kleidiai": "1"})

    assert manifest.attributes["ineffective_settings"] == "config.mlas.disable_kleidiai"


def test_without_the_switch_there_is_nothing_to_say():
    assert verified(SWITCH, settings={}).notes == ()


def test_on_this_machine_on_against_off_gives_no_speed_up(network):
    result = edgeprof("run", network, "--vary", "kleidiai=off,on", "--budget", 0.5, "--json").json
    if result["summaries"][0]["device"]["architecture"] != "x86_64":
        pytest.skip("needs an x86-64 machine")

    (comparison,) = result["comparisons"]
    assert comparison["speedup"]["value"] is None
    assert "kleidiai-ineffective" in {note["code"] for note in comparison["notes"]}


@pytest.mark.parametrize(("setting", "is_profiled"), [("kleidiai=on", True), ("threads=1", False)])
def test_the_switch_gets_the_profile_that_judges_it_whatever_the_budget(
    network, monkeypatch, setting, is_profiled
):
    load = OrtProcess.load
    slow_ns = 60 * 10**9
    monkeypatch.setattr(OrtProcess, "load", lambda self, **how: load(self, **how) + slow_ns)

    result = edgeprof("run", network, "--set", setting, "--budget", 0.01, "--json").json

    assert bool(result["summaries"][0]["operators"]) == is_profiled
