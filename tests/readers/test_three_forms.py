"""One synthetic job read three ways: from our raw bytes, and from the db and the text that the vendor made of them."""

from collections import Counter

import pytest

from tests.support.captures import MSPROF, PYTORCH
from tests.support.converting import findings, rows

SPAN = ("start_ns", "dur_ns")
TENSORS = tuple(f"{side}_{part}" for side in ("input", "output") for part in ("shapes", "dtypes", "formats"))
# The columns that every form states alike. The vendor's own forms disagree on a step's free time and on the names of
# CANN's allocations, and the times of its memory samples pass through a double.
CANN = {
    "kernels": (*SPAN, "name", "op_type", "core_type", "stream", "task_number", "step", "block_num", *TENSORS),
    "api_calls": (*SPAN, "name", "level", "tid"),
    "collectives": (*SPAN, "name", "comm_group", "step", "bytes", "data_type", "algorithm", "wait_ns", "transit_ns"),
    "comm_tasks": (*SPAN, "name", "comm_group", "plane", "bytes", "link", "src_group_rank", "dst_group_rank"),
    "comm_links": ("step", "src_rank", "dst_rank", "link", "bytes", "transit_ns"),
    "overlap": (*SPAN, "name"),
    "markers": (*SPAN, "name"),
    "allocations": ("bytes", "allocated_ns", "released_ns"),
    "memory_samples": ("kind", "component", "reserved_bytes"),
    "steps": ("step", "computing_ns", "communication_ns", "overlapped_ns"),
}
FRAMEWORK = {"framework_ops": (*SPAN, "name", "category", "tid", "sequence_number", "call_stack")}
TIMED = ("tasks", "api_calls", "framework_ops", "collectives")

both_jobs = pytest.mark.parametrize("capture", [PYTORCH, MSPROF])
both_exports = pytest.mark.parametrize("form", ["db", "text"])


@both_exports
@pytest.mark.parametrize(
    ("capture", "table"), [*((PYTORCH, table) for table in CANN | FRAMEWORK), *((MSPROF, table) for table in CANN)]
)
def test_an_export_has_the_rows_of_the_raw_data(converted, capture, table, form):
    columns = ("rank", *(CANN | FRAMEWORK)[table])
    raw, exported = (Counter(rows(converted(capture, each), table, *columns)) for each in ("raw", form))
    assert raw
    assert exported == raw


@both_jobs
@both_exports
def test_an_export_has_the_flows_of_the_raw_data(converted, capture, form):
    # Of the backward operators that share a sequence number, torch_npu's db links the outer, and its trace the inner.
    left_out = "fwdbwd" if form == "db" else None

    def flows(store):
        start = {(card, id): ns for table in TIMED for card, id, ns in rows(store, table, "card", "id", "start_ns")}
        wrappers = {row[:2] for row in rows(store, "tasks", "card", "id", "is_wrapper") if row[2]}
        links = [row for row in rows(store, "flows", "kind", "card", "from_id", "to_id") if row[0] != left_out]
        return Counter(
            (kind, start[card, a], start[card, b]) for kind, card, a, b in links if (card, b) not in wrappers
        )

    assert flows(converted(capture, form)) == flows(converted(capture, "raw")) != Counter()


@both_jobs
@both_exports
def test_an_export_has_the_metrics_of_the_raw_data_to_the_digits_that_it_prints(converted, capture, form):
    def metrics(store, column):
        start = {(card, id): ns for card, id, ns in rows(store, "kernels", "card", "id", "start_ns")}
        return {start[card, id]: value for card, id, value in rows(store, "kernel_metrics", "card", "id", column)}

    digits = {"aic_total_cycles": 0, "aiv_total_cycles": 0, "aic_mac_time_ns": 10, "aiv_vec_ratio": 6e-4}
    for column, last_digit in digits.items():
        raw, exported = (metrics(converted(capture, each), column) for each in ("raw", form))
        assert any(raw.values())
        assert exported == pytest.approx(raw, abs=last_digit, rel=0), column


@pytest.mark.parametrize("form", ["raw", "db", "text"])
def test_every_form_finds_that_rank_1_s_clock_is_3_ms_ahead(converted, form):
    store = converted(PYTORCH, form, "auto")
    assert rows(store, "cards", "rank", "form", "offset_ns") == [(0, form, 0), (1, form, 3_000_000)]
    assert not findings(store, "error")
