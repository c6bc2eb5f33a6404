"""The vendor's communication summaries, by its rules, from the tasks of each collective.

A collective's time is divided up on its main plane. Its traffic is counted over all planes.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from profetl.ascend.groups import LARGE_PACKET_BYTES, op_kinds
from profetl.columns.arrays import Ints, Mask, dictionary_array, ints, mask
from profetl.columns.joins import combined_key, lookup
from profetl.dataset.process_tables import CardTables
from profetl.derive.rows import NO_TIME, integers, like, matching, one_of, spans

_LINKS = ("HCCS", "PCIE", "SIO", "RDMA", "SDMA", "LOCAL")
_HCCS, _PCIE, _SIO, _RDMA, _SDMA, _LOCAL = range(len(_LINKS))
_LINK_TYPES = {_HCCS: ("HCCS", "HCCS_SW"), _PCIE: ("PCIE",), _SIO: ("SIO",), _LOCAL: ("ON_CHIP",)}
_LATEST = np.iinfo(np.int64).max


class _Tasks(NamedTuple):
    """The timed tasks of collectives, by collective, plane and time."""

    row: Ints  # in `comm_tasks`
    op: Ints  # a row of `collectives`
    lane: Ints  # numbers each collective's planes
    start: Ints
    end: Ints


class _Transfers(NamedTuple):
    """A copy is one task. An RDMA transfer is its payloads and the tasks that confirm them."""

    first: Ints  # in `_Tasks`
    last: Ints
    link: Ints
    size: Ints


def derive_communication(card: CardTables) -> None:
    """Call this once the collectives have their steps."""
    # A level 0 profile has the tasks' times, but not what they did.
    if not card.has("comm_tasks", "transport") or not len((tasks := _ordered(card)).row):
        return
    transfers = _transfers(card, tasks)
    _fill_times(card, tasks, transfers, _main_plane(card, tasks))
    if not card.rows("comm_transfers"):
        _add_traffic(card, tasks, transfers)
    if not card.rows("comm_links"):
        _add_matrix(card, tasks, transfers)


def _ordered(card: CardTables) -> _Tasks:
    times = spans(card, "comm_tasks")
    op = lookup(integers(card, "comm_tasks", "collective_id"), integers(card, "collectives", "id"))
    plane = integers(card, "comm_tasks", "plane")
    row = np.lexsort((times.start, plane, op))
    row = row[(op[row] >= 0) & times.timed[row]]
    lane = np.cumsum((np.diff(op[row], prepend=-1) != 0) | (np.diff(plane[row], prepend=0) != 0)) - 1
    return _Tasks(row, op[row], lane, times.start[row], times.end[row])


def _main_plane(card: CardTables, tasks: _Tasks) -> Mask:
    """The plane of the master tasks. Where none is marked, the one whose span is the collective's, as theirs is."""
    firsts = np.flatnonzero(np.diff(tasks.lane, prepend=-1))
    op, ops = tasks.op[firsts], spans(card, "collectives")
    is_master = mask(card.read("comm_tasks", ["is_master"])["is_master"])[tasks.row]
    marked_at = np.minimum.reduceat(np.where(is_master, tasks.start, _LATEST), firsts)
    distance = np.abs(tasks.start[firsts] - ops.start[op])
    distance += np.abs(np.maximum.reduceat(tasks.end, firsts) - ops.end[op])
    order = np.lexsort((np.where(ops.timed[op], distance, 0), marked_at, op))
    is_main = np.zeros(len(firsts), np.bool_)
    is_main[order] = np.diff(op[order], prepend=-1) != 0
    # Under FFTS+, the main stream's local copies have a plane of their own, before that of its other tasks.
    is_local = matching(card, "comm_tasks", "link", one_of("ON_CHIP"))[tasks.row]
    may_be_master = (marked_at == _LATEST) | (np.roll(marked_at, -1) != _LATEST)
    continues = is_main & may_be_master & np.logical_and.reduceat(is_local, firsts)
    is_main[1:] |= continues[:-1] & (op[1:] == op[:-1])
    return is_main[tasks.lane]


