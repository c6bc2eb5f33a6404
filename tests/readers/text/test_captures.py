"""The vendor's exports of synthetic and real captures, against their own files and against the other forms."""

import json
from collections import Counter
from decimal import Decimal

import pytest

from tests.readers.text.reading import LEVEL1, OUTPUT, SLICE_TABLES, Read, events_of, lines_of, ns
from tests.support.captures import MSPROF, PYTORCH, RANK0, RANK1, SYNTHETIC_PROFS, folder_of, sweep
from tests.support.converting import convert, findings, rows


@pytest.fixture(scope="module")
def level1(captures):
    return Read(captures / LEVEL1)


@pytest.fixture(scope="module", params=[RANK0, RANK1, LEVEL1])
def card(request):
    """A card that torch_npu exported at level 1."""
    return request.param


@pytest.fixture(scope="module")
def read(card):
    return Read(folder_of(card))


@pytest.fixture(scope="module")
def events(card):
    return events_of(folder_of(card) / OUTPUT / "trace_view.json")


def spans(read):
    return sum((read.counted(table, "start_ns", "dur_ns") for table in SLICE_TABLES), Counter())


def test_every_slice_is_a_row(read, events):
    slices = [event for event in events if event["ph"] in "Xi"]
    assert spans(read) == Counter((ns(event["ts"]), ns(event.get("dur", 0))) for event in slices)
    assert spans(read).total() > 300
    assert read.counted("framework_ops", "name", "category", "tid", "start_ns") == Counter(
        (event["name"], event["cat"], event["tid"], ns(event["ts"])) for event in slices if "cat" in event
    )
    assert not read.is_damaged


def test_every_counter_value_is_a_row(read, events):
    scales = {"KB": 1024, "Read(MB/s)": 2**20, "Write(MB/s)": 2**20, "Throughput(MB/s)": 2**20}
    expected = Counter(
        (ns(event["ts"]), float(value) * (2**20 if event["name"].startswith("QoS") else scales.get(key, 1)))
        for event in events
        if event["ph"] == "C"
        for key, value in event["args"].items()
        if key != "acc_id"
    )
    assert read.counted("counters", "ts_ns", "value") == expected
    assert expected


def test_the_real_export_has_its_known_counts_and_series(level1):
    assert (spans(level1).total(), len(level1["flows"]), level1.findings) == (4384, 611, [])
    series = level1.counted("counters", "layer", "name", "instance", "unit")
    assert series["HBM", "read_bandwidth", "2", "bytes/s"] == 13
    assert series["Acc PMU", "write_bandwidth", "0", "level"] > 0


def test_every_flow_links_the_slices_at_its_ends(read, events):
    row = {r["id"]: r for table in SLICE_TABLES if table != "comm_tasks" for r in read[table]}
    starts = {(event["cat"], event["id"]): event for event in events if event["ph"] == "s"}
    ends = [event for event in events if event["ph"] == "f"]
    connections = {
        key: event["args"]["connection_id"]
        for event in events
        if "connection_id" in event.get("args", ())
        for start in [ns(event["ts"])]
        for key in [("CANN", event["name"].partition("@")[2], start), ("device", event["pid"], event["tid"], start)]
    }
    assert len(read["flows"]) == len(ends) > 100
    for flow, end in zip(read["flows"], ends, strict=True):
        start, source = starts[end["cat"], end["id"]], row[flow["from_id"]]
        assert (flow["kind"], row[flow["to_id"]]["start_ns"]) == (end["cat"], ns(end["ts"]))
        assert source["tid"] == start["tid"]
        if flow["kind"] != "HostToDevice":
            assert source["start_ns"] == ns(start["ts"])
            continue
        assert source["start_ns"] <= ns(start["ts"]) <= source["start_ns"] + source["dur_ns"]
        call = ("CANN", source["name"], source["start_ns"])
        assert connections[call] == connections["device", end["pid"], end["tid"], ns(end["ts"])]


