"""The vendor's communication summaries, by its rules, from the tasks of each collective.

A collective runs as small tasks on several planes (parallel streams). The tasks are first grouped into transfers: a
copy is one task, and an RDMA transfer is its payloads with the tasks that confirm them. The collective's time is then
divided up on its main plane alone, while its traffic is counted over all planes.

    plane     task                 time    counts as
    0 (main)  Notify_Wait           0-30   wait, and synchronization because no transfer came before it
    0         Memcpy, HCCS, 4 MB   30-50   transit, and traffic
    0         Notify_Wait          55-60   wait
    1         Memcpy, HCCS, 4 MB   30-52   traffic only

That gives elapse 60, transit 20, wait 35, synchronization 30 and idle 5, and 8 MB over HCCS in 42.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from profetl.ascend.groups import LARGE_PACKET_BYTES, op_kinds
from profetl.columns.arrays import NO_TIME, Ints, Mask, dictionary_array, ints, mask
from profetl.columns.graphs import chain
from profetl.columns.joins import combined_key, lookup
from profetl.columns.keys import firsts
from profetl.columns.segments import sums
from profetl.dataset.card_columns import integers, like, matching, one_of, spans
from profetl.dataset.process_tables import CardTables

_LINKS = ("HCCS", "PCIE", "SIO", "RDMA", "SDMA", "LOCAL")
_HCCS, _PCIE, _SIO, _RDMA, _SDMA, _LOCAL = range(len(_LINKS))
_LINK_TYPES = {_HCCS: ("HCCS", "HCCS_SW"), _PCIE: ("PCIE",), _SIO: ("SIO",), _LOCAL: ("ON_CHIP",)}
_LATEST = np.iinfo(np.int64).max


class _Tasks(NamedTuple):
    """The timed tasks of collectives, by collective, plane and time."""

    row: Ints  # in `comm_tasks`
    op: Ints  # a row of `collectives`
    lane: Ints  # equal for the tasks of one plane of one collective
    start: Ints
    end: Ints


class _Transfers(NamedTuple):
    """A copy is one task. An RDMA transfer is its payloads and the tasks that confirm them."""

    first: Ints  # in `_Tasks`
    last: Ints
    link: Ints  # in `_LINKS`
    size: Ints  # bytes

    def where(self, chosen: Mask) -> "_Transfers":
        return _Transfers(self.first[chosen], self.last[chosen], self.link[chosen], self.size[chosen])


def derive_communication(card: CardTables) -> None:
    """Call this once the collectives have their steps."""
    # A level 0 profile has the tasks' times, but not what they did.
    if not card.has("comm_tasks", "transport"):
        return
    tasks = _ordered(card)
    if not len(tasks.row):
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
    lane = np.cumsum(firsts(op[row], plane[row])) - 1
    return _Tasks(row, op[row], lane, times.start[row], times.end[row])


def _main_plane(card: CardTables, tasks: _Tasks) -> Mask:
    """Which tasks are on their collective's main plane.

    That is the plane of the master tasks. Where none is marked, it is the one whose span is closest to the
    collective's, because the vendor takes that span from the master tasks. The arrays here have one value per lane.
    """
    first_task = np.flatnonzero(firsts(tasks.lane))
    op, ops = tasks.op[first_task], spans(card, "collectives")
    is_master = mask(card.read("comm_tasks", ["is_master"])["is_master"])[tasks.row]
    first_master = np.minimum.reduceat(np.where(is_master, tasks.start, _LATEST), first_task)
    distance = np.abs(tasks.start[first_task] - ops.start[op])
    distance += np.abs(np.maximum.reduceat(tasks.end, first_task) - ops.end[op])
    distance[~ops.timed[op]] = 0
    best_first = np.lexsort((distance, first_master, op))
    is_main = np.zeros(len(first_task), np.bool_)
    is_main[best_first] = firsts(op[best_first])

    # Under FFTS+, the main stream's local copies have a plane of their own, before that of its other tasks.
    is_local = matching(card, "comm_tasks", "link", one_of("ON_CHIP"))[tasks.row]
    has_only_local_copies = np.logical_and.reduceat(is_local, first_task)
    is_marked = first_master != _LATEST
    next_may_be_main = ~is_marked | np.roll(is_marked, -1)
    continues_in_next = is_main & has_only_local_copies & next_may_be_main
    is_main[1:] |= continues_in_next[:-1] & (op[1:] == op[:-1])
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
    return _Transfers(
        first=np.append(copy, first),
        last=np.append(copy, last),
        link=np.append(link, np.full(len(first), _RDMA)),
        size=np.append(size[copy], sent[last_payload + 1] - sent[first]),
    )


def _rdma_runs(card: CardTables, tasks: _Tasks, is_payload: Mask) -> tuple[Ints, Ints, Ints]:
    """Each transfer's first task, last task and last payload.

    A transfer is a run of payloads (P) and the tasks after it that confirm it: two in a send or receive, else four.
    A payload among those four starts no transfer, so each transfer depends on where the one before it ended:

        P P . . P .   P . . . .   P .
        first         second      cut short by the plane's end, and so none
    """
    payload = np.flatnonzero(is_payload)
    ends_run = (np.diff(payload, append=-1) != 1) | (np.diff(tasks.lane[payload], append=-1) != 0)
    last_payload = payload[ends_run][np.cumsum(ends_run) - ends_run]
    is_pair = matching(card, "collectives", "name", like("(?i)send|receive"))[tasks.op[payload]]
    last = last_payload + np.where(is_pair, 2, 4)
    is_complete = (last < len(tasks.lane)) & (tasks.lane.take(last, mode="clip") == tasks.lane[payload])
    # The next transfer starts at the first payload after this one's end.
    chosen = chain(np.searchsorted(payload, np.where(is_complete, last, last_payload), "right"))
    chosen = chosen[is_complete[chosen]]
    return payload[chosen], last[chosen], last_payload[chosen]


def _covered(first: Ints, last: Ints, count: int) -> Mask:
    """Which of `count` tasks lie in one of these ranges, ends included."""
    opened, closed = np.bincount(first, minlength=count + 1), np.bincount(last + 1, minlength=count + 1)
    return np.cumsum(opened - closed)[:-1] > 0


def _fill_times(card: CardTables, tasks: _Tasks, transfers: _Transfers, is_main: Mask) -> None:
    """Divide each collective's time into transit, wait and idle."""
    count = card.rows("collectives")

    def total_time(opening: Ints, closing: Ints) -> Ints:
        return sums(tasks.end[closing] - tasks.start[opening], tasks.op[opening], count)

    counted = transfers.where(is_main[transfers.first] & (transfers.link != _LOCAL))
    is_wait = matching(card, "comm_tasks", "name", one_of("Notify_Wait"))[tasks.row]
    waits = np.flatnonzero(is_wait & is_main & ~_covered(counted.first, counted.last, len(is_main)))
    first_transfer, began, ended = np.full(count, _LATEST), np.full(count, _LATEST), np.full(count, NO_TIME)
    np.minimum.at(first_transfer, tasks.op[counted.first], counted.first)
    np.minimum.at(began, tasks.op[is_main], tasks.start[is_main])
    np.maximum.at(ended, tasks.op[is_main], tasks.end[is_main])
    early_waits = waits[waits < first_transfer[tasks.op[waits]]]

    elapse, transit, wait = ended - began, total_time(counted.first, counted.last), total_time(waits, waits)
    has_no_tasks = ended == NO_TIME
    card.fill(
        "collectives",
        transit_ns=pa.array(transit, mask=has_no_tasks),
        wait_ns=pa.array(wait, mask=has_no_tasks),
        synchronization_ns=pa.array(total_time(early_waits, early_waits), mask=has_no_tasks),
        elapse_ns=pa.array(elapse, mask=has_no_tasks),
        idle_ns=pa.array(elapse - transit - wait, mask=has_no_tasks),
    )


