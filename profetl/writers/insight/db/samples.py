"""`counters`, as the vendor's sampled tables: a row per moment and instance, and a column per series."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from profetl.ascend import db_tables
from profetl.ascend.db_series import SAMPLED, STRING_COLUMNS, Sampled
from profetl.columns.arrays import Column, ints
from profetl.columns.joins import combined_key, occurrence
from profetl.columns.key_ranges import KeyRanges
from profetl.writers.insight.db.profile import Profile
from profetl.writers.insight.db.source import CardSource

_Samples = dict[str, Column]

_KEYS = ("layer", "name", "instance")
_IMPLIED = ("NPU MEM", "memory")  # the sum of two others
_HOMES = {
    (sampled.layer, name.format(fill)): (sampled, at, variant)
    for sampled in SAMPLED
    for at, name in enumerate(sampled.series.values())
    for variant, fill in (sampled.variants or {"-1": ""}).items()
}


def write_samples(source: CardSource, profile: Profile) -> None:
    tables = {sampled.table: KeyRanges("time", source.scratch) for sampled in SAMPLED}
    for batch in source.batches("counters", [*_KEYS, "value"]):
        for table, series in _series_by_table(source, profile, batch).items():
            tables[table].add({name: np.concatenate([one[name] for one in series]) for name in series[0]})
    for sampled in SAMPLED:
        for samples in tables.pop(sampled.table, ()):
            profile.insert(sampled.table, _pivoted(sampled, samples))


def _series_by_table(source: CardSource, profile: Profile, batch: pa.RecordBatch) -> dict[str, list[_Samples]]:
    tables: dict[str, list[_Samples]] = defaultdict(list)
    key = combined_key(*(ints(batch[name].dictionary_encode().indices) for name in _KEYS))
    order = np.argsort(key, kind="stable")
    times, values = ints(batch["ts_ns"]), np.asarray(batch["value"].fill_null(np.nan))
    for rows in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
        layer, name, instance = (batch[column][rows[0]].as_py() for column in _KEYS)
        if (layer, name) == _IMPLIED or not source.shows(layer):
            continue
        sampled, column, variant = _HOMES.get((layer, name), (None, 0, ""))
        if sampled is None or (number := _instance(profile, sampled, instance)) is None:
            source.left_out[f"samples of the layer {layer}"] += len(rows)
            continue
        variant_number = profile.string(variant) if sampled.variant in STRING_COLUMNS else int(variant)
        shared = {"column": column, "variant": variant_number, "instance": number}
        series = {"time": times[rows], "value": values[rows] / sampled.scale(name)}
        tables[sampled.table].append(series | {part: np.full(len(rows), value) for part, value in shared.items()})
    return tables


def _instance(profile: Profile, sampled: Sampled, instance: str | None) -> int | None:
    """The value of the instance's column, or None if that cannot express it."""
    if instance is None:
        return profile.string(db_tables.NOT_AVAILABLE) if sampled.instance in STRING_COLUMNS else -1
    if sampled.instance in STRING_COLUMNS:
        theirs = {ours: theirs for theirs, ours in sampled.instance_names.items()}
        return profile.string(sampled.instance_prefix + theirs.get(instance, instance))
    return int(instance) if sampled.instance and instance.isdecimal() and len(instance) < 19 else None


def _pivoted(sampled: Sampled, samples: _Samples) -> dict[str, Any]:
    column, variant, instance, times = (samples[name] for name in ("column", "variant", "instance", "time"))
    moment = combined_key(times, instance, variant)
    row = combined_key(moment, occurrence(moment * len(sampled.series) + column))  # two samples may share a moment
    first = np.unique(row, return_index=True)[1]
    matrix = np.full((len(sampled.series), len(first)), np.nan)
    matrix[column, row] = samples["value"]
    keys = {sampled.variant: variant, sampled.instance: instance, "timestampNs": times}
    columns: dict[str, Any] = {name: pa.array(matrix[at], from_pandas=True) for at, name in enumerate(sampled.series)}
    return columns | {name: numbers[first] for name, numbers in keys.items() if name}
