"""Comparing a dataset with the one that comes from converting its Insight folder."""

import csv
from collections import Counter

from tests.support.converting import rows

# What a round trip keeps of each table, besides the times.
KEPT = {
    "framework_ops": ("name", "category", "tid", "sequence_number", "input_shapes", "input_dtypes", "call_stack"),
    "api_calls": ("name", "level", "tid", "family", "item"),
    "tasks": ("name", "stream", "task_number", "context", "model"),
    "kernels": ("name", "op_type", "core_type", "stream", "step", "gap_ns", "input_shapes", "output_dtypes"),
    "collectives": ("name", "comm_group", "step", "element_count", "data_type", "algorithm", "wait_ns", "transit_ns"),
    "comm_tasks": ("name", "comm_group", "plane", "bytes", "transport", "link", "src_group_rank", "dst_group_rank"),
    "overlap": ("name",),
    "markers": ("name", "domain", "kind", "tid", "stream"),
    "events": ("name", "layer", "lane", "category"),
    "steps": ("step", "model", "computing_ns", "free_ns"),
}


def contents(store):
    """Timed rows, links and samples, without identity, ids and wrappers."""
    found, by_id = {}, {}
    for table, columns in KEPT.items():
        found[table] = Counter()
        for row in rows(store, table):
            if not row.get("is_wrapper"):
                found[table][tuple(row[name] for name in ("start_ns", "dur_ns", *columns))] += 1
                by_id.setdefault((row["card"], row["id"]), (table, row.get("name"), row["start_ns"], row["dur_ns"]))
    links = rows(store, "flows", "kind", "card", "from_id", "to_card", "to_id")
    found["flows"] = Counter((kind, by_id[a, b], by_id[c, d]) for kind, a, b, c, d in links if b and (c, d) in by_id)
    samples = rows(store, "counters", "layer", "name", "instance", "ts_ns", "value")
    found["counters"] = Counter((*sample[:-1], f"{sample[-1]:.12g}") for sample in samples)
    found["memory"] = Counter(rows(store, "memory_samples", "component", "ts_ns", "allocated_bytes", "reserved_bytes"))
    found["allocations"] = Counter(rows(store, "allocations", "name", "bytes", "allocated_ns", "released_ns"))
    return found


def changes(before, after):
    """For each table that differs: how many rows were lost and gained, and one of each."""
    pairs = {table: (before[table] - after[table], after[table] - before[table]) for table in before}
    return {
        t: [(side.total(), min(side, key=str, default=None)) for side in pair] for t, pair in pairs.items() if any(pair)
    }


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
