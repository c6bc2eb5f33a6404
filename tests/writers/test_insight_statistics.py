"""Insight's statistics are summed without DuckDB, for speed. They must still be the figures that the views define."""

import csv
from decimal import Decimal

import pytest

import profetl
from profetl.dataset.sql import Session
from tests.support.captures import RANK0, folder_of
from tests.support.converting import convert


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A session on one card with framework operators, and a reader of that card's files."""
    store = convert(folder_of(RANK0), tmp_path_factory.mktemp("dataset"), form="raw")
    folder = tmp_path_factory.mktemp("insight")
    profetl.export(store.location.url, folder, to="insight", workers=1)

    def read(name, texts, times):
        (path,) = folder.rglob(f"{name}.csv")
        with path.open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        assert rows
        return sorted((*map(row.get, texts), *(int(Decimal(row[f"{t}(us)"]) * 1000) for t in times)) for row in rows)

    with Session(store) as session:
        yield read, lambda sql: sorted(tuple(row.values()) for row in session.rows(sql))


def test_op_statistic(exported):
    read, query = exported
    times = ("Total Time", "Min Time", "Max Time", "Avg Time")
    assert read("op_statistic", ("OP Type", "Core Type", "Count"), times) == query(
        "SELECT op_type, core_type, count::TEXT, total_ns, min_ns, max_ns, round(mean_ns) FROM op_type_statistics"
    )


def test_api_statistic(exported):
    read, query = exported
    assert read("api_statistic", ("API Name", "Level", "Count"), ("Time", "Min", "Max", "Avg")) == query(
        "SELECT name, level, count::TEXT, total_ns, min_ns, max_ns, round(mean_ns) FROM api_statistics"
    )


def test_operator_details(exported):
    read, query = exported
    assert query("SELECT t.id FROM tasks AS t JOIN flows ON to_id = t.id WHERE is_wrapper AND kind = 'async_npu'")
    sides = [("Host", ""), ("Device", ""), ("Device", " With AICore")]
    times = [f"{side} {part} Duration{cores}" for side, cores in sides for part in ("Self", "Total")]
    assert read("operator_details", ("Name",), times) == query(
        """SELECT name, host_self_ns, host_total_ns, device_self_ns, device_total_ns, ai_core_self_ns, ai_core_total_ns
           FROM framework_op_times WHERE name NOT LIKE 'ProfilerStep#%'"""
    )
