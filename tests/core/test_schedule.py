"""The experiment's schedule, on a runtime that only pretends to take time."""

import signal
from collections import Counter, defaultdict
from functools import partial
from itertools import pairwise
from unittest import mock

import pytest

from edgeprof import interrupts
from edgeprof.api.loading import load_all
from edgeprof.api.results import analyse
from edgeprof.capture import Capture, Operator, Run, Table
from edgeprof.capture.merge import merge
from edgeprof.errors import DeviceError
from edgeprof.measure import bench, experiment, round
from edgeprof.measure.budget import Budget
from edgeprof.measure.checkpoint import Checkpoint
from edgeprof.measure.collectors import base as collectors
from edgeprof.measure.round import NO_MANIFEST
from edgeprof.measure.variants import make_variants
from edgeprof.options import Gates, RunOptions
from edgeprof.runtimes.base import DrivenRuntime, ModelProcess, Timing
from edgeprof.targets.control_shell import LinkLostError
from edgeprof.targets.local import LocalTarget


class World:
    def __init__(self):
        self.now_s = 0.0
        self.alive = self.most_alive = self.started = 0
        self.turns = []
        self.spinning = set()
        self.disturbed = self.settled = 0
        self.peak_bytes = 2**20
        self.fail = lambda: None
        self.broken = {}  # By label, the error that its runs raise.

    def monotonic(self):
        return self.now_s

    def sleep(self, seconds):
        self.now_s += seconds


class PretendProcess(ModelProcess):
    pid = 1

    def __init__(self, world, variant):
        self.world, self.label, self.run_s = world, variant.label, float(variant.settings["s"])
        world.started += 1
        world.fail()
        world.alive += 1
        world.most_alive = max(world.most_alive, world.alive)
        world.sleep(0.2)

    def __exit__(self, *error):
        self.world.alive -= 1
        self.world.spinning.discard(self)

    def work(self):
        self.world.disturbed += bool(self.world.spinning - {self})
        self.world.spinning.add(self)

    def settle(self):
        self.world.settled += 1
        self.world.spinning.discard(self)

    def load(self, *, profiled, alone):
        self.work()
        self.world.sleep(0.05)
        return 50_000_000

    def run(self, count, *, period_ns=0):
        self.work()
        if self.label in self.world.broken:
            raise self.world.broken[self.label]
        self.world.turns.append(self.label)
        timings = []
        for index in range(count):
            self.world.sleep(max(0, period_ns / 1e9 - self.run_s) if index else 0)
            timings.append(Timing(int(self.world.now_s * 1e9), int(self.run_s * 1e9)))
            self.world.sleep(self.run_s)
        return timings

    def peak_memory_bytes(self):
        return self.world.peak_bytes

    def outputs(self):
        self.work()
        self.world.sleep(self.run_s)
        return []

    def end_profile(self, timings):
        runs = (Run(id=i, phase="profiled", **each._asdict()) for i, each in enumerate(timings))
        operators = Table(Operator, [Operator(id=0, name="all")])
        return Capture(NO_MANIFEST, runs=Table(Run, runs), operators=operators)


@pytest.fixture
def world():
    return World()


@pytest.fixture
def make_bench(world, tmp_path, monkeypatch):
    class PretendRuntime(DrivenRuntime):
        format = "pretend"
        accepts = check_settings = prepare = lambda *_: True

        def start(self, shared_cpus):
            return PretendProcess(world, self.variant)

        def profiled_run_limit(self):
            return 50

    monkeypatch.setattr(bench, "runtime_for", lambda *_: PretendRuntime)
    monkeypatch.setattr(collectors, "discover", lambda *_: ())
    monkeypatch.setattr(bench, "Budget", partial(Budget, clock=world.monotonic))
    monkeypatch.setattr(round, "time", world)
    (tmp_path / "model").touch()

    def make_bench(*run_s, **options):
        values = [str(value) for value in run_s]
        settings = ({}, {"s": values}) if len(values) > 1 else ({"s": values[0]}, {})
        variants = make_variants([tmp_path / "model"], *settings)
        return bench.Bench(variants, RunOptions(**options), LocalTarget(), tmp_path / "work")

    return make_bench


@pytest.fixture
def measure(make_bench):
    def measure(*run_s, budget_s=None, **options):
        made = make_bench(*run_s, budget_s=budget_s, **options)
        with interrupts.handled():
            return experiment.run_experiment(made, budget_s, Checkpoint(None, 0))

    return measure


