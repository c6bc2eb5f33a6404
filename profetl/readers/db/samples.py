"""The sampled tables, as `counters`."""

import numpy as np

from profetl.ascend.db_series import SAMPLED, STRING_COLUMNS, Sampled
from profetl.columns.arrays import Ints, dictionary_array, nullable
from profetl.dataset.process_tables import ProcessTables
from profetl.formats.printing import objects
from profetl.readers.db.conversions import masked, where
from profetl.readers.db.database import Database, DbRows


def read_samples(db: Database, cards: ProcessTables) -> None:
    for sampled in SAMPLED:
        keys = " ".join(filter(None, ("deviceId", "timestampNs", sampled.instance, sampled.variant)))
        for rows in db.batches(sampled.table, keys, " ".join(sampled.series)):
            series = {name: rows[column] for column, name in sampled.series.items()}
            if sampled.table == "NPU_MEM":  # a trace has their sum too
                series["memory"] = series["ddr"] + series["hbm"]
            _add(db, cards, sampled, rows, series)


def read_core_summary(db: Database, cards: ProcessTables) -> None:
    """Each core's metrics over the whole run, whose samples the file does not keep."""
    for rows in db.batches("SAMPLE_PMU_SUMMARY", "deviceId metric coreId coreType", "value"):
        columns = {
            "kind": "ai_core_utilization",
            "name": db.text(rows["metric"]),
            "category": db.text(rows["coreType"]),
            "extra": objects(core=rows["coreId"], value=masked(rows["value"], ~np.isfinite(rows["value"]))),
        }
        cards.append_by_device("reported_statistics", rows["deviceId"], columns)


def _add(db: Database, cards: ProcessTables, sampled: Sampled, rows: DbRows, series: DbRows) -> None:
    """A row of `counters` for each sample and series. A series' name may depend on the row's variant."""
    variant, variants = _distinct(db, rows, sampled.variant)
    instance, instances = _distinct(db, rows, sampled.instance)
    shared = {"ts_ns": nullable(rows["timestampNs"]), "layer": sampled.layer}
    shared["instance"] = dictionary_array(instance, [_instance(sampled, text) for text in instances])
    for pattern, values in series.items():
        names = [pattern.format(sampled.variants.get(text, text)) for text in variants]
        # Damage can take the string that says which series a row is of.
        is_named = np.array(["-1" not in name for name in names])[variant]
        columns = shared | {
            "name": dictionary_array(variant, names),
            "unit": dictionary_array(variant, [*map(sampled.unit, names)]),
        }
        columns["value"] = values * np.array([*map(sampled.scale, names)])[variant]
        has_value = np.isfinite(values) & is_named
        cards.append_by_device("counters", rows["deviceId"][has_value], where(columns, has_value))


def _distinct(db: Database, rows: DbRows, column: str | None) -> tuple[Ints, list[str]]:
    """Each row's place among the column's distinct values, and those as text: `-1` for none."""
    values, place = np.unique(rows[column] if column else np.full(len(rows["deviceId"]), -1), return_inverse=True)
    texts = db.text(values).to_pylist() if column in STRING_COLUMNS else map(str, values.tolist())
    return place, [text or "-1" for text in texts]


def _instance(sampled: Sampled, text: str) -> str | None:
    if text == "-1":
        return None
    return sampled.instance_names.get(text, text.removeprefix(sampled.instance_prefix).zfill(sampled.instance_digits))
