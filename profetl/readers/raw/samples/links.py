"""Traffic on a device's links: `pcie`, `hccs`, `nic`, `roce`, `netdev_stats` and `ub`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.counters import MEBI, NETDEV_COUNTS
from profetl.columns.arrays import Ints, ints
from profetl.readers.raw.column_set import taken
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.layouts import layout
from profetl.readers.raw.samples.lines import INTEGER, NUMBER, Lines, numeric
from profetl.readers.raw.samples.sampler import Sampler, growth, previous, ratio

PCIE = layout(96, time=(0, "<u8"), figures=(12, ("<u4", (7, 3))))
PCIE_FIGURES = (
    "tx_post_bandwidth", "tx_nonpost_bandwidth", "tx_cpl_bandwidth", "tx_nonpost_latency",
    "rx_post_bandwidth", "rx_nonpost_bandwidth", "rx_cpl_bandwidth",
)  # fmt: skip
UB = layout(128, port=(4, "<u2"), time=(8, "<u8"), rx=(16, "<u8"), tx=(24, "<u8"))
PORT_COLUMNS = [
    f"{way}_{name}"
    for way in ("rx", "tx")
    for name in ("packet_rate", "bandwidth", "packets", "bytes", "errors", "dropped")
]
STAMP = rf"\d{{1,9}}:\d{{9}}|{INTEGER}:?"  # nanoseconds, with a colon after the seconds or at the end


def read_pcie(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "pcie")
    samples = sampler.records(PCIE, sampler.monotonic)
    least, greatest = samples["figures"][:, 0, 0], samples["figures"][:, 0, 1]
    samples = taken(samples, least <= greatest)  # otherwise the period measured nothing
    values = {
        name + suffix: samples["figures"][:, figure, place] * (1e6 if name.endswith("bandwidth") else 1)  # per us
        for figure, name in enumerate(PCIE_FIGURES)
        for place, suffix in enumerate(("_min", "_max", ""))
    }
    sampler.add("PCIe", samples["time"], None, values)


def read_hccs(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "hccs")
    rows = Lines(sampler.file).table(STAMP, tx=NUMBER, rx=NUMBER)
    samples = sampler.stamped(numeric(rows, _nanoseconds(rows)), sampler.monotonic)
    before = np.arange(len(samples["time"])) - 1
    seconds = growth(samples["time"], before) / 1e9
    values = {f"{way}_bandwidth": ratio(growth(samples[way], before), seconds) for way in ("rx", "tx")}
    sampler.add("HCCS", samples["time"], None, values)


def read_nic(prof: ProfDirectory, folder: Folder) -> None:
    _read_ports(Sampler(prof, folder, "nic"), "NIC")


def read_roce(prof: ProfDirectory, folder: Folder) -> None:
    _read_ports(Sampler(prof, folder, "roce"), "RoCE")


def _read_ports(sampler: Sampler, layer: str) -> None:
    lines = Lines(sampler.file)
    has_port = pc.any(pc.match_substring_regex(lines.text, r"^\d\S*(\s+\S+){14}")).as_py()
    columns = {"speed": NUMBER} | dict.fromkeys(PORT_COLUMNS, NUMBER) | ({"port": r"\d{1,9}"} if has_port else {})
    rows = lines.table(STAMP, **columns)
    samples = sampler.stamped(numeric(rows, _nanoseconds(rows)), sampler.monotonic)
    values = {"link_speed": samples["speed"] * MEBI} | {name: samples[name] for name in PORT_COLUMNS}
    for way in ("rx", "tx"):
        values[f"{way}_utilization"] = ratio(8 * values[f"{way}_bandwidth"], values["link_speed"])
        values[f"{way}_error_rate"] = ratio(values[f"{way}_errors"], values[f"{way}_packets"], if_none=0)
        values[f"{way}_drop_rate"] = ratio(values[f"{way}_dropped"], values[f"{way}_packets"], if_none=0)
    sampler.add(layer, samples["time"], samples["port"].astype(np.int64) if has_port else "0", values)


def read_netdev(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "netdev_stats")
    rows = Lines(sampler.file).table(INTEGER, **dict.fromkeys(NETDEV_COUNTS, NUMBER))
    samples = sampler.stamped(numeric(rows, ints(rows["time"])), sampler.host_monotonic)
    before = previous(samples["losses"])
    seconds = growth(samples["time"], before) / 1e9
    values = {name: growth(samples[name], before) for name in NETDEV_COUNTS}
    for port in ("mac_tx", "mac_rx", "nic_tx", "nic_rx"):
        values[f"{port}_bandwidth"] = ratio(values[f"{port}_bytes"], seconds)
    sampler.add("Netdev", samples["time"], None, values)


def read_ub(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "ub")
    samples = sampler.records(UB, sampler.relative_us)
    ports = pc.utf8_lpad(pa.array(samples["port"]).cast(pa.string()), 3, "0")
    sampler.add("Ub", samples["time"], ports, {f"{way}_bandwidth": samples[way] * MEBI for way in ("rx", "tx")})


def _nanoseconds(rows: pa.Table) -> Ints:
    return ints(pc.replace_substring(rows["time"], ":", ""))
