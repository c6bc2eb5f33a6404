"""System samples, against the vendor's parser."""

from itertools import pairwise

import pytest

from fixtures.generator.raw import Prof, usage
from fixtures.generator.raw.hardware import TIMES
from fixtures.generator.raw.prof import UPTIME_NS
from profetl.ascend.counters import NETDEV_COUNTS, named
from tests.readers.raw_samples.series import CHIPS, assert_same, series_of, traced_series
from tests.support.converting import convert, findings, rows

HOST = {"CPU Usage", "Memory Usage", "Disk Usage", "Network Usage", "NPU MEM", "HBM"}
SOC = {"SIO", "Acc PMU", "Stars Soc Info", "Stars Chip Trans"}
LAYERS = {
    0: HOST | {"DDR", "LLC Bandwidth", "PCIe", "HCCS", "NIC", "RoCE"},
    1: HOST | {"DDR", "LLC", "PCIe", "HCCS", "NIC", "RoCE"},
    4: HOST | {"DDR", "LLC", "PCIe", "HCCS"},
    5: HOST | SOC | {"LLC", "PCIe", "HCCS", "NIC", "RoCE", "QoS"},
    7: HOST | SOC | {"DDR", "LLC", "NIC"},
    15: HOST | SOC | {"LLC", "PCIe", "QoS", "Ub", "AI Core Freq"},
}


@pytest.mark.parametrize(("chip", "version"), [*((chip, "1.0") for chip in CHIPS), (5, "2.0")])
def test_every_counter_of_the_vendors_trace(sampled_case, chip, version):
    _, store, export = sampled_case(chip, version)
    ours = series_of(store)
    theirs = {key: samples for key, samples in traced_series(export).items() if key[1] != "frequency"}
    assert {layer for layer, _, _ in theirs} == LAYERS[chip]
    for key, samples in theirs.items():
        if key[0] == "LLC Bandwidth" and "throughput" in key[1]:
            continue  # see test_cache_traffic_on_the_310
        if key[0] == "Acc PMU" and key[2] is None:  # the trace has the busiest accelerator's level
            first, second = (ours[*key[:2], accelerator] for accelerator in "03")
            ours[key] = {time: max(first[time], second[time]) for time in first}
        if key[0] == "SIO" and chip == 7:  # here the vendor takes microseconds for nanoseconds
            samples = {time: value / 1000 for time, value in samples.items()}
        series = named(*key[:2])
        assert_same(ours.get(key, {}), samples, key, precision=series.scale * 6e-4)
    assert findings(store, "error") == {}
    assert "raw.unknown_kind" not in findings(store)


def test_cache_traffic_on_the_310(sampled_case):
    """The vendor's trace divides by the period after a sample, and its own table by the period before, as we do."""
    prof, store, export = sampled_case(0)
    ours, theirs = series_of(store), export.table("LLCBandwidth", "llc.db")[1:]
    for column, name in {"read_total": "read_throughput", "write_hit": "write_hit_throughput"}.items():
        values = {prof.start_ns - UPTIME_NS + round(row["timestamp"] * 1e9): row[column] * 2**20 for row in theirs}
        assert_same(ours["LLC Bandwidth", name, None], values)


def test_rates_have_no_first_sample_and_none_after_a_reset(sampled_case):
    prof, store, _ = sampled_case(5)
    ours = {key: [time - prof.start_ns for time in samples] for key, samples in series_of(store).items()}
    assert ours["HBM", "read_bandwidth", "3"] == ours["SIO", "dat_tx_bandwidth", "die 1"] == list(TIMES[1:])
    assert ours["HCCS", "rx_bandwidth", None] == [TIMES[1], TIMES[3], 90_000_000]
    assert ours["PCIe", "tx_post_bandwidth", None] == [TIMES[0], *TIMES[2:]]


def test_columns_that_only_the_vendors_database_has(sampled_case):
    _, store, export = sampled_case(5)
    ours = series_of(store)
    port = {"bandwidth": "link_speed"}
    for way in ("rx", "tx"):
        names = {"ByteRate": "bandwidth", "Packets": "packets", "Bytes": "bytes", "Errors": "errors"}
        port |= {way + column: f"{way}_{name}" for column, name in (names | {"Dropped": "dropped"}).items()}
    pcie = {"txPostMin": "tx_post_bandwidth_min", "rxCplMax": "rx_cpl_bandwidth_max"}
    pcie |= {"txNonpostLatencyMax": "tx_nonpost_latency_max", "rxNonpostMin": "rx_nonpost_bandwidth_min"}
    disk = {"readRate": "read_bandwidth", "writeRate": "write_bandwidth"}
    for table, layer, columns, instance in (
        ("NIC", "NIC", port, 1),
        ("ROCE", "RoCE", port, 0),
        ("PCIE", "PCIe", pcie, None),
        ("HOST_DISK_USAGE", "Disk Usage", disk, None),
        ("HOST_NETWORK_USAGE", "Network Usage", {"speed": "bandwidth"}, None),
    ):
        chosen = [row for row in export.table(table) if row.get("funcId") == instance]
        for column, name in columns.items():
            key = (layer, name, None if instance is None else str(instance))
            assert_same(ours[key], {row["timestampNs"]: row[column] for row in chosen}, key)


