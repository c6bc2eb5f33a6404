"""torch.profiler traces: synthetic ones against their arithmetic, and real ones against a plain reading and HTA."""

import gzip
import json
import re
from collections import Counter
from decimal import Decimal

import pytest

import profetl
from fixtures.generator import kineto as made
from fixtures.generator.kineto import BASE_NS, FIRST_STEP_NS, STEP_NS, Trace, dump, training
from profetl.pipeline.job import OUTPUTS
from tests.analysis.running import run
from tests.support.converting import contents, convert, findings, rows
from tests.support.perfetto_trace import expected, export, loaded

START = BASE_NS + FIRST_STEP_NS


def read(document, tmp_path, name="a.pt.trace.json"):
    dump(document.document() if isinstance(document, Trace) else document, tmp_path / "in" / name)
    return convert(tmp_path / "in", tmp_path / "out", align="none")


def launched_by(store, table="kernels"):
    """The name of each row's framework op, in order of time."""
    ops = {(card, id): name for card, id, name in rows(store, "framework_ops", "card", "id", "name")}
    return [ops.get((card, op)) for _, card, op in sorted(rows(store, table, "start_ns", "card", "framework_op_id"))]


def advice(store):
    return profetl.open(store.location.url).summary()["captures"][0]["data"]["not_collected"]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kineto")
    for rank in range(2):
        training(rank, 2, steps=5, clock_ns=rank * 7_000_123).write(folder / f"in/worker{rank}.json.gz")
    return convert(folder / "in", folder / "out", to=OUTPUTS)


def of_rank_0(store, table, *columns):
    return [row[1:] for row in rows(store, table, "rank", *columns) if row[0] == 0]


def test_cards_are_identified_and_aligned(job):
    found = rows(job, "cards", "rank", "device", "pid", "form", "chip", "world_size", "status", "offset_ns")
    assert found == [(n, n, 4100 + n, "kineto", "Synthetic GPU", 2, "ok", n * 7_000_123) for n in range(2)]
    assert findings(job) == {}


def test_kernels_and_copies(job):
    assert sorted(of_rank_0(job, "kernels", "start_ns", "dur_ns", "op_type", "stream", "block_num", "step"))[:2] == [
        (START + 200_000, 3_000_000, "cutlass::Kernel", 7, 16, 1),
        (START + 3_200_000, 500_001, "at::native::vectorized_elementwise_kernel", 7, 16, 1),
    ]
    tasks = Counter(of_rank_0(job, "tasks", "task_type", "bytes", "direction"))
    assert tasks == {("KERNEL", None, None): 10, ("MEMCPY", 4096, "host to device"): 5}


def test_ops_have_shapes_parents_and_kernels(job):
    ops = {row["name"]: row for row in rows(job, "framework_ops") if row["rank"] == 0}
    linear = ops["aten::linear"]
    assert (linear["input_shapes"], linear["input_dtypes"]) == ("32,1024;4096,1024;", "float;float;None")
    assert ops["aten::mm"]["parent_id"] == linear["id"]
    assert ops["nn.Module: Linear_0"]["parent_id"] == ops["train.py(12): step"]["id"]
    assert Counter(launched_by(job)) == {"aten::mm": 10, "aten::relu": 10}
    assert Counter(of_rank_0(job, "flows", "kind")) == {("HostToDevice",): 20, ("async_npu",): 20}


def test_collectives_and_their_group(job):
    ((group, *facts),) = of_rank_0(job, "comm_groups", "comm_group", "name", "kind", "size", "members")
    assert facts == ["0", "default_group", 2, "[0,1]"]
    found = Counter(rows(job, "collectives", "op_type", "comm_group", "data_type", "bytes", "is_p2p"))
    assert found == {("allreduce", group, "FP32", 16 << 20, False): 10}


def test_steps_and_memory(job):
    assert of_rank_0(job, "steps", "step", "start_ns", "computing_ns") == [
        (n + 1, START + n * STEP_NS, 3_500_001) for n in range(5)
    ]
    assert set(rows(job, "allocations", "name", "bytes", "held_ns")) == {("aten::mm", 524_288, 280_000)}
    assert Counter(of_rank_0(job, "memory_samples", "allocated_bytes")) == {(1_524_288,): 5, (1_000_000,): 5}


