"""What on the host started each piece of work on the device."""

import numpy as np

from profetl.columns.arrays import Ints, nullable
from profetl.columns.joins import gather, lookup
from profetl.dataset.process_tables import CardTables
from profetl.derive.rows import NO_TIME, integers, matching, one_of, pieces


class Links:
    """The flows of one kind, in the order of their sources."""

    def __init__(self, host: CardTables, kind: str, table: str) -> None:
        chosen = matching(host, "flows", "kind", one_of(kind))
        if host.has("flows", "from_ns"):  # those have no row at their start
            chosen &= integers(host, "flows", "from_id") >= 0
        source_id = integers(host, "flows", "from_id", chosen)
        order = np.argsort(source_id, kind="stable")
        self.source_id, self._target_id = source_id[order], integers(host, "flows", "to_id", chosen)[order]
        self._time = np.full(len(order), NO_TIME, np.int64)
        sources = zip(pieces(host, table, "id"), pieces(host, table, "start_ns", NO_TIME), strict=True)
        for ids, start in sources if len(order) else ():
            near = slice(*np.searchsorted(self.source_id, [ids.min(), ids.max() + 1]))
            found = lookup(self.source_id[near], ids)
            self._time[near] = np.where(found < 0, self._time[near], start[found])

    def source_of(self, ids: Ints) -> Ints:
        return gather(self.source_id, lookup(ids, self._target_id))

    def time_of(self, ids: Ints) -> Ints:
        return gather(self._time, lookup(ids, self._target_id), NO_TIME)


class Launches:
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