def _add_traffic(card: CardTables, tasks: _Tasks, transfers: _Transfers) -> None:
    """`comm_packets` has a row per collective, link and packet size, and `comm_transfers` per collective and link."""
    first, last, link, size = transfers.where(transfers.link != _LOCAL)
    op, transit = tasks.op[first], tasks.end[last] - tasks.start[first]
    ids = integers(card, "collectives", "id")
    groups = _Groups(op, link, size)
    packets = {
        "collective_id": ids[op[groups.first]],
        "link": dictionary_array(link[groups.first], _LINKS),
        "packet_bytes": size[groups.first],
        "count": groups.sizes(),
        "transit_ns": groups.sums(transit),
    }
    card.append("comm_packets", packets)

    # The vendor counts each copy over HCCS, PCIE or SIO a second time, under SDMA.
    copies = np.flatnonzero(link < _RDMA)
    op, size, transit = (np.append(column, column[copies]) for column in (op, size, transit))
    link = np.append(link, np.full(len(copies), _SDMA))
    is_large = (size > np.array([LARGE_PACKET_BYTES.get(name, _LATEST) for name in _LINKS])[link]) & (link != _SDMA)
    groups = _Groups(op, link)
    totals = {
        "collective_id": ids[op[groups.first]],
        "link": dictionary_array(link[groups.first], _LINKS),
        "bytes": groups.sums(size),
        "transit_ns": groups.sums(transit),
        "large_packet_ratio": np.round(np.bincount(groups.of_row, is_large) / groups.sizes(), 4),
    }
    card.append("comm_transfers", totals)


