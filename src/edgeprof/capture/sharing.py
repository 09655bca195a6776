"""What is taken out of a capture: secrets always, and names and paths when it is to be shared."""

import getpass
import platform
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, TypeVar

import msgspec
import numpy as np

from edgeprof import redaction
from edgeprof.capture.labels import HOME_FOLDER, numbered, own_home, path_parts, shortest_endings
from edgeprof.capture.manifest import Device, Manifest, Note
from edgeprof.capture.model import TABLE_ROWS, Capture, with_notes
from edgeprof.capture.table import Table
from edgeprof.redaction import Mask, aliases

Data = TypeVar("Data")
Scrub = Callable[[Any], Any]  # A `Scrubber`, or `unchanged`.


_NOT_TEXT = frozenset((int, float, bool, type(None)))


def _with_texts(data: Any, change: Callable[[str], str]) -> Any:
    """A copy of plain data, structs included, with each text changed, and no device's host name."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, list | tuple):
        if _NOT_TEXT.issuperset(map(type, data)):
            return data
        items = [change(each) if type(each) is str else _with_texts(each, change) for each in data]
        return items if isinstance(data, list) else getattr(data, "_make", tuple)(items)
    if isinstance(data, dict):
        # A key is a field's name, unless it is a path.
        return {
            change(key) if "/" in str(key) or "\\" in str(key) else key: _with_texts(each, change)
            for key, each in data.items()
        }
    if isinstance(data, msgspec.Struct):
        fields = msgspec.structs.asdict(data).items()
        changes = {n: _with_texts(v, change) for n, v in fields if v and type(v) not in _NOT_TEXT}
        if isinstance(data, Device) and _host_name(data):
            changes["name"] = None
        return msgspec.structs.replace(data, **changes)
    return data


# Secrets: the values of environment variables.

_BINARY_RAW = (".onnx", ".data", ".gz", ".etdp", ".etdump")
_SETTING_IN_PROSE = re.compile(r"\benv\.(\w+)=([^\s`]*[^\s`,.])")


def secret_mask(
    settings: Mapping[str, str], hidden: Mapping[str, str], arguments: Iterable[str]
) -> Mask:
    """`hidden` has the placeholder for each key, and `arguments` may hold a `--command`."""
    secrets = {settings[key]: placeholder for key, placeholder in hidden.items()}
    for flag, argument in pairwise(arguments):
        secrets |= redaction.assigned_secrets(argument) if flag == "--command" else {}
    return Mask(secrets)


def hidden_settings(settings: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """For each of several variants, the placeholders of its secret settings by key."""
    keys = dict.fromkeys(key for each in settings for key in each)
    named = {
        key: redaction.placeholders(key, (each[key] for each in settings if key in each))
        for key in keys
    }
    return [
        {key: named[key][value] for key, value in each.items() if value in named[key]}
        for each in settings
    ]


def without_secrets(capture: Capture, hidden: Mapping[str, str] | None = None) -> Capture:
    """Puts placeholders in their place. `hidden` gives those that tell it from other variants."""
    manifest = capture.manifest
    hidden = hidden_settings([manifest.settings])[0] | dict(hidden or {})
    recorded = manifest.attributes.get("command", "")
    mask = secret_mask(manifest.settings, hidden, (*manifest.command, "--command", recorded))
    given = {f"{key}={manifest.settings[key]}": f"{key}={name}" for key, name in hidden.items()}

    def in_prose(text: str) -> str:
        return _SETTING_IN_PROSE.sub(_hidden_setting, mask(_with_labels(text, manifest, hidden)))

    def in_arguments(flag: str, argument: str) -> str:
        if flag == "--command":
            return redaction.without_assigned_secrets(argument)
        return given.get(argument, argument)

    changes = {
        "label": _with_labels(manifest.label, manifest, hidden),
        "settings": manifest.settings | hidden,
        "command": tuple(in_arguments(*pair) for pair in pairwise(("", *manifest.command))),
        "attributes": _with_texts(manifest.attributes, mask)
        | ({"command": redaction.without_assigned_secrets(recorded)} if recorded else {}),
        "engines": msgspec.structs.replace(
            manifest.engines, options=_with_texts(manifest.engines.options, mask)
        ),
        "tags": _with_texts(manifest.tags, in_prose),
        "notes": tuple(
            msgspec.structs.replace(
                note, message=in_prose(note.message), command=_with_texts(note.command, mask)
            )
            for note in manifest.notes
        ),
        "setting_checks": tuple(
            msgspec.structs.replace(check, message=in_prose(check.message))
            for check in manifest.setting_checks
        ),
    }
    if runtime := manifest.runtime:
        details = _with_texts(runtime.details, mask)
        changes["runtime"] = msgspec.structs.replace(runtime, details=details)
    # The stream of a recording begins with its command, which edgeprof 0.1.0 kept as it was.
    spared = _BINARY_RAW + (() if redaction.assigned_secrets(recorded) else (".stream",))
    raw = {
        name: partial(_masked_file, read, mask) if mask and not name.endswith(spared) else read
        for name, read in capture.raw.items()
    }
    return replace(capture, manifest=msgspec.structs.replace(manifest, **changes), raw=raw)


def _with_labels(text: str, manifest: Manifest, hidden: Mapping[str, str]) -> str:
    """A label has a varied value or, where that looks like a path, its ending."""
    for key, placeholder in hidden.items():
        parts = manifest.settings[key].split("/")
        endings = filter(None, ("/".join(parts[start:]) for start in range(len(parts))))
        pattern = f"(?<={re.escape(key)}=)(?:{'|'.join(map(re.escape, endings)) or '(?!)'})"
        text = re.sub(rf"{pattern}(?![^\s,.])", placeholder, text)
    return text


def _hidden_setting(found: re.Match[str]) -> str:
    """A stored note may name another variant, whose value this capture does not know."""
    name, value = found.groups()
    return found[0] if redaction.is_harmless(name, value.strip('"')) else f"env.{name}=${name}"


def _masked_file(read: Callable[[], bytes], mask: Mask) -> bytes:
    return mask(read().decode(errors="surrogateescape")).encode(errors="surrogateescape")


# Names and paths.

_ANY_TARGET = r"\b(?P<kind>adb|ssh):(?!(?:SERIAL|HOST)(?:_\d+)?\b)[\w@.:%+\[\]-]*[\w\]]"
_TARGET_ALIASES = {"adb": "SERIAL", "ssh": "HOST"}
_HOST_NAME = re.compile(r"[\w.-]+")
_ABSOLUTE_PATH = re.compile(r"(?:(?<![\w.~/\\-])/|\b[A-Za-z]:[/\\]|\\\\)[^:=]+")
_SYSTEM_PATH = re.compile(r"/(usr|lib|lib64|bin|etc|vendor|system|apex|sys|proc|dev|data/local)/")
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,7}\b")
# Stock accounts and hosts identify nobody, and many are words that a report needs.
_STOCK_NAMES = frozenset(
    ("root", "user", "admin", "shell", "runner", "android", "linux", "local", "localhost")
) | {"device", "board", "phone", "model", "build", "bench", "server", "worker", "default", "test"}
_SHORTEST_PLAIN_NAME = 5  # A shorter one, such as `max` or `sam`, is often a word.


def unchanged(data: Data) -> Data:
    return data


class Scrubber:
    """Takes home folders, user and host names, serials, addresses and input paths out of text.

    It knows this computer's, and those of the given captures and devices. Capitals take their
    place, numbered where several must be told apart. Call it with a text or with any plain data.
    """

    def __init__(self, captures: Sequence[Capture] = (), devices: Iterable[Device] = ()) -> None:
        manifests = [capture.manifest for capture in captures]
        every_device = [*devices, *(each.device for each in manifests if each.device)]
        self._whole: dict[str, str] = {}  # For a text that is nothing but this.
        self._words: dict[str, str] = {}
        self._beginnings: dict[str, str] = {}
        self._add_paths(manifests)
        self._add_inputs(manifests)
        self._add_samples(captures)
        self._add_devices(every_device)
        users = _users(captures, every_device)
        self._add_names(users, every_device)
        self._beginnings |= {text: text for text in _layer_homes(captures, users)}
        self._pattern = re.compile(
            rf"(?<![\w.~/\\-])(?P<beginning>{_any_of(self._beginnings)})"
            rf"|(?<![^\W_])(?P<word>{_any_of(self._words)})(?:(?<=[/\\@])|(?![^\W_]))"
            rf"|{_ANY_TARGET}|{HOME_FOLDER.pattern}"
        )
        self.text = lru_cache(maxsize=2**14)(self._scrubbed)
        # Labels are keys, so they stay distinct.
        labels = list(dict.fromkeys(manifest.label for manifest in manifests))
        shown = numbered(list(map(self._scrubbed, labels)))
        self._whole |= dict(zip(labels, shown, strict=True))

    def __call__(self, data: Data) -> Data:
        scrubbed: Data = _with_texts(data, self.text)
        return scrubbed

    def _scrubbed(self, text: str) -> str:
        return self._whole.get(text) or self._pattern.sub(self._replacement, text)

    def _replacement(self, found: re.Match[str]) -> str:
        if beginning := found["beginning"]:
            shown = self._beginnings[beginning]
            return shown if shown == beginning else self._pattern.sub(self._replacement, shown)
        if kind := found["kind"]:
            return f"{kind}:{_TARGET_ALIASES[kind]}"
        return self._words[found["word"]] if found["word"] else "~"

    def _add_paths(self, manifests: Sequence[Manifest]) -> None:
        """A file that was measured or used keeps the ending that tells it from the others."""
        texts = (text for manifest in manifests for text in _given_texts(manifest))
        found = (path.rstrip("/\\") for text in texts for path in _ABSOLUTE_PATH.findall(text))
        paths = [p for p in found if len(re.findall(r"[/\\]", p)) > 2 and not _SYSTEM_PATH.match(p)]
        for path, ending in zip(paths, shortest_endings(paths), strict=True):
            # Without its suffix, it also covers the files that findings propose beside it.
            suffix = re.search(r"(?<=\w)(\.\w+)?$", ending)
            length = len(suffix[0]) if suffix else 0
            for spelling in redaction.spellings(path[: len(path) - length]):
                self._beginnings[spelling] = ending[: len(ending) - length]

    def _add_inputs(self, manifests: Sequence[Manifest]) -> None:
        paths = (path for manifest in manifests for path in _input_paths(manifest))
        keys = {key for manifest in manifests for key in _input_keys(manifest)}
        for path, alias in aliases("INPUT", paths).items():
            if _ABSOLUTE_PATH.match(path):
                self._beginnings |= dict.fromkeys(redaction.spellings(path), alias)
            parts = path_parts(path)
            self._whole[path] = alias
            self._words |= {f"--input {path}": f"--input {alias}"}
            for ending in (path, *("/".join(parts[start:]) for start in range(len(parts)))):
                if re.search(r"[./\\]", ending.strip("./\\")):
                    self._words |= dict.fromkeys(redaction.spellings(ending), alias)
                else:  # A folder may be called `data`.
                    self._words |= {f"{key}={ending}": f"{key}={alias}" for key in keys}

    def _add_samples(self, captures: Sequence[Capture]) -> None:
        """A file's name and its class may tell what it shows, so it goes by its number."""
        given = (capture.manifest.inputs for capture in captures)
        for inputs in filter(None, given):
            files = (name for each in inputs.sets for name in each.files)
            self._whole |= {name: f"SAMPLE_{number}" for number, name in enumerate(files, 1)}
        tallies = (tally for capture in captures for tally in capture.agreements)
        for miss in (miss for tally in tallies for miss in tally.worst):
            self._whole[miss.name] = f"SAMPLE_{miss.number}"
            if miss.chosen and miss.change:
                self._words[miss.change] = "another class"

    def _add_devices(self, devices: Sequence[Device]) -> None:
        for kind, alias in _TARGET_ALIASES.items():
            targets = (each.target for each in devices if each.target.startswith(f"{kind}:"))
            for target, shown in aliases(alias, targets).items():
                self._words[target] = f"{kind}:{shown}"
                address = target.partition(":")[2]
                host = re.sub(r"^.*@|:\d+$", "", address).strip("[]")
                self._words |= {name: shown for name in (address, host) if _is_distinctive(name)}
        # A comparison gives a device as its name and its target.
        named = [each for each in devices if _host_name(each)]
        names = aliases("HOST", (each.name or "" for each in named))
        for each in named:
            target = self._words.get(each.target, each.target)
            self._words[f"{each.name} ({each.target})"] = f"{names[each.name or '']} ({target})"

    def _add_names(self, users: set[str], devices: Sequence[Device]) -> None:
        if home := own_home():
            self._beginnings |= {home + end: "~" + end for end in "/\\"}
            self._whole[home] = "~"
        hosts = {platform.node(), *filter(None, map(_host_name, devices))}
        hosts |= {host.partition(".")[0] for host in hosts if not host[:1].isdigit()}
        # A board is often named after its chip or its system.
        facts = (f"{d.soc} {d.os_version} {'' if _host_name(d) else d.name}" for d in devices)
        public = _STOCK_NAMES | set(re.findall(r"\w+", " ".join(facts).lower()))
        for alias, names in (("HOST", hosts), ("USER", users)):
            for name in (name for name in names if name and name.lower() not in public):
                if _is_distinctive(name):
                    self._words = dict.fromkeys((name, name.lower()), alias) | self._words
                elif alias == "USER":
                    self._words |= {name + end: alias + end for end in "/\\@"}


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _is_distinctive(name: str) -> bool:
    is_long = len(name) >= _SHORTEST_PLAIN_NAME or (len(name) > 2 and not name.isalpha())
    return is_long and name.lower() not in _STOCK_NAMES


