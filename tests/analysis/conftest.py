import sqlite3
from contextlib import closing

import pytest

import profetl
from profetl.api.dataset import store_of


@pytest.fixture
def both(made, tmp_path):
    """The rows of a query, which the two engines must agree on."""

    def ask(sql, cards=({},), **tables):
        dataset = made(cards, **tables)
        found = [tuple(row.values()) for row in dataset.sql(sql).to_pylist()]
        (path,) = profetl.export(store_of(dataset).location.url, tmp_path / "p.sqlite", to="sqlite", workers=1)
        with closing(sqlite3.connect(path)) as database:
            assert database.execute(sql).fetchall() == found
        return found

    return ask
