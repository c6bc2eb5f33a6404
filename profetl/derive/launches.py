"""What on the host started each piece of work on the device."""

import numpy as np

from profetl.columns.arrays import Ints, nullable
from profetl.columns.joins import gather, lookup
from profetl.derive.rows import NO_TIME, Spans, integers, matching, one_of, spans
from profetl.intake.cards import Card


class Links:
    """The flows of one kind, with the host rows that they start at."""

    def __init__(self, host: Card, kind: str, table: str) -> None:
        chosen = matching(host, "flows", "kind", one_of(kind))
        self.sources: Spans = spans(host, table)
        self.source = lookup(integers(host, "flows", "from_id")[chosen], self.sources.id)
        self.target_id = integers(host, "flows", "to_id")[chosen]

    def source_of(self, ids: Ints) -> Ints:
        """For each device row, a position in `sources`."""
        return gather(self.source, lookup(ids, self.target_id))

    def time_of(self, ids: Ints) -> Ints:
        return gather(self.sources.start, self.source_of(ids), NO_TIME)


class Launches:
    def __init__(self, host: Card) -> None:
        self.calls = Links(host, "HostToDevice", "api_calls")
        self.ops = Links(host, "async_npu", "framework_ops")

    def time_of(self, ids: Ints) -> Ints:
        """When the work was asked for. The operator comes first, since a task queue makes the call later."""
        asked = self.ops.time_of(ids)
        return np.where(asked == NO_TIME, self.calls.time_of(ids), asked)

    def fill_framework_ops(self, card: Card) -> None:
        if len(self.ops.source):
            for table in filter(card.rows, ("kernels", "collectives")):
                source = self.ops.source_of(integers(card, table, "id"))
                card.fill(table, framework_op_id=nullable(gather(self.ops.sources.id, source)))
