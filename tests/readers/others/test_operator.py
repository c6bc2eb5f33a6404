"""Operator profiles: real files against a plain reading of them, and simulated ones against their arithmetic."""

import csv
import json
import random
import shutil
import struct
from collections import Counter
from decimal import Decimal

import pytest

import profetl
from fixtures.generator import operator as made
from profetl import limits
from profetl.pipeline.job import OUTPUTS
from tests.support.converting import contents, convert, findings, rows

TIMED = ("core", "pipe", "name", "address", "start_ns", "dur_ns", "source_line", "detail")
TURNS = dict(zip(made.CORES, (4, 2), strict=True))
EXECUTIONS = Counter(
    (core, pipe, name, address, 100 * turn + start, dur, f"{made.PATH}:{line}", detail)
    for core, turns in TURNS.items()
    for turn in range(turns)
    for name, pipe, address, start, dur, line, detail in made.TURN
)
FLOWS = Counter(
    ("MTE2ToVECTOR", core, "SET_FLAG", 100 * turn + 59, core, "WAIT_FLAG", 100 * turn)
    for core, turns in TURNS.items()
    for turn in range(turns)
)
TOTALS = Counter((core, r[0], r[2], turns, 2 * r[4] * turns) for core, turns in TURNS.items() for r in made.TURN)
LINES = Counter(
    (core, f"{made.PATH}:{line}", count * turns, cycles * turns)
    for core, turns in TURNS.items()
    for line, count, cycles in ((2, 3, 160), (3, 2, 200))
)


def executions(store):
    return Counter(row for row in rows(store, "instructions", *TIMED) if row[4] is not None)


def totals(store):
    return Counter(row for row in rows(store, "instructions", "core", "name", "address", "count", "cycles") if row[3])


def flows(store):
    ends = {row[0]: row[1:] for row in rows(store, "instructions", "id", "core", "name", "start_ns")}
    return Counter((kind, *ends[a], *ends[b]) for kind, a, b in rows(store, "flows", "kind", "from_id", "to_id"))


def metrics(store):
    found = rows(store, "block_metrics", "metric_group", "block", "sub_block", "name", "unit", "value")
    assert len({row[:4] for row in found}) == len(found)
    return {row[:4]: row[4:] for row in found}


def blocks(path):
    data, found = path.read_bytes(), {}
    while data:
        length, kind, padding = struct.unpack_from("<QBB", data)
        length += 4096 * (kind == 1)
        found[kind], data = data[12 : 12 + length - padding], data[12 + length :]
    return found


@pytest.fixture
def simulation(tmp_path):
    return made.write_simulation(tmp_path / "OPPROF_20260101000000_ABCDEFGHIJKLMNOP")


def remove(folder, *patterns):
    for pattern in patterns:
        for path in list(folder.glob(pattern)):
            path.unlink()


def test_every_cell_of_the_2024_csvs(captures, converted):
    store = converted("operator/opprof-2024")
    kernel = rows(store, "kernels", "name", "core_type", "dur_ns", "start_ns", "block_num", "mix_block_num")
    assert kernel == [("matmul_custom_m128_n256_k128", "AI_CORE", 22_000, None, 20, None)]
    with (captures / "operator/opprof-2024/PipeUtilization.csv").open() as file:
        expected = {
            ("PipeUtilization", int(row["block_id"]), row["sub_block_id"], name.removesuffix("(us)")): float(
                Decimal(cell) * (1000 if name.endswith("(us)") else 1)
            )
            for row in csv.DictReader(file)
            for name, cell in row.items()
            if name.startswith("ai") and cell != "N/A"
        }
    assert {key: value for key, (_, value) in metrics(store).items()} == expected
    assert len(expected) == 20 * 15


