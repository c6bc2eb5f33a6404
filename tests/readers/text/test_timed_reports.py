"""With no trace, the vendor's reports of timed rows give what the raw data gives."""

import json
from collections import Counter

import pytest

from fixtures.generator.raw.sampled import core_sampled, sampled
from tests.support import vendor
from tests.support.converting import convert, findings, rows
from tests.support.vendor_files import Export


def both(root, export, folder, to=("parquet",)):
    reports = Export({name: lines for name, lines in export.files.items() if name.endswith(".csv")})
    return convert(root, folder / "raw"), convert(reports.restore(folder / "reports"), folder / "text", to)


def counted(store, table, *columns, **equal):
    chosen = (row for row in rows(store, table) if equal.items() <= row.items())
    return Counter(tuple(row[name] for name in columns) for row in chosen)


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timed")
    root = sampled(5, "1.0").write(folder)
    keep = ("msprof_tx.csv", "npu_mem.csv", "static_op_mem.csv")
    export = vendor.export("timed-reports-chip5", root, *keep, commands=["export summary"])
    return both(root, export, folder, ("parquet", "perfetto", "insight", "insight-db"))


def test_marks(marked):
    raw, text = marked
    columns = ("name", "domain", "kind", "pid", "tid", "start_ns", "dur_ns", "extra")
    assert counted(text, "markers", *columns) == counted(raw, "markers", *columns, stream=None)

    def links(store):
        span = {row["id"]: (row["name"], row["start_ns"], row["dur_ns"]) for row in rows(store, "markers")}
        span |= {row["id"]: (row["name"], row["start_ns"], row["dur_ns"]) for row in rows(store, "events")}
        return {(span[a], span[b]) for a, b in counted(store, "flows", "from_id", "to_id", kind="MsTx")}

    assert links(text) == links(raw)
    assert len(links(text)) == 2


def test_memory(marked):
    """The vendor prints whole KB, and these times through a float."""
    raw, text = marked
    for table, columns, equal in (
        ("counters", ("name", "instance", "unit", "ts_ns", "value"), {"layer": "NPU MEM"}),
        ("memory_samples", ("ts_ns", "reserved_bytes"), {"kind": "allocator", "component": "APP"}),
    ):
        ours, theirs = (sorted(counted(store, table, *columns, **equal)) for store in (raw, text))
        assert ours
        for (*words, time, size), (*their_words, their_time, their_size) in zip(ours, theirs, strict=True):
            assert (words, abs(time - their_time) <= 250, abs(size - their_size) < 1024) == (their_words, True, True)
    planned = [counted(store, "allocations", "name", "bytes", "extra", component="static graph") for store in marked]
    assert planned[0] == planned[1]
    assert {json.loads(extra)["last_node"] for *_, extra in planned[1]} == {3, None}
    assert "text.report_not_read" not in findings(text)


def test_the_ai_cpu(tmp_path):
    root = core_sampled(0, True).write(tmp_path)
    export = vendor.export("core-samples-chip0-old", root, "aicpu.csv", "aicpu_mi.csv", "dp.csv")
    raw, text = both(root, export, tmp_path)
    for table, layer, count in (("events", "AI CPU", 3), ("counters", "Data Queue", 2)):
        columns = [name for name in raw.read(table).column_names if name not in ("card", "id")]
        assert counted(text, table, *columns) == counted(raw, table, *columns, layer=layer)
        assert text.rows(table) == count
    assert not text.rows("reported_statistics")


def test_a_trace_beside_the_reports_adds_nothing_twice(tmp_path):
    def files(case, *names):
        stored = json.loads((vendor.EXPECTED / f"{case}.json").read_text())["files"]
        return {name: content for name, content in stored.items() if name.endswith(names)}

    trace = files("sampled-chip5-format1", "msprof.json", "npu_module_mem.csv")
    alone, beside = (
        convert(Export(trace | more).restore(tmp_path / name), tmp_path / f"{name}-out")
        for name, more in (("alone", {}), ("beside", files("timed-reports-chip5", "msprof_tx.csv", "npu_mem.csv")))
    )
    for table in ("markers", "events", "flows", "counters"):
        assert beside.rows(table) == alone.rows(table)
    assert counted(beside, "memory_samples", "component", kind="allocator") == {("APP",): 4}
