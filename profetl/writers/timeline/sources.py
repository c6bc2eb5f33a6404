"""How each table is drawn: the lane of a row, its name, and the columns that are its details."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend import operators
from profetl.ascend.traces import OVERLAP_NAMES
from profetl.columns.arrays import plain
from profetl.columns.reorder import ColumnChunk
from profetl.dataset.reader import Store
from profetl.writers.timeline import lanes
from profetl.writers.timeline.lanes import Lane

UNNAMED = "(unnamed)"


def _name_column(rows: ColumnChunk) -> pa.Array:
    return rows["name"]


@dataclass(frozen=True)
class SliceSource:
    table: str
    keys: tuple[str, ...]  # the columns that decide the lane
    lane: Callable[..., Lane | None]  # called once for each distinct combination of them; None leaves the rows out
    joined: tuple[str, ...] = ()  # tables that describe the same rows
    implied: tuple[str, ...] = ()  # columns that the lane or the name already shows
    name: Callable[[ColumnChunk], pa.Array] = _name_column
    value: str | None = None  # a counter's column

    @property
    def times(self) -> tuple[str, ...]:
        return ("ts_ns",) if self.value else ("start_ns", "dur_ns", "id")


def sources(store: Store, card: int) -> list[SliceSource]:
    """Everything that the card has to draw."""
    groups = {row["comm_group"]: row for row in store.read("comm_groups", card=card).to_pylist()}
    kinds = Counter(row["kind"] for row in groups.values() if row["kind"])

    def group_lane(group: str | None, plane: int | None = None, *, is_plane: bool = False) -> Lane:
        known = groups.get(group, {})
        name = known.get("name") or group or "0"
        role = known["kind"] if kinds[known.get("kind")] == 1 else name
        if is_plane:
            return Lane(lanes.COMMUNICATION, f"Plane {plane or 0}", role, section=name)
        note = None if role == name else name
        return Lane(lanes.COMMUNICATION, f"Group {name} Communication", note, section=name, short_name=f"Group {role}")

    every = (
        SliceSource("steps", ("model",), _step_lane, name=_step_names),
        SliceSource("framework_ops", ("category", "tid"), _framework_lane, implied=("pid", "tid")),
        SliceSource("markers", ("stream", "tid", "domain"), _marker_lane, implied=("pid", "tid", "stream")),
        SliceSource("api_calls", ("tid",), lambda tid: _thread(lanes.CANN, tid), implied=("pid", "tid")),
        SliceSource(
            "tasks",
            ("stream", "is_wrapper"),
            lambda stream, is_wrapper: None if is_wrapper else _stream(stream),
            joined=("kernels", "kernel_metrics"),
            implied=("stream", "is_wrapper"),
            name=lambda rows: _first_of(rows["name"], rows.get("task_type")),
        ),
        SliceSource("collectives", ("comm_group",), group_lane),
        SliceSource(
            "comm_tasks",
            ("comm_group", "plane"),
            lambda group, plane: group_lane(group, plane, is_plane=True),
            joined=("tasks",),
            implied=("comm_group", "plane", "is_wrapper"),
        ),
        SliceSource("overlap", ("name",), _overlap_lane),
        SliceSource("instructions", ("operator", "launch", "core", "pipe"), _pipe_lane, implied=("core", "pipe")),
        SliceSource("events", ("layer", "lane"), _event_lane, implied=("layer", "lane")),
        SliceSource("counters", ("layer", "name", "instance", "unit"), _counter_lane, value="value"),
        *(_memory(amount) for amount in ("allocated", "reserved", "active")),
    )
    return [source for source in every if store.rows(source.table, card)]


def _thread(layer: str, tid: int | None, note: str | None = None) -> Lane:
    return Lane(layer, f"Thread {tid or 0}", note)


def _stream(stream: int | None, note: str | None = None) -> Lane:
    return Lane(lanes.HARDWARE, "Stream N/A" if stream is None else f"Stream {stream}", note)


def _framework_lane(category: str | None, tid: int | None) -> Lane:
    # Frames and operators overlap without nesting, so they cannot share a lane.
    notes: dict[str | None, str] = {"python_function": "Python stack", "GC": "garbage collection"}
    return _thread(lanes.PYTHON, tid, notes.get(category))


def _marker_lane(stream: int | None, tid: int | None, domain: str | None) -> Lane:
    if stream is None:
        return _thread(lanes.MARKERS, tid, domain)
    return _stream(stream, f"markers, {domain}" if domain else "markers")


def _step_lane(model: int | None) -> Lane:
    return Lane(lanes.STEPS, lanes.STEPS, None if model is None else f"model {model}")


def _step_names(rows: ColumnChunk) -> pa.Array:
    numbers = rows["step"] if "step" in rows else pa.nulls(len(rows["id"]))
    return pc.binary_join_element_wise("Step ", numbers.cast(pa.string()), "").fill_null("Whole window")


def _overlap_lane(name: str | None) -> Lane:
    place = OVERLAP_NAMES.index(name) if name in OVERLAP_NAMES else len(OVERLAP_NAMES)
    return Lane(lanes.OVERLAP, name or UNNAMED, section=str(place))


def _pipe_lane(operator: str | None, launch: int | None, core: str | None, pipe: str | None) -> Lane:
    return Lane(operators.layer(operator, launch, core) or "Simulator", pipe or UNNAMED)


def _event_lane(layer: str | None, lane: str | None) -> Lane:
    return Lane(layer or "Other", lane or UNNAMED)


def _counter_lane(layer: str | None, name: str | None, instance: str | None, unit: str | None) -> Lane:
    return Lane(layer or "Other", name or UNNAMED, instance, unit=unit, is_counter=True)


def _memory(amount: str) -> SliceSource:
    def lane(kind: str | None, component: str | None) -> Lane:
        return Lane(lanes.MEMORY, f"{component or UNNAMED} {amount}", section=kind or "", unit="bytes", is_counter=True)

    return SliceSource("memory_samples", ("kind", "component"), lane, value=f"{amount}_bytes")


def _first_of(first: pa.Array, second: pa.Array | None) -> pa.Array:
    return pc.coalesce(plain(first), plain(second)) if first.null_count and second is not None else first
