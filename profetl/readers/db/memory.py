"""Device memory: what the allocators and CANN's modules held, and each allocation's life."""

import numpy as np
import pyarrow.compute as pc

from profetl.ascend.db_tables import ALLOCATION_NUMBERS, MEMORY_NUMBERS
from profetl.columns.arrays import NO_ROW, Ints, mask, nullable
from profetl.columns.joins import combined_key, gather, lookup
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.db.conversions import where
from profetl.readers.db.database import Database, DbRows

_EVENTS = "operatorName addr type size timestampNs totalAllocate totalReserve component deviceId"


def read_memory(db: Database, cards: ProcessTables) -> None:
    """The framework's two tables repeat the graph engine's events, so only those that they lack are added."""
    events = db.read("NPU_OP_MEM", _EVENTS)
    _read_samples(db, cards, events)
    _read_allocations(db, cards, _lives(db, events))


def _read_samples(db: Database, cards: ProcessTables, events: DbRows) -> None:
    is_repeated = np.zeros(len(events["addr"]), np.bool_)
    for rows in db.batches("MEMORY_RECORD", " ".join(("component deviceId", *MEMORY_NUMBERS))):
        columns = {ours: nullable(rows[theirs]) for theirs, ours in MEMORY_NUMBERS.items()}
        columns |= {"kind": "allocator", "component": db.text(rows["component"])}
        cards.append_by_device("memory_samples", rows["deviceId"], columns)
        is_repeated |= np.isin(events["timestampNs"], rows["timestamp"])
    rows = where(events, ~is_repeated)
    columns = {"allocated_bytes": nullable(rows["totalAllocate"]), "reserved_bytes": nullable(rows["totalReserve"])}
    columns |= {"kind": "allocator", "component": db.text(rows["component"]), "ts_ns": nullable(rows["timestampNs"])}
    cards.append_by_device("memory_samples", rows["deviceId"], columns)

    for rows in db.batches("NPU_MEM", "type ddr hbm timestampNs deviceId"):
        rows = where(rows, mask(pc.equal(db.text(rows["type"]), "app")))
        columns = {"ts_ns": nullable(rows["timestampNs"]), "kind": "allocator", "component": "APP"}
        columns["reserved_bytes"] = np.maximum(rows["ddr"], 0) + np.maximum(rows["hbm"], 0)
        cards.append_by_device("memory_samples", rows["deviceId"], columns)
    for rows in db.batches("NPU_MODULE_MEM", "moduleId timestampNs totalReserved deviceId"):
        columns = {"ts_ns": nullable(rows["timestampNs"]), "reserved_bytes": nullable(rows["totalReserved"])}
        columns |= {"kind": "module", "component": db.enum("ENUM_MODULE", rows["moduleId"])}
        cards.append_by_device("memory_samples", rows["deviceId"], columns)


def _read_allocations(db: Database, cards: ProcessTables, lives: DbRows) -> None:
    is_repeated = np.zeros(len(lives["size"]), np.bool_)
    for rows in db.batches("OP_MEMORY", " ".join(("name deviceId", *ALLOCATION_NUMBERS))):
        key = combined_key(np.append(_moment(rows), _moment(lives)), np.append(rows["size"], lives["size"]))
        life = lookup(key[: len(rows["size"])], key[len(rows["size"]) :])
        is_repeated[life[life >= 0]] = True
        _add_allocations(db, cards, rows | {name: gather(lives[name], life) for name in ("addr", "component")})
    _add_allocations(db, cards, where(lives, ~is_repeated))


def _add_allocations(db: Database, cards: ProcessTables, rows: DbRows) -> None:
    columns = {ours: nullable(rows[theirs]) for theirs, ours in ALLOCATION_NUMBERS.items() if theirs in rows}
    columns |= {"name": db.text(rows["name"]), "component": db.text(rows["component"])}
    cards.append_by_device("allocations", rows["deviceId"], columns | {"address": nullable(rows["addr"])})


def _moment(rows: DbRows) -> Ints:
    """The time that, with its size, identifies an allocation in both tables."""
    allocated: Ints = rows["allocationTime"]
    released: Ints = rows["releaseTime"]
    return np.where(allocated < 0, released, allocated)


def _lives(db: Database, events: DbRows) -> DbRows:
    """Rows like those of `OP_MEMORY`, from the allocator's events. A release ends the allocation just before it.

    address  event     time        allocationTime  releaseTime
    A        release   5           -1              5              allocated before the window
    A        allocate  10          10              20
    A        release   20
    A        allocate  30          30              -1             never released
    """
    is_release = mask(pc.equal(db.text(events["type"]), "release"))
    order = np.lexsort((events["timestampNs"], events["addr"], events["deviceId"]))
    before, after = order[:-1], order[1:]
    is_pair = ~is_release[before] & is_release[after]
    for name in ("addr", "deviceId"):
        is_pair &= events[name][before] == events[name][after]
    every = np.arange(len(order))
    opening, closing = np.where(is_release, NO_ROW, every), np.where(is_release, every, NO_ROW)
    closing[before[is_pair]] = after[is_pair]
    first = np.setdiff1d(every, after[is_pair])
    lives = {name: events[name][first] for name in ("addr", "size", "component", "deviceId")}
    for moment, event in (("allocation", opening[first]), ("release", closing[first])):
        lives[f"{moment}Time"] = gather(events["timestampNs"], event)
        lives[f"{moment}TotalAllocated"] = gather(events["totalAllocate"], event)
        lives[f"{moment}TotalReserved"] = gather(events["totalReserve"], event)
    is_whole = (lives["allocationTime"] >= 0) & (lives["releaseTime"] >= 0)
    duration = np.where(is_whole, lives["releaseTime"] - lives["allocationTime"], -1)
    return lives | {"name": events["operatorName"][first], "duration": duration}
