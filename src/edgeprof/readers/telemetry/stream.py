"""The file that `edgeprof record` writes as it goes, whole or cut off."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from edgeprof.capture import Capture, Note
from edgeprof.capture.facts import Facts
from edgeprof.capture.model import with_facts
from edgeprof.capture.telemetry import GAPS, on_track
from edgeprof.errors import InputError
from edgeprof.readers.base import Reader, ReadOptions
from edgeprof.readers.source import InputFile
from edgeprof.readers.telemetry.collector import Collector, add_job_loads
from edgeprof.readers.telemetry.records import MAGIC, VERSION, Header, PolledSource, RecordDecoder
from edgeprof.units import duration, plural

FORMAT = "edgeprof-telemetry"
FILE_NAME = "telemetry.stream"

_DENIED = "permission was denied; try --root"
_LINUX_ERRORS = {1: _DENIED, 13: _DENIED, 2: "it is gone", 22: "the driver refused the read"}
_CUT = Note(
    "recording-cut",
    "The recording was cut off. It holds what had reached this computer by then.",
    headline=True,
)
_BOOT_CLOCK = Note(
    "telemetry-clock",
    "The shell loop could read only the boot clock. It is ahead of the clock of runs and CPU "
    "samples by the time that the device has slept, so no figure combines the two.",
)


def read_stream(file: InputFile) -> Capture:
    collector = Collector()
    with file.open_utf8() as lines:
        header = _parse_header(file, lines.readline())
        decoder = RecordDecoder(header, collector)
        for line in lines:
            if line.endswith(b"\n"):  # A line that was cut may hold a number that lost digits.
                decoder.feed(line.decode(errors="replace").rstrip("\r\n"))
    decoder.finish()
    decoder.trace.atrace.store(collector, {})
    if decoder.start_ns is not None:
        add_job_loads(collector, decoder.start_ns, decoder.end_ns)
    if decoder.damaged_lines:
        file.note_incomplete(f"{plural(decoder.damaged_lines, 'line')} could not be read")
    notes = (*header.manifest.notes, *collector.notes, *_notes(header, decoder, collector))
    manifest = msgspec.structs.replace(
        header.manifest,
        notes=tuple(dict.fromkeys(notes)),
        attributes=header.manifest.attributes | dict(_attributes(decoder)),
    )
    capture = Capture(manifest, events=collector.event_table(), counters=collector.counter_table())
    return with_facts(capture, Facts(telemetry_clock="boot" if decoder.on_boot_clock else None))


def _parse_header(file: InputFile, line: bytes) -> Header:
    version, _, body = line.removeprefix(MAGIC.encode()).partition(b" ")
    if version.isdigit() and version != str(VERSION).encode():
        raise InputError(f"{file.name} is from a newer edgeprof", hint="upgrade edgeprof")
    try:
        return msgspec.json.decode(body, type=Header)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(
            f"{file.name} is a recording whose first line is damaged: {error}",
            hint="copy the file again, or record again",
        ) from error


def _attributes(decoder: RecordDecoder) -> Iterator[tuple[str, str]]:
    if decoder.sampler_cpu_ns and decoder.start_ns and decoder.end_ns > decoder.start_ns:
        share = decoder.sampler_cpu_ns / (decoder.end_ns - decoder.start_ns)
        yield "sampler_cpu_percent", f"{100 * share:.3f}"


def _notes(header: Header, decoder: RecordDecoder, collector: Collector) -> Iterator[Note]:
    if not decoder.has_ended and (header.sources or header.tracepoints):
        yield _CUT
    if decoder.on_boot_clock:
        yield _BOOT_CLOCK
    if unknown := len(header.sources) - len(decoder.polled):
        yield Note("source-unknown", f"A newer edgeprof can read {plural(unknown, 'more source')}.")
    yield from _silent_sources(decoder)
    for tracepoints in header.tracepoints:
        names = [event.rpartition("/")[2] for event in tracepoints.events]
        signal = tracepoints.signals[0]
        if not any(decoder.trace.counts[name] for name in names):
            yield Note(
                "npu-silent" if signal == "npu.jobs" else "source-silent",
                f"{tracepoints.events[0]} never fired, so there is no {tracepoints.signals[-1]}: "
                "either nothing happened, or this driver does not report it.",
                condition="npu-silent" if signal == "npu.jobs" else None,
            )
        elif signal != "npu.jobs" and signal not in collector.counter_names:
            yield Note("source-silent", f"{tracepoints.events[0]} fired, but gave no {signal}.")
    gaps = [gap for gap in on_track(collector.events(), GAPS) if "lost" not in gap.attributes]
    if gaps:
        longest = max(gaps, key=lambda gap: gap.duration_ns)
        what = " ".join(map(str, longest.attributes.values())) or "all counters"
        places = {(gap.start_ns, gap.duration_ns) for gap in gaps}  # A node may feed many counters.
        yield Note(
            "telemetry-gaps",
            f"Readings are missing in {plural(len(places), 'place')}, the longest being "
            f"{duration(longest.duration_ns / 1e3)} of {what}. The figures leave those out.",
        )


def _silent_sources(decoder: RecordDecoder) -> Iterator[Note]:
    by_kind: dict[str, list[PolledSource]] = defaultdict(list)
    for source in decoder.polled.values():
        by_kind[source.source.kind + source.node.signals[0]].append(source)
    for sources in by_kind.values():
        # Some of a phone's many sensors are always off, and that is worth no note.
        if not any(source.has_counted for source in sources):
            first = sources[0]
            message = f"{first.source.path} gave no {first.node.signals[0]}: {_cause(first)}."
            yield Note("source-silent", message)


def _cause(source: PolledSource) -> str:
    if source.error is not None:
        return _LINUX_ERRORS.get(source.error, f"reading it failed with error {source.error}")
    if source.node.access == "scan":
        return "no process was seen to use the device"
    if source.unread_text is not None:
        return f"it read {source.unread_text[:60]!r}"
    return "it counted nothing, or the recording was too short"


def _in_folder(file: InputFile) -> Path | None:
    """What a killed `record` leaves in its results folder."""
    stream = file.path / FILE_NAME
    return stream if stream.is_file() else None


def _read(file: InputFile, read_options: ReadOptions) -> list[Capture]:
    if file.path.is_dir() and (stream := _in_folder(file)):
        inner = InputFile(stream)
        inner.notes = file.notes
        return [read_stream(inner)]
    return [read_stream(file)]


def _recognises(file: InputFile) -> bool:
    return bool(_in_folder(file)) if file.path.is_dir() else file.head_text.startswith(MAGIC)


READER = Reader(FORMAT, "a recording by edgeprof", _recognises, _read, order=10, folders=True)
