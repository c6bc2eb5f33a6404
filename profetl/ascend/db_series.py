"""Where the vendor's SQLite file keeps each series of `counters`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from profetl.ascend import counters, db_tables

STRING_COLUMNS = ("type", "mode", "eventName", "name", "coreType")  # these hold string ids


@dataclass(frozen=True)
class Sampled:
    """A table with a row per sample. A series' name may hold `{}`, which the row's `variant` column fills."""

    table: str
    layer: str
    series: Mapping[str, str]  # by column
    instance: str | None = None  # the column that tells the stacks, ports or cores apart
    variant: str | None = None
    variants: Mapping[str, str] = field(default_factory=dict)  # what fills `{}`, by the file's value
    instance_names: Mapping[str, str] = field(default_factory=dict)  # ours, by the file's
    instance_prefix: str = ""  # what the file puts before an instance
    instance_digits: int = 0

    def unit(self, name: str) -> str | None:
        return series.unit if (series := counters.named(self.layer, name)) else None

    def scale(self, name: str) -> float:
        """Our value over the file's, which has percentages, and megabytes in one table."""
        if self.unit(name) == "fraction":
            return 0.01
        return counters.MEBI if self.table == "UB" else 1.0


_WAYS = {"read": "read", "write": "write"}
_ACCELERATOR = {
    f"{way}{theirs}Level": f"{way}_{ours}"
    for way in _WAYS
    for theirs, ours in (("Bw", "bandwidth"), ("Ost", "outstanding"))
}
_PORT_MEASURES = {
    "PacketRate": "packet_rate",
    "ByteRate": "bandwidth",
    "Packets": "packets",
    "Bytes": "bytes",
    "Errors": "errors",
    "Dropped": "dropped",
}
_PORT = {"bandwidth": "link_speed"} | {
    way + theirs: f"{way}_{ours}" for way in ("rx", "tx") for theirs, ours in _PORT_MEASURES.items()
}
_PCIE_MEANS = {"txNonpostLatency": "tx_nonpost_latency"} | {
    way + kind: f"{way}_{kind.lower()}_bandwidth" for way in ("tx", "rx") for kind in ("Post", "Nonpost", "Cpl")
}
_PCIE = {
    theirs + part: ours + suffix
    for theirs, ours in _PCIE_MEANS.items()
    for part, suffix in (("Avg", ""), ("Min", "_min"), ("Max", "_max"))
}
# The counts follow `deviceId` and `timestampNs`, in the order of the raw file.
_NETDEV_COUNTS = [column for column in db_tables.columns("NETDEV_STATS") if "Bandwidth" not in column][2:]
_NETDEV = dict(zip(_NETDEV_COUNTS, counters.NETDEV_COUNTS, strict=True)) | {
    f"{port}{way}Bandwidth": f"{port}_{way.lower()}_bandwidth" for port in ("mac", "nic") for way in ("Tx", "Rx")
}
_SIO = {name[-2:] + name[:3].title(): f"{name}_bandwidth" for name in counters.SIO_CHANNELS}  # req_rx is rxReq

SAMPLED = (
    Sampled(
        "AICORE_FREQ", "AI Core Freq", {"freq": "{}frequency"}, "dieId", "dieId", {"-1": "", "0": "die_", "1": "die_"}
    ),
    Sampled(
        "NPU_MEM", "NPU MEM", {"ddr": "ddr", "hbm": "hbm"}, "type", instance_names={"app": "APP", "device": "Device"}
    ),
    Sampled("HBM", "HBM", {"bandwidth": "{}_bandwidth"}, "hbmId", "type", _WAYS),
    Sampled("LLC", "LLC", {"hitRate": "{}_hit_rate", "throughput": "{}_throughput"}, "llcId", "mode", _WAYS),
    Sampled("DDR", "DDR", {way: f"{way}_bandwidth" for way in _WAYS}),
    Sampled(
        "QOS",
        "QoS",
        {"bandwidth": "{}bandwidth"},
        "eventName",
        "dieId",
        {"-1": "", "0": "die0_", "1": "die1_"},
        instance_prefix="QoS ",
    ),
    Sampled("ACC_PMU", "Acc PMU", _ACCELERATOR, "accId"),
    Sampled(
        "SOC_BANDWIDTH_LEVEL",
        "Stars Soc Info",
        {"l2BufferBwLevel": "l2_buffer_bandwidth", "mataBwLevel": "memory_bandwidth"},
    ),
    Sampled("HCCS", "HCCS", {"txThroughput": "tx_bandwidth", "rxThroughput": "rx_bandwidth"}),
    Sampled("PCIE", "PCIe", _PCIE),
    Sampled("NIC", "NIC", dict(sorted(_PORT.items())), "funcId"),
    Sampled("ROCE", "RoCE", dict(sorted(_PORT.items())), "funcId"),
    Sampled("NETDEV_STATS", "Netdev", _NETDEV),
    Sampled("SIO", "SIO", _SIO, "name"),
    Sampled("UB", "Ub", {"rxUdmaBind": "rx_bandwidth", "txUdmaBind": "tx_bandwidth"}, "portId", instance_digits=3),
    Sampled(
        "SAMPLE_PMU_TIMELINE",
        "AI Core Utilization",
        {"usage": "{}utilization", "totalCycle": "{}cycles"},
        "coreId",
        "coreType",
        {"AIC": "", "AIV": "vector_"},
    ),
    Sampled("CPU_USAGE", "CPU Usage", {"usage": "usage"}, "cpuId"),
    Sampled("HOST_MEM_USAGE", "Memory Usage", {"usage": "usage"}),
    Sampled(
        "HOST_DISK_USAGE",
        "Disk Usage",
        {"usage": "usage", "readRate": "read_bandwidth", "writeRate": "write_bandwidth"},
    ),
    Sampled("HOST_NETWORK_USAGE", "Network Usage", {"usage": "usage", "speed": "bandwidth"}),
)
