"""A device's `collectives`, `comm_tasks` and `comm_groups`.

The device logs no collectives, only the tasks that they are made of. The tasks whose launches lie in one node are one
collective, and if a graph replays them, each replay is another run of it. A run lasts from its first master task to
its last; the others work on side streams, and may start early to wait.

    task  node  replay  master  ran            run  name       ran       seq
    0     4     0       yes     10 to 20       0    allReduce  10 to 50  0
    1     4     0       no      5 to 45
    2     4     0       yes     20 to 50
    3     9     0       yes     60 to 70       1    allGather  60 to 70  1
    4     4     1       yes     80 to 90       2    allReduce  80 to 90  0

`seq` counts a group's launches. It is how the cards of a cluster are matched, so it is null where it may be wrong.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.groups import DATA_TYPE_BYTES, name_parts
from profetl.columns.arrays import NO_ROW, Column, Ints, Mask, Positions, dictionary_array, nullable, row_slices
from profetl.columns.keys import firsts, order_by, repeats
from profetl.readers.raw import enums
from profetl.readers.raw.device.tasks import Device
from profetl.readers.raw.dictionaries import Codes, Texts
from profetl.readers.raw.host.communication import RELAYED, RETRIED, Communication, OperatorDetails, TaskDetails

_NEVER = 2**62


@dataclass
class Runs(OperatorDetails):
    """One row for each execution of a collective."""

    name: Codes
    start: Ints
    end: Ints
    launch: Positions  # that of its first task, as a row of `Launches`
    replay: Positions  # how many times that launch had run before
    seq: Ints  # its launch's number in its group, or -1


@dataclass
class Members(TaskDetails):
    """One row for each task of a run."""

    task: Column  # its row in `Tasks`
    run: Column  # its row in `Runs`
    is_master: Mask  # it is on the collective's main stream


class Collectives(NamedTuple):
    runs: Runs
    members: Members


def launched_by_host(device: Device, communication: Communication) -> Collectives:
    """The collectives whose every task the host launched."""
    tasks, launches, calls = device.tasks, device.host.launches, device.host.calls
    communicating = np.flatnonzero(launches.communication != NO_ROW)
    nth_in_call, launched_in_call = np.zeros((2, len(launches)), np.int32)
    nth_in_call[communicating], launched_in_call[communicating] = repeats(launches.communication[communicating])

    rows = np.flatnonzero((launches.communication[tasks.launch] != NO_ROW) & ~tasks.is_wrapper)
    rows = rows[order_by(launches.node[tasks.launch[rows]], tasks.replay[rows])]
    launch = tasks.launch[rows]
    node, call = launches.node[launch], launches.communication[launch]
    begins_run = firsts(node, tasks.replay[rows])
    members = Members(
        **vars(communication.of_tasks(call, tasks.context[rows], nth_in_call[launch], launched_in_call[launch])),
        task=rows,
        run=np.cumsum(begins_run) - 1,
        is_master=calls.communication.type[call] == device.prof.texts.code("master"),
    )

    heads = np.flatnonzero(begins_run)
    details = communication.of_nodes(node[heads])
    details.group = np.where(details.group != 0, details.group, np.maximum.reduceat(members.group, heads))
    run_has_master = np.logical_or.reduceat(members.is_master, heads)
    sets_the_time = members.is_master | ~run_has_master[members.run]
    end = np.maximum.reduceat(np.where(sets_the_time, tasks.end[rows], 0), heads)
    runs = Runs(
        **vars(details),
        name=calls.nodes.name[node[heads]],
        start=np.minimum.reduceat(np.where(sets_the_time, tasks.start[rows], _NEVER), heads),
        end=end,
        launch=launch[heads],
        replay=tasks.replay[rows[heads]],
        seq=_sequence_numbers(device, communication, node[heads], details.group, end),
    )
    return Collectives(runs, members)


def _sequence_numbers(device: Device, communication: Communication, node: Column, group: Column, end: Ints) -> Ints:
    """The `seq` of runs. If the device lost records, launches with no run count too, so that later ones keep theirs."""
    launches, calls = device.host.launches, device.host.calls
    if device.log.gaps:
        is_own = (launches.communication != NO_ROW) & (launches.device == device.folder.device)
        nodes = np.unique(launches.node[is_own])
    else:
        nodes = np.unique(node)
    place = np.searchsorted(nodes, node)
    groups = communication.of_nodes(nodes).group
    groups[place] = group
    is_counted = np.ones(len(nodes), np.bool_)  # all but those whose every run ended before collection began
    is_counted[place] = False
    is_counted[place[end >= (device.prof.clocks(device.folder).start_ns or 0)]] = True
    return numbered(device, groups, calls.nodes.name[nodes], calls.nodes.begin[nodes], is_counted)[place]


def numbered(device: Device, group: Column, name: Codes, launched: Ints, is_counted: Mask) -> Ints:
    """Each launch's number in its group, or -1 if it is not counted. Those of AI CPU kernels are counted apart."""
    order = order_by(launched)
    order = order[is_counted[order]]
    seq = np.full(len(group), -1, np.int64)
    seq[order] = repeats(group[order], device.prof.texts.matches(name[order], "AicpuKernel"))[0]
    return seq


