"""The critical path: the work that a step's end waited for."""

import pyarrow as pa

from profetl.analysis.scope import Scope

PATH = pa.schema(
    [
        ("card", pa.int64()),
        ("step", pa.int64()),  # null in a window without steps
        ("kind", pa.string()),  # `computing`, `transfer`, `host`, `dispatch` or `absent_rank`
        ("id", pa.int64()),  # the card's `kernels` or `collectives` row; for idle time, the one that ends it
        ("awaited_rank", pa.int64()),  # of `absent_rank`, where the data names it
        ("start_ns", pa.int64()),
        ("dur_ns", pa.int64()),
    ]
)


def critical_path(scope: Scope) -> pa.Table:
    """The segments of each step's path, in order of time."""
    return scope.once(_segments)


def path_table(scope: Scope) -> str:
    """Names the same rows for SQL."""
    return scope.session.hold("critical_path", critical_path(scope))


def step_count(scope: Scope) -> int:
    """What a total over the path is divided by to give a step's: 1 for a window without steps."""
    return max(len(critical_path(scope)["step"].unique()), 1)


def step_ns(scope: Scope) -> int | None:
    """The mean step, or the window: what a saving is a share of."""
    total: int | None = scope.row(f"SELECT sum(dur_ns) AS ns FROM {path_table(scope)}")["ns"]
    return total // step_count(scope) if total else None


def _segments(scope: Scope) -> pa.Table:
    """Along the card that computes longest."""
    query = """
        SELECT card, step, kind, id, NULL::BIGINT AS awaited_rank, start_ns, dur_ns FROM (
            SELECT *, coalesce(lag(start_ns + dur_ns) OVER (ORDER BY start_ns), start_ns) AS before_ns FROM kernels
            WHERE card = (SELECT card FROM kernels GROUP BY card ORDER BY sum(dur_ns) DESC LIMIT 1)
        ) AS k, LATERAL (VALUES ('host', k.before_ns, k.start_ns - k.before_ns), ('computing', k.start_ns, k.dur_ns))
            AS s(kind, begin_ns, ns) WHERE ns > 0 ORDER BY begin_ns"""
    query = query.replace("awaited_rank, start_ns, dur_ns", "awaited_rank, begin_ns AS start_ns, ns AS dur_ns")
    return pa.Table.from_batches([batch.cast(PATH) for batch in scope.session.batches(query)], PATH)
