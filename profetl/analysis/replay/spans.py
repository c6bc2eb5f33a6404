"""Rows of other tables, such as copies and the host's calls, placed beside the ops."""

from typing import NamedTuple

from profetl.analysis.replay.ops import TIMED, Ops, columns, on_one_axis
from profetl.analysis.scope import Scope
from profetl.columns.arrays import Ints
from profetl.columns.segments import greatest, least


class Spans(NamedTuple):
    """On the axis of `on_one_axis`, and cut to the time of their card's ops."""

    card: Ints
    start: Ints
    end: Ints


def spans_of(scope: Scope, ops: Ops, sql: str) -> Spans:
    """The query gives `card`, `start_ns` and `dur_ns`."""
    card, start, dur = columns(scope, f"SELECT card, start_ns, dur_ns FROM ({sql}) WHERE {TIMED}").values()
    cards = len(scope.cards)
    first, last = least(ops.start, ops.card, cards)[card], greatest(ops.end, ops.card, cards)[card]
    shift = least(on_one_axis(ops), ops.card, cards)[card]
    return Spans(card, start.clip(first, last) + shift, (start + dur).clip(first, last) + shift)


def host_spans(scope: Scope, ops: Ops, table: str, condition: str) -> Spans:
    """Rows of a table of the host, for each of its cards and on that card's clock."""
    return spans_of(
        scope,
        ops,
        f"""SELECT c.card, start_ns - coalesce(skew_ns, 0) AS start_ns, dur_ns
            FROM (SELECT card AS host_card, start_ns, dur_ns FROM {table} WHERE {condition})
            JOIN (SELECT card, host_card FROM cards) AS c USING (host_card)
            LEFT JOIN {scope.skews} AS k ON k.card = c.card""",
    )