def _transfers(card: CardTables, tasks: _Tasks) -> _Transfers:
    def where(column: str, *texts: str) -> Mask:
        return matching(card, "comm_tasks", column, one_of(*texts))[tasks.row]

    size = np.maximum(integers(card, "comm_tasks", "bytes")[tasks.row], 0)
    first, last, last_payload = _rdma_runs(card, tasks, where("rdma_type", "RDMA_SEND_PAYLOAD"))
    is_copy = where("name", "Memcpy", "Reduce_Inline") & where("transport", "SDMA")
    copy = np.flatnonzero(is_copy & ~_covered(first, last, len(size)))
    link = np.select([where("link", *types)[copy] for types in _LINK_TYPES.values()], list(_LINK_TYPES), _SDMA)
    sent = np.append(0, np.cumsum(size))
    rdma = (first, last, np.full(len(first), _RDMA), sent[last_payload + 1] - sent[first])
    return _Transfers(*map(np.concatenate, zip((copy, copy, link, size[copy]), rdma, strict=True)))


def _rdma_runs(card: CardTables, tasks: _Tasks, is_payload: Mask) -> tuple[Ints, Ints, Ints]:
    """Each transfer's first task, last task and last payload. Two tasks confirm a send or receive, four the rest."""
    payload = np.flatnonzero(is_payload)
    ends_run = (np.diff(payload, append=-1) != 1) | (np.diff(tasks.lane[payload], append=-1) != 0)
    last_payload = payload[ends_run][np.cumsum(ends_run) - ends_run]
    is_pair = matching(card, "collectives", "name", like("(?i)send|receive"))[tasks.op[payload]]
    last = last_payload + np.where(is_pair, 2, 4)
    is_whole = (last < len(tasks.lane)) & (tasks.lane.take(last, mode="clip") == tasks.lane[payload])
    # The next transfer starts at the first payload after this one's end. Follow that chain by doubling its steps.
    step = np.append(np.searchsorted(payload, np.where(is_whole, last, last_payload), "right"), len(payload))
    is_reached = np.arange(len(step)) == 0
    while step[0] < len(payload):
        is_reached[step[is_reached]] = True
        step = step[step]
    chosen = is_reached[:-1] & is_whole
    return payload[chosen], last[chosen], last_payload[chosen]


def _covered(first: Ints, last: Ints, count: int) -> Mask:
    return np.cumsum(np.bincount(first, minlength=count + 1) - np.bincount(last + 1, minlength=count + 1))[:-1] > 0


def _fill_times(card: CardTables, tasks: _Tasks, transfers: _Transfers, is_main: Mask) -> None:
    count = card.rows("collectives")
    counted = is_main[transfers.first] & (transfers.link != _LOCAL)
    first, last = transfers.first[counted], transfers.last[counted]
    is_wait = matching(card, "comm_tasks", "name", one_of("Notify_Wait"))[tasks.row]
    wait = np.flatnonzero(is_wait & is_main & ~_covered(first, last, len(is_main)))
    first_transfer, began, ended = np.full(count, _LATEST), np.full(count, _LATEST), np.full(count, NO_TIME)
    np.minimum.at(first_transfer, tasks.op[first], first)
    np.minimum.at(began, tasks.op[is_main], tasks.start[is_main])
    np.maximum.at(ended, tasks.op[is_main], tasks.end[is_main])
    early = wait[wait < first_transfer[tasks.op[wait]]]
    times = {
        name: _sums(tasks.op[opening], tasks.end[closing] - tasks.start[opening], count)
        for name, opening, closing in (
            ("transit", first, last),
            ("wait", wait, wait),
            ("synchronization", early, early),
        )
    }
    times["elapse"] = ended - began
    times["idle"] = times["elapse"] - times["transit"] - times["wait"]
    card.fill("collectives", **{f"{name}_ns": pa.array(ns, mask=ended == NO_TIME) for name, ns in times.items()})


