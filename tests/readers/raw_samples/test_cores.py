"""Sample-based PMU and the AI CPU's records, against the vendor's parser."""

import json

import pytest

from fixtures.generator.raw.sampled import soc_counted
from tests.readers.raw_samples.series import CHIPS, assert_same, series_of, traced_series
from tests.support import vendor
from tests.support.converting import convert, findings, rows
from tests.support.vendor_files import ns

LAYER = "AI Core Utilization"
AI_CPU_FILES = [*((chip, False) for chip in CHIPS), *((chip, True) for chip in CHIPS[:-1])]


@pytest.mark.parametrize("chip", CHIPS[1:])
def test_cycles_and_utilization(core_case, chip):
    _, store, export = core_case(chip)
    ours, strings, theirs = series_of(store), export.strings(), {}
    for row in export.table("SAMPLE_PMU_TIMELINE"):
        prefix = {"AIC": "", "AIV": "vector_"}[strings[row["coreType"]]]
        theirs.setdefault((prefix, str(row["coreId"])), []).append(row)
    assert {(LAYER, f"{prefix}cycles", core) for prefix, core in theirs} == {key for key in ours if "cycles" in key[1]}
    for (prefix, core), samples in theirs.items():
        assert_same(ours[LAYER, f"{prefix}cycles", core], {row["timestampNs"]: row["totalCycle"] for row in samples})
        usage = {row["timestampNs"]: row["usage"] / 100 for row in samples[1:]}  # the vendor's first is over 1 ns
        assert_same(ours[LAYER, f"{prefix}utilization", core], usage)
    assert findings(store, "error") == {}


@pytest.mark.parametrize("chip", CHIPS)
def test_metrics_weighted_by_cycles_are_the_vendors_summary(core_case, chip):
    _, store, export = core_case(chip)
    ours, compared = series_of(store), set()
    files = [("aic", "cycles", "ai_core_utilization.csv"), ("aiv", "vector_cycles", "ai_vector_core_utilization.csv")]
    for prefix, weight, file in files[: 1 + (chip >= 4)]:
        for row in export.csv(file)[:-1]:  # the last is their average
            core = row["Core ID"].removeprefix("Core")
            cycles = ours[LAYER, weight, core]
            ratios = [name for name in row if name.endswith("_ratio") and row[name] != "N/A"]
            for name in (name for name in ratios if (LAYER, f"{prefix}_{name}", core) in ours):
                mean = sum(ours[LAYER, f"{prefix}_{name}", core][t] * cycles[t] for t in cycles) / sum(cycles.values())
                assert mean == pytest.approx(float(row[name]), abs=6e-4), (name, core)
                compared.add(name)
    assert compared >= {"mac_ratio", "scalar_ratio", "mte2_ratio", "mte3_ratio"}


@pytest.mark.parametrize("chip", [5, 15])
def test_counters_outside_the_cores(tmp_path, chip):
    prof = soc_counted(chip)
    root = prof.write(tmp_path)
    export = vendor.export(
        f"soc-pmu-chip{chip}", root, "soc_pmu.csv", "page_fault.csv", *["l2_cache.csv", "l2cache.db"] * (chip == 15)
    )
    ours = series_of(convert(root, tmp_path / "out"))
    starts = {"Add_1": prof.start_ns + 20_000, "Mul_2": prof.start_ns + 40_000}
    columns = {"tlb_hit_rate": ("soc_pmu", "TLB Hit Rate"), "tlb_miss_rate": ("soc_pmu", "TLB Miss Rate")}
    columns |= {"page_faults": ("page_fault", "Page Fault Num")}
    if chip == 15:
        columns |= {"l2_victim_rate": ("l2_cache", "Victim Rate")}
        hits = [row["hit_rate"] for row in export.table("L2CacheSummary", "l2cache.db")]  # its CSV hides them
        assert list(ours["SoC PMU", "l2_hit_rate", "2"].values()) == pytest.approx(hits)
    for name, (file, column) in columns.items():
        theirs = {starts[row["Op Name"]]: float(row[column]) for row in export.csv(f"{file}.csv")}
        assert_same(ours["SoC PMU", name, "2"], theirs, name, precision=6e-4)


def test_utilization_on_the_310(core_case):
    _, store, export = core_case(0)
    ours, theirs = series_of(store), traced_series(export)
    for core in "01":
        assert_same(ours[LAYER, "utilization", core], dict(list(theirs[LAYER, "utilization", core].items())[1:]))


@pytest.mark.parametrize(("chip", "is_old"), AI_CPU_FILES)
def test_ai_cpu_operators(core_case, chip, is_old):
    _, store, export = core_case(chip, is_old)
    ours = [row | json.loads(row["extra"]) for row in rows(store, "events") if row["lane"] != "Data Queue"]
    theirs = export.csv("aicpu.csv")
    assert [row["name"] for row in ours] == ["Unique_1", "Where_2"]
    columns = {"start_ns": "Timestamp(us)", "dur_ns": "Task_time(us)", "compute_ns": "Compute_time(us)"}
    columns |= {"memcpy_ns": "Memcpy_time(us)", "dispatch_ns": "Dispatch_time(us)", "total_ns": "Total_time(us)"}
    for our, their in zip(ours, theirs, strict=True):
        assert {name: our[name] for name in columns} == {name: ns(their[header]) for name, header in columns.items()}
        assert (our["lane"], our["task_number"]) == (f"Stream {their['Stream ID']}", int(their["Task ID"]))


@pytest.mark.parametrize(("chip", "is_old"), AI_CPU_FILES)
def test_data_queues(core_case, chip, is_old):
    _, store, export = core_case(chip, is_old)
    theirs = {ns(row["Timestamp(us)"]): int(row["Cached Buffer Size"]) for row in export.csv("dp.csv")}
    assert series_of(store)["Data Queue", "buffer_size", "iterator_default/dequeue"] == theirs
    (ours,), (wait,) = [row for row in rows(store, "events") if row["lane"] == "Data Queue"], export.csv("aicpu_mi.csv")
    assert (ours["name"], ours["dur_ns"]) == (wait["Node Name"], ns(wait["End Time(us)"]) - ns(wait["Start Time(us)"]))
    assert json.loads(ours["extra"]) == {"queue_size": int(wait["Queue Size"])}
