"""Which captures are one history, and which step is marked. The captures are synthetic."""

from dataclasses import replace

import pytest

import edgeprof
from edgeprof.capture import Device, Note, Operator, RuntimeInfo, Table
from edgeprof.capture.manifest import Workload
from edgeprof.capture.model import with_manifest
from edgeprof.views.history import table_of
from tests.history.made import COMMITS, Job, model, old_and_new
from tests.tokens.captures import generating


def names(series):
    return [point.name for point in series.points]


def steps(series):
    return {point.name: point.changes for point in series.points if point.changes}


def shape(history):
    return {series.title: names(series) for series in history.series}


def test_the_step_that_changed_is_marked_and_the_machines_moods_are_not():
    job = Job()
    for commit, models in old_and_new():
        job.run(*models, commit=commit)

    history = edgeprof.history(*reversed(job.captures))

    [series] = history.series
    assert names(series) == ["before f3a9", *COMMITS]
    assert [point.against for point in series.points] == [None, "before f3a9", *COMMITS[:-1]]
    assert steps(series) == {"c41d": ("2.00× slower",), "5aa1": ("1.33× faster",)}
    assert [point.name for point in series.points if point.regressed] == ["c41d"]
    assert series.points[2].latency_us == pytest.approx(15_030)
    assert history.headline == "new.onnx got worse at c41d: 2.00× slower."


def test_separate_runs_have_no_verdict():
    job = Job()
    for commit, ms, version in zip(COMMITS, (10, 30, 10), ("1.20", "1.21", "1.21"), strict=False):
        runtime = RuntimeInfo(name="ORT", version=version)
        job.run(model("model.onnx", ms, runtime=runtime), commit=commit)

    history = edgeprof.history(*job.captures)

    [series] = history.series
    assert [(point.paired, point.changes) for point in series.points] == [(None, ())] * 3
    assert [point.differences for point in series.points] == [(), ("ORT 1.21",), ()]
    assert "No step has a verdict" in history.headline


@pytest.mark.parametrize(
    "paths",
    [
        lambda at, commit: (f"v{at}.onnx", f"v{at + 1}.onnx"),
        lambda at, commit: (f"/tmp/job{at}/old/model.onnx", f"/tmp/job{at}/new/model.onnx"),
        lambda at, commit: ("main/model.onnx", f"builds/{commit}/model.onnx"),
    ],
    ids=["numbered", "temporary", "by-commit"],
)
def test_a_model_is_followed_through_its_files(paths):
    job = Job()
    for at, (commit, old, new) in enumerate(
        zip(COMMITS, (9, 9.01, 18), (9.01, 18, 18.01), strict=False)
    ):
        job.run(*map(model, paths(at, commit), (old, new)), commit=commit)

    [series] = edgeprof.history(*job.captures).series

    assert names(series) == ["before f3a9", *COMMITS[:3]]
    assert list(steps(series)) == ["0b7e"]


def test_an_old_model_that_is_exported_again_is_known_by_its_weights_and_operators():
    def exported(path, ms, operator, commit):
        capture = model(path, ms, path + commit, workload=Workload(weights_sha256="same"))
        return replace(
            capture, operators=Table(Operator, [Operator(id=0, name="a", type=operator)])
        )

    job = Job()
    for commit, *sides in (("a", (9, "Add"), (9, "Sub")), ("b", (9, "Sub"), (18, "Pow"))):
        paths = "main.onnx", "branch.onnx"
        job.run(
            *(exported(p, *own, commit) for p, own in zip(paths, sides, strict=True)), commit=commit
        )

    [series] = edgeprof.history(*job.captures).series

    assert (names(series), list(steps(series))) == (["before a", "a", "b"], ["b"])


def test_models_settings_devices_and_a_matrix_stay_apart():
    job, phone = Job(), Device(target="adb:1", name="Phone", os="android")
    for at, commit in enumerate(COMMITS[:2]):
        job.run(model("float.onnx", 10 + at), model("int8.onnx", 5 + at), commit=commit)
        job.run(model("a/model.onnx", 1 + at), commit=commit, build=f"{at}a")
        job.run(model("b/model.onnx", 3 + at), commit=commit, build=f"{at}b")
        job.run(model("float.onnx", 10 + at), device=phone, commit=commit)
        for board in ("x", "y"):
            two = model("float.onnx", 10 + at, settings={"threads": "2"})
            job.run(two, commit=commit, board=board)

    history = edgeprof.history(*job.captures)

    assert [each.heading.partition(" (")[0] for each in history.series] == [
        *(f"{title} on laptop" for title in ("float.onnx", "int8.onnx", "a/model.onnx")),
        *(f"{title} on laptop" for title in ("b/model.onnx", "float.onnx threads=2 board=x")),
        "float.onnx threads=2 board=y on laptop",
        "float.onnx on Phone",
    ]
    assert all(names(each) == [*COMMITS[:2]] and not steps(each) for each in history.series)
    assert [(p.against, p.paired.verdict) for p in history.series[1].points] == [
        ("float", "faster")
    ] * 2


def test_each_setting_of_a_sweep_steps_from_the_old_model_at_that_setting():
    job = Job()
    for commit, versions, times in (("a", "12", (10, 5, 10, 5)), ("b", "23", (10, 5, 10, 8))):
        variants = [
            (path, v, n) for path, v in zip(("old", "new"), versions, strict=False) for n in "12"
        ]
        job.run(
            *(
                model(f"{path}.onnx", ms, version, settings={"threads": threads})
                for (path, version, threads), ms in zip(variants, times, strict=True)
            ),
            commit=commit,
        )

    history = edgeprof.history(*job.captures)

    assert {each.title: steps(each) for each in history.series} == {
        "new.onnx threads=1": {},
        "new.onnx threads=2": {"b": ("1.60× slower",)},
    }


