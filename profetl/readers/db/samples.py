"""The sampled tables, as `counters`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, labels, nullable
from profetl.intake.cards import Cards
from profetl.readers.db.database import Database, Rows
from profetl.readers.db.placing import append, known, where
from profetl.vendor.db_series import SAMPLED, Sampled


def read_samples(db: Database, cards: Cards) -> None:
    for sampled in SAMPLED:
        keys = " ".join(filter(None, ("deviceId", "timestampNs", sampled.instance, sampled.variant)))
        for rows in db.batches(sampled.table, keys, " ".join(sampled.series)):
            series = {name: rows[column] * sampled.scales.get(column, 1) for column, name in sampled.series.items()}
            if sampled.table == "NPU_MEM":  # a trace has their sum too
                series["memory"] = series["ddr"] + series["hbm"]
            _add(db, cards, sampled, rows, series)


def _add(db: Database, cards: Cards, sampled: Sampled, rows: Rows, series: Rows) -> None:
    variants, variant = [""], np.zeros(len(rows["deviceId"]), np.int64)
    if sampled.variant:
        strings, variant = np.unique(rows[sampled.variant], return_inverse=True)
        variants = [text or "unknown" for text in db.text(strings).to_pylist()]
    shared = {"ts_ns": nullable(rows["timestampNs"]), "layer": sampled.layer}
    if sampled.instance:
        shared["instance"] = _instances(db, sampled, rows[sampled.instance])
    for pattern, values in series.items():
        names = [pattern.format(text) for text in variants]
        columns = shared | {"name": labels(variant, names), "unit": labels(variant, [*map(sampled.unit, names)])}
        has_value = np.isfinite(values)
        append(cards, "counters", rows["deviceId"][has_value], where(columns | {"value": values}, has_value))


def _instances(db: Database, sampled: Sampled, values: Ints) -> pa.Array:
    def ours(texts: pa.Array) -> pa.Array:
        names = [(text or "").removeprefix(sampled.instance_prefix) for text in texts.to_pylist()]
        return pa.array([sampled.instance_names.get(name, name) for name in names], pa.string())

    return db.text(values, ours) if sampled.instance_is_string else pc.cast(known(values), pa.string())
