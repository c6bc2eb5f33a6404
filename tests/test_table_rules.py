"""What holds for every table, whichever reader filled it."""

import re
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from profetl import schema
from profetl.columns.arrays import ints
from tests.support.captures import PYTORCH, SYNTHETIC_PROFS, sweep
from tests.support.converting import rows

IN_THREE_FORMS = ("raw/910b-add-pmu", "raw/910b-mix-contexts", "raw/910b-qwen", "raw/910b-spmm-l2")
OTHERS = (
    *("raw/910b-div-level1", "raw/310b-addcmul", "raw/310b-aborted", "mindspore/910a-2023", "pytorch/qwen3-4ranks"),
    *(f"pytorch/{form}-level{level}" for form in ("text", "db") for level in (0, 1)),
    *(f"exports/{name}" for name in ("cann91_ascend_pt", "unprefixed-pmu", "arithmetic-pmu", "spreadsheet-damaged")),
)
FORMS = ("raw", "db", "text", "auto")
SYNTHETIC = (PYTORCH, *SYNTHETIC_PROFS)
REAL_READINGS = [*product(IN_THREE_FORMS, FORMS), *product(OTHERS, ["auto"])]
# A fixture's parameter is one value, so each pair is wrapped.
READINGS = [*product(SYNTHETIC, FORMS), *sweep(*((reading,) for reading in REAL_READINGS))]

NONE = r"N/A|NA|-1|4294967295"
UNIX_TIME = r"(^|[^.\d])1[5-9](\d{14}|\d{17})\b"  # microseconds or nanoseconds
AS_RECORDED = {("cards", "settings"), ("cards", "metadata"), ("diagnostics", "message")}


@pytest.fixture(scope="module", params=READINGS, ids="-".join)
def tables(request, converted):
    store = converted(*request.param)
    return {name: store.read(name) for name in schema.TABLES}


def filled(tables, *types):
    """The table, definition and distinct values of each column of these types."""
    for name, table in tables.items():
        for column in schema.table(name).columns:
            if column.type in types and (name, column.name) not in AS_RECORDED:
                yield name, column, pc.unique(table[column.name]).drop_null()


def matches(texts, pattern):
    return texts.filter(pc.match_substring_regex(texts, pattern)).to_pylist()


def keys(cards, ids):
    is_set = np.asarray(ids.is_valid())
    return set(zip(ints(cards)[is_set].tolist(), ints(ids)[is_set].tolist(), strict=True))


def test_a_missing_value_is_null(tables):
    for name, column, values in filled(tables, "int", "instant", "text", "json"):
        pattern = rf'": ?"?({NONE})"?[,}}]' if column.type == "json" else f"^({NONE}|)$"
        assert not matches(values.cast(pa.string()), pattern), (name, column.name)


def test_ratios_are_fractions(tables):
    counters = tables["counters"]
    ratios = {"counters": counters["value"].filter(pc.equal(counters["unit"], "fraction"))}
    ratios |= {column.name: values for _, column, values in filled(tables, "float") if column.unit == "fraction"}
    assert len(ratios) > 20
    for name, values in ratios.items():
        assert ((np.asarray(values) >= 0) & (np.asarray(values) <= 1)).all(), name


def test_every_timestamp_is_in_a_column_that_offsets_move(tables):
    for name, column, values in filled(tables, "int", "json"):
        if column.unit != "address":
            assert not matches(values.cast(pa.string()), UNIX_TIME), (name, column.name)


def test_ids_are_unique_and_every_reference_resolves(tables):
    own = {name: keys(table["card"], table["id"]) for name, table in tables.items() if "id" in table.column_names}
    timed = set().union(*(own[name] for name in schema.timed_tables().values()))
    assert len(timed) == sum(len(tables[name]) for name in schema.timed_tables().values())
    for name in own:
        assert len(own[name]) == len(tables[name]), name
        assert own[name] <= own[schema.table(name).describes or name], name
    assert own["kernel_metrics"] <= own["kernels"]

    cards = tables["cards"]
    targets = {"framework_op_id": "framework_ops", "parent_id": "framework_ops", "collective_id": "collectives"}
    for name, table in tables.items():
        for column in filter(re.compile(".*_id$").match, table.column_names):
            card = table["to_card" if column == "to_id" else "card"]
            if column == "framework_op_id":
                card = cards["host_card"].take(pc.index_in(card, cards["card"].combine_chunks()))
            assert keys(card, table[column]) <= (own[targets[column]] if column in targets else timed), (name, column)
    flows = tables["flows"]
    assert not flows["to_id"].null_count
    assert flows["from_id"].is_valid() == flows["from_ns"].is_null()


@pytest.mark.parametrize("capture", [*SYNTHETIC, *sweep(*IN_THREE_FORMS)])
@pytest.mark.parametrize("form", ["db", "text"])
def test_an_export_spells_nothing_unlike_the_raw_data(converted, capture, form):
    words = {
        "tasks": ["task_type"],
        "kernels": ["core_type", "op_state", "input_dtypes", "input_formats"],
        "api_calls": ["level", "family"],
        "flows": ["kind"],
        "counters": ["layer", "name", "unit"],
        "overlap": ["name"],
    }
    for table, column in ((table, column) for table, columns in words.items() for column in columns):
        ours, theirs = (set(rows(converted(capture, each), table, column)) for each in ("raw", form))
        # Some traces give a kernel's task the type of its core.
        ours |= set(rows(converted(capture, "raw"), "kernels", "core_type")) if table == "tasks" else set()
        assert theirs - {(None,)} <= ours, (table, column)
