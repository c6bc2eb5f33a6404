"""When the host had launched each op.

The view `launches` says the same. Its joins hold all of a card's calls, of which there are several for each kernel.
Here they stream past, and only those in the range of the wanted ids are read.
"""

import numpy as np

from profetl import schema
from profetl.analysis.scope import Scope
from profetl.columns.arrays import NO_ROW, Ints, ints
from profetl.columns.index import KeyIndex
from profetl.columns.joins import lookup

_CALLS = "SELECT to_card AS card, to_id AS id, from_id AS value FROM flows WHERE kind = 'HostToDevice'"
_ENDS = "SELECT card, id, start_ns + dur_ns AS value FROM {}"
_NONE = np.iinfo(np.int64).max


def launch_times(scope: Scope, card: Ints, op_id: Ints, framework_op_id: Ints) -> Ints:
    """The end of the API call, or else of the framework op, on the device's clock; or -1. `card` is a position."""
    whole = scope.whole  # an op may have been launched long before its chunk
    hosts = [row["host_card"] or row["card"] for row in scope.cards]
    call = _least_value(whole, _CALLS, [row["card"] for row in scope.cards], card, op_id)
    ended = _least_value(whole, _ENDS.format("api_calls"), hosts, card, call)
    framework_op_id = np.where(ended == NO_ROW, framework_op_id, NO_ROW)
    ended = np.maximum(ended, _least_value(whole, _ENDS.format("framework_ops"), hosts, card, framework_op_id))
    skew = np.array([whole.skew_ns.get(row["card"], 0) for row in scope.cards], np.int64)
    return np.where(ended == NO_ROW, NO_ROW, ended - skew[card])


def _least_value(scope: Scope, sql: str, owners: list[int], card: Ints, row_id: Ints) -> Ints:
    """Of the query's rows with each id, or -1. `owners` gives the `card` under which each card's rows are stored."""
    if not (is_wanted := row_id != NO_ROW).any():
        return row_id
    ids, stored = row_id[is_wanted], np.array(owners, np.int64)
    room = int(ids.max()) + 1
    key = np.where(is_wanted, lookup(stored, stored)[card] * room + row_id, NO_ROW)
    index, owner = KeyIndex(key), KeyIndex(stored, signed=True)
    found = np.full(len(index.keys) + 1, _NONE)  # rows that are not wanted go to the last place
    space = ids >> schema.ID_BITS
    for own in (ids[space == number] for number in np.flatnonzero(np.bincount(space))):
        chosen = f"FROM ({sql}) WHERE id BETWEEN {own.min()} AND {own.max()} AND value NOTNULL"
        for batch in scope.session.batches(chosen):
            place = index.place(owner.first(ints(batch["card"])) * room + ints(batch["id"]))
            np.minimum.at(found, place, ints(batch["value"]))
    found[-1] = _NONE
    return np.where(found == _NONE, NO_ROW, found)[index.place(key)]