def test_diff_finds_the_slower_kernel(job, tmp_path):
    made.write_job(tmp_path / "in", steps=5, gemm_ns=3_600_000)
    after = profetl.open(convert(tmp_path / "in", tmp_path / "out").location.url)
    before = profetl.open(job.location.url)
    assert before.diff(after, fail_above="5%")["failed"]
    assert not before.diff(before, fail_above="5%")["failed"]


def test_the_summary_advises_only_this_profilers_options(job, tmp_path):
    assert advice(job) == []
    trace = Trace()
    trace.kernel("gemm", 50, 100, op=trace.op("aten::mm", 0, 40), launched=10)
    assert {row["what"]: row["collect_with"] for row in advice(read(trace, tmp_path)) if row["what"] != "steps"} == {
        "shapes of framework ops": "record_shapes=True",
        "memory": "profile_memory=True",
    }


def test_small_batches_give_the_same_rows(tmp_path, set_sizes):
    training(0, 2, steps=8).write(tmp_path / "in/a.json")
    whole = contents(convert(tmp_path / "in", tmp_path / "whole"))
    set_sizes(chunk_bytes=512, spool_bytes=4096, batch_rows=16)
    assert contents(convert(tmp_path / "in", tmp_path / "pieces", workers=1)) == whole


def test_an_ascend_back_end(tmp_path):
    store = read(training(3, 4, backend="hccl"), tmp_path)
    assert (rows(store, "cards", "rank"), store.rows("kernels")) == ([(3,)], 6)
    assert rows(store, "collectives", "name", "op_type") == [("hcom_allReduce_", "allreduce")] * 3


def test_a_trace_with_only_the_keys_that_must_be_there(tmp_path):
    kernel = {"ph": "X", "cat": "kernel", "name": "MatMulV2", "pid": 0, "tid": 2, "ts": 20, "dur": 70}
    header = {"schemaVersion": 1, "distributedInfo": {"rank": 3}, "baseTimeNanoseconds": BASE_NS}
    store = read(header | {"traceEvents": [kernel]}, tmp_path)
    assert rows(store, "kernels", "rank", "start_ns", "stream") == [(3, BASE_NS + 20_000, 2)]


def test_the_categories_of_pytorch_1(tmp_path):
    at, ids = 1_620_000_000_000_000, {"correlation": 5, "external id": 2}
    events = [
        {"cat": "Operator", "name": "aten::mm", "pid": 9, "tid": "9", "args": {"External id": 2, "Input dims": [[2]]}},
        {"cat": "Runtime", "name": "cudaLaunchKernel", "pid": 9, "tid": "140", "args": ids},
        {"cat": "Kernel", "name": "gemm", "pid": 0, "tid": "stream 7", "args": ids},
        {"cat": "Memcpy", "name": "Memcpy DtoH", "pid": 0, "tid": "stream 8"},
    ]
    timed = [{"ph": "X", "ts": at + n, "dur": 9} | event for n, event in enumerate(events)]
    store = read({"schemaVersion": 1, "traceEvents": timed}, tmp_path)
    assert rows(store, "tasks", "task_type", "stream", "start_ns") == [
        ("KERNEL", 7, (at + 2) * 1000),
        ("MEMCPY", 8, (at + 3) * 1000),
    ]
    assert (launched_by(store), findings(store)) == (["aten::mm"], {})


def test_an_external_id_that_repeats_the_correlation_names_no_op(tmp_path):
    trace = training(steps=1)
    for event in trace.events:
        if "correlation" in event.get("args", {}):  # small numbers, which other ops have as their ids
            event["args"]["correlation"] = event["args"]["External id"] = event["args"]["correlation"] - 9002
    assert launched_by(read(trace, tmp_path)) == ["aten::mm", "aten::relu"]


