"""Where each probe reads its signals."""

from collections.abc import Iterator

from docs.generate.markdown import listed, sentence, table
from edgeprof.probes.base import Node, Probe
from edgeprof.probes.catalogue import all_probes


def sources(name: str) -> Iterator[str]:
    """Of the probe whose name starts with that word."""
    [probe] = (probe for probe in all_probes() if probe.name.split()[0] == name)
    yield table(("Signals", "Read from", "Needs"), dict.fromkeys(_rows(probe)))


def _rows(probe: Probe) -> Iterator[tuple[str, str, str]]:
    for node in probe.nodes:
        needs = ["`--intrusive`"] if node.intrusive else []
        if node.needs and node.needs.startswith("needs "):
            needs.append(node.needs.removeprefix("needs "))
        yield listed(node.signals), _place(node), ", and ".join(needs)
    for points in probe.tracepoints:
        place = f"The tracepoint{'s' * (len(points.events) > 1)} {listed(points.events)}"
        yield listed(points.signals), place, points.needs.removeprefix("needs ")


def _place(node: Node) -> str:
    return {
        "scan": "The files that each process has open",
        "command": f"The program {listed(node.paths)}",
        "stream": f"The program {listed(node.paths)}",
    }.get(node.access, listed(node.paths))


def intrusive_reads() -> Iterator[str]:
    rows = []
    for probe in all_probes():
        reads = [(read.signals, [read.path], read.intrusive) for read in probe.one_time_reads]
        reads += [(node.signals, node.paths, node.intrusive) for node in probe.nodes]
        rows += [
            (probe.name, listed(signals), listed(paths), sentence(why))
            for signals, paths, why in reads
            if why
        ]
    yield table(("Platform", "Signals", "Read from", "How it disturbs the device"), rows)
