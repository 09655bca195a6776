"""Puts data, styles and scripts into one file that can make no request."""

import base64
import gzip
import hashlib
import html
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from edgeprof.analysis.pair import Summarized
from edgeprof.analysis.results.comparison import Comparison
from edgeprof.analysis.results.history import History
from edgeprof.analysis.results.tuning import Tuning
from edgeprof.capture import Capture
from edgeprof.capture.sharing import Scrub, Scrubber, unchanged
from edgeprof.version import VERSION
from edgeprof.views.exports.perfetto import trace_chunks
from edgeprof.views.html.data import page_data
from edgeprof.views.html.history import history_data

_HERE = Path(__file__).parent
_STYLES = ("theme", "layout", "controls", "overview", "tables", "charts")
_TRACE_ROW_LIMIT = 200_000  # For a whole page; about 4 MB of it.
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|class|const) (\w+))", re.MULTILINE)


def render_page(
    captures: Sequence[Summarized],
    comparisons: Sequence[Comparison],
    *,
    keep_private: bool = False,
    history: History | None = None,
    earlier: Sequence[Capture] = (),
    tuning: Tuning | None = None,
) -> str:
    """Each comparison names two of the captures by their labels.

    `earlier` are those of the `history`, which tell the names and paths to leave out of it.
    """
    import jinja2

    every = [*(each.capture for each in captures), *earlier]
    scrub: Scrub = unchanged if keep_private else Scrubber(every)
    more = {"history": history and history_data(history), "tuning": tuning}
    # Packed first, so that the unpacked data and the traces are never in memory together.
    data = _packed([msgspec.json.encode(scrub(page_data(captures, comparisons) | more))])
    traces = _embedded_traces([each.capture for each in captures], scrub)
    packed_traces = {position: _packed(trace) for position, trace in traces.items()}
    explorer = _bundle(_HERE / "scripts" / "main.js")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(_read(_HERE / "page.html.j2")).render(
        title=" · ".join(scrub(each.summary.label) for each in captures),
        version=VERSION,
        policy=_content_policy(explorer),
        styles="\n".join(_read(_HERE / "styles" / f"{name}.css") for name in _STYLES),
        data=data,
        traces=packed_traces,
        explorer=explorer,
    )


def notebook_frame(captures: Sequence[Summarized], comparisons: Sequence[Comparison]) -> str:
    """The page in a frame of its own, so that it and the notebook cannot touch each other."""
    return (
        '<iframe title="edgeprof" style="width:100%;height:760px;border:0" '
        'sandbox="allow-scripts allow-downloads allow-popups allow-popups-to-escape-sandbox" '
        f'srcdoc="{html.escape(render_page(captures, comparisons))}"></iframe>'
    )


def is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="edgeprof ' in file.read(1024)


def _content_policy(script: str) -> str:
    """Only this very script may run, and nothing may be fetched or sent."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # VS Code adds styles of its own, inline.
    return (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )


def _bundle(entry: Path) -> str:
    """Joins the page's JavaScript modules into one script, since a single file cannot import.

    Each keeps a scope of its own, and comes after those that it imports. Only two forms are
    understood, and eslint holds the modules to them: `import { a, b } from "./file.js";` and
    `export` before a `function`, `class` or `const`.
    """
    names: dict[Path, str] = {}
    parts: list[str] = []

    def include(path: Path) -> str:
        if path not in names:
            names[path] = f"module{len(names)}"
            source = _IMPORT.sub(
                lambda found: (
                    f"const {found[1]} = {include((path.parent / found[2]).resolve())};\n"
                ),
                _read(path),
            )
            exported = ", ".join(found[2] for found in _EXPORT.finditer(source))
            body = _EXPORT.sub(r"\1", source)
            parts.append(f"const {names[path]} = (() => {{\n{body}return {{{exported}}};\n}})();\n")
        return names[path]

    include(entry.resolve())
    return '(() => {\n"use strict";\n' + "".join(parts) + "})();\n"


def _embedded_traces(captures: Sequence[Capture], scrub: Scrub) -> dict[int, Iterator[bytes]]:
    """The full traces for Perfetto that fit in the page, by their capture's position."""
    traces = {}
    room = _TRACE_ROW_LIMIT
    for position, capture in enumerate(captures):
        rows = len(capture.runs) + len(capture.spans) + len(capture.events) + len(capture.counters)
        if rows <= room:
            room -= rows
            traces[position] = trace_chunks(capture, scrub)
    return traces


def _packed(chunks: Iterable[bytes]) -> str:
    """Small, and in an alphabet with which no name can close its element."""
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=4, mtime=0) as file:
        file.writelines(chunks)
    return base64.b64encode(packed.getvalue()).decode()


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
