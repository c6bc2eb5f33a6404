"""Files as a killed job, a copy gone wrong or an open viewer leaves them."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profetl.errors import ProfetlError
from tests.support.captures import MSPROF, RANK1, folder_of, sweep
from tests.support.converting import convert, findings, rows
from tests.support.vendor_dbs import query, tables

RANK = "pytorch/db-level1/rank1_ascend_pt"
PROFILE = "ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_1.db"
OTHER_FORMS = ("PROF_*", "FRAMEWORK", "*.csv", "trace_view.json", "communication*.json")


@pytest.fixture(params=[RANK1, *sweep(RANK)])
def card(request):
    """Rank 1 of a job that torch_npu exported."""
    return request.param


@pytest.fixture(params=[MSPROF, *sweep("raw/910b-spmm-l2")])
def prof(request):
    """A capture that msprof exported."""
    return request.param


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@settings(max_examples=12)
@given(thousandths=st.integers(0, 999), zeros=st.sampled_from([0, 100, 4096, 50_000]))
def test_cut_or_zeroed_anywhere_each_row_is_right_and_the_loss_is_told(card, converted, thousandths, zeros):
    whole, data = converted(card, "db"), (folder_of(card) / PROFILE).read_bytes()
    at = len(data) * thousandths // 1000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "in", "ascend_pytorch_profiler_1.db")
        path.parent.mkdir()
        path.write_bytes((data[:at] + bytes(zeros) + data[at + zeros :])[: len(data)] if zeros else data[:at])
        try:
            store = convert(path, Path(folder, "out"), align="none")
        except ProfetlError as error:
            assert path.name in str(error)
            return
        assert set(rows(store, "counters", "layer", "name")) <= set(rows(whole, "counters", "layer", "name"))
        for table in ("tasks", "kernels", "api_calls", "framework_ops", "collectives"):
            columns = ("start_ns", "dur_ns", "name", *["task_type"] * (table == "tasks"))
            known = {(*row[:2], name) for row in rows(whole, table, *columns) for name in (None, *row[2:])}
            assert set(rows(store, table, *columns[:3])) <= known
            if store.rows(table) < whole.rows(table):
                assert "db.damaged" in findings(store, "error")
                assert store.cards[0]["status"] == "partial"


def test_one_zeroed_page_costs_only_its_rows(card, copy_of, tmp_path):
    path = copy_of(card, *OTHER_FORMS) / PROFILE
    before = tables(path)
    ((start,),) = query(path, f"SELECT startNs FROM CANN_API LIMIT 1 OFFSET {before['CANN_API'] // 2}")
    data = bytearray(path.read_bytes())
    page = data.index(start.to_bytes(8)) // 4096 * 4096
    lost = int.from_bytes(data[page + 3 : page + 5])
    data[page : page + 4096] = bytes(4096)
    path.write_bytes(data)
    store = convert(path.parents[1], tmp_path / "out")
    assert (store.rows("api_calls"), store.rows("tasks")) == (before["CANN_API"] - lost, before["TASK"])
    errors = [row[1:] for row in rows(store, "diagnostics", "severity", "message", "count") if row[0] == "error"]
    assert errors == [("pages of the table CANN_API are missing or damaged", 1)]


UNUSABLE = {
    "the file is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 503808\n",
    "does not start as a SQLite database": bytes(8192),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_a_useless_file_is_named_and_the_next_form_is_read(prof, copy_of, tmp_path, cause):
    (path,) = (folder := copy_of(prof)).rglob("msprof_*.db")
    kernels = tables(path)["COMPUTE_TASK_INFO"]
    path.write_bytes(UNUSABLE[cause])
    store = convert(folder, tmp_path / "out")
    assert (store.rows("kernels"), store.cards[0]["form"] != "db") == (kernels, True)
    assert any(cause in message for (message,) in rows(store, "diagnostics", "message"))


def test_a_useless_analysis_db_leaves_the_profile_usable(card, copy_of, tmp_path):
    folder = copy_of(card, *OTHER_FORMS)
    (folder / "ASCEND_PROFILER_OUTPUT/analysis.db").write_bytes(b"")
    store = convert(folder, tmp_path / "out")
    assert findings(store, "error") == {"db.unusable": 1}
    assert store.rows("comm_links") == (8 if card == RANK else 2)


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_a_file_that_is_being_written_gives_its_committed_rows_and_is_left_alone(card, copy_of, tmp_path, mode):
    folder = copy_of(card, *OTHER_FORMS)
    counts = tables(folder / PROFILE)
    with closing(sqlite3.connect(folder / PROFILE, isolation_level=None)) as writer:
        # With so small a cache, the open transaction spills into the file or its log.
        writer.executescript(f"""PRAGMA journal_mode = {mode}; PRAGMA wal_autocheckpoint = 0; PRAGMA cache_size = 1;
            DELETE FROM CANN_API WHERE type = 5500; BEGIN EXCLUSIVE; DELETE FROM TASK WHERE streamId > 0;
            UPDATE PYTORCH_API SET name = 0;""")
        before = snapshot(folder)
        store = convert(folder, tmp_path / "out")
        assert snapshot(folder) == before
    assert (store.rows("api_calls"), store.rows("tasks")) == (counts["CANN_API"] - 4, counts["TASK"])
    assert any(name.startswith("Enqueue") for (name,) in rows(store, "framework_ops", "name"))
    assert findings(store)["db.unfinished_write"] == 1


def test_a_file_in_wal_mode_gets_no_log_or_lock_beside_it(copy_of, tmp_path):
    before = snapshot(folder := copy_of("pytorch/db-level1/rank0_ascend_pt"))
    assert convert(folder, tmp_path / "out").rows("tasks") == 552
    assert snapshot(folder) == before


def test_of_two_exports_the_newer_is_read(prof, copy_of, tmp_path):
    (path,) = (folder := copy_of(prof)).rglob("msprof_*.db")
    path.with_name("msprof_20200101000000.db").write_bytes(b"older")
    store = convert(folder, tmp_path / "out", form="db")
    assert store.rows("tasks") == tables(path)["TASK"]
    assert (findings(store)["db.superseded"], findings(store, "error")) == (1, {})
