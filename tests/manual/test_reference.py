"""The reference says what the code says, and leaves nothing out."""

import importlib
import pkgutil
import re

import pytest
from msgspec import Struct

import edgeprof
from docs import generate
from edgeprof.analysis import results
from edgeprof.probes.catalogue import all_probes


def text_of(name):
    return (generate.REFERENCE / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", generate.pages(), ids=lambda page: page.name)
def test_a_generated_page_is_up_to_date(page):
    assert text_of(page.name) == generate.filled(page), "run python -m docs.generate"


def test_every_kind_of_result_is_described():
    modules = pkgutil.iter_modules(results.__path__, f"{results.__name__}.")
    kinds = {
        kind
        for module in modules
        for kind in vars(importlib.import_module(module.name)).values()
        if isinstance(kind, type) and issubclass(kind, Struct) and kind.__module__ == module.name
    }
    described = {
        base for group in generate.keys.groups().values() for kind in group for base in kind.__mro__
    }

    assert kinds - described == set(), "describe these in docs/generate/keys.toml"


def test_every_group_of_keys_and_every_probe_is_on_a_page():
    text = "".join(text_of(page.name) for page in generate.pages())

    assert set(re.findall(r"generated: keys (\w+)", text)) == set(generate.keys.groups())
    assert set(re.findall(r"generated: sources (\w+)", text)) == {
        probe.name.split()[0] for probe in all_probes()
    }


def test_every_public_name_is_in_the_python_reference():
    named = set(re.findall(r"`(\w+)[`(]", text_of("python.md")))

    assert set(edgeprof.__all__) - named == {"__version__"}
