"""The communication summaries and `cluster_analysis_output`, against torch_npu's and msprof-analyze's."""

import csv
import json
import os
import subprocess

import pytest

from profetl.dataset.selection import Selection
from profetl.writers.insight.card_folders import place
from profetl.writers.insight.cluster.cluster import parallel_indexes
from profetl.writers.insight.cluster.db_form import write_analysis_db, write_cluster_db
from profetl.writers.insight.cluster.text_form import write_card_json, write_cluster_text
from tests.support.captures import PYTORCH, folder_of, sweep
from tests.support.converting import convert
from tests.support.datasets import T0, dataset
from tests.support.vendor_dbs import query, tables

EXPECTED = "expected/msprof-analyze-26.2"
EVERYTHING = Selection()


def is_close(ours, theirs, name):
    """We keep whole nanoseconds, and the vendor fractions of them. Its start is that of a float in microseconds."""
    if isinstance(theirs, str) or theirs is None:
        return ours == theirs
    name = name.lower()
    if "timestamp" in name:
        return ours == pytest.approx(theirs, abs=25, rel=0)
    if "ratio" in name or "bandwidth" in name:
        return ours == pytest.approx(theirs, abs=1.1e-4, rel=1e-3)
    return ours == pytest.approx(theirs, abs=1e-5, rel=0)


def assert_holds(ours, theirs, path=""):
    """Our JSON has the vendor's keys and values. A total may have a figure more."""
    if isinstance(theirs, dict):
        if path.endswith("Size Distribution"):
            ours, theirs = ({round(float(size), 6): pair for size, pair in sizes.items()} for sizes in (ours, theirs))
        assert ours.keys() >= theirs.keys() if "Total Op Info" in path else ours.keys() == theirs.keys(), path
        for key in theirs:
            assert_holds(ours[key], theirs[key], f"{path} > {key}")
    elif isinstance(theirs, list):
        for mine, other in zip(ours, theirs, strict=True):
            assert_holds(mine, other, path)
    else:
        assert is_close(ours, theirs, path.rpartition(">")[2]), (path, ours, theirs)


def assert_same_json(ours, theirs, *names):
    for name in names:
        assert_holds(*(json.loads((folder / name).read_text()) for folder in (ours, theirs)), name)


def assert_same_tables(ours, theirs, without=()):
    assert tables(theirs)
    for table in tables(theirs):
        names = [row[1] for row in query(theirs, f"PRAGMA table_info({table})") if row[1] not in without]
        keys = [name for name in names if name in KEYS]
        sql = f"SELECT {', '.join(f'[{n}]' for n in names)} FROM {table} ORDER BY {', '.join(f'[{k}]' for k in keys)}"
        for mine, other in zip(query(ours, sql), query(theirs, sql), strict=True):
            assert all(map(is_close, mine, other, names)), f"{table}: {mine} is not {other}"


KEYS = {"step", "index", "rank_id", "hccl_op_name", "group_name", "src_rank", "dst_rank", "transport_type", "band_type"}
KEYS |= {"package_size", "key", "hostUid", "rankId"}
# msprof-analyze leaves the first two at 0 for a single collective, and the third for a total.
RATIOS = ("synchronization_time_ratio", "wait_time_ratio", "large_packet_ratio")


@pytest.mark.parametrize("capture", [PYTORCH, *sweep("pytorch/text-level1", "pytorch/qwen3-4ranks")])
def test_a_card_s_json_files_are_torch_npu_s(converted, tmp_path, capture, set_sizes):
    store = converted(capture)
    set_sizes(batch_rows=24)
    for card in store.cards:
        write_card_json(store, card, EVERYTHING, tmp_path, tmp_path)
        theirs = folder_of(capture) / card["name"] / "ASCEND_PROFILER_OUTPUT"
        assert_same_json(tmp_path, theirs, "communication.json", "communication_matrix.json")


@pytest.mark.parametrize("capture", [PYTORCH, *sweep("pytorch/db-level1", "pytorch/qwen3-4ranks")])
def test_a_card_s_analysis_db_is_torch_npu_s(converted, tmp_path, capture):
    store = converted(capture, "db")
    for placed in place(store.cards)[0][0]:
        write_analysis_db(store, placed, EVERYTHING, folder := tmp_path / placed.name)
        theirs = folder_of(capture) / placed.card["name"] / "ASCEND_PROFILER_OUTPUT"
        assert_same_tables(folder / "analysis.db", theirs / "analysis.db")