@pytest.mark.parametrize(
    ("told", "row"),
    [
        ({"Collective name": "_allgather_base", "In msg nelems": 8, "Out msg nelems": 32}, ("allgather", 32, False)),
        ({"Collective name": "reduce_scatter", "In msg nelems": 32, "Out msg nelems": 8}, ("reducescatter", 32, False)),
        ({"Collective name": "all_to_all", "In msg nelems": 32, "Out msg nelems": 32}, ("alltoall", 32, False)),
        ({"Collective name": "send", "In msg nelems": 3, "Out msg nelems": 3, "dtype": "Half"}, ("send", 6, True)),
    ],
)
def test_a_collective_that_only_its_op_describes(tmp_path, told, row):
    trace = Trace(0, 4)
    op = trace.op("record_param_comms", 0, 90_000)
    op["args"] |= {"dtype": "Float", "Group size": 4, "Process Group Name": "7", "Process Group Ranks": "[0, 1, 2, 3]"}
    op["args"] |= told
    trace.kernel("ncclDevKernel_Generic(ncclDevComm*)", 50_000, 100, op=op, launched=10_000)
    store = read(trace, tmp_path)
    assert rows(store, "collectives", "op_type", "bytes", "is_p2p") == [row]
    assert ("7", *rows(store, "collectives", "comm_group")[0]) in rows(store, "comm_groups", "name", "comm_group")


def test_nothing_is_dropped_unsaid(tmp_path):
    trace = training(steps=1)
    trace.add("X", "cuda_sync", "Stream Sync", FIRST_STEP_NS, 5, pid=0, tid=7, args={"device": 0})
    trace.add("X", "gpu_user_annotation", "forward", FIRST_STEP_NS, 5, pid=0, tid=7)
    trace.add("i", "cpu_instant_event", "[OutOfMemory]", FIRST_STEP_NS)
    trace.memory(FIRST_STEP_NS, 8, 64, 8)["args"] |= {"Device Type": 0, "Device Id": -1}
    trace.add("C", "counter", "power", FIRST_STEP_NS, args={"watts": 250.5})
    for number, phase, at in ((1, "s", 110_000), (1, "f", 300_000), (2, "f", 300_000)):
        trace.add(phase, "fwdbwd", "fwdbwd", FIRST_STEP_NS + at, id=number)
    trace.add("O", "object", "snapshot", FIRST_STEP_NS)
    trace.op("aten::timeless", 0, 5)["ts"] = None
    store = read(trace, tmp_path)
    assert sorted(rows(store, "events", "layer", "name")) == [
        ("CPU", "[OutOfMemory]"),
        ("CPU", "[memory]"),
        ("GPU 0", "Stream Sync"),
    ]
    assert rows(store, "markers", "name", "stream") == [("forward", 7)]
    assert rows(store, "counters", "name", "instance", "value") == [("power", "watts", 250.5)]
    assert rows(store, "flows", "kind").count(("fwdbwd",)) == 1
    assert ("aten::timeless", None) in rows(store, "framework_ops", "name", "start_ns")
    assert findings(store) == {"kineto.unknown_events": 2, "kineto.unlinked_flows": 1}


def test_a_trace_that_is_cut_off_has_no_clock_origin(tmp_path):
    path = training().write(tmp_path / "a.json")
    path.write_bytes(path.read_bytes()[:-2500])
    store = convert(path, tmp_path / "out")
    assert rows(store, "cards", "rank", "status", "clock") == [(0, "partial", "monotonic")]
    assert {"json.damaged", "kineto.no_clock_origin"} <= set(findings(store))


def test_a_users_metadata_that_is_no_json_costs_nothing_else(tmp_path):
    path = training(1, 2).write(tmp_path / "a.json")
    path.write_text(path.read_text().replace('"record_shapes": 1', '"note": my run'))
    store = convert(path, tmp_path / "out")
    assert (rows(store, "cards", "rank", "start_ns"), store.rows("kernels")) == ([(1, START)], 6)
    assert "kineto.damaged_header" in findings(store)


@pytest.mark.parametrize("base", [f"{BASE_NS}.0", f'"{BASE_NS}"', "1.751410836e+18"])
def test_a_clock_origin_as_scripts_write_it(tmp_path, base):
    path = training().write(tmp_path / "a.json")
    path.write_text(path.read_text().replace(str(BASE_NS), base), "utf-16")
    assert rows(convert(path, tmp_path / "out"), "cards", "start_ns", "chip") == [(START, "Synthetic GPU")]


def test_inspect_gives_the_rank(tmp_path):
    training(5, 8).write(tmp_path / "a.json.gz")
    assert re.search(r"a\.json\.gz +5 +kineto", run("inspect", tmp_path))


