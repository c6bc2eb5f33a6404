"""Real clusters, against offsets found by other means and against msprof-analyze 26.2."""

import csv
import json
import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from profetl import schema
from tests.support.converting import convert, findings, rows

HOUR = 3600 * 10**9


@pytest.fixture(scope="module")
def root(converted):
    return converted("pytorch", align="auto")


def of(store, run, table):
    cards = {card for card, name in rows(store, "cards", "card", "name") if name.startswith(run)}
    return [row for row in rows(store, table) if row["card"] in cards]


def test_one_root_holds_five_captures(root):
    runs = Counter((capture, name.split("/")[0]) for capture, name in rows(root, "cards", "capture", "name"))
    assert runs == {
        ("20250109T065043Z", "text-level0"): 2,
        ("20250109T071747Z", "db-level0"): 2,
        ("20250109T074803Z", "text-level1"): 2,
        ("20250109T081616Z", "db-level1"): 2,
        ("20251127T123437Z", "qwen3-4ranks"): 4,
    }
    assert rows(root, "captures", "cards_present", "cards_expected", "missing_ranks")[2:] == [
        (2, 8, "[2,3,4,5,6,7]"),
        (2, 8, "[2,3,4,5,6,7]"),
        (4, 4, "[]"),
    ]
    assert findings(root)["capture.ranks_missing"] == 2


@pytest.mark.extended
@pytest.mark.parametrize(
    ("run", "expected_us", "within_us"),
    [("text-level1", [-8], 0.5), ("db-level1", [14.5], 0.5), ("db-level0", [18], 0.5), ("qwen3", [-2, -25, 1], 1.5)],
)
def test_estimates(root, run, expected_us, within_us):
    reference, *others = of(root, run, "cards")
    assert (reference["rank"], reference["offset_ns"], reference["align_method"]) == (0, 0, "reference")
    assert [card["offset_ns"] / 1000 for card in others] == pytest.approx(expected_us, abs=within_us)
    assert all(card["align_method"] == "collectives" and card["align_error_ns"] < 25_000 for card in others)


def test_groups_of_one_rank_are_not_matched(root):
    alone = {row["comm_group"] for row in of(root, "qwen3", "comm_groups") if row["size"] == 1}
    assert sum(row["comm_group"] in alone for row in of(root, "qwen3", "collectives")) == 12
    arrivals = of(root, "qwen3", "collective_arrivals")
    assert len(arrivals) == 76 - 12
    assert not alone & {row["comm_group"] for row in arrivals}


def test_groups_have_kinds_and_members(root):
    groups = {row["name"]: row for row in of(root, "qwen3", "comm_groups") if row["rank"] == 2}
    pipeline = groups["group_name_19"]
    assert (pipeline["kind"], pipeline["members"], pipeline["group_rank"]) == ("pp", "[0,2]", 1)
    assert pipeline["comm_group"] == "3985310405473756128"


def test_who_is_late(root):
    early, late = (row for row in of(root, "text-level1", "collective_arrivals") if row["match"] == 0)
    assert late["lateness_ns"] == early["waited_ns"] == late["arrival_ns"] - early["arrival_ns"]
    assert round(late["lateness_ns"] / 1e6, 1) == 5.6
    assert early["last_rank"] == late["last_rank"] == late["rank"] == 1
    # Rank 1 is later than rank 0, but both wait far longer for a rank that was not profiled.
    assert {(row["is_straggler"], row["verdict"]) for row in of(root, "text-level1", "stragglers")} == {
        (False, "no straggler among the cards present (2 of 8); rank 5 arrives late, and is not in the input")
    }
    # The first stage reaches the embedding's all-reduce 86 ms after the last. That is the pipeline, not a slow card.
    assert {row["verdict"] for row in of(root, "qwen3", "stragglers")} == {"no straggler"}


def test_a_text_card_and_a_db_card(copy_of, tmp_path):
    run = copy_of("pytorch/qwen3-4ranks", "rank_1_*", "rank_3_*", "*.csv")
    (run / "rank_0_ascend_pt/ASCEND_PROFILER_OUTPUT/analysis.db").unlink()
    for path in (run / "rank_2_ascend_pt/ASCEND_PROFILER_OUTPUT").glob("*.json"):
        path.unlink()
    (text, _), (db, offset) = rows(convert(run, tmp_path / "out"), "cards", "form", "offset_ns")
    assert (text, db) == ("text", "db")
    assert offset == pytest.approx(-25_000, abs=1_000)


def shift_db(card, by_ns):
    for path in card.rglob("*.db"):
        with closing(sqlite3.connect(path)) as db, db:
            listing = "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table'"
            for table, column in db.execute(listing).fetchall():
                if re.fullmatch(r"(start|end)(Time)?Ns|timestamp(Ns)?|(allocation|release|activeRelease)Time", column):
                    db.execute(f"UPDATE {table} SET {column} = {column} + ?", (by_ns,))
                elif column == "start_timestamp":
                    db.execute(f"UPDATE {table} SET {column} = {column} + ?", (by_ns / 1000,))


def shift_text(card, by_ns):
    def moved(match):
        ns = int(match[1]) * 1000 + int((match[2] or "").ljust(3, "0")[:3]) + by_ns
        return f"{ns // 1000}.{ns % 1000:03}"

    for path in (card / "ASCEND_PROFILER_OUTPUT").iterdir():
        path.write_text(re.sub(r"\b(17364088\d{8})(?:\.(\d+))?\b", moved, path.read_text()))


