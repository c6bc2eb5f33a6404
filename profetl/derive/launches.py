"""What on the host started each piece of work on the device, and when.

The readers record this as rows of `flows`, which hold only ids. A kernel can have two: one from the framework
operator that asked for it, and one from the CANN call that launched it.

    flows: kind     from_id                        to_id
    async_npu       aten::add, started at 100      kernel 7
    HostToDevice    launch, started at 130         kernel 7
    HostToDevice    launch, started at 150         kernel 8

Kernel 7 was asked for at 100, and kernel 8, which has no operator, at 150.
"""

import numpy as np

from profetl.columns.arrays import NO_TIME, Ints, nullable
from profetl.columns.joins import gather, lookup
from profetl.dataset.card_columns import integers, matching, one_of, values_at
from profetl.dataset.process_tables import CardTables


class Links:
    """The flows of one kind, sorted by their source, which is a row of `table`."""

    def __init__(self, host: CardTables, kind: str, table: str) -> None:
        chosen = matching(host, "flows", "kind", one_of(kind))
        if host.has("flows", "from_ns"):  # a flow with a time of its own starts at no row
            chosen &= integers(host, "flows", "from_id") >= 0
        source_id = integers(host, "flows", "from_id", chosen)
        order = np.argsort(source_id, kind="stable")
        self.source_id = source_id[order]
        self._target_id = integers(host, "flows", "to_id", chosen)[order]
        self._source_start = values_at(host, table, "start_ns", self.source_id, NO_TIME)

    def source_of(self, ids: Ints) -> Ints:
        """For each id of device work, the id of the host row that it comes from, or -1."""
        return gather(self.source_id, lookup(ids, self._target_id))

    def time_of(self, ids: Ints) -> Ints:
        """For each id of device work, the start of that host row, or `NO_TIME`."""
        return gather(self._source_start, lookup(ids, self._target_id), NO_TIME)

    def source_and_time_of(self, ids: Ints) -> tuple[Ints, Ints]:
        link = lookup(ids, self._target_id)
        return gather(self.source_id, link), gather(self._source_start, link, NO_TIME)


class Launches:
    """The links of one process to its device work: from CANN `calls`, and from framework `ops`."""

    def __init__(self, host: CardTables) -> None:
        self.calls = Links(host, "HostToDevice", "api_calls")
        self.ops = Links(host, "async_npu", "framework_ops")

    def time_of(self, ids: Ints) -> Ints:
        """When the work was asked for. The operator comes first, since a task queue makes the call later."""
        asked = self.ops.time_of(ids)
        unknown = asked == NO_TIME
        asked[unknown] = self.calls.time_of(ids[unknown])
        return asked

    def fill_framework_ops(self, card: CardTables) -> None:
        if len(self.ops.source_id):
            for table in filter(card.rows, ("kernels", "collectives")):
                card.fill(table, framework_op_id=nullable(self.ops.source_of(integers(card, table, "id"))))
