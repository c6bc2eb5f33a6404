"""Samples of the system on the chip: `stars_soc_profile`, `qos` and `dvpp`."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.counters import MEBI, SIO_CHANNELS
from profetl.columns.arrays import dictionary_array, ints
from profetl.readers.raw.column_set import Fields, taken
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.layouts import DEVICE_MAGIC, layout
from profetl.readers.raw.samples.lines import NUMBER, Lines, floats, scaled
from profetl.readers.raw.samples.sampler import Sampler, ratio, seconds_counted

# The payload depends on the function, so it is kept as the record's sixteen 32-bit words.
SOC = layout(64, DEVICE_MAGIC, header=(0, "<u2"), time=(8, "<u8"), id=(18, "<u2"), words=(0, ("<u4", 16)))
QOS = layout(64, time=(16, "<u8"), bandwidths=(24, ("<u4", 10)))
PA_LINK, PCIE = 63, 34
SIO_DIES = {0: "die 0", 1: "die 1"}
SIO_DIES_V6 = {0: "D-DIE0", 2: "U-DIE0", 3: "U-DIE1"}
DVPP_ENGINES = ("VDEC", "JPEGD", "PNGD", "JPEGE", "VPC", "VENC", "SCD")
DVPP_UNITS = {"total_frames": "count", "total_utilization": "fraction", "frames": "count", "utilization": "fraction"}


def read_soc(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "stars_soc_profile")
    records = sampler.records(SOC, sampler.device_ticks)
    function, records["unit"] = records["header"] & 0x3F, records["header"] >> 10
    for number in np.unique(function).tolist():
        chosen = taken(records, function == number)
        if read := _FUNCTIONS.get(number):
            read(sampler, chosen, prof, folder)
        else:
            sampler.skip(len(chosen["time"]), f"records of function {number} are not read")


def read_qos(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "qos")
    samples = sampler.records(QOS, sampler.device_ticks)
    _add_qos(sampler, folder, "bandwidth", samples["time"], samples["bandwidths"])


def _add_qos(sampler: Sampler, folder: Folder, name: str, time: np.ndarray, bandwidths: np.ndarray) -> None:
    events = [event for event in str(folder.sample.get("qosEvents") or "").split(",") if event]
    if not events:
        sampler.skip(len(time), "sample.json does not name the QoS streams")
    for event, megabytes in zip(events, bandwidths.T, strict=False):
        sampler.add("QoS", time, event, {name: megabytes * MEBI})


def _qos(sampler: Sampler, samples: Fields, prof: ProfDirectory, folder: Folder) -> None:
    if not prof.chip.is_v6:
        return _add_qos(sampler, folder, "bandwidth", samples["time"], samples["words"][:, 6:])
    sampler.skip(int((samples["unit"] > 1).sum()), "QoS records of unknown dies are not read")
    for die in (0, 1):
        of_die = taken(samples, samples["unit"] == die)
        _add_qos(sampler, folder, f"die{die}_bandwidth", of_die["time"], of_die["words"][:, 8:])
    return None


def _sio(sampler: Sampler, samples: Fields, prof: ProfDirectory, folder: Folder) -> None:
    die, names = (samples["unit"], SIO_DIES_V6) if prof.chip.is_v6 else (samples["id"], SIO_DIES)
    words = (7, 8, 9, 10, 12, 13, 14, 15) if prof.chip.is_v6 else range(8, 16)
    seconds = seconds_counted(samples, die)
    values = {
        f"{channel}_bandwidth": ratio(samples["words"][:, word], seconds)
        for channel, word in zip(SIO_CHANNELS, words, strict=True)
    }
    dies, codes = np.unique(die, return_inverse=True)
    sampler.add(
        "SIO", samples["time"], dictionary_array(codes, [names.get(n, f"die {n}") for n in dies.tolist()]), values
    )


def _accelerators(sampler: Sampler, samples: Fields, prof: ProfDirectory, folder: Folder) -> None:
    names = ("write_bandwidth", "read_bandwidth", "write_outstanding", "read_outstanding")
    levels = dict(zip(names, samples["words"].view("<u8")[:, 4:].T, strict=True))
    sampler.add("Acc PMU", samples["time"], samples["id"], levels)


def _transfers(sampler: Sampler, samples: Fields, prof: ProfDirectory, folder: Folder) -> None:
    levels, unit = samples["words"].view("<u8"), samples["unit"]
    if prof.chip.is_v6:
        is_valid = (levels[:, 2:4] != 2**64 - 1).all(axis=1)
        values = {"die_pcie_write": levels[is_valid, 2], "die_pcie_read": levels[is_valid, 3]}
        return sampler.add("Stars Chip Trans", samples["time"][is_valid], unit[is_valid], values)
    for link, names in ((PA_LINK, ("pa_link_rx", "pa_link_tx")), (PCIE, ("pcie_write", "pcie_read"))):
        values = dict(zip(names, levels[unit == link, 4:6].T, strict=True))
        sampler.add("Stars Chip Trans", samples["time"][unit == link], samples["id"][unit == link] & 0x3F, values)
    return sampler.skip(int(np.isin(unit, (PA_LINK, PCIE), invert=True).sum()), "records of unknown links are not read")


def _bandwidth_levels(sampler: Sampler, samples: Fields, prof: ProfDirectory, folder: Folder) -> None:
    levels = samples["words"][:, 8]  # named as in the vendor's exports; its decoder calls them the other way round
    values = {"l2_buffer_bandwidth": levels & 7, "memory_bandwidth": levels >> 3 & 0xFF}
    sampler.add("Stars Soc Info", samples["time"], None, values)


def _low_power(sampler: Sampler, samples: Fields, prof: ProfDirectory, folder: Folder) -> None:
    """The vendor gives a meaning to one of the twenty values, and only on the two compute dies of the 950."""
    if not prof.chip.is_v6:
        return sampler.skip(len(samples["time"]), "low-power records have no known meaning on this chip")
    samples = taken(samples, samples["unit"] <= 1)
    values = {"die_frequency": samples["words"][:, 11] >> 16}
    return sampler.add("AI Core Freq", samples["time"], samples["unit"], values)


_FUNCTIONS: dict[int, Callable[[Sampler, Fields, ProfDirectory, Folder], None]] = {
    24: _qos, 25: _sio, 26: _accelerators, 27: _transfers, 28: _bandwidth_levels, 29: _low_power,
}  # fmt: skip


def read_dvpp(prof: ProfDirectory, folder: Folder) -> None:
    """The media engines. An instance reads `<unit>/<engine type>/<engine>`."""
    sampler = Sampler(prof, folder, "dvpp")
    small, percent = r"\d{1,9}", NUMBER + "%?"
    columns = ({} if prof.chip.scheduler == "ts" else {"unit": small}) | {"type": small, "engine": small}
    columns |= {"total_time": NUMBER, "total_frames": NUMBER, "total_utilization": percent}
    columns |= {"busy_time": NUMBER, "frames": NUMBER, "utilization": percent}
    rows = Lines(sampler.file).table(r"\d{1,10}:\d{1,9}", **columns)
    fields = {"time": scaled(pc.replace_substring(rows["time"], ":", "."), 9), "losses": ints(rows["losses"])}
    samples = sampler.stamped(fields | {"row": np.arange(rows.num_rows)}, sampler.monotonic)
    rows = rows.take(samples["row"])
    types, codes = np.unique(ints(rows["type"]), return_inverse=True)
    names = dictionary_array(codes, [dict(enumerate(DVPP_ENGINES)).get(n, str(n)) for n in types.tolist()]).cast(
        pa.string()
    )
    instance = pc.binary_join_element_wise(rows["unit"] if "unit" in columns else "0", names, rows["engine"], "/")
    values = {
        name: floats(pc.utf8_rtrim(rows[name], "%")) / (100 if unit == "fraction" else 1)
        for name, unit in DVPP_UNITS.items()
    }
    values |= {name: floats(rows[name]) * 1000 for name in ("total_time", "busy_time")}
    sampler.add("DVPP", samples["time"], instance, values, DVPP_UNITS | {"total_time": "ns", "busy_time": "ns"})
