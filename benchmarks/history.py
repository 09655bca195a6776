"""The CPU time of `query` on 300 captures, and of `history` on 1,000.

Four real runs of `old.onnx new.onnx` are made, on a model of about 150 layers. The folders hold
copies of their captures, which differ from them only in tag, date and experiment. Each command is a
new process with an empty cache, and its time includes its start.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import zipfile
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.report import report
from benchmarks.workloads import matmul_chain

LAYERS = (150, 151, 152, 180)
QUERIES = {
    "captures": "SELECT tags->>'commit', median_us FROM captures",
    "costs": "SELECT capture, sum(cost) FROM costs GROUP BY capture",
    "runs": "SELECT capture, median(duration_ns) FROM runs GROUP BY capture",
    "spans": "SELECT capture, sum(self_ns) FROM spans JOIN operators USING (capture) "
    "WHERE operator = id GROUP BY capture",
}
WITHOUT_FIGURES = 40


def edgeprof(folder: Path, *arguments: object) -> tuple[dict, float]:
    """Its JSON, and its CPU seconds."""
    shutil.rmtree(folder / "cache", ignore_errors=True)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [sys.executable, "-m", "edgeprof", *map(str, arguments), "--json"],
        cwd=folder,
        env=os.environ | {"EDGEPROF_CACHE": str(folder / "cache"), "ORT_DISABLE_TELEMETRY": "1"},
        capture_output=True,
        text=True,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode == 0, done.stderr
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return json.loads(done.stdout), seconds


def real_runs(folder: Path) -> list[list[Path]]:
    """Each run's old model is the new one of the run before, and the first's is the last's."""
    runs = []
    for number, layers in enumerate(LAYERS):
        matmul_chain(folder / "old.onnx", LAYERS[number - 1])
        matmul_chain(folder / "new.onnx", layers)
        flags = "--set", "threads=1", "-o", "real"
        printed, _ = edgeprof(folder, "run", "old.onnx", "new.onnx", *flags)
        runs.append([folder / path for path in printed["captures"]])
    return runs


def copy_run(captures: list[Path], folder: Path, number: int, *, figures: bool = True) -> None:
    changes = {
        "tags": {"commit": f"{number * 2654435761 % 16**7:07x}"},
        "recorded_utc": f"{datetime(2026, 1, 1) + timedelta(hours=number):%Y-%m-%dT%H:%M:%SZ}",
        "experiment": f"{number:032x}",
    }
    folder = folder / f"run-{number + 1}" if number else folder
    folder.mkdir(parents=True)
    for path in captures:
        with zipfile.ZipFile(path) as real, zipfile.ZipFile(folder / path.name, "w") as copy:
            for member in real.infolist():
                data = real.read(member)
                if member.filename == "manifest.json":
                    # Equal captures would share their place in the cache.
                    unique = {} if figures else {"attributes": {"copy": str(number)}}
                    data = json.dumps(json.loads(data) | changes | unique, indent=2).encode()
                if figures or member.filename != "figures.json":
                    copy.writestr(member, data, compresslevel=1)


def main(folder: Path) -> bool:
    runs, results = real_runs(folder), []
    for number in range(150):
        copy_run(runs[number % len(runs)], folder / "results", number)
    for table, sql in QUERIES.items():
        printed, seconds = edgeprof(folder, "query", "results", sql)
        assert len(printed["rows"]) == 300
        what = f"query of {table}, 300 captures"
        results.append(report(what, f"{seconds:.1f} s of CPU", "under 5 s", seconds < 5))
    for number in range(150, 500):
        copy_run(runs[number % len(runs)], folder / "results", number)
    printed, seconds = edgeprof(folder, "history", "results")
    assert [len(series["points"]) for series in printed["series"]] == [501]
    what = "history, 1,000 captures"
    results.append(report(what, f"{seconds:.1f} s of CPU", "under 10 s", seconds < 10))
    for number in range(WITHOUT_FIGURES // 2):
        copy_run(runs[number % len(runs)], folder / "earlier", number, figures=False)
    _, seconds = edgeprof(folder, "history", "earlier")
    each_ms = 1000 * seconds / WITHOUT_FIGURES
    print(f"        first reading of another release's captures: {each_ms:.0f} ms each (no target)")
    return all(results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch)) else 1)