@pytest.mark.extended
@pytest.mark.parametrize(
    ("run", "shift", "by_ns"),
    [
        *(("db-level1", shift_db, by_ns) for by_ns in (1_000, -2_280_001, 7 * 10**9, -HOUR)),
        *(("text-level1", shift_text, by_ns) for by_ns in (-1_000, HOUR)),
    ],
)
def test_shifting_a_card_moves_its_estimate(root, copy_of, tmp_path, run, shift, by_ns):
    folder = copy_of(f"pytorch/{run}", "*memory*", "operator_details.csv", "npu_module_mem.csv")
    shift(folder / "rank1_ascend_pt", by_ns)
    store = convert(folder, tmp_path / "out")
    assert len(rows(store, "captures")) == 1
    assert rows(store, "cards")[1]["offset_ns"] - of(root, run, "cards")[1]["offset_ns"] == by_ns


def test_changing_an_offset_and_back_restores_every_row(captures, tmp_path, monkeypatch):
    def everything(**settings):
        store = convert(captures / "pytorch/db-level1", tmp_path, **settings)
        return {table: store.read(table) for table in schema.TABLES}

    before = everything()
    monkeypatch.setattr("profetl.pipeline.reading.read_process", lambda *_: pytest.fail("an input was read again"))
    moved = everything(offsets_ns={"1": 58_459_800})
    by_ns = 58_459_800 - before["cards"]["offset_ns"][1].as_py()
    checked = 0
    for table in set(schema.TABLES) - {"captures"}:
        ranks = before[table]["rank"].to_pylist()
        for column in schema.table(table).instants:
            was = before[table][column].to_pylist()
            assert moved[table][column].to_pylist() == [t and t - by_ns * r for t, r in zip(was, ranks, strict=True)]
            checked += len(was)
    assert checked > 10_000
    assert everything() == before


STEP_FIGURES = {
    "computing": "computing_ns",
    "communication_not_overlapped": "exposed_communication_ns",
    "overlapped": "overlapped_ns",
    "communication": "communication_ns",
    "free": "free_ns",
    "stage": "stage_ns",
    "bubble": "bubble_ns",
    "communication_not_overlapped_and_exclude_receive": "exposed_without_receive_ns",
    "preparing": "preparing_ns",
}
TIMES = ("elapse", "transit", "wait", "synchronization", "idle")
TRAFFIC = ("Transit Size(MB)", "Transit Time(ms)")


def analysed_db(folder):
    with closing(sqlite3.connect(f"file:{folder}/cluster_analysis.db?immutable=1", uri=True)) as db:
        steps = db.execute(f"SELECT \"index\", {', '.join(STEP_FIGURES)} FROM ClusterStepTraceTime WHERE type = 'rank'")
        steps = {int(rank): figures for rank, *figures in steps}
        parts = ", ".join(f"{part}_time" for part in ("elapsed", *TIMES[1:]))
        times = db.execute(f"SELECT rank_id, hccl_op_name, group_name, {parts} FROM ClusterCommunicationTime")
        times = {row[:3]: row[3:] for row in times if not row[1].startswith("Total")}
        link = "group_name, hccl_op_name, src_rank, dst_rank, transport_type, transit_size, transit_time"
        links = db.execute(f"SELECT {link} FROM ClusterCommunicationMatrix WHERE hccl_op_name LIKE '%-total'")
        return steps, times, {row[:5]: row[5:] for row in links}


def analysed_text(folder):
    def entries(file):
        content = json.loads((folder / file).read_text())
        ops = [op for group in content.values() for step in group.values() for op in step.items()]
        return [(*name.split("@"), *entry) for name, op in ops if "Total" not in name for entry in op.items()]

    _, *steps = csv.reader((folder / "cluster_step_trace_time.csv").read_text().splitlines())
    times = {
        (int(rank), name, group): [op["Communication Time Info"][f"{part.title()} Time(ms)"] for part in TIMES]
        for name, group, rank, op in entries("cluster_communication.json")
    }
    links = {
        (group, name, *map(int, pair.split("-")), link["Transport Type"]): [link[figure] for figure in TRAFFIC]
        for name, group, pair, link in entries("cluster_communication_matrix.json")
        if name.endswith("-total")
    }
    return {int(row[2]): list(map(float, row[3:])) for row in steps}, times, links


@pytest.mark.extended
@pytest.mark.parametrize("run", ["text-level1", "db-level1", "qwen3-4ranks"])
def test_figures_equal_msprof_analyze(captures, root, converted, run):
    folder = captures / "expected/msprof-analyze-26.2" / run
    steps, times, links = (analysed_text if run == "text-level1" else analysed_db)(folder)
    # It read the db of each card, and the text rounds two step figures otherwise.
    store = converted(f"pytorch/{run}", "db", "auto") if run == "qwen3-4ranks" else root
    run = run if store is root else ""

    def assert_equal(ours, theirs, per_unit):
        assert theirs
        assert ours.keys() == theirs.keys()
        for key, figures in theirs.items():
            assert ours[key] == pytest.approx([figure * per_unit for figure in figures], abs=1, rel=0), key

    assert_equal({row["rank"]: [row[n] for n in STEP_FIGURES.values()] for row in of(store, run, "steps")}, steps, 1e3)
    ours = {
        (r["rank"], r["name"], r["comm_group"]): [r[f"{p}_ns"] for p in TIMES] for r in of(store, run, "collectives")
    }
    assert_equal(ours, times, 1e6)
    # It sums what both ends saw of a link, and drops a link with an end whose global rank it cannot tell.
    ours = {}
    for row in of(store, run, "comm_links"):
        if None not in (row["src_rank"], row["dst_rank"]):
            key = (row["comm_group"], f"{row['op_kind']}-total", row["src_rank"], row["dst_rank"], row["link"])
            size, time = ours.get(key, (0, 0))
            ours[key] = [size + row["bytes"], time + row["transit_ns"]]
    assert_equal(ours, links, 1e6)
