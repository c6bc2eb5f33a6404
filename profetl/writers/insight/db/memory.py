"""What the allocators and CANN's modules held, and each allocation's life."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.db_tables import ALLOCATION_NUMBERS, MEMORY_NUMBERS
from profetl.columns.arrays import ints, mask, plain
from profetl.writers.insight.db.profile import Profile
from profetl.writers.insight.db.source import CardSource

_EVENTS = {"allocate": ("allocated_ns", "allocation"), "release": ("released_ns", "release")}


def write_memory(source: CardSource, profile: Profile) -> None:
    """Call this after the counters, which hold the application's total too."""
    has_totals = "NPU_MEM" in profile.db.tables
    for batch in source.batches("memory_samples"):
        is_module = mask(pc.equal(plain(batch["kind"]), "module"))
        is_total = ~is_module & mask(pc.equal(plain(batch["component"]), "APP"))

        rows = batch.filter(~is_module & ~is_total)
        columns = {theirs: rows[ours] for theirs, ours in MEMORY_NUMBERS.items()}
        profile.insert("MEMORY_RECORD", columns | {"component": profile.strings(rows["component"])})

        rows = batch.filter(is_module)
        columns = {"timestampNs": rows["ts_ns"], "totalReserved": rows["reserved_bytes"]}
        profile.insert("NPU_MODULE_MEM", columns | {"moduleId": profile.enum("ENUM_MODULE", rows["component"])})

        rows = batch.slice(0, 0) if has_totals else batch.filter(is_total)
        columns = {"timestampNs": rows["ts_ns"], "hbm": rows["reserved_bytes"]}
        profile.insert("NPU_MEM", columns | {"type": profile.string("app"), "ddr": 0})

    for rows in source.batches("allocations"):
        columns = {theirs: rows[ours] for theirs, ours in ALLOCATION_NUMBERS.items()}
        profile.insert("OP_MEMORY", columns | {"name": profile.strings(rows["name"])})
        has_events = mask(rows["address"].is_valid()) & mask(pc.equal(plain(rows["component"]), "GE"))
        has_events &= mask(rows["allocated_ns"].is_valid()) | mask(rows["released_ns"].is_valid())
        for name in ("component", "address"):
            if (mask(rows[name].is_valid()) & ~has_events).any():
                source.lost_details.add(f"allocations.{name}")
        of_graphs = rows.filter(has_events)
        for event, (time, moment) in _EVENTS.items():
            _write_events(profile, of_graphs.filter(of_graphs[time].is_valid()), event, time, moment)


def _write_events(profile: Profile, rows: pa.RecordBatch, event: str, time: str, moment: str) -> None:
    """The graph engine's own table, which alone has addresses and names the allocator."""
    columns: dict[str, Any] = {
        "operatorName": profile.strings(rows["name"]),
        "addr": rows["address"],
        "type": profile.string(event),
        "size": rows["bytes"],
        "timestampNs": ints(rows[time]),
        "globalTid": profile.pid << 32,
        "totalAllocate": rows[f"allocated_at_{moment}_bytes"],
        "totalReserve": rows[f"reserved_at_{moment}_bytes"],
        "component": profile.string("GE"),
    }
    profile.insert("NPU_OP_MEM", columns)
