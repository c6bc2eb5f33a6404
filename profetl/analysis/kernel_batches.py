"""Joining kernels to their counters in bounded memory. A join holds one side whole, at over 100 bytes a kernel."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from profetl import limits
from profetl.analysis.blocks import Facts
from profetl.analysis.scope import Scope
from profetl.columns.segments import edges_by_size
from profetl.dataset.sql import Session


def in_batches(scope: Scope, name: str, sql: str) -> str:
    """What to write after FROM, for the query's rows on each batch of `kernels` and `kernel_metrics`.

    A group may so come several times: the query gives sums, which the caller adds up.
    """
    whole, room = scope.session, limits.JOINED_KERNELS
    if sum(whole.store.rows("kernel_metrics", card["card"]) for card in scope.cards) <= room:
        return f"({sql})"
    runs = scope.rows(f"""SELECT card, min(id) AS first, max(id) AS last, count(*) AS count FROM kernels
                          GROUP BY card, id // {room // 4 + 1} ORDER BY card, first""")
    if len(edges := edges_by_size(np.array([run["count"] for run in runs]), room).tolist()) <= 2:
        return f"({sql})"
    results = []
    for first, end in pairwise(edges):
        within = dict.fromkeys(("kernels", "kernel_metrics"), _between(runs[first], runs[end - 1]))
        with Session(whole.store, whole.selection, within=within, shares=whole) as session:
            results.append(session.read(sql))
    return whole.hold(name, pa.concat_tables(results))


def _between(low: Facts, high: Facts) -> str:
    """In a form by which DuckDB skips the other row groups."""
    if low["card"] == high["card"]:
        return f"card = {low['card']} AND id BETWEEN {low['first']} AND {high['last']}"
    return (
        f"card BETWEEN {low['card']} AND {high['card']}"
        f" AND (card > {low['card']} OR id >= {low['first']}) AND (card < {high['card']} OR id <= {high['last']})"
    )
