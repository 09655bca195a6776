"""What the readers say of their formats, and the sizes that they refuse."""

from collections.abc import Iterator

from docs.generate.markdown import table
from edgeprof.capture import eprof
from edgeprof.discovery import discover
from edgeprof.readers import limits
from edgeprof.readers.ort_profile import events


def formats() -> Iterator[str]:
    readers = [reader for some in discover("edgeprof.readers", "READERS") for reader in some]
    rows = [
        (f"`{one.format}`", one.description, "yes" * one.in_logs, "yes" * one.folders)
        for one in sorted(readers, key=lambda reader: reader.format)
    ]
    yield table(("`format`", "Input", "Found inside a longer log", "May be a folder"), rows)


def size_limits() -> Iterator[str]:
    whole = "ONNX Runtime profiles and traces are read as streams, so it does not apply to them"
    sizes = {
        "Any input, after decompression": limits.MAX_STREAM_BYTES,
        f"A file that is read whole ({whole})": limits.MAX_WHOLE_BYTES,
        "What a Chrome trace holds beside its events": limits.MAX_WHOLE_BYTES,
        "One packet of a Perfetto trace, after decompression": limits.MAX_PACKET_BYTES,
        "One part of a `.eprof` file": eprof._MEMBER_LIMIT_BYTES,
        "One event of an ONNX Runtime profile": events._EVENT_LIMIT_BYTES,
        "How far into a log edgeprof looks for a tool's output": limits.MAX_SEARCHED_BYTES,
    }
    rows = [(what, _size(size)) for what, size in sizes.items()]
    rows.append(("Nesting in JSON", f"{limits.MAX_JSON_DEPTH} levels"))
    start = _size(limits.GZIP_RATIO_APPLIES_FROM_BYTES)
    expansion = f"How much compressed data may expand, beyond the first {start}"
    rows.append((expansion, f"{limits.MAX_GZIP_RATIO} times"))
    yield table(("Limit", "Value"), rows)


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 2**30:g} GiB" if size_bytes >= 2**30 else f"{size_bytes / 2**20:g} MiB"
