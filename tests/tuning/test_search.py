"""What a search decides, on a runtime whose figures are synthetic."""

import json
import shlex
import signal
import time
from unittest.mock import Mock

import pytest

import edgeprof as api
from edgeprof.analysis.results.outputs import OutputAgreement
from edgeprof.measure.tune.candidates import Candidate
from edgeprof.measure.tune.precision import Ladder, Quantising
from edgeprof.runtimes.tuning import Scheme
from edgeprof.targets.control_shell import LinkLostError
from tests.support.cli import edgeprof
from tests.tuning.simulated import World, simulating


@pytest.fixture
def tune(tmp_path):
    (tmp_path / "model.bin").write_text("weights")

    def run(world, *flags):
        with simulating(world):
            return edgeprof("tune", "model.bin", "--no-telemetry", *flags)

    return run


def outcomes(result):
    return {each["label"]: each["outcome"] for each in result["candidates"]}


def test_gains_add_up_and_every_loser_has_a_reason(tune):
    world = World(
        times={"a=1": 0.5, "a=2": 0.7, "b=1": 0.8, "c=1": 2, "d=1": 0.1, "e=1": 0.995},
        errors={"d=1": 0.01},
        faults={"c=2": "load", "c=3": "run"},
    )

    done = tune(world, "--json")

    result = done.json
    assert (done.status, result["schema"], result["result"]) == (0, 1, "confirmed")
    assert result["winner"]["model"] == "model.bin"
    assert result["winner"]["settings"] == {"a": "1", "b": "1"}
    assert result["comparison"]["speedup"]["value"] == pytest.approx(2.5, rel=0.01)
    assert result["comparison"]["verdict"] == "faster"
    expected = {"a=1, b=1": "winner", "a=1": "beaten", "a=2": "beaten", "c=1": "worse"}
    expected |= {"d=1": "changes-answers", "c=2": "failed", "c=3": "failed"}
    assert outcomes(result).items() >= expected.items()
    rows = {each["label"]: each for each in result["candidates"]}
    assert all(each["reason"] for each in rows.values())
    assert "crashed" in rows["c=3"]["reason"]
    assert rows["a=2"]["latency_us"] == pytest.approx(14_000, rel=0.02)
    assert [label for label, row in rows.items() if "agreement" in row["frontiers"]] == [
        "a=1, b=1",
        "d=1",
    ]
    assert world.starts.count(["c=1"]) <= 3  # One round, begun again after each failure.
    assert [api.summarize(path).tags for path in result["captures"]] == [{"tune": "latency"}] * 2


def test_the_printed_command_repeats_the_proof(tune):
    world = World(times={"a=1": 0.5, "b=1": 0.8})

    printed = tune(world, "--set", "c=7", "--vary", "b=2,1").stdout

    [command] = (line.strip() for line in printed.splitlines() if "edgeprof run" in line)
    with simulating(world):
        again = edgeprof(*shlex.split(command)[1:], "--json").json
    assert printed.startswith("Ship a=1, b=1.")
    assert [each["settings"] for each in again["summaries"]] == [
        {"c": "7", "b": "2"},
        {"c": "7", "b": "1", "a": "1"},
    ]


def test_a_fixed_setting_is_left_alone(tune):
    result = tune(World(times={"a=1": 0.5, "b=1": 0.8}), "--set", "a=3", "--json").json

    assert result["winner"]["settings"] == {"a": "3", "b": "1"}


def test_among_equals_fewer_threads_win(tune):
    """Without noise, which could lift the 0.8% that four threads gain past the 1% they need."""
    world = World(times={"threads=8": 0.5, "threads=2": 0.503, "threads=4": 0.499}, spread=0)

    assert tune(world, "--json").json["winner"]["settings"] == {"threads": "2"}


def test_nothing_better_is_a_good_answer(tune):
    done = tune(World(times={"a=1": 1, "b=1": 1.3}), "--json")

    assert (done.status, done.json["result"]) == (0, "nothing-better")
    assert (done.json["winner"], done.json["nearest"], done.json["comparison"]) == (None,) * 3