def test_a_boards_csv_as_a_spreadsheet_saves_it(converted, copy_of, tmp_path):
    path = copy_of("operator/opprof-2024") / "PipeUtilization.csv"
    text = path.read_text().replace(",", ";").replace(".", ",").replace("(us)", " \uff08US\uff09")
    path.write_text(text, "gbk", newline="\r\n")
    assert metrics(convert(path.parent, tmp_path / "out")) == metrics(converted("operator/opprof-2024"))


def test_every_row_of_the_real_instruction_csv(captures, converted):
    with next((captures / "operator/simulator").iterdir()).open() as file:
        expected = [
            (r[0], int(r[1]), r[2], int(r[3]), int(r[4]), int(Decimal(r[5]) * 1000), r[6], "core0.veccore0", None)
            for r in list(csv.reader(file))[1:]
        ]
    columns = ("name", "address", "pipe", "count", "cycles", "running_ns", "detail", "core", "start_ns")
    assert rows(converted("operator/simulator"), "instructions", *columns) == expected


def test_the_real_visualize_data(captures, converted):
    store, original = converted("operator/on-board"), blocks(captures / "operator/on-board/visualize_data.bin")
    assert rows(store, "kernels", "core_type", "dur_ns", "block_num", "mix_block_num") == [("MIX_AIC", 300_066, 2, 4)]
    assert rows(store, "cards", "device", "chip", "pid", "clock") == [(0, "Ascend910B4", 1112422, None)]
    found = metrics(store)
    assert found["basic_info", 1, "vector1", "aiv_time"] == ("ns", 248_197.571)
    assert found["compute_chart", 0, "cube0", "Cube Wait"] == ("fraction", 0.2544)
    assert found["compute_chart", 0, "cube0", "Cube Wait cycles"] == ("cycles", 105_108)
    assert found["compute_table", 0, "cube0", "Cube Compute Data Size"] == ("bytes", 377_241_600)
    assert found["core_load", 1, "cube0", "L2cache_hit_rate"] == ("fraction", 0.96944702)
    # 10,240 requests of 512 bytes in the operator's time, which shows that the vendor's GB is binary.
    unit, value = found["memory_table", 0, None, "Cube: Cube Read L0A throughput"]
    assert (unit, value) == ("bytes/s", pytest.approx(10_240 * 512 / 300.066e-6, rel=1e-5))
    tables = [table for block in json.loads(original[9])["table_per_block"] for table in block["table_detail"]]
    cells = sum(cell != "NA" for table in tables for row in table["row"] for cell in row["value"])
    assert sum(key[0] == "memory_table" for key in found) == cells
    assert [text.encode() for (text,) in rows(store, "operator_views", "content")] == list(original.values())
    assert ("core1 vector1 took more time than other core.",) in rows(store, "advice", "suggestion")
    assert not findings(store)


def test_several_operators_and_devices_of_2026(tmp_path):
    for device, name, launch in ((0, "add", 0), (0, "add", 1), (3, "mul", 0)):
        (folder := tmp_path / f"OPPROF_1/device{device}/{name}/{launch}").mkdir(parents=True)
        (folder / "OpBasicInfo_20260101000000000.csv").write_text(
            "Op Name,Op Type,Task Duration(us),Block Dim,Mix Block Dim,Device Id,Pid,Current Freq,Rated Freq,\n"
            f"{name},vector,{5 + launch}.5,1,NA,{device},77,1650,1800,\n"
        )
        for stamp, time in (("20260101000000000", 9), ("20260101000000001", 4 + launch)):
            (folder / f"PipeUtilization_{stamp}.csv").write_text(
                "block_id,sub_block_id,aic_time(us),aiv_time(us),aiv_mte2_active_bw(GB/s),aiv_scalar_wait_id14_time(us),\n"
                f"0,vector0,NA,{time},2,0.0015,\n"
            )
    store = convert(tmp_path / "OPPROF_1", tmp_path / "out")
    assert rows(store, "cards", "device", "pid", "core_mhz") == [(0, 77, 1800), (3, 77, 1800)]
    joined = profetl.open(tmp_path / "out").sql("""
        SELECT c.device, m.operator, m.launch, k.dur_ns, list(m.value ORDER BY m.name) AS v FROM block_metrics AS m
        JOIN kernels AS k ON (k.card, k.id) = (m.card, m.kernel_id) JOIN cards AS c ON c.card = m.card
        GROUP BY ALL ORDER BY ALL""")
    assert [tuple(row.values()) for row in joined.to_pylist()] == [
        (0, "add", 0, 5500, [2**31, 1.5, 4000]),
        (0, "add", 1, 6500, [2**31, 1.5, 5000]),
        (3, "mul", 0, 5500, [2**31, 1.5, 4000]),
    ]
    assert findings(store) == {"operator.passed_over": 3}


