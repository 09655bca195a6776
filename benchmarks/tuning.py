"""What `tune` finds in real models, and how often it finds what is there and what is not.

python -m benchmarks.tuning minilm    under five minutes; it needs the `models` lab
python -m benchmarks.tuning resnet    under five minutes; it needs `hub-models` and `pictures`
python -m benchmarks.tuning equal     20 searches among 24 equal candidates
python -m benchmarks.tuning planted   20 searches among 24, of which one is 10% faster
"""

import argparse
import math
import pydoc_data.topics
import random
import re
import tempfile
import time
from pathlib import Path
from statistics import median

import onnx
from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static
from PIL import Image

import edgeprof
from benchmarks.report import report
from benchmarks.workloads import matmul_chain
from edgeprof.runtimes.onnxruntime.model_files import find_model_files
from edgeprof.workloads.inputs import InputRequest, read_samples
from tests.lab import lab_folder
from tests.support.models import minilm

_CANDIDATES = 24
_DISABLED = "config.optimization.disable_specified_optimizers"
# What `tune` would try by itself is fixed, so that the candidates are those given.
_FIXED = {"threads": 1, "optimize": "all", "arena": "on", "config.session.set_denormal_as_zero": 0}


def _print_frontier(tuning: edgeprof.Tuning) -> None:
    print(tuning.headline, *tuning.remarks)
    for each in tuning.candidates:
        if "agreement" in each.frontiers or each.outcome in ("start", "winner"):
            figure = "same" if each.same_answers else f"{getattr(each, tuning.agreement_by):.3g}"
            print(f"  {each.speedup:5.2f}×  {figure:>6}  {each.label} ({each.outcome})")


def write_texts(folder: Path, count: int = 24) -> Path:
    """Passages of about 64 tokens, from Python's own reference manual."""
    folder.mkdir()
    words = (text.split() for _, text in sorted(pydoc_data.topics.topics.items()))
    prose = [[word for word in text if re.fullmatch(r"[A-Za-z]+[.,]?", word)] for text in words]
    for number, text in enumerate([text for text in prose if len(text) > 100][:count]):
        (folder / f"{number}.txt").write_text(" ".join(text[10:62]), encoding="utf-8")
    return folder


def write_crops(folder: Path, each: int, seed: int) -> Path:
    """Square crops of scikit-image's pictures."""
    folder.mkdir()
    draw = random.Random(seed)
    for file in sorted((lab_folder("pictures") / "pictures").iterdir()):
        picture = Image.open(file).convert("RGB")
        for number in range(each):
            side = int(min(picture.size) * draw.uniform(0.5, 1))
            left, top = (draw.randint(0, length - side) for length in picture.size)
            crop = picture.crop((left, top, left + side, top + side))
            crop.resize((256, 256)).save(folder / f"{file.stem}-{number}.png")
    return folder


def on_minilm(folder: Path) -> None:
    texts, started_s = write_texts(folder / "texts"), time.perf_counter()
    tuning = edgeprof.tune(minilm(), inputs=texts, min={"sqnr": 20}, output=folder / "results")
    spent_s = time.perf_counter() - started_s
    _print_frontier(tuning)
    speedup = tuning.comparison.speedup.value if tuning.winner else 1
    sqnr_db = (tuning.winner and tuning.comparison.outputs.sqnr_db) or math.inf
    figure = f"{speedup:.2f}× at {sqnr_db:.1f} dB on held-out texts, in {spent_s:.0f} s"
    report("MiniLM with --min sqnr=20", figure, "1.5× in 300 s", speedup >= 1.5 and spent_s <= 300)


def _plainly_quantised(model: Path, pictures: Path, output: Path) -> Path:
    files = find_model_files(model, output.parent)
    samples = read_samples(files.inputs(), InputRequest(model, [pictures]), files.outline())
    runs = (run.tensors for sample in samples for run in sample.runs)
    reader = type("Reader", (), {"get_next": lambda _: next(runs, None)})()
    source = output.with_name("folded.onnx")  # As ONNX Runtime's guide asks, for the batch norms.
    quant_pre_process(model, source, skip_symbolic_shape=True)
    quantize_static(source, output, reader, per_channel=True, activation_type=QuantType.QUInt8)
    return output


