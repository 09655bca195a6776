"""From a recording's raw readings to counters."""

import json
import zipfile
from dataclasses import replace

import pytest

from edgeprof import InputError, load, summarize
from edgeprof.capture import Capture, Event, Manifest, Table, eprof
from edgeprof.capture.database import connect
from edgeprof.views.exports.perfetto import trace_chunks, write_trace
from edgeprof.views.html.timeline import timeline
from tests.telemetry.boards import notes, values
from tests.telemetry.texts import command, job, read, stream, subcommand, trace

EVENTS = "events.parquet"


def decoded(folder, kind, text):
    return {key: found[0] for key, found in values(read(folder, stream(kind, (0, text)))).items()}


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("linux.meminfo", "MemTotal: 900 kB\nMemAvailable: 400 kB", {"system": 512000}),
        ("linux.battery", "-500000\n4000000\nDischarging", {"track": 2}),
        ("linux.battery", "500000\n4000000\nCharging", {}),
        ("linux.battery", "-500\n4000000\nDischarging", {}),  # In milliamperes.
        ("linux.battery_power", "7500000\nDischarging", {"track": 7.5}),
        ("linux.hwmon_rail", "600\n5000", {"track": 3}),
        ("linux.thermal_zone", "-273000", {}),
        ("linux.thermal_zone", "45", {}),
        ("jetson.gpu_load", "995", {"track": 99.5}),
        ("qualcomm.gpu_busy", "      0       0", {"Adreno": 0}),
        ("mediatek.apu_info", "666666666,666666666,666666666", {}),
        ("mediatek.gpu_load", "35 0 65", {"Mali": 35}),
        ("mediatek.gpu_clock", "12 390000", {"Mali": 390e6}),
        ("mediatek.dvfsrc", "DDR       : 8533     Mbps", {"data rate": 8533e6}),
        ("mediatek.power_status", "700,000,788", {"VPU0": 700e6, "VPU1": 0, "MDLA0": 788e6}),
        ("mediatek.power_status", "|curr|mdla|vpu|\n|freq|900|0|", {"mdla": 900e6, "vpu": 0}),
        ("mediatek.buffers", "@ 1 fdinfo\nino:\t5\nsize:\t9\nexp_name:\tsnapuser\n", {}),
        (
            "nxp.pools",
            "POOL SYSTEM:\n  Free : 1 B\n  Used : 4096 B\nPOOL VIRTUAL:\n  Used : 8 B",
            {"system pool (with the GPU)": 4096, "virtual pool (with the GPU)": 8},
        ),
        (
            "raspberry_pi.rails",
            " CORE_A current(7)=2.0A\n 3V3_A current(1)=0.5A\n CORE_V volt(15)=0.75V\n"
            " 3V3_V volt(9)=3.0V\n EXT5V_V volt(24)=5.1V",
            {"CORE": 1.5, "3V3": 1.5, "all PMIC rails": 3},
        ),
    ],
)
def test_a_reading_is_converted_or_refused(kind, text, expected, tmp_path):
    found = {track: value for (_, track), value in decoded(tmp_path, kind, text).items()}
    assert found == pytest.approx(expected)


SKIN = "Current temperatures from HAL:\n\tTemperature{mValue=39.5, mType=3, mName=skin, mStatus=0}"


@pytest.mark.parametrize(
    ("dump", "expected"),
    [
        (f"Thermal Status: 0\n{SKIN}", {"throttled": 0, "temperature": 39.5}),
        ("Thermal Status: 2\nHAL Ready: false", {"throttled": 1}),
        ("Thermal Status: 0\nHAL Ready: false", {}),
        (f"IsStatusOverride: true\nThermal Status: 0\n{SKIN}", {"temperature": 39.5}),
    ],
)
def test_androids_thermal_status_counts_only_when_sensors_decide_it(dump, expected, tmp_path):
    found = decoded(tmp_path, "android.thermal_service", dump)
    assert {name: value for (name, _), value in found.items()} == expected


def test_newer_tegrastats_lines(tmp_path):
    text = "CPU [5%@729,off] EMC_FREQ 3%@3199 GR3D_FREQ 10%@[1300,1300] CV0@-256C VDD_IN 4100mW/9mW"
    assert decoded(tmp_path, "jetson.tegrastats", text) == {
        ("cpu.load", "cpu0"): 5,
        ("cpu.frequency", "cpu0"): 729e6,
        ("dram.load", "EMC"): 3,
        ("dram.frequency", "EMC"): 3199e6,
        ("gpu.load", "GR3D"): 10,
        ("gpu.frequency", "GR3D"): 1300e6,
        ("power", "VDD_IN"): 4.1,
    }