@pytest.mark.parametrize(
    "without",
    [(), ("*.bin",), ("*.bin", "trace.json"), ("trace.json", "core*/*"), ("core1*/*.csv",)],
    ids=["everything", "files", "cores", "bin", "mixed"],
)
def test_each_copy_of_a_simulation_gives_the_same_rows_once(without, simulation, tmp_path):
    remove(simulation, *without)
    store = convert(simulation.parent, tmp_path / "out")
    assert (executions(store), flows(store), totals(store)) == (EXECUTIONS, FLOWS, TOTALS)
    assert Counter(rows(store, "source_lines", "core", "source_line", "count", "cycles")) == LINES
    assert (rows(store, "cards", "clock", "status"), findings(store)) == ([("simulated", "ok")], {})
    if "*.bin" not in without:
        assert (f"{made.PATH}:3", "Add(z, x, y, n);") in rows(store, "source_lines", "source_line", "code")
        assert rows(store, "events", "layer", "lane", "start_ns", "dur_ns") == [(made.CORES[0], "USERMARK", 10, 50)]
        assert rows(store, "counters", "layer", "name", "value") == [("MTE Throughput", "GM_TO_UB", 512.5)]


def test_batch_sizes_and_json_layout_change_nothing(simulation, tmp_path, set_sizes):
    clean = contents(convert(simulation.parent, tmp_path / "clean"))
    path = simulation / "trace.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), "utf-16", newline="\r\n")
    for path in simulation.glob("*/*.csv"):
        table = list(csv.reader(path.read_text().splitlines()))
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows(
                [c.replace("0.", "0,").replace("1.", "1,") for c in r] for r in table
            )
    set_sizes(chunk_bytes=64, spool_bytes=4096)
    assert contents(convert(simulation.parent, tmp_path / "out")) == clean


def test_a_boards_trace_is_no_simulation(copy_of, tmp_path):
    folder = copy_of("operator/opprof-2024")
    event = {
        "name": "AllReduce",
        "ph": "X",
        "pid": "AIC BLOCK",
        "tid": "0",
        "ts": 1.5,
        "dur": 2,
        "args": {"pc_addr": "0x10"},
    }
    (folder / "trace.json").write_bytes(made.trace([event]))
    store = convert(folder, tmp_path / "out")
    expected = ("matmul_custom_m128_n256_k128 AIC BLOCK", "0", 1500, 2000, '{"address": 16}')
    assert rows(store, "events", "layer", "lane", "start_ns", "dur_ns", "extra") == [expected]
    assert (store.rows("instructions"), rows(store, "cards", "clock")) == (0, [("monotonic",)])


def test_a_damaged_file_gives_way_to_its_twin(simulation, tmp_path):
    for path in (simulation / "trace.json", *simulation.glob("core0*/*.csv")):
        path.write_bytes(path.read_bytes()[:-45])
    store = convert(simulation.parent, tmp_path / "out")
    assert (executions(store), flows(store), totals(store)) == (EXECUTIONS, FLOWS, TOTALS)
    assert findings(store) == {"operator.passed_over": 3}


