"""The vendor's communication summaries, which `analysis.db` and the two `communication*.json` files hold alike.

A reader flattens its files into the three tables below, in the vendor's units and words, and leaves the rest to this.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.groups import TIME_PARTS, TOTAL, name_parts, op_kinds
from profetl.columns.arrays import Ints, combine_chunks, ints, mask, nullable
from profetl.columns.joins import combined_key, gather, lookup, occurrence, shared_keys
from profetl.columns.matching import InOrder, inverse, match_rows
from profetl.columns.texts import number_in
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code

UNPLACED = Code(
    "communication.unplaced",
    "warning",
    "A communication summary has rows for a collective that the input does not otherwise list, or with no rank pair.",
    "Supply the whole export. The other rows are kept.",
)


def _schema(texts: str, numbers: str) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in texts.split()] + [(n, pa.float64()) for n in numbers.split()])


# `step` is `step50` or `step`, and `type` is `collective` or `p2p`.
TIMES = _schema("name group step type", "start_us elapse_ms transit_ms wait_ms synchronization_ms idle_ms")
# A row per packet size, each repeating the link's figures. A link without packets has one row, with no `count`.
BANDWIDTHS = _schema("name group step link", "size_mb transit_ms large_packet_ratio packet_mb count packets_ms")
# `name` is like `allreduce-top1` or `allreduce-total`; `src` and `dst` count within the group.
MATRIX = _schema("name group step type src dst link collective", "size_mb transit_ms")
_TOTALS = pa.array([TOTAL, "Total HCCL Operators"])
_NO_TIMES = pa.Table.from_batches([], TIMES)

# A trace may not give a collective's group. The summary's times are floats, so only their order is used.
_SAME_COLLECTIVE = (InOrder(("name", "comm_group"), same_count=False), InOrder(("name",), same_count=False))


def add_summary(
    cards: ProcessTables,
    card: CardTables,
    *,
    times: pa.Table | None = None,
    bandwidths: pa.Table | None = None,
    matrix: pa.Table | None = None,
    file: str | None = None,
) -> None:
    """Call this after the card's `collectives` are in. Those that only the summary knows are added."""
    unplaced = 0
    times = _NO_TIMES if times is None else _without_totals(times)
    ids = _add_times(card, times) if len(times) else np.empty(0, np.int64)
    if bandwidths is not None and len(bandwidths := _without_totals(bandwidths)):
        unplaced += _add_bandwidths(card, bandwidths, times, ids)
    if matrix is not None and len(matrix := _without_totals(matrix)):
        unplaced += _add_matrix(card, matrix)
    cards.report(UNPLACED("summary rows belong to no collective or rank pair", file=file, count=unplaced))


def step_numbers(steps: pa.Array | pa.ChunkedArray) -> pa.Array:
    """50 for `50` or `step50`, and null for a window without steps."""
    return number_in(steps, r"^(?:step)?(?P<n>\d{1,18})(?:\.0)?\Z")


def scaled(values: pa.Array | pa.ChunkedArray, factor: int) -> pa.Array:
    """Floats times `factor`, as integers. The whole part is scaled apart, since a timestamp would lose digits."""
    floats = np.asarray(values.cast(pa.float64()))  # a null becomes NaN
    known = np.abs(floats) < 2.0**62 / factor
    fraction, integer = np.modf(np.where(known, floats, 0))
    return pa.array(integer.astype(np.int64) * factor + np.rint(fraction * factor).astype(np.int64), mask=~known)