def test_the_text_form_is_msprof_analyze_s(captures, converted, tmp_path):
    store = converted("pytorch/text-level1")
    write_cluster_text(store, place(store.cards)[0][0], EVERYTHING, tmp_path, tmp_path)
    folders = tmp_path / "cluster_analysis_output", captures / EXPECTED / "text-level1"
    assert_same_json(*folders, *(path.name for path in folders[1].glob("*.json")))
    ours, theirs = (list(csv.reader((f / "cluster_step_trace_time.csv").read_text().splitlines())) for f in folders)
    assert (ours[0], [row[:3] for row in ours]) == (theirs[0], [row[:3] for row in theirs])
    for mine, other in zip(ours[1:], theirs[1:], strict=True):
        assert list(map(float, mine[3:])) == pytest.approx(list(map(float, other[3:])), abs=1e-3)


@pytest.mark.parametrize("name", ["db-level1", "qwen3-4ranks"])
def test_the_db_form_is_msprof_analyze_s(captures, converted, tmp_path, name):
    store = converted(f"pytorch/{name}", "db")
    write_cluster_db(store, place(store.cards)[0][0], EVERYTHING, tmp_path)
    ours = tmp_path / "cluster_analysis_output/cluster_analysis.db"
    # msprof-analyze looks for the names of groups in a profile db, which qwen3 lacks.
    assert_same_tables(ours, captures / EXPECTED / name / "cluster_analysis.db", (*RATIOS, "group_id", "pg_name"))


@pytest.mark.extended
@pytest.mark.skipif(not os.environ.get("MSPROF_ANALYZE"), reason="MSPROF_ANALYZE names no msprof-analyze")
def test_msprof_analyze_gets_the_same_figures_from_our_db_form(captures, tmp_path):
    convert(captures / "pytorch/db-level1", tmp_path / "out", to=["insight-db"], align="none")
    (result := tmp_path / "result").mkdir()
    command = [os.environ["MSPROF_ANALYZE"], "cluster", "-m", "all", "-d", tmp_path / "out/insight-db", "-o", result]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=tmp_path)
    assert "ERROR" not in done.stdout + done.stderr
    theirs = captures / EXPECTED / "db-level1/cluster_analysis.db"
    assert_same_tables(result / "cluster_analysis_output/cluster_analysis.db", theirs, ["profilePath"])


def test_a_window_without_steps_is_step_0_and_awkward_names_stay_text(tmp_path):
    name = 'all "reduce"\n矩阵\\'
    collective = {"name": name, "comm_group": "7", "start_ns": T0, "dur_ns": 4, "elapse_ns": 4, "wait_ns": 1}
    store = dataset(tmp_path / "in", collectives=[collective | {"transit_ns": 3}], steps=[{"computing_ns": 1500}])
    write_cluster_text(store, place(store.cards)[0][0], EVERYTHING, tmp_path, tmp_path)
    folder = tmp_path / "cluster_analysis_output"
    assert (folder / "cluster_step_trace_time.csv").read_text().splitlines()[1].startswith("0,rank,0,1.5,")
    operations = json.loads((folder / "cluster_communication.json").read_text(), parse_float=str)["(0,)"]["step0"]
    assert list(operations) == [f"{name}@7", "Total Op Info@7"]
    times = operations[f"{name}@7"]["0"]["Communication Time Info"]
    assert (times["Start Timestamp(us)"], times["Wait Time Ratio"]) == ("1760000000000000.001", "0.25")
    assert (folder / "cluster_communication_matrix.json").read_text() == "{}"


def test_ranks_take_their_places_in_megatron_s_order():
    layout = {"tensor_model_parallel_size": 2, "pipeline_model_parallel_size": 4, "world_size": 16}
    assert parallel_indexes(layout, 11) == {"dp_index": 1, "pp_index": 2, "tp_index": 1}
    assert set(parallel_indexes(layout | {"world_size": "many"}, 11).values()) == {0}


def test_cards_without_a_rank_of_their_own_get_a_free_one(tmp_path):
    cards = [{"rank": None, "device": 1}, {"rank": 1}, {"rank": 1, "device": 6}, {"rank": None, "device": None}]
    (placed,), findings = place(dataset(tmp_path, cards).cards)
    assert ({one.card["card"]: one.rank for one in placed}, len(findings)) == ({1: 0, 2: 1, 3: 6, 4: 2}, 3)
