"""The keys of the JSON results and the columns of the SQL tables.

Names and types come from the code, and their meanings from `keys.toml`. A key without a meaning
is an error, and so is a meaning without its key.
"""

import importlib
import re
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from msgspec import inspect

from docs.generate.markdown import anchor, listed, table

_MEANINGS = Path(__file__).with_name("keys.toml")
_WORDS = {
    inspect.StrType: "text",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
}


@cache
def groups() -> dict[str, dict[type, dict[str, str]]]:
    """For each part of a page, its classes and what `keys.toml` says of each."""
    stated = tomllib.loads(_MEANINGS.read_text(encoding="utf-8"))
    return {
        group: {_class(name): meanings for name, meanings in classes.items()}
        for group, classes in stated.items()
    }


def _class(name: str) -> type:
    module, _, own = name.rpartition(".")
    for package in ("edgeprof.analysis.results", "edgeprof"):
        try:
            return getattr(importlib.import_module(f"{package}.{module}".rstrip(".")), own)
        except (ModuleNotFoundError, AttributeError):
            continue
    raise LookupError(f"{_MEANINGS} describes {name}, which does not exist")


def keys(group: str) -> Iterator[str]:
    for kind, meanings in groups()[group].items():
        types = {field.encode_name: field.type for field in inspect.type_info(kind).fields}
        rows = {names: text for names, text in meanings.items() if not names.startswith("_")}
        described = [name for names in rows for name in names.split()]
        if odd := set(described) ^ set(types):
            raise LookupError(f"add or remove {sorted(odd)} under {kind.__name__} in {_MEANINGS}")
        yield f"### {_title(kind)}"
        if "_about" in meanings:
            yield meanings["_about"]
        cells = [
            (listed(names.split()), _types([types[name] for name in names.split()], group), text)
            for names, text in rows.items()
        ]
        yield table(("Column" if group == "sql" else "Key", "Type", "Meaning"), cells)


def _title(kind: type) -> str:
    for classes in groups().values():
        if kind in classes:
            words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", kind.__name__).capitalize()
            return classes[kind].get("_title", words)
    raise LookupError(f"describe {kind.__module__}.{kind.__name__} in {_MEANINGS}")


def _types(types: list[inspect.Type], group: str) -> str:
    return ", ".join(dict.fromkeys(_type(each, group) for each in types))


def _type(of: inspect.Type, group: str) -> str:
    match of:
        case inspect.UnionType(types):
            known = [_type(each, group) for each in types if each != inspect.NoneType()]
            return " or ".join(known) + " or null" * of.includes_none
        case inspect.LiteralType(values):
            return listed(map(str, values))
        case inspect.VarTupleType() | inspect.ListType() | inspect.DictType() if group == "sql":
            return "JSON text"
        case inspect.VarTupleType(item) | inspect.ListType(item):
            inner = _type(item, group)
            return f"list of ({inner})" if " or " in inner else f"list of {inner}"
        case inspect.DictType(_, value):
            return f"map to {_type(value, group)}"
        case inspect.StructType(kind) | inspect.DataclassType(kind):
            return f"[{_title(kind)}](#{anchor(_title(kind))})"
    return _WORDS[type(of)]