def _add_traffic(card: CardTables, tasks: _Tasks, transfers: _Transfers) -> None:
    first, last, link, size = (column[transfers.link != _LOCAL] for column in transfers)
    op, transit, ids = tasks.op[first], tasks.end[last] - tasks.start[first], integers(card, "collectives", "id")
    group, one = _groups(op, link, size)
    packets = {"collective_id": ids[op[one]], "link": dictionary_array(link[one], _LINKS), "packet_bytes": size[one]}
    card.append("comm_packets", packets | {"count": np.bincount(group), "transit_ns": _sums(group, transit)})

    is_large = size > np.array([LARGE_PACKET_BYTES.get(name, _LATEST) for name in _LINKS])[link]
    every = np.append(np.arange(len(op)), np.flatnonzero(link < _RDMA))  # copies count again under SDMA
    link = np.append(link, np.full(len(every) - len(op), _SDMA))
    group, one = _groups(op[every], link)
    large = np.round(np.bincount(group, is_large[every] & (link != _SDMA)) / np.bincount(group), 4)
    totals = {"bytes": _sums(group, size[every]), "transit_ns": _sums(group, transit[every])}
    keys = {"collective_id": ids[op[every][one]], "link": dictionary_array(link[one], _LINKS)}
    card.append("comm_transfers", keys | totals | {"large_packet_ratio": large})


def _add_matrix(card: CardTables, tasks: _Tasks, transfers: _Transfers) -> None:
    source = integers(card, "comm_tasks", "src_group_rank")[tasks.row[transfers.first]]
    first, last, link, size = (column[source >= 0] for column in transfers)
    source, peer = source[source >= 0], integers(card, "comm_tasks", "dst_group_rank")[tasks.row[first]]
    peer = np.where(peer < 0, source, peer)
    group, one = _groups(tasks.op[first], source, peer)
    size, transit = _sums(group, size), _sums(group, tasks.end[last] - tasks.start[first])
    ops = card.read("collectives", ["name", "step", "comm_group", "is_p2p", "start_ns"])
    ops = ops.append_column("op_kind", op_kinds(ops["name"])).take(tasks.op[first][one])
    keys = {name: ops[name].combine_chunks() for name in ("step", "comm_group", "op_kind", "is_p2p")}
    keys |= {"src_group_rank": pa.array(source[one]), "dst_group_rank": pa.array(peer[one])}
    rows = pa.table(keys | {"link": dictionary_array(link[one], _LINKS)})

    group, one = _groups(*(ints(column.dictionary_encode().indices) for column in keys.values()))
    totals = rows.take(one).append_column("bytes", [_sums(group, size)])
    card.append("comm_links", totals.append_column("transit_ns", [_sums(group, transit)]))

    bandwidth = np.round(np.divide(size, transit, out=np.zeros(len(size)), where=transit > 0), 4)
    order = np.lexsort((ints(ops["start_ns"]), -bandwidth, group))
    count = np.bincount(group)
    offset = np.cumsum(count) - count
    rows = rows.append_column("bytes", [size]).append_column("transit_ns", [transit])
    rows = rows.append_column("collective", ops["name"])
    places = {"top1": count * 0, "middle": count // 2, "bottom1": count - 1, "bottom2": count - 2, "bottom3": count - 3}
    for sample, place in places.items():
        chosen = rows.take(order[(offset + place)[place >= 0]])
        card.append("comm_link_samples", chosen.append_column("sample", pa.repeat(sample, len(chosen))))


def _groups(*keys: Ints) -> tuple[Ints, Ints]:
    """Each row's group, and each group's first row."""
    group = combined_key(*keys)
    return group, np.unique(group, return_index=True)[1]


def _sums(group: Ints, values: Ints, count: int = 0) -> Ints:
    sums = np.zeros(max(count, group.max(initial=-1) + 1), np.int64)
    np.add.at(sums, group, values)
    return sums
