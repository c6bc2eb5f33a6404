"""Totals by name: `op_statistic`, `api_statistic` and `communication_statistic`.

The views `op_type_statistics` and `api_statistics` define these figures, and a test holds the files to them. They are
summed again here because a DuckDB session for each card takes six times the CPU.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import ints
from profetl.columns.decimals import floats
from profetl.formats.concat import Part
from profetl.writers.insight.text import cells
from profetl.writers.insight.text.cells import Cells, write_csv
from profetl.writers.insight.text.export import Export

Key = tuple[str | None, ...]

_HALF_BITS = 20  # a duration is squared in halves, so that the sums are exact in 64 bits


@dataclass
class _Totals:
    count: int
    total: int
    least: int | None
    most: int | None
    mean: int | None = None
    variance_us2: float | None = None


def write_statistics(export: Export) -> None:
    device = str(export.device)
    kernels = _totals(export, "kernels", ("op_type", "core_type"), export.id) or _reported(export, "op_statistic")
    _write_shares(
        export, "op_statistic", ("OP Type", "Core Type"), {key: t for key, t in kernels.items() if key[0]}, device
    )
    if not export.has_framework:
        collectives = _totals(export, "collectives", ("op_type",), export.id)
        _write_shares(export, "communication_statistic", ("OP Type",), collectives, device)
    calls = _totals(export, "api_calls", ("name", "level"), export.host) or _reported(export, "api_statistic")
    ordered = dict(sorted(calls.items(), key=lambda item: (item[0][1] or "", item[0][0] or "")))
    write_csv(export.path("api_statistic"), [ordered] if ordered else [], _api_cells)


def _write_shares(export: Export, name: str, headers: Sequence[str], totals: dict[Key, _Totals], device: str) -> None:
    def row_cells(totals: dict[Key, _Totals]) -> Cells:
        everything = sum(found.total for found in totals.values()) or 1
        return {
            "Device_id": device,
            **{header: _key(totals, at) for at, header in enumerate(headers)},
            "Count": cells.integer(_figure(totals, "count")),
            **_times(totals, {"Total Time": "total", "Min Time": "least", "Avg Time": "mean", "Max Time": "most"}),
            "Ratio(%)": cells.decimal(_figure(totals, "total"), everything / 100),
        }

    ordered = dict(sorted(totals.items(), key=lambda item: (-item[1].total, str(item[0]))))
    write_csv(export.path(name), [ordered] if ordered else [], row_cells)


def _api_cells(totals: dict[Key, _Totals]) -> Cells:
    return {
        "Device_id": "host",
        "Level": _key(totals, 1),
        "API Name": _key(totals, 0),
        **_times(totals, {"Time": "total"}),
        "Count": cells.integer(_figure(totals, "count")),
        **_times(totals, {"Avg": "mean", "Min": "least", "Max": "most"}),
        "Variance": cells.decimal(pa.array([found.variance_us2 for found in totals.values()], pa.float64())),
    }


def _key(totals: dict[Key, _Totals], at: int) -> Part:
    return cells.text(pa.array([key[at] for key in totals], pa.string()))


def _figure(totals: dict[Key, _Totals], name: str) -> pa.Array:
    return pa.array([getattr(found, name) for found in totals.values()], pa.int64())


def _times(totals: dict[Key, _Totals], names: dict[str, str]) -> dict[str, Part]:
    return {f"{header}(us)": cells.duration(_figure(totals, name)) for header, name in names.items()}


def _totals(export: Export, table: str, keys: Sequence[str], card: int) -> dict[Key, _Totals]:
    found: dict[Key, _Totals] = {}
    squares: Counter[Key] = Counter()
    for batch in export.store.batches(table, [*keys, "start_ns", "dur_ns"], card, coded=True):
        rows = batch.filter(pc.and_(pa.array(export.in_windows(table, batch)), batch["dur_ns"].is_valid()))
        high, low = divmod(ints(rows["dur_ns"]), 1 << _HALF_BITS)
        products = {"high": high * high, "mixed": high * low, "low": low * low}
        columns = pa.table({name: rows[name] for name in (*keys, "dur_ns")} | products)
        wanted = [*(("dur_ns", how) for how in ("count", "sum", "min", "max")), *((name, "sum") for name in products)]
        for row in columns.group_by(keys, use_threads=False).aggregate(wanted).to_pylist():
            least, most, key = row["dur_ns_min"], row["dur_ns_max"], tuple(row[name] for name in keys)
            squares[key] += (((row["high_sum"] << _HALF_BITS) + 2 * row["mixed_sum"]) << _HALF_BITS) + row["low_sum"]
            known = found.get(key, _Totals(0, 0, least, most))
            count, total = known.count + row["dur_ns_count"], known.total + row["dur_ns_sum"]
            found[key] = _Totals(count, total, min(least, known.least or 0), max(most, known.most or 0))
    for key, totals in found.items():
        totals.mean = (2 * totals.total + totals.count) // (2 * totals.count)  # rounded half up
        totals.variance_us2 = (squares[key] * totals.count - totals.total**2) / (totals.count**2 * 10**6)
    return found


def _reported(export: Export, kind: str) -> dict[Key, _Totals]:
    """The vendor's own rows, where the input had no others. They cover all of the card's time."""
    found: dict[Key, _Totals] = {}
    if not export.has_all_time:
        return found
    for batch in export.store.batches("reported_statistics", card=export.id):
        for row in batch.filter(pc.equal(batch["kind"], kind)).to_pylist():
            variance = floats(pa.array([str(json.loads(row["extra"] or "{}").get("Variance"))]))[0].as_py()
            times = row["total_ns"] or 0, row["min_ns"], row["max_ns"], row["avg_ns"]
            found[row["name"], row["category"]] = _Totals(row["count"] or 0, *times, variance)
    return found
