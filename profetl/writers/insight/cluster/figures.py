"""One card's steps and communication, as the tables of the vendor's summaries.

Times stay in nanoseconds and sizes in bytes until they are written, so that sums are exact.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.db_tables import STEP_FIGURES
from profetl.ascend.groups import LARGE_PACKET_BYTES, TIME_PARTS, TOTAL
from profetl.columns.arrays import combine_chunks, ints, mask
from profetl.columns.index import KeyIndex
from profetl.columns.joins import combined_key
from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection, Window
from profetl.dataset.selection_rules import rule

TIMES = [f"{part}_ns" for part in TIME_PARTS]
_LINK_COLUMNS = ["step", "comm_group", "op_kind", "is_p2p", "src_group_rank", "dst_group_rank", "link"]
_TRAFFIC = ["bytes", "transit_ns"]


class Operations:
    """Collectives or their totals. `transfers` and `packets` point at a row of `times` through `row`."""

    def __init__(self, times: pa.Table, transfers: pa.Table, packets: pa.Table) -> None:
        self.times, self.transfers, self.packets = times, transfers, packets

    def slice(self, first: int, count: int) -> "Operations":
        parts = []
        for rows in (self.transfers, self.packets):
            row = ints(rows["row"]) - first
            parts.append(rows.drop_columns("row").append_column("row", [row]).filter((row >= 0) & (row < count)))
        return Operations(self.times.slice(first, count), *parts)

    def totals(self, *keys: str) -> "Operations":
        """The sums over the collectives that agree in these columns."""
        group = group_numbers(self.times, keys)
        times = sums(self.times.append_column("row", [group]), ["row", *keys], TIMES).sort_by("row")
        times = times.append_column("hccl_op_name", pa.repeat(TOTAL, len(times)))
        times = times.append_column("start_ns", pa.nulls(len(times), pa.int64()))
        transfers, packets = (
            rows.drop_columns("row").append_column("row", [group[ints(rows["row"])]])
            for rows in (self.transfers, self.packets)
        )
        packets = sums(packets, ["row", "link", "packet_bytes"], ["count", "transit_ns"])
        transfers = sums(transfers, ["row", "link"], _TRAFFIC)
        limit = pa.array(LARGE_PACKET_BYTES.values()).take(pc.index_in(packets["link"], pa.array(LARGE_PACKET_BYTES)))
        large = np.where(mask(pc.greater(packets["packet_bytes"], limit)), ints(packets["count"]), 0)
        owner = Operations(times, transfers, packets).transfer_of_packets()
        large, every = (np.bincount(owner + 1, w, len(transfers) + 1)[1:] for w in (large, ints(packets["count"])))
        return Operations(times, transfers.append_column("large_packet_ratio", [ratio(large, every)]), packets)

    def transfer_of_packets(self) -> Any:
        both = pa.concat_tables(rows.select(["row", "link"]) for rows in (self.transfers, self.packets))
        key = group_numbers(both, both.column_names)
        return KeyIndex(key[: len(self.transfers)]).first(key[len(self.transfers) :])

    def time_rows(self) -> dict[str, Any]:
        """The columns of `CommAnalyzerTime`, and the ratios that the cluster's table adds."""
        times = self.times
        columns = self._identity(np.arange(len(times))) | {f"{p}_time": millions(times[f"{p}_ns"]) for p in TIME_PARTS}
        for part in ("wait", "synchronization"):
            own = ints(times[f"{part}_ns"], 0)
            columns[f"{part}_time_ratio"] = ratio(own, own + ints(times["transit_ns"], 0))
        micros, nanos = np.divmod(ints(times["start_ns"], 0), 1000)
        return columns | {"start_timestamp": micros + nanos / 1000}

    def bandwidth_rows(self) -> dict[str, Any]:
        """The columns of `CommAnalyzerBandwidth`: a row per packet size, or one for a link with no packets."""
        owner = self.transfer_of_packets()
        packet = np.flatnonzero(owner >= 0)
        bare = np.setdiff1d(np.arange(len(self.transfers)), owner)
        transfer, packet = np.append(owner[packet], bare), np.append(packet, np.full(len(bare), -1))
        order = np.argsort(transfer, kind="stable")
        transfers = self.transfers.take(transfer[order])
        packets = self.packets.take(pa.array(packet[order], mask=packet[order] < 0))
        return self._identity(ints(transfers["row"])) | {
            **traffic(transfers),
            "large_packet_ratio": transfers["large_packet_ratio"].fill_null(0.0),
            "package_size": millions(packets["packet_bytes"]),
            "count": ints(packets["count"], 0),
            "total_duration": millions(packets["transit_ns"]),
        }

    def _identity(self, row: Any) -> dict[str, Any]:
        names = [name for name in ("hccl_op_name", "group_name", "step", "type") if name in self.times.column_names]
        return {name: combine_chunks(self.times[name].take(row)) for name in names}


