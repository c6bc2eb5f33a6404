"""Release 0.1 paired sends and receives only between two cards. For its datasets, the rest are paired here."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.sends import Sends, direction_of, pair_sends
from profetl.columns.arrays import ints
from profetl.columns.segments import greatest, least
from profetl.dataset.reader import Store
from profetl.dataset.sql import Session

_UNPAIRED = """
    SELECT k.card, k.rank, k.id AS collective_id, k.comm_group, k.step, k.start_ns AS arrival_ns,
           k.start_ns + k.dur_ns AS end_ns, coalesce(k.op_type, k.name, '') AS op_type, k.element_count, g.size,
           CASE WHEN g.kind = 'pp' THEN g.group_rank END AS stage, coalesce(c.align_error_ns, 0) AS error_ns,
           dense_rank() OVER (ORDER BY c.capture, k.comm_group) - 1 AS group_number
    FROM collectives AS k
    JOIN cards AS c ON c.card = k.card AND c.align_method IN ('reference', 'collectives', 'weak_collectives')
    LEFT JOIN comm_groups AS g ON g.card = k.card AND g.comm_group = k.comm_group
    WHERE k.is_p2p AND k.start_ns + k.dur_ns NOTNULL
      AND NOT EXISTS (SELECT 1 FROM collective_arrivals AS a WHERE a.card = k.card AND a.collective_id = k.id)
    ORDER BY k.card, k.id"""


def is_older(store: Store) -> bool:
    return "skew_min_ns" in store.absent_columns("cards")  # that column came after release 0.1


def pair_older_sends(session: Session) -> None:
    """Add them to the session's `collective_arrivals`. Call this before any view is read."""
    store = session.store
    if not is_older(store) or len(store.cards) < 2 or not store.rows("collectives"):
        return
    if not len(ops := session.read(_UNPAIRED).combine_chunks()):
        return
    types = ops["op_type"].combine_chunks().dictionary_encode()
    direction = np.array([direction_of(name) for name in types.dictionary.to_pylist()], np.int64)[ints(types.indices)]
    names = {"group": "group_number", "members": "size", "card": "card", "stage": "stage", "size": "element_count"}
    names |= {"start": "arrival_ns", "end": "end_ns", "error": "error_ns"}
    leader = pair_sends(Sends(direction=direction, **{key: ints(ops[name]) for key, name in names.items()})).leader

    ops, match = ops.filter(leader >= 0), np.unique(leader[leader >= 0], return_inverse=True)[1]
    start, count = ints(ops["arrival_ns"]), len(match)
    latest = greatest(start, match, count)[match]
    last = least(np.where(start == latest, np.arange(count), count), match, count)[match]
    taken = pc.max(store.read("collective_arrivals", ["match"])["match"]).as_py() or 0
    found = {"match": taken + 1 + match, "lateness_ns": start - least(start, match, count)[match]}
    found |= {"waited_ns": latest - start, "last_card": ops["card"].take(last), "last_rank": ops["rank"].take(last)}
    own = {name: ops[name] for name in ("card", "rank", "collective_id", "comm_group", "step", "arrival_ns")}
    session.add_rows("collective_arrivals", pa.table(own | found))