def test_communication_is_joined_up(level1):
    collective = {row["id"]: row for row in level1["collectives"]}
    first = level1["collectives"][0]
    assert (first["name"], first["comm_group"]) == ("hcom_allReduce__586_0_1", "17522688603477080586")
    assert (first["step"], first["gap_ns"], first["wait_ns"], first["transit_ns"]) == (50, 590331, 5646633, 239185)
    assert first["bytes"] == first["element_count"] * 4
    tasks = {row["id"]: row for row in level1["tasks"]}
    for row in level1["comm_tasks"]:
        owner = collective[row["collective_id"]]
        assert owner["start_ns"] - 10**6 <= row["start_ns"] <= owner["start_ns"] + owner["dur_ns"]
        assert (tasks[row["id"]]["start_ns"], row["comm_group"]) == (row["start_ns"], first["comm_group"])
    assert level1.counted("comm_tasks", "collective_id") == {(number,): 74 for number in collective}
    assert ("HCCS", 28647232, 1816836) in level1.columns("comm_transfers", "link", "bytes", "transit_ns")


def test_memory_steps_and_cache_equal_their_files(read, card):
    folder = folder_of(card) / OUTPUT
    assert read.columns("allocations", "name", "component", "bytes", "allocated_ns", "held_ns") == [
        (
            name or None,
            "GE" if name != line["Name"] else None,
            float(line["Size(KB)"]) * 1024,
            *(ns(time) if time.strip() else None for time in times),
        )
        for line in lines_of(folder / "operator_memory.csv")
        for name in [line["Name"].removeprefix("cann::")]
        for times in [(line["Allocation Time(us)"], line["Duration(us)"])]
    ]
    assert read.columns("memory_samples", "kind", "component", "ts_ns", "reserved_bytes") == [
        (kind, line["Component"], ns(line["Timestamp(us)"]), round(float(line["Total Reserved(MB)"]) * 2**20))
        for kind, file in (("allocator", "memory_record.csv"), ("module", "npu_module_mem.csv"))
        for line in lines_of(folder / file)
    ]
    assert read.columns("steps", "step", "computing_ns", "overlapped_ns") == [
        (int(line["Step"]), ns(line["Computing"]), ns(line["Overlapped"]))
        for line in lines_of(folder / "step_trace_time.csv")
    ]
    kernel = {row["id"]: row for row in read["kernels"]}
    rates = read.columns("kernel_metrics", "id", "l2_victim_rate")
    assert Counter(
        (kernel[id]["name"], kernel[id]["task_number"], rate) for id, rate in rates if rate is not None
    ) == Counter(
        (line["Op Name"], int(line["Task Id"]), float(line["Victim Rate"]))
        for line in lines_of(folder / "l2_cache.csv")
    )
    assert not read["reported_statistics"]


@pytest.mark.parametrize(
    "folder",
    [
        RANK0,
        RANK1,
        *sweep("exports/arithmetic-pmu", "exports/cann91_ascend_pt", "exports/spreadsheet-damaged"),
        *sweep("exports/unprefixed-pmu", "pytorch/text-level0/rank1_ascend_pt", LEVEL1),
    ],
)
def test_kernels_equal_their_file(folder):
    read, lines = Read(folder_of(folder)), lines_of(next(folder_of(folder).rglob("kernel_details.csv")))
    lines = [{key: None if value == "N/A" else value for key, value in line.items()} for line in lines]
    collectives = [line for line in lines if line["Accelerator Core"] in ("HCCL", "COMMUNICATION")]
    for collective, line in zip(
        sorted(read["collectives"], key=lambda row: row["start_ns"] or 0), collectives, strict=True
    ):
        assert collective["name"] == line["Name"]
        assert abs(collective["dur_ns"] - ns(line["Duration(us)"])) <= 1  # the CSV cuts what the trace rounds
    metrics, compared = {row["id"]: row for row in read["kernel_metrics"]}, 0
    for kernel, line in zip(read["kernels"], (line for line in lines if line not in collectives), strict=True):
        assert [kernel[key] for key in ("name", "op_type", "core_type")] == [
            line[key] for key in ("Name", "Type", "Accelerator Core")
        ]
        assert kernel["start_ns"] == (None if "E+" in line["Start Time(us)"] else ns(line["Start Time(us)"]))
        assert abs(kernel["dur_ns"] - ns(line["Duration(us)"])) <= 1
        assert (kernel["gap_ns"], kernel["step"]) == (ns(line["Wait Time(us)"]), int(line["Step Id"]))
        assert kernel["block_num"] == (int(line.get("Block Dim") or line["Block Num"]) or None)
        assert kernel["input_shapes"] == ((line.get("Input Shapes") or "").strip('"') or None)
        assert kernel["extra"] is None
        if line.get("aicore_time(us)"):
            measured = metrics[kernel["id"]]
            assert measured["aic_total_time_ns"] == ns(line["aicore_time(us)"])
            assert measured["aic_total_cycles"] == int(line.get("total_cycles") or line["aic_total_cycles"])
            if ratio := line.get("mac_ratio") or line.get("aic_mac_ratio"):
                assert measured["aic_mac_ratio"] == float(ratio)
            assert measured["extra"] is None
            compared += 1
    assert bool(compared) == ("level0" not in folder)


