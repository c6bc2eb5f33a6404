"""Real captures, against the vendor's own export of each."""

import csv
import json

import pyarrow.parquet as pq
import pytest

from profetl.ascend.metrics import from_csv
from tests.readers.raw.compare import Db, assert_same_rows
from tests.support.converting import findings, profetl, rows

COUNTS = {
    "910b-add-pmu": (2113, 2100, 8501),
    "910b-mix-contexts": (2095, 900, 2729),
    "910b-div-level1": (523, 510, 1056),
    "910b-spmm-l2": (45, 21, 46),
    "910b-qwen": (4392, 3957, 15319),
    "310b-addcmul": (5, 1, 58),
}


def vendor_db(captures, name):
    fresh = captures / "expected" / "msprof-26.0" / name / "msprof.db"
    return Db.at(fresh if fresh.exists() else next((captures / "raw" / name).rglob("msprof_*.db")))


def report(captures, name, pattern):
    with next((captures / "raw" / name).rglob(pattern)).open() as file:
        return list(csv.DictReader(file))


@pytest.mark.extended
@pytest.mark.parametrize("name", COUNTS)
def test_the_rows_are_the_vendors(captures, converted, name):
    store, db = converted(f"raw/{name}", "raw"), vendor_db(captures, name)
    assert tuple(len(rows(store, table, "id")) for table in ("tasks", "kernels", "api_calls")) == COUNTS[name]
    if name == "310b-addcmul":  # its db files the one kernel's metrics under no task
        for row in db.table("TASK_PMU_INFO"):
            row["globalTaskId"] = db.table("COMPUTE_TASK_INFO")[0]["globalTaskId"]
    assert_same_rows(store, db, within_ns=name.startswith("310b"))
    assert not [code for code in findings(store, "warning") | findings(store, "error") if code.startswith("raw.")]


@pytest.mark.extended
@pytest.mark.parametrize("name", COUNTS)
def test_the_frequency_is_the_vendors(captures, converted, name):
    samples = rows(converted(f"raw/{name}", "raw"), "counters", "name", "ts_ns", "value")
    theirs = vendor_db(captures, name).table("AICORE_FREQ")
    for (_, time, mhz), row in zip((s for s in samples if s[0] == "frequency"), theirs, strict=True):
        assert mhz == row["freq"]
        assert (
            abs(time - row["timestampNs"]) <= 20
        )  # the vendor's first sample passes through a float, and can lose a tick


@pytest.mark.extended
@pytest.mark.parametrize("name", ["910b-spmm-l2", "910b-mix-contexts", "310b-addcmul"])
def test_metrics_print_as_in_op_summary(captures, converted, name):
    store = converted(f"raw/{name}", "raw")
    metrics = {row["id"]: row for row in rows(store, "kernel_metrics")}
    compared = set()
    for (kernel,), line in zip(rows(store, "kernels", "id"), report(captures, name, "op_summary*.csv"), strict=True):
        for header, text in line.items():
            if (metric := from_csv(header)) and text != "N/A":
                assert metrics[kernel][metric.column] / metric.scale == pytest.approx(float(text), abs=0.00101), header
                compared.add(metric.column)
    assert compared & {"cube_utilization", "memory_bound"}


def test_l2_rates_are_the_vendors(captures, converted):
    store = converted("raw/910b-spmm-l2", "raw")
    numbers = dict(rows(store, "kernels", "id", "task_number"))
    ours = {numbers[key]: rates for key, *rates in rows(store, "kernel_metrics", "id", "l2_hit_rate", "l2_victim_rate")}
    lines = report(captures, "910b-spmm-l2", "l2_cache*.csv")
    assert len(lines) == sum(rates != [None, None] for rates in ours.values()) == 20
    for line in lines:
        theirs = [None if line[column] == "N/A" else float(line[column]) for column in ("Hit Rate", "Victim Rate")]
        assert ours[int(line["Task Id"])] == pytest.approx(theirs, abs=1e-6)


def test_blocks_that_the_vendor_drops_at_level_0_are_kept(converted):
    store = converted("raw/910b-mix-contexts", "raw")
    extras = [json.loads(extra) for (extra,) in rows(store, "kernel_metrics", "extra")]
    assert len(extras) == 300 and all(extra["aiv_total_cycles"] > 0 for extra in extras)
    assert findings(store, "info")["raw.no_block_count"] == 300


def test_an_aborted_capture_gives_its_host_data(captures, tmp_path):
    done = profetl("convert", captures / "raw" / "310b-aborted", "-o", tmp_path / "out", "--to", "parquet")
    assert done.returncode == 3
    assert "the device data is missing" in done.stderr
    assert pq.read_table(tmp_path / "out" / "parquet" / "api_calls").num_rows == 35