def _host_name(device: Device) -> str | None:
    """A device goes by its host name unless it states a product's name, which has spaces."""
    is_product = device.os == "android" or device.target == "imported"
    return device.name if not is_product and _HOST_NAME.fullmatch(device.name or "") else None


def _given_texts(manifest: Manifest) -> Iterator[str]:
    """The texts in which the user may have named files."""
    if manifest.model and manifest.model.path:
        yield manifest.model.path
    yield from manifest.settings.values()
    for flag, argument in pairwise(("", *manifest.command)):
        yield from _words_of(argument) if flag == "--command" else [argument]
    yield from _words_of(manifest.attributes.get("command", ""))


def _words_of(command: str) -> list[str]:
    return re.findall(r"""[^\s'"]+""", command)


def _input_keys(manifest: Manifest) -> Iterator[str]:
    """What stands before `=` and an input's path."""
    yield from (key for key in manifest.settings if key.startswith("input."))
    yield from (text.partition("=")[0] for text in _input_arguments(manifest) if "=" in text)


def _input_arguments(manifest: Manifest) -> list[str]:
    return [text for flag, text in pairwise(manifest.command) if flag == "--input"]


def _input_paths(manifest: Manifest) -> Iterator[str]:
    yield from (path for key, path in manifest.settings.items() if key.startswith("input."))
    for text in _input_arguments(manifest):
        name, _, path = text.partition("=")
        is_named = path and (not manifest.inputs or name in manifest.inputs.given)
        yield path if is_named else text


