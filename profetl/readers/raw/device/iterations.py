"""The step trace: points that a graph stamps as it runs, cut into iterations."""

import numpy as np
import pyarrow as pa

from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import NO_ROW, Column, Ints, nullable
from profetl.columns.asof import AsOfIndex
from profetl.columns.joins import gather
from profetl.columns.keys import firsts, order_by, repeats
from profetl.readers.raw.column_set import Fields, taken
from profetl.readers.raw.device.ts_track import tagged, with_tag
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder

POINT = tagged(index=(16, "<i8"), model=(24, "<i8"), stream=(32, "<u2"), point=(36, "<u2"))
POINT_V6 = tagged(index=(16, "<i8"), model=(24, "<i8"), point=(32, "<u2"), stream=(34, "<u2"))
_MODEL_START, _MODEL_END, _FORWARD, _BACKWARD, _ITERATION_END = range(5)
# From each of these on, an even point opens a range and the next closes it.
_REDUCE, _GET_NEXT, _STEP_START = 10000, 20000, 60000
_STEP_TRACE_TAG = 10


def read_iterations(prof: ProfDirectory, folder: Folder) -> None:
    if not prof.cards.wants("steps", "events"):
        return
    clock, card = prof.clocks(folder).device, prof.card(folder)
    points = with_tag(prof, folder, _STEP_TRACE_TAG, POINT_V6 if prof.chip.is_v6 else POINT)
    points = taken(points, clock.is_plausible(points["ticks"]))
    points["time"] = clock.ns(points["ticks"])
    points = taken(points, order_by(points["model"], points["time"]))
    card.append("steps", _iterations(points))

    for name, first, last in (("Reduce", _REDUCE, _GET_NEXT), ("GetNext", _GET_NEXT, _STEP_START)):
        ranges = _ranges(points, first, last, points["stream"])
        columns = {"start_ns": ranges["time"], "dur_ns": ranges["dur"], "layer": "Step Trace", "lane": name}
        card.append("events", columns | {"name": name, "category": name})
    steps = _ranges(points, _STEP_START, _STEP_START + 2, points["index"])
    card.append(
        "steps", {"step": steps["index"], "model": _model(steps), "start_ns": steps["time"], "dur_ns": steps["dur"]}
    )


def _iterations(points: Fields) -> dict[str, Column | pa.Array]:
    """An iteration runs from a model's start, or the previous iteration's end, to the next end."""
    edges = taken(points, np.isin(points["point"], (_MODEL_START, _MODEL_END, _ITERATION_END)))
    model, time, point = edges["model"], edges["time"], edges["point"]
    starts = point == _MODEL_START
    has_started = AsOfIndex(model[starts], time[starts]).before(model, time) != NO_ROW
    is_whole = (starts[:-1] & ~starts[1:]) | ((point[:-1] == _ITERATION_END) & (point[1:] == _ITERATION_END))
    first = np.flatnonzero(is_whole & has_started[:-1] & ~firsts(model)[1:])
    rows = {"model": model[first], "start": time[first], "end": time[first + 1]}
    rows = taken(rows | {"step": repeats(rows["model"])[0] + 1}, order_by(rows["end"]))

    def last_stamp(kind: int) -> Ints:
        stamps = taken(points, points["point"] == kind)
        found = gather(stamps["time"], AsOfIndex(stamps["model"], stamps["time"]).before(rows["model"], rows["end"]))
        return np.where(found >= rows["start"], found, -1)

    forward = last_stamp(_FORWARD)
    previous_end = np.append(-1, rows["end"])[np.searchsorted(rows["end"], forward)]
    return {
        "step": rows["step"],
        "model": _model(rows),
        "start_ns": rows["start"],
        "dur_ns": rows["end"] - rows["start"],
        "forward_start_ns": nullable(forward),
        "backward_end_ns": nullable(last_stamp(_BACKWARD)),
        "data_wait_ns": pa.array(forward - previous_end, mask=previous_end < 0),
    }


def _ranges(points: Fields, first: int, last: int, lane: Column) -> Fields:
    chosen = (points["point"] >= first) & (points["point"] < last)
    points = taken(points | {"lane": lane}, chosen)
    points = taken(points, order_by(points["model"], points["lane"], points["point"] >> 1, points["time"]))
    opens = points["point"] % 2 == 0
    is_same = ~firsts(points["model"], points["lane"], points["point"] >> 1)[1:]
    starts = np.flatnonzero(opens[:-1] & ~opens[1:] & is_same)
    starts = starts[order_by(points["time"][starts])]
    return taken(points, starts) | {"dur": points["time"][starts + 1] - points["time"][starts]}


def _model(rows: Fields) -> pa.Array:
    return pa.array(rows["model"], mask=(rows["model"] < 0) | (rows["model"] >= NO_ID))
