"""Counter series as dicts, from a dataset and from the vendor's trace."""

from collections import defaultdict

import pytest

from profetl.ascend.counters import in_trace
from tests.support.converting import rows
from tests.support.vendor_files import ns

CHIPS = (0, 1, 4, 5, 7, 15)


def series_of(store):
    """Values by time, by (layer, name, instance)."""
    found = defaultdict(dict)
    for *key, time, value in rows(store, "counters", "layer", "name", "instance", "ts_ns", "value"):
        assert time not in found[tuple(key)], key
        found[tuple(key)][time] = value
    return dict(found)


def layered(export):
    """The trace's events, each with the name of its layer."""
    events = export.json("msprof.json")
    layers = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    return [(layers.get(event["pid"]), event) for event in events]


def traced_series(export):
    found = defaultdict(dict)
    for layer, event in layered(export):
        for key, value in event["args"].items() if event["ph"] == "C" else ():
            if known := in_trace(layer, event["name"], key):
                series, instance = known
                instance = str(event["args"][series.instance_key]) if series.instance_key in event["args"] else instance
                found[layer, series.name, instance][ns(event["ts"])] = float(value) * series.scale
    return dict(found)


def assert_same(ours, theirs, what=None, *, precision=1e-6):
    """The vendor passes times through floats, and writes 0 where profetl has no sample."""
    ours = {round(time, -3): value for time, value in ours.items()}
    theirs = {round(time, -3): value for time, value in theirs.items() if value or round(time, -3) in ours}
    assert theirs, what
    assert {time: ours.get(time) for time in theirs} == pytest.approx(theirs, rel=1e-4, abs=precision), what