def _users(captures: Sequence[Capture], devices: Sequence[Device]) -> set[str]:
    """This computer's, those that logged in to the devices, and those whose folders were used."""
    users = {each.target[4:].rpartition("@")[0] for each in devices if each.target[:4] == "ssh:"}
    with suppress(OSError, KeyError, ImportError):
        users.add(getpass.getuser())
    texts = {own_home() or "", *(text for each in captures for text in _given_texts(each.manifest))}
    texts |= {file for capture in captures for file in capture.sources.column("file") if file}
    return users | {found[1] for text in texts for found in HOME_FOLDER.finditer(text) if found[1]}


def _layer_homes(captures: Sequence[Capture], users: set[str]) -> Iterator[str]:
    """The beginnings of layers' names that only look like home folders, as `/home/Gemm` does."""
    for name in {name for capture in captures for name in capture.sources.column("name")}:
        found = HOME_FOLDER.match(name)
        is_layer = found and name.startswith("/") and not _SUFFIX.search(name)
        if found and is_layer and found[1] not in users:
            yield found[0] if found[1] else name


_NO_OUTPUTS = Note(
    "outputs-withheld",
    "This copy was made for sharing and lacks the outputs, so a comparison cannot check them.",
    headline=True,
)


def shareable(capture: Capture) -> Capture:
    """A copy with the same figures, and with no more of the user's than a report has."""
    capture = without_secrets(capture)
    manifest, scrub = capture.manifest, Scrubber([capture])
    tables: dict[str, Any] = {
        name: _scrubbed_table(getattr(capture, name), scrub)
        for name in TABLE_ROWS
        if name not in ("outputs", "agreements")
    }
    copy = Capture(scrub(manifest), **tables)
    # An output may be the user's data or rows of a weight, and even its digest gives a class away.
    return with_notes(copy, _NO_OUTPUTS) if capture.outputs or capture.agreements else copy


def _scrubbed_table(table: Table[Any], scrub: Scrubber) -> Table[Any]:
    def changed(part: Table[Any]) -> dict[str, list[Any]]:
        texts = {n: own.tolist() for n, own in part.columns.items() if own.dtype == np.object_}
        scrubbed = {name: list(map(scrub, own)) for name, own in texts.items()}
        return {name: own for name, own in scrubbed.items() if own != texts[name]}

    # A long recording is loaded whole only where it has something to take out.
    return table.with_columns(**changed(table)) if any(map(changed, table.parts())) else table
