"""The manual's Python and SQL run, and no block or command escapes the tests."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.lab import lab_folder
from tests.manual.pages import (
    MARK,
    PAGES,
    ROOT,
    all_blocks,
    blocks,
    name_of,
    script_lines,
    shell_lines,
)
from tests.runner.conversation import on_linux_x86_64
from tests.targets.short_rounds import short_rounds

RUN = {"sh", "powershell", "yaml", "python", "sql"}
NOT_RUN = {"text", "json", "toml", "csv", "markdown", "c"}
# Installing is not repeated for the manual. Each step is here with the script that does the same
# in CI, and the words by which it does.
OTHER_PROGRAMS = {
    r"-m venv|^(\.|source) \S+/activate": (".ci/run", "-m venv"),
    r"pip install": (".ci/check-wheel", "pip install"),
    r"^hf download": ("tests/lab/install.d/hub-models.sh", "hf_hub_download"),
    r"^micromamba create|^export (LD_LIBRARY_PATH|VK_)": ("tests/lab/install.d/nx.sh", "lavapipe"),
    r"npm ci": (".ci/lint-js", "npm ci"),
    r"--install-extension": ("tests/editor/workbench.py", "--install-extension"),
    r"tests/lab/install\.sh": (".ci/run", "tests/lab/install.sh"),
    r"-m pytest": (".ci/run", "-m pytest"),
    r"-m docs\.generate": ("tests/manual/test_reference.py", "generate"),
    r"^(git clone|cd) ": (".ci/run", "cd "),
    r"-m onnxruntime\.tools": ("tests/manual/test_examples.py", "def test_onnx_runtimes_tools"),
    r"^(mkdir|cp) ": ("tests/lab/install.d/pictures.sh", "mkdir pictures"),
}


def needs_pandas(page):
    return any("to_pandas" in block for block in blocks(page, "python"))


PYTHON_PAGES = [
    pytest.param(page, id=name_of(page), marks=[pytest.mark.lab("pandas")] * needs_pandas(page))
    for page in PAGES
    if blocks(page, "python")
]


def test_every_block_names_a_known_language():
    languages = [(name_of(page), language) for page in PAGES for language, _ in all_blocks(page)]

    assert [each for each in languages if each[1] not in RUN | NOT_RUN] == []


def test_every_other_program_is_marked_or_run_by_ci():
    others = [line for line in shell_lines("sh") if not line.words and not line.is_marked]

    assert [
        line for line in others if not any(re.search(step, line.text) for step in OTHER_PROGRAMS)
    ] == []
    for step, (script, words) in OTHER_PROGRAMS.items():
        if any(re.search(step, line.text) for line in others):
            assert words in (ROOT / script).read_text(encoding="utf-8")


def test_every_extra_that_the_manual_installs_exists():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)

    named = ",".join(re.findall(r"(?:edgeprof|\.|\.whl)\[([\w,]+)\]", text)).split(",")

    assert "cpu" in named
    assert set(named) <= set(project["optional-dependencies"])


def test_a_mark_covers_the_lines_up_to_an_empty_one():
    script = "edgeprof a\n# Needs hardware: an NPU.\nedgeprof b \\\n  c > d\n\nx | edgeprof e $F\n"

    assert [(line.words, line.is_marked) for line in script_lines(script, "")] == [
        (("a",), False),
        (("b", "c"), True),
        (("e", "value"), False),
    ]


@on_linux_x86_64
@pytest.mark.parametrize("page", PYTHON_PAGES)
def test_python_runs(page, desk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if needs_pandas(page):
        monkeypatch.syspath_prepend(lab_folder("pandas") / "package")
    names = {}
    for block in blocks(page, "python"):
        tree = ast.parse(block)
        if MARK.match(block):
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                desk.provide(node.value)
        with short_rounds():
            exec(block, names)

    for name in [name for name in names if name.startswith("test_")]:
        # An example of a gate in a test. One round cannot decide it.
        with short_rounds(), pytest.raises(AssertionError, match="round"):
            names[name]()
    assert not Path("edgeprof-results").exists()


@on_linux_x86_64
def test_onnx_runtimes_tools_run(desk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    desk.provide("resnet18")
    [line] = (line for line in shell_lines("sh") if "-m onnxruntime.tools" in line.text)
    _, *words = line.text.split()

    subprocess.run([sys.executable, *words], check=True)

    assert Path(words[-1]).exists()


@on_linux_x86_64
def test_sql_runs(run):
    for page in PAGES:
        for block in blocks(page, "sql"):
            run(("query", "results", block))
