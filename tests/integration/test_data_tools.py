"""The outputs in pandas, Polars, DuckDB and Datasette."""

import asyncio
import sqlite3
from contextlib import closing

import duckdb
import pandas as pd
import polars as pl
import pytest
from datasette.app import Datasette

import profetl
from profetl import schema
from profetl.dataset.reader import Store
from profetl.storage.location import Location
from tests.support import converting
from tests.support.converting import rows
from tests.support.datasets import T0


def test_other_tools_read_the_same_exact_rows(captures, tmp_path):
    done = converting.profetl("convert", captures / "pytorch/text-level1", "-o", tmp_path, "--offset", "1=-8000")
    assert done.returncode == 0
    store = Store(Location.of(tmp_path))
    released = [value for (value,) in rows(store, "allocations", "released_ns")]
    assert None in released
    assert any(value and int(float(value)) != value for value in released)
    folder = tmp_path / "parquet/allocations"
    assert [None if value is pd.NA else value for value in pd.read_parquet(folder)["released_ns"].tolist()] == released
    assert pl.read_parquet(folder)["released_ns"].to_list() == released
    assert duckdb.sql(f"SELECT released_ns FROM '{folder}/*.parquet'").fetchall() == [(value,) for value in released]
    with closing(sqlite3.connect(tmp_path / "profile.sqlite")) as database:
        for table in schema.TABLES:
            assert list(pd.read_parquet(tmp_path / "parquet" / table).columns) == schema.table(table).arrow.names
            in_parquet = rows(store, table, *schema.table(table).arrow.names)
            assert set(database.execute(f"SELECT * FROM {table}")) == set(in_parquet), table
            assert database.execute(f"SELECT count(*) FROM {table}").fetchone() == (len(in_parquet),)


def test_a_time_beside_a_null_stays_exact_in_pandas(made):
    dataset = made(kernels=[{"start_ns": T0}, {"start_ns": None}])
    assert int(dataset.table("kernels").to_pandas()["start_ns"][0]) == T0


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
def test_datasette_browses_searches_and_links_it(demo, tmp_path):
    (path,) = profetl.export(demo, tmp_path / "profile.sqlite", to="sqlite", workers=1)
    with closing(sqlite3.connect(path)) as database:
        card, kernel = database.execute("SELECT card, id FROM kernels").fetchone()

    async def browse():
        client = Datasette([str(path)], settings={"sql_time_limit_ms": 30_000}).client
        pages = ("", "/kernels", f"/kernels/{card},{kernel}", "/idle_gaps", "/names.json?_search=normgrad&_shape=array")
        return [await client.get(f"/profile{page}", follow_redirects=True) for page in pages]

    pages = asyncio.run(browse())
    assert [page.status_code for page in pages] == [200] * 5
    assert f'href="/profile/cards/{card}"' in pages[1].text
    assert {"kernels", "api_calls"} <= {row["source"] for row in pages[-1].json()}