class Figures:
    """With `numbered`, a window without steps is step 0, since Insight's cluster views need a number."""

    def __init__(self, store: Store, card: CardRow, selection: Selection, *, numbered: bool = False) -> None:
        self._store, self._card, self._selection, self._numbered = store, card, selection, numbered

    @cached_property
    def steps(self) -> list[dict[str, Any]]:
        """The rows of `StepTraceTime`. A step of the host goes before a graph's iteration of the same number."""
        rows = [row for row in self._read("steps").to_pylist() if row["computing_ns"] is not None]
        chosen = {row["step"]: row for row in sorted(rows, key=lambda row: row["model"] is None)}
        unnumbered = "0" if self._numbered and set(chosen) == {None} else None
        return [
            {"step": unnumbered if step is None else str(step)}
            | {theirs: (row[ours] or 0) / 1000 for theirs, ours in STEP_FIGURES.items()}
            for step, row in sorted(chosen.items(), key=lambda item: item[0] or 0)
            if self._selection.has_step(step)
        ]

    @cached_property
    def operations(self) -> Operations:
        """The collectives whose time is divided up, in time order."""
        rows = self._read("collectives", ["id", "name", "comm_group", "step", "is_p2p", "start_ns", "dur_ns", *TIMES])
        is_selected = rule("collectives").in_windows(rows, self._windows)
        rows = rows.filter(is_selected & mask(rows["elapse_ns"].is_valid())).sort_by("start_ns")
        times = pa.table(self._identity(rows, rows["name"]) | {name: rows[name] for name in ("start_ns", *TIMES)})
        index, parts = KeyIndex(ints(rows["id"])), []
        for table in (self._read("comm_transfers"), self._read("comm_packets")):
            row = index.first(ints(table["collective_id"]))
            parts.append(table.append_column("row", [row]).filter(row >= 0).sort_by("row"))
        return Operations(times, *parts)

    @cached_property
    def links(self) -> pa.Table:
        """The matrix: each kind's samples and its total. Ranks count within the group."""
        totals = self._read("comm_links", _LINK_COLUMNS + _TRAFFIC)
        totals = totals.append_column("sample", pa.repeat("total", len(totals)))
        samples = self._read("comm_link_samples", [*_LINK_COLUMNS, *_TRAFFIC, "sample", "collective"])
        rows = pa.concat_tables([samples, totals], promote_options="default")
        rows = rows.filter(rule("comm_links").selects(rows, self._selection, self._windows))
        name = pc.binary_join_element_wise(rows["op_kind"].fill_null("other"), rows["sample"], "-")
        columns = {
            "src_rank": rows["src_group_rank"],
            "dst_rank": rows["dst_group_rank"],
            "op_name": rows["collective"],
        }
        return pa.table(self._identity(rows, name) | columns | {name: rows[name] for name in ("link", *_TRAFFIC)})

    @cached_property
    def _windows(self) -> list[Window]:
        return self._selection.windows(self._store, self._card)

    def _identity(self, rows: pa.Table, name: pa.ChunkedArray) -> dict[str, Any]:
        unnumbered = "0" if self._numbered and not self._read("steps", ["step"])["step"].drop_null() else ""
        return {
            "hccl_op_name": name.fill_null(""),
            "group_name": rows["comm_group"].fill_null(""),
            "step": pc.binary_join_element_wise("step", rows["step"].cast(pa.string()).fill_null(unnumbered), ""),
            "type": pc.if_else(rows["is_p2p"].fill_null(False), "p2p", "collective"),
        }

    def _read(self, table: str, columns: Sequence[str] | None = None) -> pa.Table:
        return self._store.read(table, columns, self._card["card"])


def traffic(rows: pa.Table) -> dict[str, Any]:
    """Rows with `link`, `bytes` and `transit_ns`, in the vendor's columns. A byte per nanosecond is a GB/s."""
    return {
        "transport_type": combine_chunks(rows["link"]).fill_null(""),
        "transit_size": millions(rows["bytes"]),
        "transit_time": millions(rows["transit_ns"]),
        "bandwidth": ratio(ints(rows["bytes"], 0), ints(rows["transit_ns"], 0)),
    }


def millions(column: pa.ChunkedArray) -> Any:
    """Megabytes from bytes, or milliseconds from nanoseconds."""
    return ints(column, 0) / 10**6


def ratio(part: Any, total: Any) -> Any:
    return np.round(np.divide(part, total, out=np.zeros(len(part)), where=total != 0), 4)


def sums(rows: pa.Table, keys: Sequence[str], values: Sequence[str]) -> pa.Table:
    summed = rows.group_by(list(keys), use_threads=False).aggregate([(name, "sum") for name in values])
    return summed.rename_columns({f"{name}_sum": name for name in values})


def group_numbers(rows: pa.Table, keys: Sequence[str]) -> Any:
    """Numbers from 0, equal where these columns are."""
    return combined_key(*(ints(combine_chunks(rows[name]).dictionary_encode().indices) for name in keys))