def test_cpu_load_leaves_out_idle_and_waiting_and_counts_guests_once(tmp_path):
    readings = (0, "cpu  0 0 0 0 0 0 0 0 0 0"), (1, "cpu  20 0 5 50 25 0 0 0 20 0")
    counter = read(tmp_path, stream("linux.cpu_times", *readings)).counters[0]
    assert (counter.time_ns, counter.value) == (0, 25)


def test_a_total_that_is_reset_leaves_a_gap(tmp_path):
    readings = enumerate(["0", "500000", "100", "700100", "700100"])
    capture = read(tmp_path, stream("intel.busy_time", *readings))
    assert [one.value for one in capture.counters] == pytest.approx([50, 70, 0, 0])
    assert [(gap.start_ns, gap.duration_ns) for gap in capture.events] == [(10**9, 10**9)]


def test_the_last_interval_counts_in_the_mean(tmp_path):
    capture = read(tmp_path, stream("intel.busy_time", (0, "0"), (1, "0"), (2, "1000000")))
    assert summarize(capture).counters[0].mean == pytest.approx(50)


def test_amd_clients_count_once_each_and_their_own_memory_keys_come_first(tmp_path):
    def client(number, busy_ms):
        return (
            f"@ 1 fdinfo\ndrm-driver:\tamdxdna_accel_driver\ndrm-client-id:\t{number}\n"
            f"drm-engine-npu-amdxdna:\t{busy_ms * 10**6} ns\ndrm-total-memory:\t9 MiB\n"
            "amdxdna-internal-alloc:\t3 KiB\namdxdna-external-alloc:\t1 KiB\n"
        )

    readings = (0, client(1, 0) + client(2, 50)), (1, 2 * client(1, 200) + client(2, 150))
    found = values(read(tmp_path, stream("amd.clients", *readings)))
    assert found == {("npu.load", "XDNA"): [pytest.approx(30)], ("npu.memory", "XDNA"): [8192]}


def test_invalid_readings_do_not_prolong_the_last_good_one(tmp_path):
    loads = [100, 429496, 429496, 0, 0]
    readings = enumerate(f"NPU load: {load}%" for load in loads)
    capture = read(tmp_path, stream("rockchip.npu_load", *readings))
    assert summarize(capture).counters[0].mean == 50
    assert {"npu-load-invalid", "telemetry-gaps"} <= notes(capture).keys()


def test_a_source_that_says_nothing_useful_has_a_note_and_no_track(tmp_path):
    capture = read(tmp_path, stream("rockchip.npu_load", (0, "unsupported")))
    assert not capture.counters
    assert "/sys/node gave no npu.load: it read 'unsupported'" in notes(capture)["source-silent"]


def test_a_stalled_sampler_is_a_gap(tmp_path):
    whole = stream("linux.thermal_zone", (0, "90000"), (9, "30000"), (9.2, "30000"), end=False)
    capture = read(tmp_path, whole + b"T 200000000\nT 9000000000\nZ 1\n")
    assert summarize(capture).counters[0].mean == 60


def traced(*pieces):
    """A recording from 100 s on. A piece is a job's start in ms, marks up to a time, or a line."""
    records, mark_ms = ["S 100000000000"], 0
    for piece in pieces:
        if isinstance(piece, int):
            lines = trace(*job(1000 * piece, 1000 * piece + 50_000)).splitlines()
            records += [f"F {line}" for line in lines]
        elif piece.startswith("until"):
            while mark_ms < int(piece.split()[1]):
                mark_ms += 200
                records.append(f"T {10**11 + mark_ms * 10**6}")
        else:
            records.append(f"F {piece}")
    return stream("linux.meminfo").partition(b"\n")[0] + "\n".join(["", *records, "Z\n"]).encode()


# Each mark comes with one job, so the reader of the trace falls ever further behind.
LAGGING = [piece for at in range(20) for piece in (100 * at, f"until {200 * at + 200}")]
LOST = "CPU:0 [LOST 9 EVENTS]"


@pytest.mark.parametrize(
    ("pieces", "mean_percent"),
    [
        ([*LAGGING, LOST, 3900], 50),
        (LAGGING, 50),
        ([0, "until 200", "until 1000", LOST, 1100, "until 1200"], 100 / 11),  # Known to be idle.
    ],
)
def test_time_whose_events_were_never_read_is_not_taken_for_idle(pieces, mean_percent, tmp_path):
    capture = read(tmp_path, traced(*pieces))
    assert summarize(capture).counters[0].mean == pytest.approx(mean_percent)
    assert "trace-events-lost" in notes(capture)