def rounds_of(capture):
    return len(set(capture.runs.column("round")))


def note_codes(capture):
    return {note.code for note in capture.manifest.notes}


@pytest.mark.parametrize("run_s", [0.0002, 0.01, 0.3, 2.0])
@pytest.mark.parametrize("budget_s", [20, 40])
def test_the_budget_is_kept(run_s, budget_s, measure, world):
    measure(run_s, run_s, budget_s=budget_s)

    assert 0.4 * budget_s < world.now_s <= 1.05 * budget_s


def test_a_budget_too_short_for_a_profile_keeps_the_latency_and_says_so(measure, world):
    [capture] = measure(3.0, budget_s=10).captures

    assert world.now_s <= 10
    assert "no-operators" in note_codes(capture)


@pytest.mark.parametrize("run_s", [0.01, 0.3, 20.0])
def test_the_second_run_after_loading_is_never_counted(run_s, measure):
    """On ONNX Runtime it has thousands of page faults, which no later run has."""
    [capture] = measure(run_s).captures

    loads = defaultdict(list)
    for run in sorted(capture.runs, key=lambda run: run.start_ns):
        loads[run.round, run.process].append(run.phase)
    assert {phase for phases in loads.values() for phase in phases[:2]} == {"warmup"}
    assert {phases[-1] for phases in loads.values()} == {"timed", "profiled"}


def test_with_no_budget_a_slow_model_still_gets_a_verdict(measure):
    [comparison] = analyse(measure(1.0, 0.5).captures).comparisons

    assert (comparison.verdict, comparison.speedup.value) == ("faster", pytest.approx(2))


def test_with_no_budget_a_very_slow_model_gives_up_its_later_profiles_for_a_verdict(measure):
    captures = measure(20.0, 10.0).captures

    assert analyse(captures).comparisons[0].verdict == "faster"
    assert rounds_of(captures[0]) == 5
    assert {run.round for run in captures[0].runs if run.phase == "profiled"} == {0}


@pytest.mark.parametrize("run_s", [0.0002, 0.01, 0.1, 0.3, 1.0])
@pytest.mark.parametrize("slack", [1.0, 1.1, 1.3, 1.6, 2.5])
def test_a_budget_that_can_hold_a_verdict_gets_one(measure, world, run_s, slack):
    # Each half of a round warms up and runs one block, and only the first round needs both.
    runs = 3 if run_s >= 0.25 else 3 + min(max(4, 0.04 / run_s), 250) + min(0.03 / run_s, 250)
    half_s = 0.05 + runs * run_s
    budget_s = slack * 2 * (5 * (0.2 + half_s) + half_s + 2 * run_s)

    [comparison] = analyse(measure(run_s, run_s, budget_s=budget_s).captures).comparisons

    assert comparison.verdict == "same"
    assert world.now_s <= 1.05 * budget_s


@pytest.mark.parametrize("options", [{}, {"pace_hz": 30}])
def test_no_variant_loads_or_runs_while_anothers_threads_spin(measure, world, options):
    measure(0.001, 0.01, 0.3, budget_s=30, **options)

    assert world.settled and not world.disturbed


@pytest.mark.parametrize(("run_s", "options"), [([0.01], {}), ([0.01, 0.02], {"sustain_s": 2})])
def test_a_variant_without_neighbours_never_pauses(measure, world, run_s, options):
    measure(*run_s, **options)

    assert world.turns and not world.settled


def test_each_round_has_fresh_processes_that_take_turns_in_random_order(measure, world):
    first, second = measure(0.01, 0.02, budget_s=30).captures

    starts = [
        {(run.round, run.block): run.start_ns for run in capture.runs if run.place == 0}
        for capture in (first, second)
    ]
    goes_first = Counter(starts[0][block] < starts[1][block] for block in starts[0])
    assert world.started == 2 * rounds_of(first) >= 20
    assert starts[0].keys() == starts[1].keys()
    assert min(goes_first[True], goes_first[False]) > 0.25 * len(starts[0])
    assert {run.phase for run in first.runs if run.place == 0} == {"warmup"}


