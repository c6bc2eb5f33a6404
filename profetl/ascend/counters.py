"""The counter series of the vendor's traces, and their rows in `counters`.

Every form names a series alike, so that one form can add just the series that another lacks.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

MEBI = 2.0**20


@dataclass(frozen=True)
class CounterSeries:
    layer: str
    name: str
    unit: str
    track: str  # the counter's name in a trace; `{}` stands for the instance
    key: str  # its key in `args`, where `{}` may stand for the instance instead
    scale: float = 1.0  # value = the trace's value * scale
    instance_key: str | None = None  # the key in `args` that holds the instance, if the track does not


def _untraced(layer: str, track: str = "", /, **units: str) -> list[CounterSeries]:
    """Series that the vendor's traces lack, by name. A trace shows them as keys of `track`, or as tracks."""
    return [CounterSeries(layer, name, unit, track or name, name if track else "value") for name, unit in units.items()]


def _port(layer: str) -> list[CounterSeries]:
    series = _untraced(layer, "Port {}/Link", link_speed="bits/s")
    for way in ("Rx", "Tx"):
        prefix, track = way.lower(), f"Port {{}}/{way}"
        series += [
            CounterSeries(layer, f"{prefix}_utilization", "fraction", track, f"{way} Bandwidth Efficiency"),
            CounterSeries(layer, f"{prefix}_packet_rate", "packets/s", track, f"{way} Packets"),
            CounterSeries(layer, f"{prefix}_error_rate", "fraction", track, f"{way} Error Rate"),
            CounterSeries(layer, f"{prefix}_drop_rate", "fraction", track, f"{way} Dropped Rate"),
        ]
        units = {"bandwidth": "bytes/s", "bytes": "bytes", "packets": "count", "errors": "count", "dropped": "count"}
        series += _untraced(layer, f"{track} Totals", **{f"{prefix}_{name}": unit for name, unit in units.items()})
    return series


def _pcie(way: str, track: str, measure: str, unit: str, scale: float) -> list[CounterSeries]:
    """The mean over a sampling period, with its least and greatest."""
    name = f"{way.lower()}_{measure}"
    extremes = _untraced("PCIe", **{f"{name}_min": unit, f"{name}_max": unit})
    return [CounterSeries("PCIe", name, unit, f"PCIe_{track}", way, scale), *extremes]


SIO_CHANNELS = tuple(f"{channel}_{way}" for way in ("rx", "tx") for channel in ("req", "rsp", "snp", "dat"))
# What a device's network counted since the previous sample, in the order of its file.
NETDEV_COUNTS = (
    "mac_tx_pfc_packets", "mac_rx_pfc_packets", "mac_tx_bytes", "mac_rx_bytes", "mac_tx_bad_bytes", "mac_rx_bad_bytes",
    "roce_tx_packets", "roce_rx_packets", "roce_tx_errors", "roce_rx_errors", "roce_tx_cnp_packets",
    "roce_rx_cnp_packets", "roce_retries", "nic_tx_bytes", "nic_rx_bytes",
)  # fmt: skip

