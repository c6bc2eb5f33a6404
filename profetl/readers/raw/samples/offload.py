"""Work that the 950 hands to other processors: its collective unit (CCU) and DPUs. It becomes `events`."""

import numpy as np
import pyarrow as pa

from profetl.columns.arrays import dictionary_array, nullable
from profetl.columns.joins import combined_key, gather, lookup
from profetl.columns.texts import prefixed
from profetl.formats.printing import objects
from profetl.readers.raw.column_set import Fields, taken
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.host.tracks import versioned
from profetl.readers.raw.layouts import AMOUNT, RANK, host_layout, layout
from profetl.readers.raw.samples.sampler import Sampler

MISSION = layout(
    64, delays=(0, ("<u2", 16)), wait_start=(32, "<i8"), wait_instruction=(40, "<u2"), loop_end=(42, "<i8"),
    loop_start=(50, "<i8"), loop_instruction=(58, "<u2"), task=(60, "<u4"),
)  # fmt: skip
LOOP_GROUP = host_layout(256, task=(60, "<u4"), instruction=(66, "<u2"), bytes=(72, "<i8", AMOUNT))
DELAY_TICKS = 4
DPU_TASK = host_layout(64, device=(24, "<u2"), stream=(26, "<u2"), task=(28, "<u4"), start=(40, "<i8"))
DPU_TRANSFER = host_layout(
    256, name=(24, "<u8"), group=(40, "<u8"), src=(48, "<i4", RANK), dst=(52, "<i4", RANK), start=(72, "<i8"),
    bytes=(104, "<i8", AMOUNT), task=(112, "<u4"), stream=(120, "<u2"), device=(126, "<u2"),
)  # fmt: skip
DPU_NUMBER, IS_DPU = 0xFFF, 0x1000


def read_first_ccu(prof: ProfDirectory, folder: Folder) -> None:
    _read_missions(prof, Sampler(prof, folder, "ccu0.instr"))


def read_second_ccu(prof: ProfDirectory, folder: Folder) -> None:
    _read_missions(prof, Sampler(prof, folder, "ccu1.instr"))


def _read_missions(prof: ProfDirectory, sampler: Sampler) -> None:
    """A record is a loop that moves data, or a wait that ends with the last of up to 16 ranks' signals."""
    records = sampler.file.gather(MISSION)
    records["time"] = np.where(records["wait_start"] != 0, records["wait_start"], records["loop_start"])
    records = sampler.stamped(taken(records, records["time"] != 0), sampler.device_ticks)
    is_wait = records["wait_start"] != 0
    longest = records["delays"].max(axis=1).astype(np.int64) * DELAY_TICKS
    end = sampler.device_ticks(np.where(is_wait, records["wait_start"] + longest, records["loop_end"]))
    instruction = np.where(is_wait, records["wait_instruction"], records["loop_instruction"])
    groups = prof.host.file("ccu_group_info").gather(LOOP_GROUP)
    size = gather(groups["bytes"], _first_with(groups, task=records["task"], instruction=instruction))
    extra = objects(
        task_number=records["task"],
        instruction=instruction,
        bytes=nullable(np.where(is_wait, -1, size)),
        last_rank=nullable(np.where(is_wait, 15 - records["delays"].argmax(axis=1), -1)),
    )
    columns = {"start_ns": records["time"], "dur_ns": np.maximum(end - records["time"], 0), "extra": extra}
    name = dictionary_array(is_wait.astype(np.int32), ["LoopGroup", "Wait"])
    sampler.card.append("events", columns | {"layer": "CCU", "lane": "Communication", "name": name})


def read_dpu_tasks(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "dpu_track")
    tasks = sampler.records(DPU_TASK, sampler.host_ticks)
    file, form = versioned(prof, "task_track")
    launches = file.gather(form)
    launch = _first_with(launches, device=tasks["device"] & DPU_NUMBER | IS_DPU, task=tasks["task"])
    _add_dpu_events(sampler, tasks, prof.texts.named(gather(launches["binary"], launch, 0)))


def read_dpu_transfers(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "dpu_hccl_info")
    tasks = sampler.records(DPU_TRANSFER, sampler.host_ticks)
    details = {"src_group_rank": nullable(tasks["src"]), "dst_group_rank": nullable(tasks["dst"])}
    details |= {"group_name": prof.texts.named(tasks["group"]), "bytes": nullable(tasks["bytes"])}
    _add_dpu_events(sampler, tasks, prof.texts.named(tasks["name"]), **details)


def _add_dpu_events(sampler: Sampler, tasks: Fields, name: pa.Array, **details: pa.Array) -> None:
    """The time in a record's header is its end."""
    start = sampler.host_ticks(tasks["start"])
    columns = {"start_ns": start, "dur_ns": tasks["time"] - start, "lane": prefixed("Stream ", tasks["stream"])}
    extra = objects(dpu=tasks["device"] & DPU_NUMBER, task_number=tasks["task"], **details)
    sampler.card.append("events", columns | {"layer": "DPU", "name": name, "extra": extra})


def _first_with(records: Fields, **wanted: np.ndarray) -> np.ndarray:
    key = combined_key(*(np.append(records[name], values) for name, values in wanted.items()))
    return lookup(key[len(records["time"]) :], key[: len(records["time"])])