def test_a_favourite_that_was_only_lucky_is_no_winner(tune):
    world = World(times={"a=1": 0.8})

    def run_out_of_luck(settings):
        world.times["a=1"] = 0.8 if world.starts.count(["a=1"]) <= 2 else 1

    world.on_start = run_out_of_luck
    result = tune(world, "--json").json

    assert (result["result"], result["winner"]) == ("nothing-better", None)
    assert result["comparison"]["verdict"] == "same"


def test_one_gain_among_many_is_found_in_far_fewer_rounds_than_a_sweep_has(tune):
    world = World(times={f"a={n}": 0.9 if n == 17 else 1 for n in range(24)}, spread=0.02)

    assert tune(world, "--json").json["winner"]["settings"] == {"a": "17"}
    assert len(world.starts) < 25 * 4


def test_memory_is_lowered_only_as_far_as_the_latency_limit_allows(tune):
    world = World(times={"a=1": 2, "b=1": 1.2}, memory={"a=1": 0.3, "b=1": 0.6})

    done = tune(world, "--for", "memory", "--max", "latency=33ms", "--json")

    assert (done.status, done.json["winner"]["settings"]) == (0, {"b": "1"})
    assert outcomes(done.json)["a=1"] == "outside-limits"
    assert "120 MiB in place of 200 MiB" in done.json["headline"]


def test_a_slower_candidate_wins_where_only_it_fits(tune):
    world = World(times={"a=1": 0.5, "b=1": 1.5}, memory={"b=1": 0.4, "a=1": 3})

    done = tune(world, "--max", "memory=100MiB", "--json")

    assert (done.status, done.json["winner"]["settings"]) == (0, {"b": "1"})


@pytest.mark.parametrize(("factor", "nearest"), [(0.5, {"a": "1"}), (1.5, {})])
def test_with_none_within_the_limits_it_fails_with_the_nearest(tune, factor, nearest):
    done = tune(World(times={"a=1": factor}), "--max", "latency=1ms", "--json")

    assert (done.status, done.json["result"], done.json["winner"]) == (1, "outside-limits", None)
    assert done.json["nearest"]["settings"] == nearest


@pytest.mark.parametrize("after", [9, 16], ids=["searching", "confirming"])
@pytest.mark.parametrize("ending", ["ctrl-c", "lost link"])
def test_an_early_end_keeps_what_was_found_as_unconfirmed(tune, tmp_path, after, ending):
    world = World(times={"a=1": 0.5, "b=1": 0.8})

    def end(settings):
        if len(world.starts) == after and ending == "ctrl-c":
            signal.raise_signal(signal.SIGINT)
        elif len(world.starts) >= after:
            raise LinkLostError("the link is lost")

    world.on_start = end
    done = tune(world, "-o", "out")

    saved = json.loads((tmp_path / "out/tuning.json").read_text(encoding="utf-8"))
    assert done.status == (130 if ending == "ctrl-c" else 3)
    assert ("the link is lost" in saved["headline"]) == (ending == "lost link")
    assert done.stdout.startswith("Unconfirmed: the best so far is a=1")
    assert "best so far: a=1" in done.stderr
    assert (saved["winner"], saved["nearest"]["settings"]["a"]) == (None, "1")
    assert (tmp_path / "out/report.html").exists()


def test_a_candidate_that_builds_on_the_winner_moves_with_its_confirmed_speed(tune):
    """The race flatters the favourite, which is less quick once another has been tried on it."""

    def slow_down(own):
        if own == ["a=1"] and ["a=1", "b=1"] in world.starts and world.starts[-2] == []:
            world.times["a=1"] = 0.8

    world = World(times={"a=1": 0.5, "b=1": 0.985}, on_start=slow_down)

    rows = {each["label"]: each for each in tune(world, "--json").json["candidates"]}

    assert rows["a=1"]["speedup"] == pytest.approx(1 / 0.8, rel=0.02)
    assert rows["a=1, b=1"]["speedup"] == pytest.approx(1 / 0.8 / 0.985, rel=0.02)
    start_us = [rows[label]["latency_us"] * rows[label]["speedup"] for label in ("a=1", "a=1, b=1")]
    assert start_us[0] == pytest.approx(start_us[1])


