"""A table's rule selects the same rows in SQL as in its mask, and those are the rows that arithmetic gives."""

import random
from typing import get_type_hints

import pytest

from profetl import schema
from profetl.dataset.card_row import CardRow
from profetl.dataset.selection import Selection
from profetl.dataset.selection_rules import rule
from profetl.dataset.sql import Session
from tests.support.datasets import T0, dataset
from tests.writers.scenes import timed

STEPS = [timed(0, 6, step=1), timed(8, 4, step=2), timed(14, 4, step=3)]
# The rest are selected through a join, or are no rows of one card.
TABLES = [
    table
    for table in schema.TABLES
    if not rule(table).follows and table not in ("flows", "cards", "captures", "diagnostics")
]


@pytest.fixture(scope="module")
def scattered(tmp_path_factory):
    """Every table has rows on a coarse grid, so that they touch the windows' edges, and nulls in every time column."""
    pick = random.Random(0)

    def value(table, name):
        if pick.random() < 0.15:
            return None
        if name == "step":
            return pick.choice((0, 4) if table in ("kernels", "collectives") else (1, 2, 3))
        return pick.randrange(-1, 4) if name == "dur_ns" else T0 + pick.randrange(-2, 20)

    def row(table):
        names = [name for name in rule(table).columns if name == "step" or name in rule(table).time_columns]
        return {"card": pick.choice((1, 2))} | {name: value(table, name) for name in names}

    tables = {table: [row(table) for _ in range(150)] for table in TABLES}
    tables["steps"] = [step | {"card": card} for card in (1, 2) for step in STEPS]
    tables["kernels"].append(timed(1, 1, step=3, card=2))  # it ran early, so step 3's window grows
    return dataset(tmp_path_factory.mktemp("scattered"), ({}, {"host_card": 1}), **tables)


@pytest.mark.parametrize("ranks", ["0", "1"])
@pytest.mark.parametrize(
    "options",
    [{}, {"time": "4ns:9ns"}, {"time": ":5ns"}, {"time": ":"}, {"steps": "1,3"}, {"steps": "2", "time": "9ns:"}],
    ids=str,
)
def test_the_sql_and_the_mask_agree(scattered, ranks, options, monkeypatch):
    if ranks == "1":  # as with many windows, which are joined
        monkeypatch.setattr("profetl.dataset.selection_rules._FEW_WINDOWS", 0)
    selection = Selection.parse(ranks=ranks, **options)
    (card,) = selection.cards(scattered)
    windows = selection.windows(scattered, card)
    kept = 0
    with Session(scattered, selection) as session:
        for table in TABLES:
            for owner in rule(table).owners(card):
                rows = scattered.read(table, card=owner)
                by_mask = rows.filter(rule(table).selects(rows, selection, windows)).to_pylist()
                by_sql = session.rows(f"SELECT * FROM {table} WHERE card = {owner}")
                assert sorted(map(str, by_sql)) == sorted(map(str, by_mask)), table
                kept += len(by_mask)
    assert kept


def test_a_row_is_kept_if_it_reaches_into_the_window(tmp_path):
    spans = {"ends at its start": (5, 5), "reaches in": (5, 6), "instant at its start": (10, 0), "at its end": (20, 3)}
    lives = {"held throughout": (None, None), "freed before": (None, 10), "never freed": (19, None), "late": (20, 30)}
    store = dataset(
        tmp_path,
        tasks=[timed(*span, name=name) for name, span in spans.items()] + [{"name": "no start", "dur_ns": 99}],
        allocations=[
            {"name": name, "allocated_ns": first and T0 + first, "released_ns": last and T0 + last}
            for name, (first, last) in lives.items()
        ],
    )
    windows = Selection.parse(time="10ns:20ns").windows(store, store.cards[0])

    def kept(table):
        rows = store.read(table)
        return rows.filter(rule(table).in_windows(rows, windows))["name"].to_pylist()

    assert kept("tasks") == ["reaches in", "instant at its start"]
    assert kept("allocations") == ["held throughout", "never freed"]


def test_declared_rules_name_columns_and_tables_that_exist():
    for table in schema.TABLES:
        declared = rule(table)
        assert {*declared.lifetime, *declared.follows[1:]} <= set(declared.columns)
        assert all("id" in rule(parent).columns for parent in declared.follows[:1])
        assert declared.owner in ("card", "host", "either")


def test_the_card_row_has_only_columns_of_cards():
    assert get_type_hints(CardRow).keys() <= set(schema.table("cards").arrow.names)