def damaged(data, seed):
    chance = random.Random(seed)
    at, size = chance.randrange(len(data) - 4), chance.randrange(1, 400)
    return data[:at] if seed % 2 else (data[:at] + bytes(size) + data[at + size :])[: len(data)]


@pytest.mark.parametrize("seed", range(8))
def test_damage_to_a_simulations_bin_costs_rows_but_falsifies_none(seed, simulation, tmp_path):
    remove(simulation, "trace.json", "core*/*")
    data = (path := simulation / "visualize_data.bin").read_bytes()
    path.write_bytes(data[:4200] + damaged(data[4200:], seed))
    store = convert(simulation.parent, tmp_path / "out")
    found = (executions(store), flows(store), totals(store))
    assert not any(part - whole for part, whole in zip(found, (EXECUTIONS, FLOWS, TOTALS), strict=True))
    assert findings(store, "error")
    if seed % 2 == 0:
        assert executions(store).total() >= EXECUTIONS.total() - 4


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("file", ["on-board/visualize_data.bin", "opprof-2024/PipeUtilization.csv"])
def test_damage_to_real_files_is_named(file, seed, converted, copy_of, tmp_path):
    capture, name = f"operator/{file}".rsplit("/", 1)
    path = copy_of(capture) / name
    path.write_bytes(damaged(path.read_bytes(), seed))
    store = convert(path.parent, tmp_path / "out")
    assert metrics(store).items() <= metrics(converted(capture)).items()
    assert findings(store, "error") or "csv.irregular" in findings(store)


def test_a_zeroed_header_costs_only_its_block(copy_of, tmp_path):
    path = copy_of("operator/on-board") / "visualize_data.bin"
    path.write_bytes((data := path.read_bytes())[:484] + bytes(12) + data[496:])
    store = convert(path, tmp_path / "out")
    views = ["basic_info", "compute_table", "memory_map", "memory_table", "core_load"]
    assert ([view for (view,) in rows(store, "operator_views", "view")], store.cards[0]["status"]) == (views, "partial")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (struct.pack("<QBBBB", 1 << 39, 5, 0, 90, 90) + b"{", "cut off"),
    ],
)
def test_an_unusable_bin_names_its_cause(content, cause, simulation, tmp_path):
    (tmp_path / "visualize_data.bin").write_bytes(content)
    store = convert([simulation, tmp_path / "visualize_data.bin"], tmp_path / "out")
    assert [cause in card["failure"] for card in store.cards if card["status"] == "failed"] == [True]


def test_the_summary_of_a_simulation(simulation, tmp_path, monkeypatch):
    dataset = profetl.convert(simulation.parent, tmp_path / "out", to="parquet", workers=1)
    facts = dataset.summary()["captures"][0]["operator"]
    (launch,) = facts["launches"]
    # The two loads cover 59 ns of each 100, and the wait is no work.
    assert [(p["pipe"], p["share"]) for p in launch["pipes"]] == [("MTE2", 0.59), ("VECTOR", 0.3)]
    assert [(b["slowest"], b["max_ns"], b["mean_ns"]) for b in launch["balance"]] == [(made.CORES[0], 400, 300)]
    assert [facts["instructions"][0][key] for key in ("name", "count", "cycles")] == ["WAIT_FLAG", 6, 840]
    assert [(line["code"], line["cycles"]) for line in facts["lines"]] == [
        ("Add(z, x, y, n);", 1200),
        ("DataCopy(x, xGm, n);", 960),
    ]
    assert "'count': 6," in str(dataset.summary(find="VADD"))  # its executions, without its two totals
    monkeypatch.setattr(limits, "SUMMARY_SWEEP_ROWS", 1)
    (launch,) = dataset.summary()["captures"][0]["operator"]["launches"]
    assert (launch["pipe_basis"], launch["pipes"][0]["share"]) == ("cycles", pytest.approx(79 / 109))