def test_a_spreadsheet_costs_only_the_start_times(captures, tmp_path):
    store = convert(captures / "exports/spreadsheet-damaged", tmp_path)
    assert rows(store, "kernels", "start_ns", "dur_ns")[0] == (None, 496851)
    assert set(rows(store, "allocations", "allocated_ns")) == {(None,)}
    assert rows(store, "cards", "status") == [("partial",)]
    assert dict(rows(store, "diagnostics", "file", "message"))["kernel_details.csv"] == (
        "start times read 1.69512E+15, so a spreadsheet has rounded them. Durations were kept. "
        "For start times, supply trace_view.json or the original file."
    )


def test_the_trace_restores_what_a_spreadsheet_rounded(read, card, copy_of):
    folder = copy_of(card)
    path = folder / OUTPUT / "kernel_details.csv"
    text = path.read_text()
    for line in lines_of(path):
        text = text.replace(line["Start Time(us)"], f"{float(line['Start Time(us)']):.5E}")
    path.write_text(text)
    rounded = Read(folder)
    assert rounded["kernels"] == read["kernels"]
    assert rounded["collectives"] == read["collectives"]
    assert rounded.findings == read.findings


@pytest.mark.parametrize(
    ("capture", "other"),
    [
        *((capture, other) for capture in (PYTORCH, *SYNTHETIC_PROFS) for other in ("db", "raw")),
        *sweep(*((f"raw/910b-{name}", "db") for name in ("add-pmu", "mix-contexts", "spmm-l2", "qwen"))),
        *sweep(("raw/910b-spmm-l2", "raw"), ("raw/310b-addcmul", "raw")),
    ],
)
def test_kernels_equal_those_of_another_form(converted, capture, other):
    words = ("name", "op_type", "core_type", "stream", "task_number", "context", "model", "block_num", "mix_block_num")
    words += ("op_state", "hf32_eligible")
    words += tuple(f"{side}_{part}" for side in ("input", "output") for part in ("shapes", "dtypes", "formats"))
    ours, theirs = (
        sorted(rows(converted(capture, form), "kernels", "start_ns", "dur_ns", *words)) for form in ("text", other)
    )
    assert [row[2:] for row in ours] == [row[2:] for row in theirs]
    assert max(abs(a[1] - b[1]) for a, b in zip(ours, theirs, strict=True)) <= 1
    shifts = [a[0] - b[0] for a, b in zip(ours, theirs, strict=True)]
    assert max(shifts) - min(shifts) <= 1 if other == "raw" else set(shifts) == {0}


def test_task_time_gives_the_outer_span_of_mix_kernels(converted):
    ours, theirs = (
        rows(converted("raw/910b-spmm-l2", form), "tasks", "start_ns", "is_wrapper") for form in ("text", "raw")
    )
    assert sorted(ours) == sorted(theirs)
    assert len(ours) == 45


