"""The tables of layers, at 80 columns."""

import re

import pytest
from msgspec.structs import replace
from rich.console import Console

import edgeprof
from edgeprof.capture.eprof import save
from edgeprof.views.terminal.sections.layers import comparison_sections
from edgeprof.views.terminal.tables import shortened
from tests.layers.models import Builder, saved
from tests.layers.synthetic import capture_of, op, without_cost
from tests.support.cli import edgeprof as cli

NAMES = [
    f"/encoder/layer.{number}/{part}/dense/MatMul_quant"
    for number in range(5)
    for part in ("intermediate", "output")
]


def shown(tmp_path, monkeypatch, command, *captures):
    monkeypatch.setenv("COLUMNS", "80")
    paths = [tmp_path / f"{number}.eprof" for number in range(len(captures))]
    for capture, path in zip(captures, paths, strict=True):
        save(capture, path)
    return cli(command, *paths, "--details").stdout


@pytest.mark.parametrize("width", [27, 32, 40])
def test_shortened_paths_keep_what_tells_them_apart(width):
    names = shortened([f"{name} +5" for name in NAMES], width)

    assert len(set(names)) == len(NAMES)
    assert all(len(name) <= width and name.endswith(" +5") for name in names)


def test_a_name_that_is_no_path_loses_its_middle():
    assert shortened(["a" * 20 + "_end", "short"], 10) == ["aaa…aa_end", "short"]


@pytest.mark.parametrize("sides", [1, 2])
def test_all_tables_of_a_result_have_one_unit(tmp_path, monkeypatch, sides):
    captures = [capture_of(*(op(name, cost) for name in NAMES)) for cost in (300, 200)[:sides]]

    text = shown(tmp_path, monkeypatch, "show" if sides == 1 else "compare", *captures)

    assert set(re.findall(r"\d ([mµ]s)\b", text)) == {"ms"}
    assert "0.300 ms" in text and max(map(len, text.splitlines())) <= 80


def test_a_sum_that_leaves_unknown_work_out_says_so(tmp_path):
    build = Builder()
    x = build.node("/a/MatMul", build.input("x", [4, 8]), build.weight(8, 8))
    x = build.node("/b/MatMul", build.node("/Unknown", x, domain="custom"), build.weight(8, 8))

    text = cli("show", saved(build.model(x), tmp_path / "model.onnx")).stdout

    assert re.search(r"MatMul +2 +≥ 256", text)


def test_a_rate_is_given_only_where_every_operator_has_a_cost(tmp_path, monkeypatch):
    capture = capture_of(op("a", 1000, macs=9_000_000), op("b", 1000, macs=1_000_000))

    assert "10.0 GFLOP/s over all" in shown(tmp_path, monkeypatch, "show", capture)
    assert "over all" not in shown(tmp_path, monkeypatch, "show", without_cost(capture, 0))


def table_of(comparison):
    console = Console(width=80, record=True)
    console.print(*comparison_sections(comparison, details=True))
    return console.export_text()


def test_interruptions_are_shown_apart_from_the_layers():
    sides = (capture_of(*(op(name, 300) for name in NAMES), noise=0.1, seed=n) for n in (1, 2))

    text = table_of(edgeprof.compare(*sides))

    assert re.search(r"\(interruptions\) +[\d.]+ ms", text)
    assert "Layers: 10 inconclusive." in text


def test_layers_in_doubt_say_so():
    comparison = edgeprof.compare(capture_of(op("a", 300)), capture_of(op("a", 100)))
    layers = tuple(replace(layer, verdict="invalid") for layer in comparison.layers)

    text = table_of(replace(comparison, layers=layers))

    assert re.search(r"a +300.0 µs +100.0 µs .* invalid", text) and "in doubt" in text