def add_collectives(device: Device, collectives: Collectives) -> None:
    prof, card, clocks = device.prof, device.prof.card(device.folder), device.prof.clocks(device.folder)
    runs, members = collectives
    _add_groups(device, runs, members)
    order = order_by(runs.start)
    if clocks.is_anchored:
        order = order[runs.end[order] >= (clocks.start_ns or 0)]
    ids = np.full(len(runs), -1)
    ids[order] = card.append("collectives", _collective_columns(device, runs.take(order)))
    if prof.cards.wants("api_calls"):
        call = device.host.launches.call[runs.launch[order]]
        linked = call != NO_ROW
        flows = {"kind": "HostToDevice", "from_id": device.host.calls.ids(call[linked]), "to_id": ids[order][linked]}
        prof.cards.host.append("flows", flows)

    order = order_by(members.task)
    order = order[device.tasks.is_kept[members.task[order]]]
    for part in row_slices(len(order)):
        rows = members.take(order[part])
        rows.group = np.where(rows.group != 0, rows.group, runs.group[rows.run])
        card.append("comm_tasks", _task_columns(device, rows) | {"collective_id": nullable(ids[rows.run])})


def _add_groups(device: Device, runs: Runs, members: Members) -> None:
    groups: dict[int, dict[str, int]] = {group: {} for group in np.unique(runs.group).tolist()}
    placed = np.flatnonzero((members.rank >= 0) & (members.size > 0))
    for row in placed[np.unique(members.group[placed], return_index=True)[1]]:
        groups[int(members.group[row])] = {"group_rank": int(members.rank[row]), "size": int(members.size[row])}
    groups.pop(0, None)
    names = device.prof.texts.named(np.array(list(groups), np.uint64)).to_pylist()
    rows = [{"comm_group": str(group), "name": name} | groups[group] for group, name in zip(groups, names, strict=True)]
    device.prof.card(device.folder).append_rows("comm_groups", rows)


def _collective_columns(device: Device, runs: Runs) -> dict[str, Column | pa.Array]:
    texts = device.prof.texts
    kind, group = texts.column(runs.name).cast(pa.string()), _decimal(runs.group).cast(pa.string())
    # A launch that the host lost would renumber the later ones, and pair them with other cards' wrong collectives.
    is_unsure = device.host.may_miss_launches_before(runs.launch)
    numbers = [pa.array(column).cast(pa.string()) for column in (runs.seq, runs.replay + 1)]
    name = pc.binary_join_element_wise(kind, pc.utf8_slice_codeunits(group, -3).fill_null("N/A"), *numbers, "_")
    widths = np.zeros(257, np.int64)  # for each number of a data type, and last for none
    widths[list(enums.HCCL_DATA_TYPES)] = [DATA_TYPE_BYTES[name] for name in enums.HCCL_DATA_TYPES.values()]
    width, has_no_record = widths[runs.data_type], runs.flags < 0
    return {
        "start_ns": runs.start,
        "dur_ns": runs.end - runs.start,
        "name": pc.if_else(pa.array(is_unsure), kind, name),
        "op_type": kind,
        "is_p2p": name_parts(kind)["is_p2p"],
        "comm_group": group,
        "seq": pa.array(runs.seq, mask=is_unsure),
        "model": nullable(device.host.launches.model[runs.launch]),
        "element_count": nullable(runs.count),
        "bytes": pa.array(runs.count * width, mask=(width == 0) | (runs.count < 0)),
        "data_type": _names(texts, runs.data_type, enums.HCCL_DATA_TYPES),
        "algorithm": texts.column(runs.algorithm),
        "is_relayed": pa.array(runs.flags & RELAYED != 0, mask=has_no_record),
        "is_retried": pa.array(runs.flags & RETRIED != 0, mask=has_no_record),
    }


def _task_columns(device: Device, members: Members) -> dict[str, Column | pa.Array]:
    tasks, texts, task = device.tasks, device.prof.texts, members.task
    has_no_record = members.link < 0
    estimate = np.where(np.abs(members.estimate) < 1e12, members.estimate, -1)
    return {
        "id": tasks.id[task],
        "start_ns": tasks.start[task],
        "dur_ns": tasks.end[task] - tasks.start[task],
        "name": texts.column(members.name),
        "comm_group": _decimal(members.group),
        "plane": nullable(members.plane),
        "is_master": members.is_master,
        "src_group_rank": nullable(members.rank),
        "dst_group_rank": nullable(members.peer),
        "transport": _names(texts, members.transport, enums.HCCL_TRANSPORTS),
        "link": _names(texts, members.link, enums.HCCL_LINKS),
        "rdma_type": _names(texts, members.rdma_type, enums.HCCL_RDMA_TYPES),
        "data_type": _names(texts, members.data_type, enums.HCCL_DATA_TYPES),
        "bytes": nullable(members.bytes),
        "notify_number": pa.array(members.notify, mask=has_no_record | (members.notify == 2**64 - 1)).cast(pa.string()),
        "estimated_ns": pa.array(np.rint(estimate * 1000).astype(np.int64), mask=has_no_record | (estimate < 0)),
    }


def _decimal(groups: Column) -> pa.DictionaryArray:
    distinct = pa.array(groups).dictionary_encode()
    return dictionary_array(
        np.asarray(distinct.indices), [str(n) if n else None for n in distinct.dictionary.to_pylist()]
    )


def _names(texts: Texts, numbers: Column, names: dict[int, str]) -> pa.DictionaryArray:
    return texts.column(texts.of_numbers(numbers, names, or_digits=False))