def test_2023_gives_two_cards_with_each_slice_once(captures, converted):
    store = converted("mindspore/910a-2023")
    cards = dict(rows(store, "cards", "device", "card"))
    assert set(rows(store, "cards", "clock", "status")) == {("unix", "ok")}
    for device, card in cards.items():
        (folder,) = (captures / "mindspore/910a-2023").glob(f"*/device_{device}")
        end = json.loads((folder / f"end_info.{device}").read_text())
        boot = int(end["collectionTimeEnd"]) * 1000 - int(end["clockMonotonicRaw"])
        events = [event for path in folder.glob("timeline/*") for event in events_of(path)]
        slices = {(event["name"], event["tid"], event["ts"], event["dur"]) for event in events if event["ph"] == "X"}
        found = [row for table in (*SLICE_TABLES, "steps") for row in rows(store, table, "card", "start_ns", "dur_ns")]
        assert Counter(row[1:] for row in found if row[0] == card) == Counter(
            (boot + ns(start), ns(duration)) for _, _, start, duration in slices
        )
        waits = {row[1]: row[2] for row in rows(store, "steps", "card", "step", "data_wait_ns") if row[0] == card}
        for event in events:
            if event["ph"] == "t" and Decimal(given := event["args"]["Data_aug Bound(us)"]):
                assert waits[int(event["name"].split()[-1])] == ns(given)
        assert {step for owner, step in rows(store, "kernels", "card", "step") if owner == card} == {1, 2}
    assert sorted(cards) == [0, 1]
    assert (None,) not in rows(store, "comm_tasks", "collective_id")
    assert not findings(store, "warning")


def test_advice_and_statistics_without_their_rows(captures):
    assert Read(captures / "raw/310b-addcmul").columns("advice", "section", "rule", "suggestion", "subjects") == [
        ("Op Summary", "Memory", "Low data memory handling efficiency", '["Addcmul"]')
    ]
    folder = captures / "pytorch/qwen3-4ranks/rank_0_ascend_pt"
    assert Read(folder).columns("reported_statistics", "kind", "name", "count", "total_ns") == [
        ("api_statistic", line["API Name"], int(line["Count"]), ns(line["Time(us)"]))
        for line in lines_of(folder / OUTPUT / "api_statistic.csv")
    ]


@pytest.mark.parametrize(
    "capture", [RANK0, MSPROF, *sweep("exports/cann91_ascend_pt", "mindspore/910a-2023/*COJ*", LEVEL1)]
)
def test_tiny_chunks_give_the_same_tables(set_sizes, capture):
    pattern = folder_of(capture)
    (folder,) = pattern.parent.glob(pattern.name)
    expected = Read(folder)
    set_sizes(chunk_bytes=20_000 if capture == LEVEL1 else 6000, batch_rows=50, spool_bytes=300_000)
    read = Read(folder)
    assert read.tables == expected.tables
    assert read.findings == expected.findings


def test_only_what_is_wanted_is_read(read, card):
    (device,), wanted = read.devices, Read(folder_of(card), ["counters"])
    assert wanted.tables == {(device, "counters"): read.tables[device, "counters"]}


def test_a_flow_whose_call_was_pruned_keeps_its_start(captures, converted):
    store = converted("pytorch/text-level0")
    events = events_of(captures / "pytorch/text-level0/rank0_ascend_pt" / OUTPUT / "trace_view.json")
    starts = {(event["cat"], event["id"]): event for event in events if event["ph"] == "s"}
    whole = [(starts[event["cat"], event["id"]], ns(event["ts"])) for event in events if event["ph"] == "f"]
    work = rows(store, "tasks") + rows(store, "collectives")
    start = {row["id"]: row["start_ns"] for row in work if row["rank"] == 0}
    flows = [flow for flow in rows(store, "flows") if flow["rank"] == 0]
    assert len(flows) == len(whole) == 611
    assert Counter((f["from_ns"], f["from_tid"], start[f["to_id"]]) for f in flows if f["from_id"] is None) == Counter(
        (ns(event["ts"]), event["tid"], end) for event, end in whole if event["cat"] == "HostToDevice"
    )


def test_the_synthetic_job_s_communication_is_what_was_generated():
    """Rank 0 waits 50 us for rank 1, and then moves 1.5 MiB in 90 us."""
    read = Read(folder_of(RANK0))
    assert sorted(read.columns("collectives", "step", "wait_ns", "transit_ns", "bytes")) == [
        (step, 50_000, 90_000, 2**20) for step in (5, 5, 6, 6)
    ]
    assert read.counted("comm_tasks", "collective_id") == dict.fromkeys(read.columns("collectives", "id"), 4)
    assert read.counted("comm_transfers", "link", "transit_ns")["HCCS", 90_000] == 4