def _add_times(card: CardTables, times: pa.Table) -> Ints:
    """Returns the collective's id for each row."""
    start = scaled(times["start_us"], 1000)
    columns = {
        "comm_group": combine_chunks(times["group"]),
        "step": step_numbers(times["step"]),
        **{f"{part}_ns": scaled(times[f"{part}_ms"], 10**6) for part in TIME_PARTS},
    }
    known = card.read("collectives", ["id", "name", "comm_group", "start_ns"])
    listed = pa.table({"name": times["name"], "comm_group": times["group"], "start_ns": start})
    summary_row = match_rows(known, listed, *_SAME_COLLECTIVE)
    if len(known):
        card.fill("collectives", **{name: column.take(nullable(summary_row)) for name, column in columns.items()})
    ids = gather(ints(known["id"]), inverse(summary_row, len(times)))
    is_new = ids < 0
    columns |= name_parts(times["name"])
    columns["is_p2p"] = pc.coalesce(pc.equal(times["type"], "p2p"), columns["is_p2p"])
    columns |= {"name": times["name"], "start_ns": start, "dur_ns": columns["elapse_ns"]}
    added = columns if is_new.all() else {name: column.filter(is_new) for name, column in columns.items()}
    ids[is_new] = card.append("collectives", added | {"is_start_rounded": True})
    return ids


def _add_bandwidths(card: CardTables, rows: pa.Table, times: pa.Table, ids: Ints) -> int:
    key = ("name", "group", "step")
    collective = gather(ids, lookup(*shared_keys(rows, times, key)))
    size, transit = scaled(rows["size_mb"], 10**6), scaled(rows["transit_ms"], 10**6)
    count = scaled(rows["count"], 1)
    moved = (ints(size, 0) > 0) | (ints(transit, 0) > 0) | (ints(count, 0) > 0)
    kept = moved & (collective >= 0)
    is_first = occurrence(combined_key(collective, ints(combine_chunks(rows["link"]).dictionary_encode().indices))) == 0
    shared = {"collective_id": collective, "link": rows["link"]}
    transfers = {"bytes": size, "transit_ns": transit, "large_packet_ratio": rows["large_packet_ratio"]}
    packets = {"packet_bytes": scaled(rows["packet_mb"], 10**6), "transit_ns": scaled(rows["packets_ms"], 10**6)}
    card.append("comm_transfers", pa.table(shared | transfers).filter(kept & is_first))
    card.append("comm_packets", pa.table(shared | packets | {"count": count}).filter(kept & (ints(count, 0) > 0)))
    return int((moved & ~kept).sum())


def _add_matrix(card: CardTables, rows: pa.Table) -> int:
    parts = pc.extract_regex(rows["name"], r"^(?P<kind>.*)-(?P<sample>total|middle|top\d+|bottom\d+)$")
    kind, sample = parts.flatten()
    is_p2p = pc.equal(rows["type"], "p2p")
    links = pa.table(
        {
            "step": step_numbers(rows["step"]),
            "comm_group": rows["group"],
            # Older releases list each collective under its own name, with no samples and no sum.
            "op_kind": pc.coalesce(kind, op_kinds(rows["name"])) if kind.null_count else kind,
            "is_p2p": pc.coalesce(is_p2p, name_parts(rows["name"])["is_p2p"]) if is_p2p.null_count else is_p2p,
            "src_group_rank": number_in(rows["src"], r"^(?P<n>\d{1,9})\Z"),
            "dst_group_rank": number_in(rows["dst"], r"^(?P<n>\d{1,9})\Z"),
            "link": rows["link"],
            "bytes": scaled(rows["size_mb"], 10**6),
            "transit_ns": scaled(rows["transit_ms"], 10**6),
        }
    )
    placed = mask(pc.and_(links["src_group_rank"].is_valid(), links["dst_group_rank"].is_valid()))
    is_sample = mask(pc.not_equal(sample, "total"))
    keys = links.column_names[:-2]
    sums = links.filter(placed & ~is_sample).group_by(keys, use_threads=False)
    totals = sums.aggregate([("bytes", "sum"), ("transit_ns", "sum")])
    card.append("comm_links", totals.rename_columns({"bytes_sum": "bytes", "transit_ns_sum": "transit_ns"}))
    if is_sample.any():
        samples = links.append_column("sample", sample).append_column("collective", rows["collective"])
        card.append("comm_link_samples", samples.filter(placed & is_sample))
    return int((~placed).sum())


def _without_totals(rows: pa.Table) -> pa.Table:
    """The sums over all collectives follow from the other rows."""
    is_total = mask(pc.is_in(rows["name"], _TOTALS))
    return rows.filter(~is_total) if is_total.any() else rows