def labelled(ranks):
    """As SGLang merges them: the events first, then the first file's header."""
    documents = {label: training(rank, len(ranks), gemm_ns=10**6 + rank).document() for label, rank in ranks.items()}
    events = [e | {"pid": f"[{label}] {e['pid']}"} for label, d in documents.items() for e in d.pop("traceEvents")]
    return {"traceEvents": events} | next(iter(documents.values()))


def test_a_trace_merged_by_sglang_gives_a_card_each(tmp_path):
    ranks = {"TP00-PP00": 0, "TP01-PP00": 1, "TP00-PP01": 2, "TP01-PP01": 3}
    store = read(labelled(ranks), tmp_path, "merged-17.trace.json.gz")
    assert rows(store, "cards", "rank", "device", "pid", "status") == [(n, n, 4100 + n, "ok") for n in range(4)]
    assert Counter(rows(store, "kernels", "rank", "dur_ns")) == {
        (rank, dur): 3 for rank in range(4) for dur in (10**6 + rank, 500_001)
    }
    assert (store.rows("captures"), store.rows("steps"), findings(store)) == (1, 12, {})


def test_a_merged_trace_beside_its_sources_is_not_counted_again(tmp_path):
    for rank in range(2):
        training(rank, 2).write(tmp_path / f"in/17-TP-{rank}.trace.json.gz")
    store = read(labelled({"TP00": 0, "TP01": 1}), tmp_path, "merged-17.trace.json.gz")
    assert (rows(store, "cards", "rank"), store.rows("kernels")) == ([(0,), (1,)], 12)
    assert any("merged-17" in f"{row['file']} {row['message']}" for row in rows(store, "diagnostics"))


def concatenated(*ranks):
    documents = [training(rank, 16, gemm_ns=10**6 + rank).document() for rank in ranks]
    return documents[0] | {"traceEvents": [event for each in documents for event in each["traceEvents"]]}


def test_concatenated_ranks_with_one_device_number_give_a_card_each(tmp_path, set_sizes):
    set_sizes(chunk_bytes=512)
    store = read(concatenated(0, 8), tmp_path)
    pids = dict(rows(store, "cards", "card", "pid"))
    found = Counter((pids[card], dur) for card, dur in rows(store, "kernels", "card", "dur_ns"))
    assert found == {(4100 + rank, dur): 3 for rank in (0, 8) for dur in (10**6 + rank, 500_001)}
    assert rows(store, "cards", "rank") == [(None,), (None,)]  # the one header does not say whose it is


def test_ranks_that_cannot_be_told_apart_are_not_read_unsaid(tmp_path):
    assert "kineto.several_processes" in findings(read(concatenated(0, 0), tmp_path / "same-pid"))
    mixed = concatenated(0, 8)
    mixed["traceEvents"].sort(key=lambda event: event.get("ts", ""))
    training().write(tmp_path / "in/whole.json")
    failures = [failure for (failure,) in rows(read(mixed, tmp_path), "cards", "failure") if failure]
    assert ["several ranks are mixed" in failure for failure in failures] == [True, True]


