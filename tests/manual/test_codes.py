"""The catalogue holds every code that the source gives, and no other."""

import ast
from pathlib import Path

import edgeprof
from edgeprof.codes import catalogue

SOURCES = [
    ast.parse(file.read_text(encoding="utf-8"))
    for file in Path(edgeprof.__file__).parent.rglob("*.py")
    if file.name != "migrations.py"
]
NODES = [node for source in SOURCES for node in ast.walk(source)]
CODES = {entry.code for entry in catalogue()}
# Where the code stands among the arguments of what makes a doubt, finding or note.
PLACE = {"Note": 0, "note": 0, "_note": 0, "_doubt": 0, "SettingCheck": 2}


def texts_in(node):
    choices = [node.body, node.orelse] if isinstance(node, ast.IfExp) else [node]
    return {each.value for each in choices if isinstance(each, ast.Constant)}


def test_every_code_is_in_the_catalogue():
    given = set()
    for call in (node for node in NODES if isinstance(node, ast.Call)):
        place = PLACE.get(ast.unparse(call.func).rpartition(".")[2])
        arguments = [keyword.value for keyword in call.keywords if keyword.arg == "code"]
        for argument in arguments if place is None else call.args[place : place + 1]:
            given |= texts_in(argument)

    assert len(given) > 150
    assert given - CODES == set()


def test_the_catalogue_has_no_code_that_is_never_given():
    written = {text for node in NODES for text in texts_in(node)}

    assert {
        code for code in CODES - written if code.removesuffix("-overhead") not in written
    } == set()