def _add_matrix(card: CardTables, tasks: _Tasks, transfers: _Transfers) -> None:
    """The traffic between each two ranks: its totals in `comm_links`, and chosen collectives in `comm_link_samples`."""
    source = integers(card, "comm_tasks", "src_group_rank")[tasks.row[transfers.first]]
    first, last, link, size = transfers.where(source >= 0)
    source = source[source >= 0]
    peer = integers(card, "comm_tasks", "dst_group_rank")[tasks.row[first]]
    peer = np.where(peer < 0, source, peer)  # a local copy names no peer

    # First one row per collective and pair of ranks.
    pairs = _Groups(tasks.op[first], source, peer)
    size, transit = pairs.sums(size), pairs.sums(tasks.end[last] - tasks.start[first])
    ops = card.read("collectives", ["name", "step", "comm_group", "is_p2p", "start_ns"])
    ops = ops.append_column("op_kind", op_kinds(ops["name"])).take(tasks.op[first][pairs.first])
    keys = {name: ops[name].combine_chunks() for name in ("step", "comm_group", "op_kind", "is_p2p")}
    keys |= {"src_group_rank": pa.array(source[pairs.first]), "dst_group_rank": pa.array(peer[pairs.first])}
    rows = pa.table(keys | {"link": dictionary_array(link[pairs.first], _LINKS)})

    # Then the collectives of one step, group and kind together.
    links = _Groups(*(ints(column.dictionary_encode().indices) for column in keys.values()))
    totals = rows.take(links.first).append_column("bytes", [links.sums(size)])
    card.append("comm_links", totals.append_column("transit_ns", [links.sums(transit)]))

    bandwidth = np.round(np.divide(size, transit, out=np.zeros(len(size)), where=transit > 0), 4)
    fastest_first = np.lexsort((ints(ops["start_ns"]), -bandwidth, links.of_row))
    count = links.sizes()
    offset = np.cumsum(count) - count
    rows = rows.append_column("bytes", [size]).append_column("transit_ns", [transit])
    rows = rows.append_column("collective", ops["name"])
    places = {
        "top1": np.zeros_like(count),
        "middle": count // 2,
        "bottom1": count - 1,
        "bottom2": count - 2,
        "bottom3": count - 3,
    }
    for sample, place in places.items():
        chosen = rows.take(fastest_first[(offset + place)[place >= 0]])
        card.append("comm_link_samples", chosen.append_column("sample", pa.repeat(sample, len(chosen))))


class _Groups:
    """A GROUP BY over integer columns. The groups are in the order of their keys."""

    def __init__(self, *keys: Ints) -> None:
        self.of_row = combined_key(*keys)
        self.first: Ints = np.unique(self.of_row, return_index=True)[1]  # each group's first row

    def sizes(self) -> Ints:
        return np.bincount(self.of_row)

    def sums(self, values: Ints) -> Ints:
        return sums(values, self.of_row, len(self.first))