def on_resnet(folder: Path, floor: str) -> None:
    """The floor is what plain quantisation reaches. Both are then judged on further crops."""
    model = lab_folder("hub-models") / "resnet18" / "model.onnx"
    calibrating, given, unseen = (
        write_crops(folder / str(seed), each, seed) for seed, each in enumerate((2, 12, 12))
    )
    plain = _plainly_quantised(model, calibrating, folder / "plain.onnx")
    reached = edgeprof.run(model, plain, inputs=given, budget=2).comparisons[0].outputs
    limit = (
        {"max": {"kl": reached.kl}} if floor == "kl" else {"min": {"top1": reached.top1_percent}}
    )
    print(limit)
    tuning = edgeprof.tune(model, inputs=given, output=folder / "results", **limit)
    _print_frontier(tuning)
    if not tuning.winner:
        report("ResNet-18", "no winner", "2×, and plain quantisation's agreement", False)
        return
    settings = {f"3:{key}": value for key, value in tuning.winner.settings.items()}
    models = model, plain, tuning.winner.model
    theirs, ours = edgeprof.run(*models, inputs=unseen, set=settings).comparisons
    speedup = tuning.comparison.speedup.value
    report(
        "ResNet-18's speed-up", f"{speedup:.2f}× in {tuning.elapsed_s:.0f} s", "2×", speedup >= 2
    )
    report(
        f"its top-1 agreement on {ours.outputs.samples} further crops",
        f"{ours.outputs.top1_percent:.1f}% (KL {ours.outputs.kl:.3f})",
        f"plain per-channel's {theirs.outputs.top1_percent:.1f}% (KL {theirs.outputs.kl:.3f}, "
        f"{theirs.speedup.value:.2f}×)",
        ours.outputs.top1_percent >= theirs.outputs.top1_percent,
    )


def _with_a_twin(path: Path) -> Path:
    """Eleven equal products, of which one repeats another, so that an optimiser can remove it."""
    model = onnx.load_model(matmul_chain(path, 10))
    graph, make = model.graph, onnx.helper.make_node
    graph.node[-1].output[0] = "first"
    graph.node.append(make("MatMul", graph.node[-1].input, ["second"], "twin"))
    graph.node.append(make("Max", ["first", "second"], [graph.output[0].name], "either"))
    onnx.save_model(model, path)
    return path


def _values(planted: int | None) -> list[str]:
    """All but the planted one turn that optimiser off. The other names stand for nothing."""
    off = "CommonSubexpressionElimination;"
    return [f"{off * (place != planted)}None{place}" for place in range(_CANDIDATES + 1)]


def searches(folder: Path, count: int, *, plants: bool) -> None:
    model, hits, seconds = _with_a_twin(folder / "chain.onnx"), 0, []
    for trial in range(count):
        place = random.Random(trial).randint(1, _CANDIDATES) if plants else None
        values, started_s = _values(place), time.perf_counter()
        tuning = edgeprof.tune(model, set=_FIXED, vary={_DISABLED: values}, output=folder / "out")
        seconds.append(time.perf_counter() - started_s)
        chosen = tuning.winner and values.index(tuning.winner.settings[_DISABLED])
        hits += chosen == place if plants else bool(chosen)
        print(f"  {trial + 1}/{count} {seconds[-1]:.0f} s: {tuning.headline}", flush=True)
    if not plants:
        figure = f"{hits} of {count}"
        report("a winner among equal candidates", figure, "at most 5%", hits <= 0.05 * count)
        return
    report("the planted gain is found", f"{hits} of {count}", "90%", hits >= 0.9 * count)
    started_s = time.perf_counter()
    edgeprof.run(model, set=_FIXED, vary={_DISABLED: _values(1)}, output=folder / "sweep")
    sweep_s = time.perf_counter() - started_s
    figure = f"{median(seconds) / sweep_s:.2f} ({median(seconds):.0f} s, at most "
    figure += f"{max(seconds):.0f}, against {sweep_s:.0f} s)"
    report("its time over a full sweep's", figure, "a third", median(seconds) <= sweep_s / 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", choices=("minilm", "resnet", "equal", "planted"))
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--floor", choices=("kl", "top1"), default="kl", help="for resnet")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.question in ("equal", "planted"):
            searches(Path(folder), arguments.trials, plants=arguments.question == "planted")
        elif arguments.question == "resnet":
            on_resnet(Path(folder), arguments.floor)
        else:
            on_minilm(Path(folder))


if __name__ == "__main__":
    main()
