"""Device memory in use: `npu_mem`, `npu_module_mem`, `task_memory_info` and `static_op_mem`."""

import numpy as np
import pyarrow as pa

from profetl.ascend.db_tables import ENUMS
from profetl.ascend.reports import STATIC_GRAPH
from profetl.columns.arrays import dictionary_array, nullable
from profetl.columns.joins import gather, lookup
from profetl.dataset.process_tables import CardTables
from profetl.formats.printing import objects
from profetl.readers.raw.column_set import Fields, taken
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.layouts import AMOUNT, Within, host_layout, layout
from profetl.readers.raw.samples.sampler import Sampler, previous

USAGE = layout(32, time=(0, "<u4"), holder=(4, "<u4"), ddr=(16, "<i8"), hbm=(24, "<i8"))
USAGE_2 = layout(32, holder=(4, "<u4"), time=(8, "<u8"), ddr=(16, "<i8"), hbm=(24, "<i8"))
MODULE = layout(24, module=(0, "<u4"), time=(8, "<u8"), bytes=(16, "<i8"))
CHANGE = host_layout(
    256, address=(24, "<i8"), bytes=(32, "<i8", Within(-AMOUNT.most, AMOUNT.most)), op=(40, "<u8"),
    allocated=(48, "<i8", AMOUNT), reserved=(56, "<i8", AMOUNT), device=(64, "<u4"),
)  # fmt: skip
PLANNED = host_layout(
    256, bytes=(24, "<i8"), op=(32, "<u8"), first=(40, "<u8"), last=(48, "<u8"), model=(64, "<u8"), graph=(72, "<u4")
)

NEVER_FREED = (2**32 - 2, 2**32 - 1)


def read_device_usage(prof: ProfDirectory, folder: Folder) -> None:
    _read_usage(Sampler(prof, folder, "npu_mem"))


def read_application_usage(prof: ProfDirectory, folder: Folder) -> None:
    _read_usage(Sampler(prof, folder, "npu_mem.app"))


def _read_usage(sampler: Sampler) -> None:
    samples = sampler.records(USAGE_2 if sampler.is_format_2 else USAGE, sampler.relative_us)
    holder = dictionary_array(np.minimum(samples["holder"], 1).astype(np.int32), ["APP", "Device"])
    values = {"ddr": samples["ddr"], "hbm": samples["hbm"], "memory": samples["ddr"] + samples["hbm"]}
    sampler.add("NPU MEM", samples["time"], holder, values)
    is_own = samples["holder"] == 0
    columns = {"ts_ns": samples["time"][is_own], "reserved_bytes": values["memory"][is_own]}
    sampler.card.append("memory_samples", columns | {"kind": "allocator", "component": "APP"})


def read_modules(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "npu_module_mem")
    samples = sampler.records(MODULE, sampler.host_ticks)
    columns = {
        "ts_ns": samples["time"],
        "kind": "module",
        "component": prof.texts.column(prof.texts.of_numbers(samples["module"], ENUMS["ENUM_MODULE"])),
        "reserved_bytes": pa.array(samples["bytes"], mask=samples["bytes"] < 0),
    }
    sampler.card.append("memory_samples", columns)


def read_allocations(prof: ProfDirectory, folder: Folder) -> None:
    """The graph engine's allocator. A negative size frees a block."""
    sampler = Sampler(prof, folder, "task_memory_info")
    changes = sampler.records(CHANGE, sampler.host_ticks)
    changes = taken(changes, np.argsort(changes["time"], kind="stable"))
    devices = [device.device for device in prof.devices]
    for device in np.unique(changes["device"]).tolist():
        card = prof.cards.device(device) if device in devices else prof.cards.host
        _add_allocations(prof, card, taken(changes, changes["device"] == device))


def _add_allocations(prof: ProfDirectory, card: CardTables, changes: Fields) -> None:
    totals = {"allocated_bytes": changes["allocated"], "reserved_bytes": changes["reserved"]}
    card.append("memory_samples", {"ts_ns": changes["time"], "kind": "allocator", "component": "GE"} | totals)

    # Across lost records, a free may belong to a later allocation of the same block.
    before, size = previous(changes["address"], changes["losses"]), changes["bytes"]
    closes = np.flatnonzero((size < 0) & (gather(size, before) > 0))
    first = np.setdiff1d(np.flatnonzero(size), closes)  # an allocation, or a free of what was allocated earlier
    made = np.where(size[first] > 0, first, -1)
    freed = np.where(size[first] < 0, first, gather(closes, lookup(first, before[closes])))
    columns = {
        "name": prof.texts.named(changes["op"][first]),
        "component": "GE",
        "bytes": np.abs(size[first]),
        "address": changes["address"][first],
        "held_ns": pa.array(changes["time"][freed] - changes["time"][made], mask=(made < 0) | (freed < 0)),
    }
    for moment, time, rows in (("allocation", "allocated_ns", made), ("release", "released_ns", freed)):
        columns[time] = nullable(gather(changes["time"], rows))
        for total in ("allocated", "reserved"):
            columns[f"{total}_at_{moment}_bytes"] = nullable(gather(changes[total], rows))
    card.append("allocations", columns)


def read_static(prof: ProfDirectory, folder: Folder) -> None:
    """The memory that a static graph's compiler planned. Its life is counted in nodes, not in time."""
    planned = folder.file("static_op_mem").gather(PLANNED)
    totals, blocks = taken(planned, planned["op"] == 0), taken(planned, planned["op"] != 0)
    extra = objects(
        graph_id=blocks["graph"],
        model_name=prof.texts.named(blocks["model"]),
        first_node=blocks["first"],
        last_node=pa.array(blocks["last"], mask=np.isin(blocks["last"], NEVER_FREED)),
    )
    columns = {
        "name": prof.texts.named(blocks["op"]),
        "component": STATIC_GRAPH,
        "bytes": blocks["bytes"],
        "extra": extra,
    }
    prof.cards.host.append("allocations", columns)
    extra = objects(graph_id=totals["graph"], model_name=prof.texts.named(totals["model"]))
    columns = {"reserved_bytes": totals["bytes"], "kind": "allocator", "component": STATIC_GRAPH, "extra": extra}
    prof.cards.host.append("memory_samples", columns)