def test_variants_that_do_not_fit_in_memory_run_one_after_the_other(measure, world, monkeypatch):
    monkeypatch.setattr(LocalTarget, "read_text", lambda *_: "MemAvailable:  1000 kB\n")

    captures = measure(0.02, 0.01, budget_s=20).captures

    assert world.most_alive == 1
    assert "one-after-the-other" in note_codes(captures[0])
    assert analyse(captures).comparisons[0].verdict == "faster"


@pytest.mark.parametrize("error", [KeyboardInterrupt(), DeviceError("the link dropped")])
def test_an_interruption_keeps_the_finished_rounds_and_ends_every_process(error, measure, world):
    def fail_in_the_fourth_round():
        if world.started == 8:
            raise error

    world.fail = fail_in_the_fourth_round

    outcome = measure(0.01, 0.01, budget_s=30)

    assert [rounds_of(capture) for capture in outcome.captures] == [3, 3]
    assert outcome.interrupted or outcome.errors == [error]
    assert world.alive == 0


def test_a_sweep_goes_on_past_a_variant_that_fails(measure, world):
    error = DeviceError("the driver crashed")
    world.fail = lambda: world.started == 7 and world.broken.update({"s=0.02": error})

    outcome = measure(0.01, 0.02, 0.005, budget_s=30)

    baseline, failed, other = outcome.captures
    assert outcome.errors == [error] and world.alive == 0
    assert rounds_of(failed) == 2 and rounds_of(baseline) == rounds_of(other) > 5
    assert ["ended-early" in note_codes(each) for each in outcome.captures] == [False, True, False]
    assert analyse(outcome.captures).comparisons[1].speedup.value == pytest.approx(2)


def test_a_variant_that_hangs_in_the_first_round_is_named_and_costs_no_budget(measure, world):
    def hang_once():
        if world.started == 2:
            world.sleep(600)
            raise DeviceError("it stayed silent")

    world.fail = hang_once

    outcome = measure(0.01, 0.02, 0.005, budget_s=30)

    baseline, _ = outcome.captures
    assert [error.message for error in outcome.errors] == ["s=0.02: it stayed silent"]
    assert note_codes(baseline) == {"variant-failed"}
    assert rounds_of(baseline) > 5 and baseline.manifest.facts.measured_s < 32


def test_a_candidate_that_failed_is_not_blamed_on_the_budget(measure, world):
    world.fail = lambda: world.started == 7 and world.broken.update({"s=0.02": DeviceError("No")})

    captures = measure(0.01, 0.02, 0.005, budget_s=30).captures

    failed = analyse(captures, gates=Gates(slower_percent=5)).comparisons[0]
    assert failed.gate.result == "undecided"
    assert "budget" not in " ".join(each.message for each in (failed.gate, *failed.notes))


def test_a_bench_runs_rounds_on_any_of_its_variants(make_bench, world):
    made = make_bench(0.01, 0.02, 0.04)
    first, second, third = made.variants

    with made.opened(), made.collecting():
        made.run_rounds([first, second], 10)
        before = set(world.turns), second.rounds
        made.run_rounds([first, third], 10)

    assert before == ({"s=0.01", "s=0.02"}, second.rounds)
    assert first.rounds == second.rounds + third.rounds
    ratios = [each.speedup.value for each in analyse(made.captures()).comparisons]
    assert ratios == pytest.approx([0.5, 0.25])


@pytest.mark.parametrize(("waiting", "said"), [(0.02, False), (1, True)])
def test_waiting_for_a_cpu_is_in_the_headline(waiting, said, measure, world, monkeypatch):
    def schedstat(*_):
        return f"{int(world.now_s * 1e9)} {int(world.now_s * 1e9 * waiting)} 7"

    monkeypatch.setattr(LocalTarget, "read_text", schedstat)

    [capture] = measure(0.01, budget_s=3).captures

    assert any("50% of its time waiting" in note.message for note in capture.manifest.notes) == said
    assert ("busy-device" in note_codes(capture)) == said


@pytest.mark.parametrize(
    ("user_per_s", "stolen_per_s", "said"), [(70, 30, "about 30%"), (98, 2, None), (0.1, 0.1, None)]
)
def test_time_stolen_from_a_virtual_machine_is_said(
    measure, world, monkeypatch, user_per_s, stolen_per_s, said
):
    def read_text(_, path):
        user, idle, stolen = (int(world.now_s * rate) for rate in (user_per_s, 700, stolen_per_s))
        line = f"cpu  {user} 0 0 {idle} 0 0 0 {stolen} 0 0\ncpu0 1 2 3 4 5 6 7 8 0 0\n"
        return line if path == "/proc/stat" else None

    monkeypatch.setattr(LocalTarget, "read_text", read_text)

    [capture] = measure(0.01, budget_s=20).captures

    message = {note.code: note.message for note in capture.manifest.notes}.get("busy-device")
    assert said in message if said else message is None


