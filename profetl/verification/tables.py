"""Compare the tables whose rows can be told apart, a column at a time.

"Ours" is the raw data as profetl decodes it, and "theirs" is the export.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.columns.arrays import NO_ROW, Ints, Mask, combine_chunks, ints, mask, nullable
from profetl.columns.joins import combined_key, gather, lookup, shared_keys
from profetl.columns.matching import InOrder, Nearest, match_rows
from profetl.dataset.process_tables import CardTables
from profetl.verification.comparison import Comparison

MAX_SHIFT_NS = 10_000  # old toolkits anchor a whole export a little differently


@dataclass(frozen=True)
class Rule:
    table: str
    keys: tuple[str, ...]
    time: str = "start_ns"
    tolerance_ns: int = 2  # the vendor's two parsers round differently
    series: tuple[str, ...] = ()  # an export may hold whole series that come from other files than the raw ones
    is_whole: bool = False  # whether an export has every row of its time span


RULES = (
    Rule("tasks", ("stream", "task_number", "context")),
    Rule("kernels", ("stream", "task_number"), is_whole=True),
    Rule("api_calls", ("tid", "name")),
    Rule("collectives", ("name",), is_whole=True),
    Rule("comm_tasks", ("name", "plane")),
    Rule("framework_ops", ("tid", "name"), series=("category",)),
    Rule("markers", ("name", "tid", "stream")),
    Rule("events", ("layer", "name"), tolerance_ns=1000, series=("layer",)),
    Rule("memory_samples", ("kind", "component"), "ts_ns", 1000, ("kind", "component")),
    Rule("allocations", ("name",), "allocated_ns", 1000, ("component",)),
    Rule("fusions", ("name",), "model"),
)
# Derived later from the compared columns, or said of the export itself.
UNCOMPARED = ("card", "rank", "id", "extra", "lane", "step", "gap_ns", "is_wrapper", "is_start_rounded")
UNRECORDED = {"int": 0, "float": 0.0, "bool": False, "text": "RESERVED"}  # what the vendor writes in place of null
PHASES_OF_STEPS = ("FP_BP Time", "Iteration Refresh")  # slices that a trace draws from the columns of `steps`
CARRIED_OVER = ("attributes", "stream_pointer")  # the vendor repeats these on later rows that have none
# Half of the last digit that the vendor prints, by unit, with a little to spare.
PRINTED = {"fraction": 6e-4, "ratio": 6e-4, "bytes/s": 6e-4 * 2**30}
MEMORY_PRINTED = 6e-4 * 2**20
METRIC_TIME_NS = 11  # one of the vendor's parsers keeps core times to 10 ns


def compare_tables(
    pairs: Sequence[tuple[CardTables, CardTables]], guessed: Mapping[str, Collection[str]]
) -> Iterator[tuple[CardTables, Comparison]]:
    """Each pair is a card of the raw data and of the export. Yields the raw card with each result.

    `guessed` has, by table, the columns that the export does not state.
    """
    their_ids, our_ids = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for ours, theirs in pairs:
        _respell_step_trace(theirs)
        for rule in RULES:
            if not theirs.rows(rule.table):
                continue
            rows = _Rows(rule, ours, theirs, guessed.get(rule.table, ()))
            yield ours, rows.compare()
            if theirs.has(rule.table, "id"):
                their_ids.append(_ids(theirs, rule.table))
                our_ids.append(gather(_ids(ours, rule.table), rows.found))
            if rule.table == "kernels" and theirs.rows("kernel_metrics"):
                yield ours, rows.compare_metrics()
    for ours, theirs in pairs:
        yield ours, _compare_flows(ours, theirs, np.concatenate(their_ids), np.concatenate(our_ids))


def _respell_step_trace(card: CardTables) -> None:
    """A trace numbers its `Reduce` slices, and has another word for `GetNext`."""
    if card.rows("events"):
        name, category = (column.cast(pa.string()) for column in card.read("events", ["name", "category"]).columns)
        name = pc.if_else(pc.equal(category, "Reduce").fill_null(False), category, name)
        card.replace("events", name=name, category=pc.replace_substring(category, "GetNext Time", "GetNext"))


class _Rows:
    """One table of both sides, matched."""

    def __init__(self, rule: Rule, ours: CardTables, theirs: CardTables, guessed: Collection[str]) -> None:
        self._rule, self._ours, self._theirs, self._uncompared = rule, ours, theirs, {*UNCOMPARED, *guessed}
        keys = [key for key in rule.keys if theirs.has(rule.table, key)]
        columns = list(dict.fromkeys([*keys, *rule.series, rule.time]))
        self._our_rows, self._their_rows = (card.read(rule.table, columns) for card in (ours, theirs))
        our_key, their_key = shared_keys(self._our_rows, self._their_rows, keys)
        self._our_time, self._their_time = (ints(rows[rule.time]) for rows in (self._our_rows, self._their_rows))
        self.found, self._shift = _match(our_key, self._our_time, their_key, self._their_time)

    def compare(self) -> Comparison:
        rule, found = self._rule, self.found
        result = Comparison("", None, rule.table, len(self._our_time), len(found), int((found >= 0).sum()), self._shift)
        if abs(self._shift) > rule.tolerance_ns:
            findings = result.differences if abs(self._shift) > MAX_SHIFT_NS else result.notes
            findings.append(f"the export's times have a constant shift of {self._shift:+,} ns")
        our_series, their_series = shared_keys(self._our_rows, self._their_rows, rule.series)
        is_expected = np.isin(their_series, our_series) if rule.series else np.ones(len(found), np.bool_)
        if rule.table == "events":
            category = self._theirs.read("events", ["category"])["category"].cast(pa.string())
            is_expected &= ~mask(pc.is_in(category, pa.array(PHASES_OF_STEPS)))
        result.count((found < 0) & is_expected, "the raw data lacks what the export has", self._their_row)
        result.count((found < 0) & ~is_expected, "the export has other sources", self._their_row, is_harmless=True)
        is_surplus = ~np.isin(np.arange(len(self._our_time)), found) & np.isin(our_series, their_series)
        time = self._our_time + self._shift  # an export may cover only one iteration
        is_due = (time >= self._their_time.min()) & (time <= self._their_time.max()) & rule.is_whole
        result.count(is_surplus & is_due, "the export lacks what the raw data has", self._our_row)
        result.count(
            is_surplus & ~is_due, "the export leaves out what the raw data has", self._our_row, is_harmless=True
        )
        self._compare_columns(result, rule.table, found, np.arange(len(found)))
        return result

    def compare_metrics(self) -> Comparison:
        table = "kernel_metrics"
        kernel = lookup(_ids(self._theirs, table), _ids(self._theirs, "kernels"))
        our_kernel = gather(_ids(self._ours, "kernels"), gather(self.found, kernel))
        found = lookup(our_kernel, _ids(self._ours, table))
        result = Comparison("", None, table, self._ours.rows(table), len(found), int((found >= 0).sum()))
        is_absent = (found < 0) & (our_kernel >= 0)
        result.count(is_absent, "the raw data lacks what the export has", lambda row: self._their_row(kernel[row]))
        self._compare_columns(result, table, found, kernel)
        return result

    def _compare_columns(self, result: Comparison, table: str, found: Ints, described: Ints) -> None:
        for column in schema.table(table).columns:
            name = column.name
            if name in self._uncompared or name.endswith("_id") or not self._theirs.has(table, name):
                continue
            if (table, name) == ("tasks", "name"):
                continue  # `kernels` and `comm_tasks` have the names that an export states
            theirs = combine_chunks(self._theirs.read(table, [name])[name])
            ours = combine_chunks(self._ours.read(table, [name])[name].take(nullable(found)))
            differs = (found >= 0) & mask(theirs.is_valid()) & ~self._agree(table, column, ours, theirs)
            if name in CARRIED_OVER:
                differs &= mask(ours.is_valid())

            def example(row: int, ours: pa.Array = ours, theirs: pa.Array = theirs) -> str:
                values = f"raw {ours[row].as_py()!r}, export {theirs[row].as_py()!r}"
                return f"{self._their_row(described[row])} ({values})"

            result.count(differs, f"{name} differs", example)

    def _agree(self, table: str, column: schema.Column, ours: pa.Array, theirs: pa.Array) -> Mask:
        if column.type in UNRECORDED and column.name != "dur_ns":
            ours = ours.fill_null(UNRECORDED[column.type])
        if (table, column.name) == ("kernels", "name"):  # MindSpore puts the scope before it
            ours, theirs = (pc.replace_substring_regex(side, "^.*::.*/", "") for side in (ours, theirs))
        if column.type == "instant":
            tolerance, ours = float(self._rule.tolerance_ns), pc.add(ours, self._shift)
        elif column.unit == "ns":
            tolerance = METRIC_TIME_NS if table == "kernel_metrics" else self._rule.tolerance_ns
        elif column.unit == "bytes" and table in ("memory_samples", "allocations", "kernel_metrics", "fusions"):
            tolerance = MEMORY_PRINTED
        elif column.type == "float":
            tolerance = PRINTED.get(column.unit or "", 0)
        else:
            return mask(pc.equal(ours, theirs))
        return mask(pc.less_equal(pc.abs(pc.subtract(ours, theirs)).cast(pa.float64(), safe=False), tolerance))

    def _their_row(self, row: int) -> str:
        return _described(self._their_rows, row)

    def _our_row(self, row: int) -> str:
        return _described(self._our_rows, row)


def _match(our_key: Ints, our_time: Ints, their_key: Ints, their_time: Ints) -> tuple[Ints, int]:
    """For each of their rows, the position of ours or NO_ROW; and by how much their times are later, on the whole.

    The keys that both sides have equally often are matched in order, which needs no common clock. Those pairs give the
    shift, and with the shift taken off, the other rows are matched by time.
    """
    ours = pa.table({"key": our_key, "start_ns": our_time})
    found = match_rows(pa.table({"key": their_key, "start_ns": their_time}), ours, InOrder(("key",), same_count=True))
    is_timed = (gather(our_time, found) >= 0) & (their_time >= 0)
    shifts = np.sort(their_time[is_timed] - our_time[found[is_timed]])
    shift = int(shifts[len(shifts) // 2]) if len(shifts) else 0
    rest = found == NO_ROW
    shifted = pa.table({"key": their_key[rest], "start_ns": their_time[rest] - shift})
    found[rest] = match_rows(shifted, ours, Nearest(("key",)))
    return found, shift


def _compare_flows(ours: CardTables, theirs: CardTables, their_ids: Ints, our_ids: Ints) -> Comparison:
    """Every link of the export between two matched rows must be in the raw data."""
    our_flows, their_flows = (card.read("flows", ["kind", "from_id", "to_id"]) for card in (ours, theirs))
    ends = [gather(our_ids, lookup(ints(their_flows[end]), their_ids)) for end in ("from_id", "to_id")]
    our_kind, their_kind = shared_keys(our_flows, their_flows, ["kind"])
    is_compared = (ends[0] >= 0) & (ends[1] >= 0) & np.isin(their_kind, our_kind)
    sources, targets = np.append(ints(our_flows["from_id"]), ends[0]), np.append(ints(our_flows["to_id"]), ends[1])
    is_fwdbwd = np.concatenate([mask(pc.equal(flows["kind"], "fwdbwd")) for flows in (our_flows, their_flows)])
    for ids in (sources, targets):
        ids[is_fwdbwd] = _first_of_sequence(ours, ids[is_fwdbwd])
    key = combined_key(sources, targets)
    result = Comparison("", None, "flows", len(our_flows), len(their_flows), int(is_compared.sum()))
    is_absent = is_compared & ~np.isin(key[len(our_flows) :], key[: len(our_flows)])
    # A trace may link a launch to each task of its collective, where the other forms link it to the collective.
    tasks = ours.read("comm_tasks", ["id", "collective_id"])
    collective = gather(ints(tasks["collective_id"]), lookup(ends[1], ints(tasks["id"])))
    key = combined_key(sources, np.append(targets[: len(our_flows)], collective))
    is_absent &= ~(np.isin(key[len(our_flows) :], key[: len(our_flows)]) & (collective >= 0))
    result.count(is_absent, "the raw data lacks the export's link", lambda row: f"a {their_flows['kind'][row]} link")
    return result


def _first_of_sequence(card: CardTables, op_ids: Ints) -> Ints:
    """One id for the nested operators that share a sequence number in the same pass.

    torch_npu's trace links the innermost of them to the other pass, and its database links the outermost.
    """
    ops = card.read("framework_ops", ["id", "sequence_number", "forward_tid"])
    ids, sequence = ints(ops["id"]), combined_key(ints(ops["sequence_number"]), ints(ops["forward_tid"]))
    return gather(ids[lookup(sequence, sequence)], lookup(op_ids, ids))


def _described(rows: pa.Table, row: int) -> str:
    values = rows.slice(row, 1).to_pylist()[0]
    return ", ".join(f"{name} {value}" for name, value in values.items() if value is not None)


def _ids(card: CardTables, table: str) -> Ints:
    return ints(card.read(table, ["id"])["id"])