def test_against_a_fixed_baseline_only_the_first_to_change_is_marked():
    job = Job()
    for commit, ms in zip(COMMITS, (10, 10.01, 20, 20.01), strict=False):
        job.run(model("release.onnx", 10), model("new.onnx", ms), commit=commit)

    [series] = edgeprof.history(*job.captures).series

    assert list(steps(series)) == ["c41d"]
    assert series.points[-1].paired.verdict == "slower"


def test_a_skipped_commit_a_retry_and_a_missing_tag_keep_their_places():
    job = Job()
    job.run(model("old.onnx", 10), model("new.onnx", 10.01), commit="f3a9")
    job.run(model("old.onnx", 10.01), model("new.onnx", 10.02, mib=150), commit="0b7e")
    job.run(model("old.onnx", 30), model("new.onnx", 30.01), commit="9e02")
    job.run(model("old.onnx", 10.01), model("new.onnx", 10.02, mib=150), commit="0b7e")
    job.run(model("new.onnx", 31))

    [series] = edgeprof.history(*job.captures).series

    assert names(series)[1:] == [
        "f3a9",
        "0b7e",
        "0b7e",
        "before 9e02",
        "9e02",
        "2026-03-01 04:00:00",
    ]
    assert [(p.against, p.changes) for p in series.points if p.regressed] == [
        ("f3a9", ("50% more memory",))
    ] * 2
    by_date = edgeprof.history(*job.captures, by="date").series[0].points
    assert [point.recorded_utc for point in by_date] == sorted(p.recorded_utc for p in by_date)


def test_a_model_against_itself_and_a_doubted_one_mark_no_step():
    job = Job()
    doubt = Note("emulated", "It was emulated.", affects=("time",))
    job.run(model("old.onnx", 10, "a"), model("new.onnx", 12, "a"), commit="f3a9")
    job.run(model("old.onnx", 10, "a"), model("new.onnx", 20, notes=(doubt,)), commit="0b7e")

    history = edgeprof.history(*job.captures)

    [series] = history.series
    titles, rows = table_of(history, series.points)
    assert not steps(series)
    assert (rows[-1][titles.index("speed")], rows[-1][-1]) == ("invalid", "emulated")
    assert "no clear verdict" in history.headline


def test_machines_that_a_ci_service_renames_are_one_device_and_a_farms_boards_are_not():
    service, farm = Job(), Job()
    for at, commit in enumerate(COMMITS[:3]):
        runner = Device(target="local", name=f"runner-{at}", soc="Chip 1")
        service.run(model("model.onnx", 10), device=runner, commit=commit)
        for name in ("board-1", "board-2"):
            farm.run(
                model("model.onnx", 10), device=Device(target="local", name=name), commit=commit
            )

    devices = [
        [s.device for s in edgeprof.history(*job.captures).series] for job in (service, farm)
    ]

    assert devices == [["3 machines (local), Chip 1"], ["board-1 (local)", "board-2 (local)"]]


def test_a_runtime_that_is_built_for_each_commit_is_one_series():
    job = Job()
    for old, new, ms in (("f3a9", "0b7e", 10), ("0b7e", "c41d", 20)):
        sides = [
            model("model.onnx", time, "same", settings={"runtime": f"builds/{commit}/libort.so"})
            for commit, time in ((old, 10), (new, ms))
        ]
        job.run(*sides, commit=new)

    history = edgeprof.history(*job.captures)

    assert shape(history)["model.onnx runtime=builds/{commit}/libort.so"] == ["0b7e", "c41d"]
    assert history.headline.endswith("got worse at c41d: 2.00× slower.")


def test_the_trials_of_a_search_are_left_out_unless_asked_for():
    job = Job()
    job.run(model("model.onnx", 10))
    job.run(model("model.onnx", 10), model("tuned.onnx", 5), tune="race")

    history = edgeprof.history(*job.captures)

    assert shape(history) == {"model.onnx": ["2026-03-01 00:00:00"]}
    assert len(history.left_out) == 2
    assert "tuned.onnx" in shape(edgeprof.history(*job.captures, by="tune"))


def test_an_unknown_tag_is_refused_with_the_known_ones():
    [capture] = Job().run(model("model.onnx", 10), commit="f3a9")

    with pytest.raises(edgeprof.InputError, match="no capture has the tag comit") as raised:
        edgeprof.history(capture, by="comit")

    assert "commit" in raised.value.hint


def test_a_decoder_has_tokens_a_second_and_a_step_in_its_first_token():
    job = Job()
    for commit, first_ms in (("f3a9", (100, 100.1)), ("0b7e", (100.1, 200))):
        sides = [
            with_manifest(
                generating(path, {("prefill", 0, 128): ms, ("decode", 128, 1): 20}),
                model=model(path, ms).manifest.model,
            )
            for path, ms in zip(("old.onnx", "new.onnx"), first_ms, strict=True)
        ]
        job.run(*sides, commit=commit)

    history = edgeprof.history(*job.captures)

    [series] = history.series
    assert [point.tokens_per_s for point in series.points] == pytest.approx([50] * 3, rel=0.01)
    assert steps(series) == {"0b7e": ("slower for the first token",)}
    assert table_of(history, series.points)[0][2:4] == [">first token", ">tokens/s"]
