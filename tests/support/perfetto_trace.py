"""What Perfetto's trace processor sees in a trace, and what the tables say that it should see."""

import gzip
import re
from collections import Counter
from dataclasses import dataclass

from profetl import writers
from profetl.dataset.selection import Selection
from tests.support.converting import rows
from tests.support.perfetto_query import TraceProcessor

TIMED = ("steps", "framework_ops", "markers", "api_calls", "tasks", "collectives", "overlap", "instructions", "events")
ON_PATH = """track_id IN (
    SELECT id FROM track WHERE name GLOB '*Critical Path'
    UNION SELECT t.id FROM thread_track AS t JOIN thread USING (utid) WHERE thread.name = 'Critical Path')"""


def export(store, to, folder, capture=None, ranks=None, steps=None, time=None, **options):
    """Run one writer into `folder`. Returns its findings."""
    scratch = folder.with_name(folder.name + "-scratch")
    for path in (folder, scratch):
        path.mkdir(parents=True, exist_ok=True)
    chosen = writers.Options(Selection.parse(capture, ranks, steps, time), **options)
    return [finding for piece in writers.plan(to, store, chosen) for finding in piece(store, folder, scratch)]


@dataclass
class Contents:
    slices: Counter  # (name, start, duration)
    flows: Counter  # pairs of those, the earlier first
    samples: Counter  # (time, value)


def origin(path):
    """What a Chrome trace counts from; 0 for a Perfetto trace."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        found = re.match(rb'\{[^[]*"origin_ns":"(-?\d+)"', file.read(200))
    return int(found[1]) if found else 0


def loaded(path, processor=None):
    """What the trace shows of the tables, which is all but the critical path. It must load with no error."""
    processor = processor or TraceProcessor(path)
    assert processor.query("SELECT name, value FROM stats WHERE value > 0 AND severity != 'info'") == []
    zero = origin(path)
    found = processor.query(f"SELECT id, name, ts, dur FROM slice WHERE NOT ({ON_PATH} OR name GLOB 'Path of *')")
    slices = {id: (name, ts + zero, dur) for id, name, ts, dur in found}
    return Contents(
        Counter(slices.values()),
        Counter(_pair(slices[a], slices[b]) for a, b in processor.query("SELECT slice_out, slice_in FROM flow")),
        Counter((ts + zero, _digits(value)) for ts, value in processor.query("SELECT ts, value FROM counter")),
    )


def expected(store, capture=None):
    """Worked out row by row, with none of the writers' code."""
    cards = {card["card"] for card in store.cards if capture in (None, card["capture"])}
    slices, by_id = Counter(), {}
    for table in (*TIMED, "comm_tasks"):
        for row in rows(store, table):
            if row["card"] in cards and row["start_ns"] is not None and not row.get("is_wrapper"):
                name = row.get("name") or row.get("task_type") or "(unnamed)"
                if table == "steps":
                    name = "Whole window" if row["step"] is None else f"Step {row['step']}"
                slices[drawn := (name, row["start_ns"], row["dur_ns"] or 0)] += 1
                by_id.setdefault((row["card"], row["id"]), drawn)
    flows = Counter(
        _pair(by_id[card, source], by_id[to_card or card, target])
        for card, source, to_card, target in rows(store, "flows", "card", "from_id", "to_card", "to_id")
        if (card, source) in by_id and (to_card or card, target) in by_id
    )
    amounts = ("allocated_bytes", "reserved_bytes", "active_bytes")
    samples = Counter(
        (ts, _digits(value))
        for table, columns in (("counters", ("value",)), ("memory_samples", amounts))
        for card, ts, *values in rows(store, table, "card", "ts_ns", *columns)
        for value in values
        if card in cards and ts is not None and value is not None
    )
    return Contents(slices, flows, samples)


def _digits(value):
    """Perfetto's JSON parser can miss a double's last bit."""
    return f"{value:.13g}"


def _pair(source, target):
    return tuple(sorted((source, target), key=lambda drawn: (drawn[1], drawn)))