def test_labels_keep_only_what_tells_paths_apart(tmp_path):
    builds = ["/opt/builds/off/perf_test", "/opt/builds/on/perf_test", "/opt/ort.so", "default"]

    variants = make_variants([tmp_path], {}, {"runtime": builds})

    assert [variant.label.removeprefix("runtime=") for variant in variants] == [
        "off/perf_test",
        "on/perf_test",
        "ort.so",
        "default",
    ]
    assert [variant.settings.get("runtime") for variant in variants] == [*builds[:3], None]


def test_a_model_that_is_replaced_ends_the_experiment(measure, world, tmp_path):
    world.fail = lambda: world.started == 3 and (tmp_path / "model").write_text("exported again")

    outcome = measure(0.01, budget_s=30)

    assert "changed while it was measured" in outcome.errors[0].message
    assert (rounds_of(outcome.captures[0]), outcome.captures[0].manifest.model.size_bytes) == (2, 0)


def test_a_second_ctrl_c_does_not_lose_the_rounds(measure, monkeypatch):
    def interrupted_merge(*arguments):
        signal.raise_signal(signal.SIGINT)
        return merge(*arguments)

    monkeypatch.setattr(bench, "merge", interrupted_merge)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert len(measure(0.01, 0.01, budget_s=3).captures) == 2
    finally:
        signal.signal(signal.SIGINT, earlier)


def test_sustain_runs_each_variant_alone_for_the_whole_time(measure, world):
    captures = measure(0.01, 0.02, sustain_s=30).captures

    timed = [sum(run.phase == "timed" for run in capture.runs) for capture in captures]
    assert timed == pytest.approx([3000, 1500], rel=0.03)
    assert world.most_alive == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt(), LinkLostError("phone"), DeviceError("hot")])
def test_sustain_keeps_what_came_before_its_end(measure, world, monkeypatch, error):
    def work(process):
        if world.now_s > 42:
            raise error

    monkeypatch.setattr(PretendProcess, "work", work)

    captures = measure(0.01, 0.02, sustain_s=30).captures

    timed = [sum(run.phase == "timed" for run in capture.runs) for capture in captures]
    assert timed == pytest.approx([3000, 520], abs=50)
    assert "of the 30 s asked for" in captures[1].manifest.notes[0].message
    [comparison] = analyse(captures).comparisons
    assert [doubt.code for doubt in comparison.doubts] == ["sustained-unequally"]


def test_sustain_goes_on_past_a_variant_that_fails_and_repeats_none(measure, world):
    world.broken["s=0.02"] = DeviceError("it crashed")

    captures = measure(0.01, 0.02, 0.03, sustain_s=5).captures

    assert [capture.manifest.label for capture in captures] == ["s=0.01", "s=0.03"]
    assert world.started == 3


def test_a_killed_sustained_run_has_every_block_that_had_ended(make_bench, world, tmp_path):
    made = make_bench(0.01, 0.02, sustain_s=5)
    kept = tmp_path / "results"

    def kill_before_the_last_profile(*_):
        if world.started == 2:
            raise SystemExit

    with (
        pytest.raises(SystemExit),
        mock.patch.object(round.Round, "_profile", kill_before_the_last_profile),
    ):
        experiment.run_experiment(made, None, Checkpoint(kept, 0))
    with (kept / "unfinished-1/variant-2.runs").open("ab") as log:
        log.write(b'\n{"number":99,"shapes":"","start_ns":[1],"duration_ns":[2')

    opened = [list(capture.runs) for capture in load_all(kept)]
    assert opened == [list(capture.runs) for capture in made.captures()]
    assert [sum(run.phase == "timed" for run in runs) for runs in opened] == pytest.approx(
        [500, 250], abs=50
    )


def test_pace_starts_one_run_in_each_period(measure):
    [capture] = measure(0.005, pace_hz=50, sustain_s=2).captures

    starts = [run.start_ns for run in capture.runs if run.phase == "timed"]
    assert {(later - earlier + 500) // 1000 for earlier, later in pairwise(starts)} == {20_000}
