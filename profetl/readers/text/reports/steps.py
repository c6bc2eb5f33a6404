"""`step_trace_time`, with the frameworks' figures for each step, and `step_trace`, with a graph's iterations."""

from itertools import chain, count, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend import traces
from profetl.ascend.reports import STEP_TRACE_TIME
from profetl.columns.arrays import ints, mask, nullable
from profetl.columns.hashing import row_hash
from profetl.columns.joins import gather, lookup, occurrence
from profetl.dataset.process_tables import CardTables
from profetl.formats.csv.columns import CsvRows
from profetl.readers.text.export import TextExport, columns_of, csv_columns, known


def read_steps(export: TextExport) -> None:
    if not export.cards.wants("steps"):
        return
    report = export.read_csv(["step_trace"], ["Iteration ID", "Iteration End"], _iterations)
    if report.buffer.rows:
        rows = pa.Table.from_batches(export.clock.on_wall("steps", batch) for batch in report.drain())
        for card, chosen in export.by_card(ints(rows["device"])):
            _add_iterations(export, card, rows.take(chosen))
        export.report_rounded(report)
    for card in export.cards.devices:
        if card.has("steps", "forward_start_ns"):
            _fill_data_waits(card)
    for batch in export.read_csv(["step_trace_time"], ["Step", "Computing", "Free"], _figures).drain():
        export.append("steps", batch)


def _figures(rows: CsvRows) -> dict[str, pa.Array]:
    return csv_columns(rows, "steps", STEP_TRACE_TIME) | {"extra": rows.rest()}


def _iterations(rows: CsvRows) -> dict[str, pa.Array]:
    duration = rows.ns("Iteration Time")

    def instants(header: str) -> pa.Array:
        times = rows.instants(header)
        return pc.if_else(pc.greater(times, 0), times, None)

    # The headers are `Reduce Start`, `Reduce Start 2`, and so on.
    suffixes = chain([""], (f" {n}" for n in count(2)))
    present = takewhile(lambda suffix: rows.has(f"Reduce Start{suffix}"), suffixes)
    reduces = [(instants(f"Reduce Start{suffix}"), rows.ns(f"Reduce Duration{suffix}")) for suffix in present]
    return {
        "reduce_starts": _listed([start for start, _ in reduces], len(rows)),
        "reduce_durations": _listed([duration for _, duration in reduces], len(rows)),
        "step": known(rows.integers("Iteration ID")),
        "model": known(rows.integers("Model ID")),
        "start_ns": pc.subtract(instants("Iteration End"), duration),
        "dur_ns": duration,
        "forward_start_ns": instants("FP Start"),
        "backward_end_ns": instants("BP End"),
        "data_wait_ns": rows.ns("Data Aug Bound"),
    }


def _listed(columns: list[pa.Array], rows: int) -> pa.Array:
    """A list for each row, of its value in each column."""
    values = pa.concat_arrays([pa.array([], pa.int64()), *columns])
    by_row = values.take(np.arange(len(values)).reshape(len(columns), rows).T.ravel())
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * len(columns), by_row)


def _add_iterations(export: TextExport, card: CardTables, rows: pa.Table) -> None:
    """The trace has the same iterations, and in 2023 each iteration's file lists all of them."""
    traced = card.read("steps", ["step", "model"])
    key = ["step", "model"] if rows["model"].null_count < len(rows) else ["step"]
    ours, theirs = (row_hash(*(ints(side[name]) for name in key)) for side in (rows, traced))
    if len(traced):
        card.fill("steps", data_wait_ns=rows["data_wait_ns"].take(nullable(lookup(theirs, ours))))
    is_new = ~np.isin(ours, theirs) & (occurrence(row_hash(ours, ints(rows["start_ns"]))) == 0)
    rows = rows.filter(is_new).combine_chunks()
    card.append("steps", columns_of("steps", rows))
    start, duration = (pc.list_flatten(rows[name]) for name in ("reduce_starts", "reduce_durations"))
    reduces = pa.table({"start_ns": export.clock.wall(start), "dur_ns": duration}).filter(start.is_valid())
    constants = {"layer": traces.STEP_TRACE, "lane": "Reduce", "name": "Reduce", "category": "Reduce"}
    card.append("events", columns_of("events", reduces) | constants)


def _fill_data_waits(card: CardTables) -> None:
    """The trace gives this figure only as a flow, from one iteration's end to the next one's forward pass."""
    rows = card.read("steps", ["step", "model", "start_ns", "dur_ns", "forward_start_ns"])
    step, model = ints(rows["step"]), ints(rows["model"])
    previous = lookup(row_hash(step - 1, model), row_hash(step, model))
    end = gather(ints(pc.add(rows["start_ns"], rows["dur_ns"])), previous)
    is_known = (end >= 0) & mask(rows["forward_start_ns"].is_valid())
    card.fill("steps", data_wait_ns=pa.array(ints(rows["forward_start_ns"]) - end, mask=~is_known))
