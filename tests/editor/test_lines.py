"""How the extension finds recorded lines in an edited file, and words their costs. No workbench."""

import json
import random
import subprocess

import pytest

from edgeprof import units
from edgeprof.graphs.frames import Frame

pytestmark = pytest.mark.lab("editor")

CALL = """
const { align, callAbove } = require(`${process.argv[1]}/alignment`);
const { costText } = require(`${process.argv[1]}/figures`);
const calls = { callAbove, costText, align: (lines, text) => [...align(new Map(lines), text)] };
const cases = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(cases.map((each) => calls[process.argv[2]](...each))));
"""
# The lines that end in a space made layers.
BLOCKS = [
    line
    for name in ("first", "second", "third")
    for line in (
        f"def {name}(self, x):",
        f"    x = self.{name}(x) ",
        "    x = F.relu(x) ",
        "    x = self.mix(x)  # Größer. ",
        "    x = F.relu(x) ",
        "    return x",
    )
] + ["def unused(self, x):", "    x = F.relu(x)"]
RECORDED = {number: line for number, line in enumerate(BLOCKS, 1) if line.endswith(" ")}


@pytest.fixture(scope="module")
def call(packaged_extension):
    def call(function, cases):
        command = ["node", "-e", CALL, packaged_extension.parent / "out/source", function]
        done = subprocess.run(command, input=json.dumps(cases).encode(), capture_output=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return call


def assert_found(call, edits):
    """An edit is a list of lines, each with its number before the edit."""
    digests = [(number, Frame("", number, line).digest) for number, line in RECORDED.items()]
    found = call("align", [(digests, [line for _, line in edit]) for edit in edits])
    for edit, pairs in zip(edits, found, strict=True):
        expected = {number: index for index, (number, _) in enumerate(edit) if number in RECORDED}
        assert dict(pairs) == expected, edit


def test_lines_are_found_after_others_were_inserted_anywhere(call):
    edits, choice = [], random.Random(0)
    for _ in range(300):
        edit = list(enumerate(BLOCKS, 1))
        for _ in range(choice.randrange(1, 4)):
            at = choice.randrange(len(edit))
            edit[at:at] = [(None, "    print(x.shape)")] * choice.randrange(1, 9)
        edits.append(edit)

    assert_found(call, edits)


def test_a_deleted_line_is_not_taken_for_its_like_elsewhere(call):
    lines = list(enumerate(BLOCKS, 1))

    assert_found(call, [lines[: number - 1] + lines[number:] for number in RECORDED])


def test_lines_are_found_in_a_function_that_was_moved_or_reformatted(call):
    lines = list(enumerate(BLOCKS, 1))
    reformatted = [(number, f"\t{line.replace(' = ', '=')} # Note.") for number, line in lines]

    assert_found(call, [lines[6:] + lines[:6], reformatted])


def test_a_modules_call_is_found_only_where_its_function_has_just_one(call):
    cases = [
        (["def f():", "x = self.conv1(x)", "x = self.conv(x)", "y = self.deconv(x)"], "a.conv", 2),
        (["def f():", "x = self.convs[0](x)", "x = self.convs[1](x)"], "a.0.convs.1", 2),
        (["def f():", "for i in range(3):", "x = self.convs[i](x)"], "convs.1", 2),
        (["def f():", "x = self.conv(x)", "def g():", "# self.conv(x)"], "conv", None),
        (["def f():", "if a: x = self.conv(x)", "else: x = self.conv(-x)"], "conv", None),
    ]

    found = call("callAbove", [(text, len(text), module) for text, module, _ in cases])

    assert found == [index for _, _, index in cases]


def test_a_cost_is_rounded_as_the_terminal_and_the_page_round_it(call):
    costs = [176.5, 177.5, 1.245, 52.7875, 4798.525]

    texts = call("costText", [([{"cost": us, "share": 0.0625}], "us") for us in costs])

    assert texts == [f"{units.duration(us)} · 6.2%" for us in costs]