def test_the_budget_is_kept_by_leaving_candidates_untried(tune, monkeypatch):
    """Starting a process takes a second, and all else next to nothing."""
    world = World(times={f"a={n}": 0.5 + n / 100 for n in range(40)})
    monkeypatch.setattr(time, "monotonic", lambda: len(world.starts) + time.process_time() / 100)

    result = tune(world, "--budget", 60, "--json").json

    assert len(world.starts) <= 60
    assert result["winner"]
    assert "not-tried" in outcomes(result).values()
    assert any("no time for" in remark for remark in result["remarks"])


def test_secret_values_are_neither_printed_nor_saved(tune, tmp_path):
    world = World(times={"a=1": 0.5})

    done = tune(world, "--vary", "env.API_TOKEN=hunter2secret,hunter3secret", "-o", "out")

    assert done.status == 0
    assert "hunter" not in done.stdout + done.stderr + (tmp_path / "out/tuning.json").read_text()


def test_the_proof_names_each_secret_value_as_the_result_does(tune):
    world = World(times={"env.MY_MODE=second-value": 0.5})

    result = tune(world, "--vary", "env.MY_MODE=first-value,second-value", "--json").json

    assert result["winner"]["settings"] == {"env.MY_MODE": "$MY_MODE_2"}
    assert result["command"].endswith('--set 2:env.MY_MODE="$MY_MODE_2"')


def test_a_tuning_file_of_the_users_own_is_left_alone(tune, tmp_path):
    (own := tmp_path / "tuning.json").write_text("mine")

    assert tune(World(), "-o", ".").status == 0
    assert (own.read_text(), (tmp_path / "run-2/tuning.json").exists()) == ("mine", True)


def test_python_gives_the_same_result(tune):
    with simulating(World(memory={"a=1": 0.5})):
        tuning = api.tune("model.bin", goal="memory", telemetry=False)

    assert (tuning.winner.settings, tuning.comparison.memory.verdict) == ({"a": "1"}, "smaller")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--min", "sqnr=20"), "needs real inputs"),
        (("--on", "local", "--on", "adb"), "one --on"),
        (("--sustain", "5"), "no --sustain"),
        (("--fail-fallback", "5"), "no --fail-fallback"),
        (("--ignore-outputs",), "give a floor"),
        (("--for", "decode"), "generates tokens"),
        (("--for", "beauty"), "latency, memory or decode"),
        (("--vary", "dim.length=8,16"), "the least work would win"),
    ],
)
def test_what_makes_no_sense_is_refused(tune, tmp_path, flags, cause):
    done = tune(World(), *flags)

    assert (done.status, cause in done.stderr) == (2, True)
    assert not (tmp_path / "edgeprof-results").exists()


def test_a_copy_that_few_samples_flatter_does_not_push_out_its_safer_neighbours():
    scheme, quantising = Scheme("int8", {}), Quantising(None, None, None, 0)
    for spared, kl in (("", 0.01), ("a", 0.04), ("ab", 0.03)):
        candidate = Candidate(None, {}, spared=tuple(spared), scheme=scheme, readings=[None])
        candidate.agreement = OutputAgreement(verdict="close", message="", kl=kl)
        quantising.made.append(candidate)

    assert [len(c.spared) for c in sorted(quantising.made, key=quantising._risk)] == [2, 1, 0]


def test_the_time_of_the_one_calibration_does_not_count_for_every_probe():
    scheme = Scheme("static", dict.fromkeys("abcdefghij", 1), is_static=True)
    quantising = Quantising(Mock(), None, Mock(), time.monotonic() + 100)
    quantising._build_s["static"] = 3600

    assert quantising._later_build_s(scheme) < 3600
    assert quantising._later_build_s(scheme._replace(is_static=False)) == 3600


def test_layers_are_spared_by_their_error_for_the_time_that_they_gain():
    errors = {"costly": 8, "gainless": 1, "noisy": 6, "clean": 0.1}
    gains_us = {"costly": 400, "gainless": -5, "noisy": 100, "clean": 100}

    ladder = Ladder([[name] for name in errors], list(errors.values()), gains_us)

    assert ladder.spared(4) == ["gainless", "noisy", "costly", "clean"]
