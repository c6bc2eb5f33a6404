"""Add to the base form what only another form holds: whole tables, layers, counter series and null columns.

Each form numbers its rows itself, so a row that is copied must have its ids translated. Say that the base is raw data
with no operators, and the other form is a trace:

    the trace's row                   what happens to it
    task 50 (stream 2, task 7)        The base has tasks. It is matched with the base's task 3, and fills its nulls.
    operator 10                       The base has none. It is copied, under an id that the base has not used.
    flow from operator 10 to task 50  It is copied, from the operator's new id to task 3.
    flow to a task that is unmatched  It is left out.

Rows of two forms are matched on their keys and their order, never on equal times: a CSV and its trace differ by 1 ns.
In this module `card` is a card of the base, and `twin` is the other form's card of the same device.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.columns.arrays import Ints, ints, nullable
from profetl.columns.joins import gather, lookup
from profetl.columns.matching import InOrder, match_rows
from profetl.dataset.card_info import CardInfo
from profetl.dataset.process_tables import CardTables, ProcessTables

# The base's own rows of these are never added to, so another form need not be read for them.
_TAKEN_WHOLE = ("api_calls", "framework_ops", "flows", "overlap", "allocations", "fusions", "markers")
# These gain the series that the base has no row of.
_SERIES = {
    "counters": ("layer", "name"),
    "memory_samples": ("kind", "component"),
    "events": ("layer",),
    "flows": ("kind",),
    "reported_statistics": ("kind",),
}
# The base's rows of these gain the columns that are null throughout.
_KEYS = {"tasks": ("stream", "task_number", "context"), "kernels": ("stream", "task_number"), "collectives": ("name",)}
# What one form keeps as events or statistics, another has as rows of a table.
_COVERED_BY = {
    "Python": "framework_ops",
    "CANN": "api_calls",
    "Ascend Hardware": "tasks",
    "Communication": "collectives",
    "Overlap Analysis": "overlap",
    "op_statistic": "kernels",
    "api_statistic": "api_calls",
    "operator_details": "framework_ops",
}
_TOLERANCE_NS = 1000  # two forms round one duration differently, but never by this much


def wanted_beside(base: ProcessTables) -> list[str]:
    """The tables that could still add something to `base`."""
    full = {table for table in _TAKEN_WHOLE if base.rows(table)}
    if not base.rows("framework_ops"):
        full.discard("flows")
    return [table for table in schema.TABLES if table not in full]


def add_missing(base: ProcessTables, other: ProcessTables) -> list[str]:
    """Both have their host rows attached. Returns the tables that gained rows, and the columns that were filled."""
    return _Merge(base, other).run()


class _Merge:
    def __init__(self, base: ProcessTables, other: ProcessTables) -> None:
        self._base, self._other = base, other
        self._pairs = [(twin, card) for card in other.devices if (twin := _twin(card, base, other))]
        self._matches: dict[tuple[CardTables, str], Ints] = {}
        self._moved: dict[int, int] = {}  # by id space: what is added to the id of a row that is copied
        self._added: dict[str, None] = {}  # an ordered set

    def run(self) -> list[str]:
        absent = [t for t in schema.TABLES if self._other.rows(t) and not self._base.rows(t) and t not in _SERIES]
        for table in (*absent, "events"):
            space = schema.table(table).id_space
            if space and (count := self._other.issued(table)):
                self._moved[space] = int(self._base.new_ids(table, count)[0]) - (space << schema.ID_BITS)
        for card, twin in self._pairs:
            if "api_calls" in absent:
                _drop_sourceless_flows(card, twin)
            card.info = _joined(card.info, twin.info)
            for table in _KEYS:
                self._fill_columns(card, twin, table)
            if card.rows("kernel_metrics") and twin.rows("kernel_metrics"):
                self._fill_metrics(card, twin)
            for table in [*absent, *_SERIES]:
                self._copy(card, twin, table)
        self._base.info = _joined(self._base.info, self._other.info)
        return list(self._added)

    def _match(self, card: CardTables, twin: CardTables, table: str) -> Ints:
        if (card, table) not in self._matches:
            self._matches[card, table] = _positions(card, twin, table)
        return self._matches[card, table]

    def _fill_columns(self, card: CardTables, twin: CardTables, table: str) -> None:
        for name in _fillable(card, twin, table):
            self._fill(card, twin, table, name, self._match(card, twin, table))

    def _fill_metrics(self, card: CardTables, twin: CardTables) -> None:
        if names := _fillable(card, twin, "kernel_metrics"):
            ours, theirs = _ids(card, "kernel_metrics"), self._translate(_ids(twin, "kernel_metrics"))
            for name in names:
                self._fill(card, twin, "kernel_metrics", name, lookup(ours, theirs))
            new = np.flatnonzero((theirs >= 0) & ~np.isin(theirs, ours))
            columns = {name: twin.read("kernel_metrics", [name])[name].take(new) for name in names}
            card.append("kernel_metrics", {"id": theirs[new]} | columns)

    def _fill(self, card: CardTables, twin: CardTables, table: str, name: str, positions: Ints) -> None:
        card.fill(table, **{name: twin.read(table, [name])[name].take(nullable(positions))})
        if card.has(table, name):
            self._added[f"{table}.{name}"] = None

    def _copy(self, card: CardTables, twin: CardTables, table: str) -> None:
        if not twin.rows(table):
            return
        for batch in self._new_batches(card, twin, table):
            if len(batch) and len(rows := self._in_terms_of_base(batch, table)):
                card.append(table, rows)
                self._added[table] = None

    def _new_batches(self, card: CardTables, twin: CardTables, table: str) -> Iterator[pa.RecordBatch]:
        """The other form's rows, less the series that the base has."""
        series = _SERIES.get(table, ())
        names = [name for name in schema.table(table).arrow.names if name in series or twin.has(table, name)]
        batches = twin.batches(table, names)
        if not series:
            return batches
        present = [pc.unique(_series(batch, table)) for batch in card.batches(table, series)]
        covered = [name for name, rows in _COVERED_BY.items() if self._base.rows(rows)]
        known = pa.concat_arrays([*present, pa.array(covered, pa.string())])
        return (batch.filter(pc.invert(pc.is_in(_series(batch, table), known))) for batch in batches)

    def _in_terms_of_base(self, batch: pa.RecordBatch, table: str) -> pa.Table:
        """With the base's ids and clock. A row that describes or links rows is of no use if the base lacks those."""
        needed = ["id", "from_id", "to_id"]
        if table in ("comm_transfers", "comm_packets"):
            needed.append("collective_id")
        columns, is_of_use = dict(zip(batch.column_names, batch.columns, strict=True)), np.ones(len(batch), bool)
        for name, values in columns.items():
            if name == "id" or name.endswith("_id"):
                columns[name] = nullable(ids := self._translate(ints(values)))
                if name in needed:
                    is_of_use &= ids >= 0
            elif name in schema.table(table).instants and self._clock_shift:
                columns[name] = pc.add(values, self._clock_shift)
        return pa.table(columns).filter(is_of_use)

    def _translate(self, ids: Ints) -> Ints:
        """The base's id for each of the other form's, or -1."""
        spaces = ids >> schema.ID_BITS
        translated = np.full(len(ids), -1, np.int64)
        for space in np.unique(spaces[ids >= 0]).tolist():
            chosen = np.flatnonzero(spaces == space)
            if space in self._moved:
                translated[chosen] = ids[chosen] + self._moved[space]
                continue
            # A kernel has the id of its task, so either table's match can translate it.
            owner = schema.timed_tables()[space]
            for table in (t for t in _KEYS if owner in (t, schema.table(t).describes)):
                for card, twin in self._pairs:
                    theirs = gather(_ids(twin, table), self._match(card, twin, table))
                    found = gather(_ids(card, table), lookup(ids[chosen], theirs))
                    translated[chosen] = np.where(found >= 0, found, translated[chosen])
        return translated

    @cached_property
    def _clock_shift(self) -> int:
        """Some exports sit a constant time away from their raw data; rows that are copied must follow the base."""
        for table, (card, twin) in product(("kernels", "tasks"), self._pairs):
            ours, theirs = (ints(it.read(table, ["start_ns"])["start_ns"]) for it in (card, twin))
            theirs = gather(theirs, self._match(card, twin, table))
            if len(shifts := np.sort((ours - theirs)[(ours > 0) & (theirs > 0)])):
                shift = int(shifts[len(shifts) // 2])
                return shift if abs(shift) > _TOLERANCE_NS else 0
        return 0


def _positions(card: CardTables, twin: CardTables, table: str) -> Ints:
    """For each of the base's rows, its position in the other form, or -1. A key must repeat alike in both."""
    ours, theirs = (it.read(table, [*_KEYS[table], "start_ns", "dur_ns"]) for it in (card, twin))
    return match_rows(ours, theirs, InOrder(_KEYS[table], same_count=True, max_duration_difference_ns=_TOLERANCE_NS))


def _joined(info: CardInfo, other: CardInfo) -> CardInfo:
    """The times are the base's, so another form has no say in which clock they are on."""
    return info.filled_from(msgspec.structs.replace(other, clock=None))


def _twin(card: CardTables, base: ProcessTables, other: ProcessTables) -> CardTables | None:
    """The base's card for one of the other form's. A form may not name its only device."""
    same = next((twin for twin in base.devices if twin.device == card.device), None)
    if same is None and len(other.devices) == 1 and None in (card.device, base.host.device):
        if base.host.device is None:
            base.host.device = card.device
        return base.host
    return same


def _drop_sourceless_flows(card: CardTables, twin: CardTables) -> None:
    """The form that gives the calls also gives the flows that start at them."""
    if card.has("flows", "from_ns") and twin.rows("flows"):
        flows, given = card.read("flows"), pc.unique(twin.read("flows", ["kind"])["kind"])
        card.clear("flows")
        card.append(
            "flows", flows.filter(pc.or_(flows["from_id"].is_valid(), pc.invert(pc.is_in(flows["kind"], given))))
        )


def _fillable(card: CardTables, twin: CardTables, table: str) -> list[str]:
    """The columns that only the other form has. Times and links are always the base's own."""
    spec = schema.table(table)
    of_the_base = {*spec.instants, "is_start_rounded"}
    values = [name for name in spec.arrow.names if name not in of_the_base and not name.endswith("_id")]
    return [name for name in values if card.rows(table) and twin.has(table, name) and not card.has(table, name)]


def _series(rows: pa.RecordBatch, table: str) -> pa.Array:
    return pc.binary_join_element_wise(*(rows[name].fill_null("") for name in _SERIES[table]), "\0")


def _ids(card: CardTables, table: str) -> Ints:
    return ints(card.read(table, ["id"])["id"])