@pytest.mark.parametrize("chip", [1, 4, 5, 7])
def test_netdev(sampled_case, chip):
    _, store, export = sampled_case(chip)
    ours, theirs = series_of(store), export.table("NETDEV_STATS")
    names = [part for name in NETDEV_COUNTS for part in (name, name.replace("x_bytes", "x_bandwidth"))]
    for column, name in zip(list(theirs[0])[2:], dict.fromkeys(names), strict=True):
        assert_same(ours["Netdev", name, None], {row["timestampNs"]: row[column] for row in theirs}, name)


def test_netdev_on_the_310_which_the_vendor_parses_but_does_not_export(sampled_case):
    _, store, export = sampled_case(0)
    totals = [row["roce_rx_cnp_pkt"] for row in export.table("NetDevStatsOriginalData", "netdev_stats.db")]
    counted = series_of(store)["Netdev", "roce_rx_cnp_packets", None]
    assert list(counted.values()) == [after - before for before, after in pairwise(totals)]


@pytest.mark.parametrize("chip", [0, 1, 5, 7, 15])
def test_dvpp(sampled_case, chip):
    prof, store, export = sampled_case(chip)
    ours = series_of(store)
    theirs = [row for row in export.table("DvppOriginalData", "peripheral.db") if str(row["enginetype"]) == "4"]
    columns = {"alltime": ("total_time", 1000), "proctime": ("busy_time", 1000), "procframe": ("frames", 1)}
    columns |= {"allframe": ("total_frames", 1), "procutilization": ("utilization", 0.01)}
    for column, (name, scale) in (columns | {"allutilization": ("total_utilization", 0.01)}).items():
        epoch = prof.start_ns - UPTIME_NS
        values = {epoch + round(row["timestamp"] * 1e9): float(str(row[column]).strip("%")) * scale for row in theirs}
        assert_same(ours["DVPP", name, f"{theirs[0]['dvppid']}/VPC/0"], values, name)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(("side", "folder"), [("Host", "host"), ("Device", "device_1")])
def test_copies_of_proc(sampled_case, chip, side, folder):
    prof, store, export = sampled_case(chip)
    ours, epoch = series_of(store), prof.start_ns - UPTIME_NS

    def theirs(table, file, value, **where):
        chosen = [row for row in export.table(table, f"{folder}/sqlite/{file}") if where.items() <= row.items()]
        return {epoch + row["timestamp"]: value(row) for row in chosen}

    def share(parts, totals):
        return {t: (parts[t] - parts[s]) / (totals[t] - totals[s]) for s, t in pairwise(parts)}

    memory = {"memtotal": "total", "memfree": "free", "cached": "cached", "shmem": "shared", "buffers": "buffers"}
    for column, name in (memory | {"commitlimit": "commit_limit", "committed_as": "committed"}).items():
        assert ours[f"{side} Memory", name, None] == theirs("sysmem", "memory.db", lambda row, c=column: row[c] * 1024)
    assert ours[f"{side} Memory", "free_huge_pages", None] == theirs(
        "sysmem", "memory.db", lambda r: r["hugepages_free"]
    )
    assert ours[f"{side} Memory", "process_resident", "77"] == theirs(
        "pidmem", "memory.db", lambda r: r["resident"] * 4096
    )

    for cpu, instance in (("cpu", "all"), ("cpu2", "2")):
        totals = theirs("SysCpuUsage", "cpu_usage.db", lambda row: sum(list(row.values())[2:12]), cpun=cpu)
        for column, name in {"user": "user", "sys": "system", "iowait": "iowait", "soft": "softirq"}.items():
            parts = theirs("SysCpuUsage", "cpu_usage.db", lambda row, c=column: row[c], cpun=cpu)
            assert_same(ours[f"{side} CPU", name, instance], share(parts, totals))
    used = theirs("ProCpuUsage", "cpu_usage.db", lambda row: row["utime"] + row["stime"])
    totals = theirs("ProCpuUsage", "cpu_usage.db", lambda row: row["sys_usage"])
    assert_same(ours[f"{side} CPU", "process_usage", "77"], share(used, totals))


def test_a_threads_name_may_hold_anything(tmp_path):
    prof = Prof()
    lines = [
        line
        for step, time in enumerate(TIMES[:2])
        for line in (
            f"time {UPTIME_NS + time}",
            f"{7 + step}.00 1.00",
            usage.stat(9, "a) (b 1", 30 * step, 5 * step, 3),
        )
    ]
    usage.write(prof.host, "host_cpu.data", lines)
    ours = series_of(convert(prof.write(tmp_path), tmp_path / "out"))
    assert ours["CPU Usage", "usage", "3"] == {prof.start_ns + TIMES[0]: 0.35}


def test_every_series_has_a_unit(sampled_case):
    assert all(unit for chip in (0, 5, 15) for (unit,) in rows(sampled_case(chip).store, "counters", "unit"))