SERIES = (
    CounterSeries("AI Core Freq", "frequency", "MHz", "AI Core Freq", "MHz"),
    CounterSeries("NPU MEM", "ddr", "bytes", "{}/DDR", "KB", 1024),
    CounterSeries("NPU MEM", "hbm", "bytes", "{}/HBM", "KB", 1024),
    CounterSeries("NPU MEM", "memory", "bytes", "{}/Memory", "KB", 1024),
    CounterSeries("HBM", "read_bandwidth", "bytes/s", "HBM {}/Read", "Read(MB/s)", MEBI),
    CounterSeries("HBM", "write_bandwidth", "bytes/s", "HBM {}/Write", "Write(MB/s)", MEBI),
    CounterSeries("LLC", "read_throughput", "bytes/s", "LLC {} Read/Throughput", "Throughput(MB/s)", MEBI),
    # These hit rates are fractions, despite their key.
    CounterSeries("LLC", "read_hit_rate", "fraction", "LLC {} Read/Hit Rate", "Hit Rate(%)"),
    CounterSeries("LLC", "write_throughput", "bytes/s", "LLC {} Write/Throughput", "Throughput(MB/s)", MEBI),
    CounterSeries("LLC", "write_hit_rate", "fraction", "LLC {} Write/Hit Rate", "Hit Rate(%)"),
    CounterSeries("QoS", "bandwidth", "bytes/s", "QoS {}", "value", MEBI),
    CounterSeries("Acc PMU", "read_bandwidth", "level", "read_bandwidth", "value", instance_key="acc_id"),
    CounterSeries("Acc PMU", "write_bandwidth", "level", "write_bandwidth", "value", instance_key="acc_id"),
    CounterSeries("Acc PMU", "write_bandwidth", "level", "write_band_width", "value", instance_key="acc_id"),
    CounterSeries("Acc PMU", "read_outstanding", "level", "read_ost", "value", instance_key="acc_id"),
    CounterSeries("Acc PMU", "write_outstanding", "level", "write_ost", "value", instance_key="acc_id"),
    CounterSeries("Stars Soc Info", "l2_buffer_bandwidth", "level", "L2 Buffer Bw Level", "L2 Buffer Bw Level"),
    CounterSeries("Stars Soc Info", "memory_bandwidth", "level", "Mata Bw Level", "Mata Bw Level"),
    CounterSeries("AI Core Freq", "die_frequency", "MHz", "AI Core Freq Die {}", "MHz"),
    CounterSeries("Voltage Info", "core_voltage", "mV", "Aicore Voltage", "mV"),
    CounterSeries("Voltage Info", "bus_voltage", "mV", "Bus Voltage", "mV"),
    CounterSeries("AI Core Utilization", "utilization", "fraction", "Core {}", "Utilization(%)", 0.01),
    *_untraced("AI Core Utilization", "Core {} Cycles", cycles="cycles"),
    *_untraced("AI Core Utilization", "Vector Core {}", vector_utilization="fraction"),
    *_untraced("AI Core Utilization", "Vector Core {} Cycles", vector_cycles="cycles"),
    *(
        CounterSeries("LLC Bandwidth", f"{way.lower()}_{name}", unit, f"LLC/{way}", key, scale)  # the 310's cache
        for way in ("Read", "Write")
        for name, unit, key, scale in (
            ("throughput", "bytes/s", "BandWidth(MB/s)", MEBI),
            ("hit_throughput", "bytes/s", "Hit BandWidth(MB/s)", MEBI),
            ("hit_rate", "fraction", "Hit Rate(%)", 0.01),
        )
    ),
    CounterSeries("DDR", "read_bandwidth", "bytes/s", "DDR/Read", "Read(MB/s)", MEBI),
    CounterSeries("DDR", "write_bandwidth", "bytes/s", "DDR/Write", "Write(MB/s)", MEBI),
    *(CounterSeries("QoS", f"die{die}_bandwidth", "bytes/s", "QoS {}", f"die {die}", MEBI) for die in (0, 1)),
    *(CounterSeries("SIO", f"{channel}_bandwidth", "bytes/s", channel, "{}", MEBI) for channel in SIO_CHANNELS),
    CounterSeries("Stars Chip Trans", "pa_link_rx", "level", "PA Link Rx", "PA Link Rx", instance_key="PA Link ID"),
    CounterSeries("Stars Chip Trans", "pa_link_tx", "level", "PA Link Tx", "PA Link Tx", instance_key="PA Link ID"),
    *(
        series
        for name, track in (("pcie_read", "PCIE Read Bandwidth"), ("pcie_write", "PCIE Write Bandwidth"))
        for series in (
            CounterSeries("Stars Chip Trans", name, "level", track, track, instance_key="PCIE ID"),
            CounterSeries("Stars Chip Trans", f"die_{name}", "level", track, "U-Die{}"),
        )
    ),
    CounterSeries("HCCS", "rx_bandwidth", "bytes/s", "Rx", "Rx(MB/s)", MEBI),
    CounterSeries("HCCS", "tx_bandwidth", "bytes/s", "Tx", "Tx(MB/s)", MEBI),
    CounterSeries("Ub", "rx_bandwidth", "bytes/s", "UB Port{}", "bandwidth_rx(MB/s)", MEBI),  # ports have three digits
    CounterSeries("Ub", "tx_bandwidth", "bytes/s", "UB Port{}", "bandwidth_tx(MB/s)", MEBI),
    *(
        series
        for way in ("Tx", "Rx")
        for kind in ("post", "nonpost", "cpl")
        for series in _pcie(way, kind, f"{kind}_bandwidth", "bytes/s", MEBI)
    ),
    *_pcie("Tx", "nonpost_latency", "nonpost_latency", "ns", 1000),
    *_port("NIC"),
    *_port("RoCE"),
    *_untraced("Netdev", **{name: "bytes" if name.endswith("_bytes") else "count" for name in NETDEV_COUNTS}),
    *_untraced("Netdev", **{f"{port}_bandwidth": "bytes/s" for port in ("mac_tx", "mac_rx", "nic_tx", "nic_rx")}),
    CounterSeries("CPU Usage", "usage", "fraction", "CPU {}", "Usage(%)", 0.01),  # the instance is a core or `Avg`
    CounterSeries("Memory Usage", "usage", "fraction", "Memory Usage", "Usage(%)", 0.01),
    CounterSeries("Disk Usage", "usage", "fraction", "Disk Usage", "Usage(%)", 0.01),
    *_untraced("Disk Usage", read_bandwidth="bytes/s", write_bandwidth="bytes/s"),
    CounterSeries("Network Usage", "usage", "fraction", "Network Usage", "Usage(%)", 0.01),
    *_untraced("Network Usage", bandwidth="bytes/s"),
)
INSTANCE_KEYS = tuple(sorted({series.instance_key for series in SERIES if series.instance_key}))


def named(layer: str, name: str) -> CounterSeries | None:
    """The series of a `counters` row, in the vendor's current spelling."""
    return next((series for series in SERIES if (series.layer, series.name) == (layer, name)), None)


@lru_cache(maxsize=4096)
def in_trace(layer: str, track: str, key: str) -> tuple[CounterSeries, str | None] | None:
    """The series and instance of one key of a trace's counter.

    A counter that is not listed is stored with the track as its name, the key as its instance, and no unit.
    """
    for series in (series for series in SERIES if series.layer == layer):
        pattern = re.escape(f"{series.track}\n{series.key}").replace(r"\{\}", "(.+)")
        if match := re.fullmatch(pattern, f"{track}\n{key}"):
            return series, match[1] if match.groups() else None
    return None
