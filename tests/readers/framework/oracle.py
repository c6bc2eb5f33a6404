"""The frameworks' own `analyse()` on our scenes, and both results in one shape."""

import subprocess
from collections import Counter, defaultdict

from tests.support import vendor
from tests.support.converting import rows
from tests.support.vendor_files import ns


def analysed(case, root, framework, *keep):
    """`PROFETL_<FRAMEWORK>` is a command that analyses the folder it is given, and that answers `--version`."""

    def run(command, copy):
        subprocess.run([*command, str(copy)], check=True, timeout=600)
        return {framework: subprocess.check_output([*command, "--version"], text=True).strip()}

    kept = [f"ASCEND_PROFILER_OUTPUT/{name}" for name in keep]
    return vendor.recorded(case, root, kept, f"PROFETL_{framework.upper()}", run)


def slices(trace, layer):
    pids = {event["pid"] for event in trace if event["name"] == "process_name" and event["args"]["name"] == layer}
    return [event for event in trace if event["ph"] in "Xi" and event["pid"] in pids]


def span(event):
    return ns(event["ts"]), ns(event.get("dur", 0))


def vendor_flows(trace, kind):
    """The times at which each flow starts and ends."""
    ends = defaultdict(dict)
    for event in trace:
        if event.get("cat") == kind:
            ends[event["id"]][event["ph"]] = ns(event["ts"])
    return Counter((pair["s"], pair["f"]) for pair in ends.values() if len(pair) == 2)


def our_flows(store, kind):
    tables = ("framework_ops", "tasks", "collectives", "markers")
    start = {row_id: time for table in tables for row_id, time in rows(store, table, "id", "start_ns")}
    flows = rows(store, "flows", "kind", "from_id", "to_id")
    wrappers = {row_id for row_id, is_wrapper in rows(store, "tasks", "id", "is_wrapper") if is_wrapper}
    return Counter((start[source], start[to]) for found, source, to in flows if found == kind and to not in wrappers)


def optional(text, convert=ns):
    return None if text.strip() in ("", "N/A") else convert(text)


def size(unit):
    return lambda text: round(float(text) * unit)


def vendor_allocations(export):
    totals = [
        f"{edge} Total {total}(MB)"
        for edge in ("Allocation", "Release")
        for total in ("Allocated", "Reserved", "Active")
    ]
    times = (
        "Allocation Time(us)",
        "Release Time(us)",
        "Active Release Time(us)",
        "Duration(us)",
        "Active Duration(us)",
    )
    return Counter(
        (
            row["Name"].removeprefix("cann::") or None,
            size(1 << 10)(row["Size(KB)"]),
            *(optional(row[name]) for name in times),
            *(optional(row[name], size(1 << 20)) for name in totals),
            optional(row["Stream Ptr"], int),
        )
        for row in export.csv("operator_memory.csv")
    )


def our_allocations(store):
    totals = [
        f"{total}_at_{edge}_bytes"
        for edge in ("allocation", "release")
        for total in ("allocated", "reserved", "active")
    ]
    times = ("allocated_ns", "released_ns", "active_released_ns", "held_ns", "active_ns")
    return Counter(rows(store, "allocations", "name", "bytes", *times, *totals, "stream_pointer"))


def vendor_memory(export, megabyte):
    totals = [f"Total {total}(MB)" for total in ("Allocated", "Reserved", "Active")]
    return Counter(
        (row["Component"], ns(row["Timestamp(us)"]), *(optional(row[name], size(megabyte)) for name in totals))
        for row in export.csv("memory_record.csv")
    )


def our_memory(store):
    columns = ("component", "ts_ns", "allocated_bytes", "reserved_bytes", "active_bytes")
    return Counter(rows(store, "memory_samples", *columns))