def test_a_recording_cut_at_any_byte_never_gives_a_wrong_value(tmp_path):
    whole = stream("linux.thermal_zone", (0, "45000"), (1, "123456"))
    for end in range(whole.index(b"\n") + 1, len(whole)):
        capture = read(tmp_path, whole[:end])
        assert {one.value for one in capture.counters} <= {45, 123.456}
        assert "recording-cut" in notes(capture)


def test_a_long_recording_is_saved_and_shown_without_holding_its_table(tmp_path):
    count = 40_000  # Of each of two cores: more than any buffer on the way.
    readings = ((at, f"Core0: {at % 100}%, Core1: {at % 7}%") for at in range(count + 1))
    recorded = read(tmp_path, stream("rockchip.npu_load", *readings))
    eprof.save(recorded, tmp_path / "long.eprof")
    loaded = load(tmp_path / "long.eprof")
    core0, core1 = summarize(loaded).counters
    write_trace(loaded, tmp_path / "trace.json")
    assert "columns" not in vars(recorded.counters) | vars(loaded.counters)

    assert (core0.mean, core0.count, core1.max) == (pytest.approx(49.5), count + 1, 6)
    assert len(json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]) == 2 * count + 3
    rows = loaded.counters.where(loaded.counters.column("track") == "core1")
    assert rows.column("time_ns").tolist() == [at * 10**9 for at in range(count + 1)]
    assert rows.column("value").tolist() == [at % 7 for at in range(count + 1)]


def many_jobs(count):
    """Of two processes, overlapping, each with its own queue and engine time."""
    events = []
    for at in range(count):
        start_us, pid, rvid = 1000 * at, 7 + at % 2, f"0xa{at % 2}"
        events += [(start_us, command(0, pid, rvid), f"app-{pid}")]
        events += job(start_us + at % 50, start_us + 1500, pid, rvid)
        events += [(start_us + 1501, subcommand(at % 900, 1 + at % 2, rvid))]
    return trace(*events)


def test_many_jobs_give_the_figures_of_plain_rows_without_being_held(tmp_path):
    count = 6_000  # Two events each: more than any buffer on the way.
    recorded = read(tmp_path, many_jobs(count))
    eprof.save(recorded, tmp_path / "long.eprof")
    loaded = load(tmp_path / "long.eprof")

    def shown(capture):
        summary, page = summarize(capture), timeline(capture, capture.runs, {}, share=0.1)
        return summary.telemetry, summary.events, page, b"".join(trace_chunks(capture))

    from_store = shown(loaded)
    assert "columns" not in vars(recorded.events) | vars(loaded.events)
    assert loaded.events == recorded.events
    assert from_store == shown(replace(loaded, events=Table(Event, recorded.events)))

    jobs = from_store[0].npu_jobs
    assert (jobs.count, jobs.busy_us) == (count, 1000 * count + 500)
    assert {one.pid: (one.queued_us, one.engine_us) for one in jobs.processes} == {
        7 + odd: tuple(sum(at % period for at in range(odd, count, 2)) for period in (50, 900))
        for odd in (0, 1)
    }


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("FROM stored LIMIT 10500", "10500 rows in place of 11000"),
        ("SELECT * EXCLUDE (start_ns) FROM stored", "start_ns"),
        ("SELECT * REPLACE ('[' AS attributes) FROM stored", "truncated"),
    ],
)
def test_a_long_table_of_events_is_checked_too(query, cause, tmp_path):
    rows = (Event(track="a", name="b", start_ns=at, duration_ns=1) for at in range(11_000))
    path = tmp_path / "long.eprof"
    eprof.save(Capture(Manifest(label="long", format="test"), events=Table(Event, rows)), path)
    with zipfile.ZipFile(path) as archive, connect() as database:
        manifest = archive.read("manifest.json")
        database.register("stored", database.read_parquet(archive.extract(EVENTS, tmp_path)))
        database.sql(query).write_parquet(str(tmp_path / "changed"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", manifest)
        archive.write(tmp_path / "changed", EVENTS)
    with pytest.raises(InputError, match=f"damaged.*{cause}"):
        eprof.load(path)


def test_a_newer_recording_is_refused(tmp_path):
    with pytest.raises(InputError, match="newer"):
        read(tmp_path, "#edgeprof-telemetry 2 {}\n")