@pytest.mark.extended
class TestRealTraces:
    @staticmethod
    def documents(captures, name):
        for path in sorted((captures / "kineto" / name).iterdir()):
            yield json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)

    @pytest.mark.parametrize(
        ("name", "counts"),
        [
            ("two-ranks", {0: (1154, 10), 1: (1104, 10)}),
            ("alexnet", {0: (79, 0)}),
            ("nccl", {0: (2700, 21)}),
            ("cpu-only", {34: (0, 0)}),
        ],
    )
    def test_every_slice_is_there_at_its_exact_time(self, captures, converted, name, counts):
        store = converted(f"kineto/{name}")
        kernels, collectives = (Counter(rows(store, table, "rank")) for table in ("kernels", "collectives"))
        assert {n: (kernels[n,] + collectives[n,], collectives[n,]) for (n,) in rows(store, "cards", "rank")} == counts
        written = Counter(
            (
                d["distributedInfo"]["rank"],
                e["name"],
                e["ts"] * 1000 + d.get("baseTimeNanoseconds", 0),
                e.get("dur", 0) * 1000,
            )
            for d in self.documents(captures, name)
            for e in d["traceEvents"]
            if e["ph"] in "Xi"
        )
        offsets = dict(rows(store, "cards", "rank", "offset_ns"))
        found = Counter(
            (rank, name, start + offsets[rank], dur)
            for table in ("tasks", "collectives", "api_calls", "framework_ops", "markers", "events")
            for rank, name, start, dur in rows(store, table, "rank", "name", "start_ns", "dur_ns")
        )
        assert found == written

    @pytest.mark.parametrize("name", ["alexnet", "nccl"])
    def test_perfetto_shows_every_row(self, converted, tmp_path, name):
        store = converted(f"kineto/{name}")
        export(store, "perfetto", tmp_path / "out")
        assert loaded(tmp_path / "out/trace.pftrace") == expected(store)

    def test_a_trace_without_a_device(self, converted):
        assert rows(converted("kineto/cpu-only"), "cards", "rank", "device", "status") == [(34, None, "ok")]

    def test_nesting_finds_the_ops_that_the_external_ids_name(self, captures, converted, tmp_path):
        (document,) = self.documents(captures, "nccl")
        ops = {e["args"]["External id"]: e["name"] for e in document["traceEvents"] if e.get("cat") == "cpu_op"}
        kernels = [e for e in document["traceEvents"] if e.get("cat") == "kernel" and "nccl" not in e["name"]]
        named = [ops[e["args"]["External id"]] for e in sorted(kernels, key=lambda e: e["ts"])]
        assert launched_by(converted("kineto/nccl")) == named
        text = gzip.decompress((captures / "kineto/nccl/nccl_data.json.gz").read_bytes())
        (tmp_path / "a.json").write_bytes(text.replace(b'"External id"', b'"Other id"'))
        assert launched_by(convert(tmp_path / "a.json", tmp_path / "out")) == named

    # In microseconds, from `get_temporal_breakdown` and `get_comm_comp_overlap` of HolisticTraceAnalysis 0.5.0, with
    # `include_last_profiler_step=True`: idle, compute and non-compute time, and the overlapped percentage.
    HTA = (
        ("two-ranks", 0, 675_191, 210_320, 337_336, 14.95),
        ("two-ranks", 1, 651_136, 271_973, 308_077, 19.93),
        ("nccl", 0, 506_512, 113_012, 41_026, 15.14),
        ("alexnet", 0, 12_929_684, 10_637, 55_690, None),
    )

    @pytest.mark.parametrize("figures", HTA[:2])
    def test_the_split_is_htas(self, converted, figures):
        name, rank, idle, compute, non_compute, overlapped = figures
        ours = Counter()
        for of, track, dur in rows(converted(f"kineto/{name}"), "overlap", "rank", "name", "dur_ns"):
            ours[track] += dur // 1000 * (of == rank)
        exposed = ours["Communication(Not Overlapped)"]
        assert ours["Computing"] == compute
        assert round(100 - 100 * exposed / ours["Communication"], 2) == overlapped
        assert ours["Free"] + exposed == idle + non_compute  # a copy is free time here, and non-compute time there

    @pytest.mark.parametrize("figures", HTA)
    def test_htas_rules_give_its_figures_from_our_rows(self, converted, figures):
        """It rounds each event inwards to microseconds, and counts copies and synchronisations as work."""
        name, rank, idle, compute, non_compute, _ = figures
        store = converted(f"kineto/{name}")
        (offset,) = [offset for of, offset in rows(store, "cards", "rank", "offset_ns") if of == rank]

        def spans(table, keep=lambda row: True):
            own = [row for row in rows(store, table) if row["rank"] == rank and keep(row)]
            return [(-(-(r["start_ns"] + offset) // 1000), (r["start_ns"] + offset + r["dur_ns"]) // 1000) for r in own]

        def covered(intervals):
            total = reach = 0
            for start, end in sorted(intervals):
                total, reach = total + max(end - max(start, reach), 0), max(reach, end)
            return total

        syncs = spans("events", lambda row: row["category"] == "cuda_sync")
        work = spans("tasks") + spans("collectives") + syncs
        computing = covered(spans("kernels") + spans("events", lambda row: row["name"] == "Stream Wait Event"))
        window = max(end for _, end in work) - min(start for start, _ in work)
        assert (window - covered(work), computing, covered(work) - computing) == (idle, compute, non_compute)