def test_the_summary_of_a_board(captures, converted):
    with (captures / "operator/opprof-2024/PipeUtilization.csv").open() as file:
        blocks = [(float(row["aic_mte2_ratio"]), float(row["aic_time(us)"])) for row in csv.DictReader(file)]
    share = sum(ratio * time for ratio, time in blocks) / sum(time for _, time in blocks)
    facts = profetl.open(converted("operator/opprof-2024").location.url).summary()["captures"][0]["operator"]
    (launch,) = facts["launches"]
    assert launch["pipes"][0] == {"core": "cube", "pipe": "MTE2", "share": pytest.approx(share, rel=1e-5)}
    assert [launch["balance"][0][key] for key in ("blocks", "slowest", "max_ns")] == [20, "block 6 cube0", 21_101]


def test_diff_of_two_simulations(tmp_path):
    old, new = (
        profetl.convert(made.write_simulation(tmp_path / f"in{n}", n), tmp_path / f"out{n}", to="parquet", workers=1)
        for n in (4, 6)
    )
    facts = old.diff(new, fail_above="10%")
    (comparison,) = facts["comparisons"]
    assert [(g["name"], g["change_ratio"], g["failed"]) for g in comparison["gates"]] == [("simulated time", 0.5, True)]
    worst = comparison["changes"]["operator"]["instructions"][0]
    assert (worst["name"], worst["change_cycles"]) == ("MOV_OUT_TO_UB", 158 * 3)
    assert not old.diff(old)["comparisons"][0]["changes"]


def test_every_output_and_the_way_back_from_insights(captures, converted, simulation, tmp_path):
    shutil.copytree(simulation, tmp_path / "OPPROF_two/add/0/simulator")
    made.write_simulation(tmp_path / "OPPROF_two/add/1", 8)
    remove(simulation, "*.bin")
    inputs = [captures / "operator", captures / "horizon", simulation.parent, tmp_path / "OPPROF_two"]
    convert(inputs, out := tmp_path / "out", to=OUTPUTS)
    assert "Its busiest pipe is MTE2" in (out / "report.html").read_text("utf-8")
    original = (captures / "operator/on-board/visualize_data.bin").read_bytes()
    assert (out / "insight/OPPROF_on-board/visualize_data.bin").read_bytes() == original
    for number, place in enumerate((simulation.parent.name, "OPPROF_two/add/0")):
        back = convert(out / f"insight/OPPROF_{place}", tmp_path / f"back{number}")
        assert (executions(back), flows(back), totals(back), findings(back)) == (EXECUTIONS, FLOWS, TOTALS, {})
        assert (back.rows("events"), back.rows("counters"), back.rows("source_lines")) == (1, 1, 4)


def test_a_launch_that_was_not_timed_has_no_name_and_no_duration(tmp_path):
    (folder := tmp_path / "OPPROF_1").mkdir()
    (folder / "OpBasicInfo.csv").write_text("Op Name,Op Type,Task Duration(us),Block Dim,\nNA,vector,NA,NA,\n")
    (folder / "visualize_data.bin").write_bytes(made.block(5, b'{"duration":0.0,"name":"","op_type":"vector"}'))
    store = convert(folder, tmp_path / "out", to=("perfetto", "chrome"))
    assert rows(store, "kernels", "name", "dur_ns", "block_num") == [(None, None, None)]
    assert [(found.code, found.count) for found in store.manifest.output_diagnostics] == [("timeline.no_timestamps", 1)]


@pytest.mark.parametrize("header", ["/opt/npu/aarch64-linux/a.h:4", "/x/tikcpp/tikcfw/a.h:4", "/x/asc/impl/a.h:4"])
def test_the_toolkit_is_known_wherever_it_is_installed(header, tmp_path, monkeypatch):
    monkeypatch.setattr(made, "INSIDE", header)
    store = convert(made.write_simulation(tmp_path / "OPPROF_1"), tmp_path / "out")
    assert executions(store) == EXECUTIONS
