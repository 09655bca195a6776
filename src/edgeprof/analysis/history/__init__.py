"""From the figures of many runs to each model's history.

Separate runs get no verdict, since a machine differs from day to day by more than most changes.
A step is marked only where one run measured the model beside its predecessor.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from msgspec.structs import asdict, replace

from edgeprof.analysis.compare.speedup import ratio_text
from edgeprof.analysis.history.lines import Conditions, Entry, grouped, lines_of
from edgeprof.analysis.results.history import History, LeftOut, Paired, Point, Series, date_text
from edgeprof.capture.labels import numbered, shortest_endings
from edgeprof.errors import InputError
from edgeprof.units import plural

DATE = "date"
_USUAL_TAG = "commit"
_SEARCH_TAG = "tune"
_FOR_THE_WORSE = ("slower", "larger", "broken")
_HASH_DIGITS = 10


def history_of(
    runs: Sequence[Sequence[Entry]], by: str | None, left_out: Sequence[LeftOut] = ()
) -> History:
    """`runs` come oldest first. Without `by`, it is the tag `commit` or, failing that, the date."""
    every = [each for run in runs for each in run]
    has_others = any(_SEARCH_TAG not in each.manifest.tags for each in every)
    reasons = {each: _why_left_out(each, has_others and by != _SEARCH_TAG) for each in every}
    left_out = [*left_out, *(LeftOut(path=e.path, reason=why) for e, why in reasons.items() if why)]
    runs = [kept for run in runs if (kept := [each for each in run if not reasons[each]])]
    if not runs:
        raise InputError(
            "none of these captures has a latency or a peak memory",
            hint="a history is made of the results of `edgeprof run`",
        )
    by = _tag(by, {key for run in runs for each in run for key in each.manifest.tags})
    lines = list(lines_of(_in_order(runs, by), by))
    devices = _device_names(lines)
    series = [
        _series(conditions, line, devices.get(conditions.device)) for conditions, line in lines
    ]
    series = _titled(series, [line for _, line in lines])
    series = [each for own in grouped(series, lambda each: each.device) for each in own]
    return History(
        by=by, headline=_headline(series, len(runs)), series=tuple(series), left_out=tuple(left_out)
    )


def _why_left_out(entry: Entry, without_searches: bool) -> str | None:
    measured = entry.figures.measured
    if without_searches and _SEARCH_TAG in entry.manifest.tags:
        return "made by edgeprof tune"
    if measured.latency_us is None and measured.peak_memory_bytes is None:
        return "no latency or peak memory"
    return None


def _tag(by: str | None, tags: set[str]) -> str | None:
    if by is None:
        return _USUAL_TAG if _USUAL_TAG in tags else None
    if by in tags or by == DATE:
        return by if by in tags else None
    known = (
        f"their tags are {', '.join(sorted(tags))}" if tags else f"add --tag {by}=VALUE to `run`"
    )
    raise InputError(f"no capture has the tag {by}", hint=f"{known}, or use --by {DATE}")


def _in_order(runs: Sequence[Sequence[Entry]], by: str | None) -> list[Entry]:
    """Hashes do not sort, so each value stands where it was first measured."""
    places: dict[Hashable, int] = {}
    values: list[str | None] = []
    for number, run in enumerate(runs):
        value = (run[0].manifest.tags.get(by) if by else None) or None
        place = places.setdefault(value or number, len(places))
        values += [value] if place == len(values) else []
        by_position = {each.manifest.position: each for each in run}
        for each in run:
            each.run, each.place, each.value = number, place, value
            each.earlier_value = values[place - 1] if place else None
            if each.figures.baseline is not None:
                each.baseline = by_position.get(each.figures.baseline)
    return sorted((each for run in runs for each in run), key=lambda each: each.place)


def _device_names(lines: Sequence[tuple[Conditions, list[Entry]]]) -> dict[Hashable, str]:
    names = {}
    for own in grouped(lines, lambda line: line[0].device):
        devices = [device for _, line in own for each in line if (device := each.manifest.device)]
        if devices:
            last, count = devices[-1], len({each.name for each in devices})
            name = plural(count, "machine") if count > 1 else last.name
            machine = f"{name} ({last.target})" if name else last.target
            names[own[0][0].device] = ", ".join(filter(None, (machine, last.soc)))
    return dict(zip(names, numbered(list(names.values())), strict=True))


def _series(conditions: Conditions, line: Sequence[Entry], device: str | None) -> Series:
    present = set(line)
    predecessors = _predecessors(line)
    shown: list[Entry] = []
    points: list[Point] = []
    seen: dict[Hashable, list[int]] = {}  # The points that measured each thing.
    for entry in line:
        if entry in predecessors and entry.subject in seen:
            continue  # It is an earlier point, measured again for the pair's sake.
        point = _point(entry, entry in predecessors, shown[-1] if shown else None)
        if entry.baseline and entry.baseline in present:
            options = seen.get(entry.baseline.subject, [])
            before = (at for at in reversed(options) if shown[at].place < entry.place)
            if (at := next(before, options[0] if options else None)) is not None:
                point = replace(point, against=points[at].name, against_point=at)
                point = _with_changes(point, entry, points, shown)
        seen.setdefault(entry.subject, []).append(len(points))
        shown.append(entry)
        points.append(point)
    return Series(
        title="",
        model=line[-1].model_name,
        settings=dict(conditions.settings),
        tags=dict(conditions.tags),
        device=device,
        basis=line[-1].manifest.basis,
        points=tuple(points),
    )


def _predecessors(line: Sequence[Entry]) -> set[Entry]:
    """The old models of its runs. One whose new model crashed or was lost is known by its file."""
    present = set(line)
    paired = {each.baseline for each in line if each.baseline and each.baseline in present}
    uses = Counter(each.model_path for each in paired)
    new = {each.model_path for each in line if each.baseline in paired}
    found, used = set(paired), set()
    for each in line:
        path = each.model_path
        if path not in new and (path in used or uses[path] > 1):
            found.add(each)
        used |= {path} if each in paired else set()
    return found


def _point(entry: Entry, is_before: bool, previous: Entry | None) -> Point:
    manifest, baseline = entry.manifest, entry.baseline
    name = _short(entry.value) or date_text(manifest.recorded_utc) or manifest.label
    return Point(
        **asdict(entry.figures.measured),
        name=f"before {name}" if is_before else name,
        value=entry.value,
        is_before=is_before,
        recorded_utc=manifest.recorded_utc,
        tags=manifest.tags,
        path=entry.path,
        model=manifest.model.name if manifest.model else None,
        sha256=entry.sha256,
        against=baseline.manifest.label if baseline else None,
        against_point=None,
        paired=entry.figures.paired if baseline else None,
        changes=(),
        changed=(),
        regressed=False,
        differences=tuple(_differences(previous, entry)) if previous else (),
    )


def _short(value: str | None) -> str | None:
    is_hash = value and len(value) in (40, 64) and not value.strip("0123456789abcdef")
    return value[:_HASH_DIGITS] if value and is_hash else value


def _differences(previous: Entry, entry: Entry) -> Iterator[str]:
    """Those that could explain a jump between two runs, where the model does not."""

    def facts(one: Entry) -> tuple[str | None, ...]:
        runtime, device = one.manifest.runtime, one.manifest.device
        version = f"{runtime.name} {runtime.version}" if runtime and runtime.version else None
        return version, one.figures.measured.input_shapes, device.os_version if device else None

    for before, after in zip(facts(previous), facts(entry), strict=True):
        if before and after and before != after:
            yield after


def _with_changes(
    point: Point, entry: Entry, points: Sequence[Point], shown: Sequence[Entry]
) -> Point:
    """Against a baseline that stays the same, only the first point to show a change is its step."""
    if not point.paired or not entry.baseline:
        return point
    if (entry.baseline.sha256, entry.baseline.subject) == (entry.sha256, entry.subject):
        return point  # Between a file and itself, a verdict is chance.
    changes = _changes(point.paired)
    at = next((at for at in reversed(range(len(shown))) if shown[at].place < entry.place), None)
    if at is not None and shown[at].subject != entry.baseline.subject:
        baseline, paired = shown[at].baseline, points[at].paired
        if paired and baseline and baseline.subject == entry.baseline.subject:
            changes = {kind: text for kind, text in changes.items() if kind not in _changes(paired)}
    regressed = any(verdict in _FOR_THE_WORSE for _, verdict in changes)
    changed = tuple(what if what in ("memory", "outputs") else "time" for what, _ in changes)
    return replace(point, changes=tuple(changes.values()), changed=changed, regressed=regressed)


def _changes(paired: Paired) -> dict[tuple[str, str], str]:
    """The words for each, by what changed and its verdict."""
    changes = {}
    if paired.outputs and paired.outputs.proof:
        changes["outputs", "broken"] = "broken outputs"
    if paired.verdict in ("faster", "slower") and (value := paired.speedup.value):
        changes["time", paired.verdict] = f"{ratio_text(max(value, 1 / value))}× {paired.verdict}"
    for stage, verdict in paired.stages.items():
        if verdict in ("faster", "slower") and verdict != paired.verdict:
            changes[stage, verdict] = f"{verdict} for {stage}"
    if (memory := paired.memory) and memory.verdict in ("smaller", "larger"):
        more = "more" if memory.ratio > 1 else "less"
        changes["memory", memory.verdict] = f"{abs(memory.ratio - 1):.0%} {more} memory"
    return changes


def _titled(series: Sequence[Series], lines: Sequence[Sequence[Entry]]) -> list[Series]:
    """A model goes by the shortest ending of its path that tells it from the others."""
    names = shortest_endings([line[-1].model_path for line in lines])
    titled = [
        replace(
            each,
            model=name,
            title=" ".join([name, *(f"{k}={v}" for k, v in (each.settings | each.tags).items())]),
        )
        for each, name in zip(series, names, strict=True)
    ]
    return [
        replace(each, title=title)
        for own in grouped(titled, lambda each: each.device)
        for each, title in zip(own, numbered([each.title for each in own]), strict=True)
    ]


def _headline(series: Sequence[Series], runs: int) -> str:
    points = [(each, point) for each in series for point in each.points]
    worse = [(each, point) for each, point in points if point.regressed]
    steps = [
        point.paired for _, point in points if point.against_point is not None and point.paired
    ]
    if worse:
        own, last = max(reversed(worse), key=lambda pair: pair[1].recorded_utc or "")
        where = f" on {own.device}" if len({each.device for each in series}) > 1 else ""
        words = f"{own.title}{where} got worse at {last.name}: {', '.join(last.changes)}."
        return words if len(worse) == 1 else f"{len(worse):,} steps regressed. The latest: {words}"
    if not steps:
        return (
            f"{plural(runs, 'run')}. No step has a verdict, since no run measured a model beside "
            "its earlier version."
        )
    unsure = sum(each.verdict in ("inconclusive", "invalid") for each in steps)
    if unsure:
        return (
            f"No step is shown to regress, but {unsure:,} of {len(steps):,} gave no clear verdict."
        )
    return f"No regression in {plural(len(steps), 'step')}."
