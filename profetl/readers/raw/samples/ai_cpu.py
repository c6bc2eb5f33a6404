"""What the AI CPU says of its own work: each operator's phases, and the queues that feed a training step."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.traces import AI_CPU, DATA_QUEUE
from profetl.columns.arrays import NO_ROW, Ints, ints, nullable
from profetl.columns.asof import AsOfIndex
from profetl.columns.joins import combined_key, gather, occurrence
from profetl.columns.keys import order_by
from profetl.columns.texts import prefixed
from profetl.dataset.process_tables import CardTables
from profetl.formats.printing import objects
from profetl.readers.raw.column_set import Fields, taken
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.layouts import Field, Layout, Magic, host_layout, layout
from profetl.readers.raw.samples.lines import INTEGER, Lines
from profetl.readers.raw.samples.sampler import Sampler, fields_of
from profetl.readers.raw.samples.texts import strings
from profetl.readers.raw.task_ids import NARROW_STREAM


def _operator(at: int) -> dict[str, Field]:
    ticks = {"start": 16, "end": 56, "submitted": 72, "finished": 96}
    microseconds = {"computing": 24, "copying": 32, "copied": 40}
    fields: dict[str, Field] = {name: (at + offset, "<i8") for name, offset in (ticks | microseconds).items()}
    fields["dispatch"] = (at + 108, "<u4")
    return fields


OPERATOR = host_layout(256, type=(4, "<u4"), stream=(24, "<u2"), task=(26, "<u2"), **_operator(24))
DEQUEUE = host_layout(256, type=(4, "<u4"), action=(24, ("u1", 16)), source=(40, ("u1", 64)), size=(112, "<u8"))
WAIT = host_layout(256, type=(4, "<u4"), size=(32, "<u8"), start=(40, "<i8"), end=(48, "<i8"))
OLD_MAGIC = Magic(0, 0x5A5A, lambda record: record[2:4] in (b"\x3c\0", b"\x64\0"))
OLD_OPERATOR = layout(128, OLD_MAGIC, stream=(4, "<u2"), task=(6, "<u2"), **_operator(0))
OLD_DEQUEUE = layout(
    128, OLD_MAGIC, time=(8, "<i8"), action=(16, ("u1", 16)), source=(32, ("u1", 64)), size=(104, "<u8")
)
OLD_WAIT = r"[^:]*:(?P<name>[^,]*)" + "".join(rf",[^:]*:\s*(?P<{n}>{INTEGER})" for n in ("size", "start", "end"))


def read_details(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "aicpu")
    operators = _of_type(sampler, OPERATOR, 0)
    if not prof.chip.is_v6:  # there the record has only the low half of the task id
        operators["stream"], operators["task"] = prof.packing.unpack(operators["stream"], operators["task"])
    _add_operators(prof, sampler, operators)
    _add_dequeues(sampler, _of_type(sampler, DEQUEUE, 1))
    _add_waits(sampler.card, _of_type(sampler, WAIT, 3), "GetNext_dequeue_wait")


def read_old_operators(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "DATA_PREPROCESS.AICPU")
    operators = sampler.file.gather(OLD_OPERATOR, fields_of)
    _add_operators(prof, sampler, operators | {"stream": operators["stream"] & NARROW_STREAM})


def read_old_dequeues(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "DATA_PREPROCESS.DP")
    if next(sampler.file.contents(), b"").startswith(b"["):
        return sampler.skip(len(sampler.file.slices), "the text form of this file is not read")
    return _add_dequeues(sampler, sampler.file.gather(OLD_DEQUEUE, fields_of))


def read_old_waits(prof: ProfDirectory, folder: Folder) -> None:
    """Lines of text, each followed by a NUL."""
    file = folder.file("DATA_PREPROCESS.AICPUMI")
    lines = Lines(file, end="\n\0")
    rows = lines.matching(OLD_WAIT)
    file.report_damage(len(lines.text) - lines.text.null_count - rows.num_rows, "lines lack some of their columns")
    _add_waits(prof.card(folder), {name: ints(rows[name]) for name in ("size", "start", "end")}, rows["name"])


def _add_waits(card: CardTables, waits: Fields, name: str | pa.ChunkedArray) -> None:
    """They are stamped in microseconds of a clock that is not known, so they have no start."""
    columns = {"dur_ns": (waits["end"] - waits["start"]) * 1000, "extra": objects(queue_size=waits["size"])}
    card.append("events", columns | {"layer": AI_CPU, "lane": DATA_QUEUE, "name": name})


def _of_type(sampler: Sampler, form: Layout, number: int) -> Fields:
    return sampler.file.gather(
        form, lambda chunk: fields_of(chunk._replace(records=chunk.records[chunk.records["type"] == number]))
    )


def _add_operators(prof: ProfDirectory, sampler: Sampler, operators: Fields) -> None:
    operators = taken(operators, (operators["start"] != 0) & (operators["end"] != 0))  # the others did not run
    operators = sampler.stamped(operators | {"time": operators["start"]}, sampler.device_ticks)
    if not len(operators["time"]):
        return
    end = sampler.device_ticks(operators["end"])
    task = _running_task(sampler.card, operators, end, by_stream=not prof.chip.is_v6)
    described = sampler.card.read("tasks", ["name", "stream"]).take(nullable(task))
    stream = np.where(task >= 0, ints(described["stream"]), operators["stream"])
    extra = objects(
        task_number=operators["task"],
        compute_ns=(operators["copying"] - operators["computing"]) * 1000,
        memcpy_ns=(operators["copied"] - operators["copying"]) * 1000,
        dispatch_ns=operators["dispatch"].astype(np.int64) * 1000,
        total_ns=sampler.device_ticks(operators["finished"]) - sampler.device_ticks(operators["submitted"]),
    )
    columns = {"start_ns": operators["time"], "dur_ns": end - operators["time"], "layer": AI_CPU, "extra": extra}
    lane = prefixed("Stream ", stream)
    sampler.card.append("events", columns | {"lane": lane, "name": described["name"].cast(pa.string())})


def _running_task(card: CardTables, operators: Fields, end: Ints, by_stream: bool) -> Ints:
    """The position in `tasks` of the task with each operator's ids that was running when it was half done."""
    tasks = card.read("tasks", ["stream", "task_number", "start_ns", "dur_ns"])
    start, middle = ints(tasks["start_ns"]), operators["time"] + (end - operators["time"]) // 2
    ids = [np.concatenate([ints(tasks["task_number"]) & 0xFFFF, operators["task"]])]
    if by_stream:
        ids.append(np.concatenate([ints(tasks["stream"]), operators["stream"]]))
    task_key, operator_key = np.split(combined_key(*ids), [len(start)])
    found = AsOfIndex(task_key, start).before(operator_key, middle)
    in_time = order_by(middle)
    found[in_time[occurrence(found[in_time]) > 0]] = NO_ROW  # a task runs one operator
    return np.where(middle <= gather(start + ints(tasks["dur_ns"]), found), found, NO_ROW).astype(np.int64)


def _add_dequeues(sampler: Sampler, dequeues: Fields) -> None:
    dequeues = sampler.stamped(dequeues, sampler.host_monotonic)
    source, action = (strings(dequeues[name]).cast(pa.string()) for name in ("source", "action"))
    instance = pc.binary_join_element_wise(source, action, "/")
    sampler.add(DATA_QUEUE, dequeues["time"], instance, {"buffer_size": dequeues["size"]}, {"buffer_size": "count"})
