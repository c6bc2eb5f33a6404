"""A device's `collectives`, `comm_tasks` and `comm_groups`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.groups import DATA_TYPE_BYTES, name_parts
from profetl.columns.arrays import Column, batches, dictionary_array, nullable
from profetl.columns.keys import firsts, order_by, repeats
from profetl.readers.raw import enums
from profetl.readers.raw.device.tasks import Tasks
from profetl.readers.raw.host.communication import Communication
from profetl.readers.raw.record_file import Fields, taken


class Collectives(NamedTuple):
    """`runs` has a row for each execution of a collective, and `members` one for each of its tasks."""

    runs: Fields  # name, start, end, launch, replay, and the operator's details
    members: Fields  # task, run, is_master, and the task's details


def launched_by_host(tasks: Tasks, communication: Communication) -> Collectives:
    """Collectives whose every task the host launched. Each is a node, and spans its master tasks."""
    launches, texts = tasks.launches, tasks.prof.texts
    calls, launched = launches["communication"], np.flatnonzero(launches["communication"] >= 0)
    nth, total = np.zeros((2, len(calls)), np.int32)
    nth[launched], total[launched] = repeats(calls[launched])

    rows = np.flatnonzero((calls[tasks["launch"]] >= 0) & ~tasks["is_wrapper"])
    node = launches["node"][tasks["launch"][rows]]
    order = order_by(node, tasks["replay"][rows])
    rows, node = rows[order], node[order]
    launch, begins = tasks["launch"][rows], firsts(node, tasks["replay"][rows])
    found = communication.task_of(calls[launch], tasks["context"][rows], nth[launch], total[launch])
    members = taken(communication.tasks, found) | {"task": rows, "run": np.cumsum(begins) - 1}
    members["is_master"] = launches.calls.communication["type"][calls[launch]] == texts.code("master")

    heads = np.flatnonzero(begins)
    runs = taken(communication.operators, communication.operator_of(node[heads]))
    runs["group"] = np.where(runs["group"] != 0, runs["group"], np.maximum.reduceat(members["group"], heads))
    counts = members["is_master"] | ~np.logical_or.reduceat(members["is_master"], heads)[members["run"]]
    runs["start"] = np.minimum.reduceat(np.where(counts, tasks["start"][rows], 2**62), heads)
    runs["end"] = np.maximum.reduceat(np.where(counts, tasks["end"][rows], 0), heads)
    runs |= {"name": launches.calls.nodes["name"][node[heads]], "launch": launch[heads]}
    runs["replay"] = tasks["replay"][rows[heads]]
    runs["seq"] = _sequence_numbers(tasks, communication, runs)
    return Collectives(runs, members)


def _sequence_numbers(tasks: Tasks, communication: Communication, runs: Fields) -> Column:
    """Count each group's launches, so that a collective that the device lost does not renumber the later ones."""
    launches = tasks.launches
    node = launches["node"][runs["launch"]]
    nodes = node
    if tasks.spans.gaps:
        nodes = launches["node"][(launches["communication"] >= 0) & (launches["device"] == tasks.folder.device)]
    nodes = np.unique(nodes)
    place = np.searchsorted(nodes, node)
    group = communication.operators["group"][communication.operator_of(nodes)]
    group[place] = runs["group"]
    counts = np.ones(len(nodes), np.bool_)
    counts[place] = False
    counts[place[runs["end"] >= (tasks.prof.clocks(tasks.folder).start_ns or 0)]] = True
    names, begin = launches.calls.nodes["name"][nodes], launches.calls.nodes["begin"][nodes]
    return numbered(tasks, group, names, begin, counts)[place]


def numbered(tasks: Tasks, group: Column, name: Column, launched: Column, counts: Column) -> Column:
    """Each launch's number in its group, or -1 if it does not count. Those of AI CPU kernels count apart."""
    order = order_by(launched)
    order = order[counts[order]]
    seq = np.full(len(group), -1, np.int64)
    seq[order] = repeats(group[order], tasks.prof.texts.matches(name[order], "AicpuKernel"))[0]
    return seq


def name_tasks(tasks: Tasks, collectives: Collectives) -> None:
    tasks["communicates"][collectives.members["task"]] = True
    tasks["name"][collectives.members["task"]] = collectives.members["name"]


def add_collectives(tasks: Tasks, collectives: Collectives) -> None:
    prof, launches, card = tasks.prof, tasks.launches, tasks.prof.card(tasks.folder)
    runs, members = collectives
    _add_groups(tasks, runs, members)
    clocks = prof.clocks(tasks.folder)
    order = order_by(runs["start"])
    order = order[(runs["end"][order] >= (clocks.start_ns or 0)) | (not clocks.is_anchored)]
    ids = np.full(len(runs["start"]), -1)
    ids[order] = card.append("collectives", _collective_columns(tasks, taken(runs, order)))
    call = launches["call"][runs["launch"][order]]
    if prof.cards.wants("api_calls"):
        flows = {"kind": "HostToDevice", "from_id": launches.calls.ids(call[call >= 0]), "to_id": ids[order][call >= 0]}
        prof.cards.host.append("flows", flows)

    order = order_by(members["task"])
    order = order[tasks["is_kept"][members["task"][order]]]
    for part in batches(len(order)):
        rows = taken(members, order[part])
        rows["group"] = np.where(rows["group"] != 0, rows["group"], runs["group"][rows["run"]])
        card.append("comm_tasks", _task_columns(tasks, rows) | {"collective_id": nullable(ids[rows["run"]])})


def _add_groups(tasks: Tasks, runs: Fields, members: Fields) -> None:
    groups: dict[int, dict[str, int]] = {group: {} for group in np.unique(runs["group"]).tolist()}
    placed = np.flatnonzero((members["rank"] >= 0) & (members["size"] > 0))
    for row in placed[np.unique(members["group"][placed], return_index=True)[1]]:
        groups[int(members["group"][row])] = {
            "group_rank": int(members["rank"][row]),
            "size": int(members["size"][row]),
        }
    groups.pop(0, None)
    names = tasks.prof.texts.named(np.array(list(groups), np.uint64)).to_pylist()
    rows = [{"comm_group": str(group), "name": name} | groups[group] for group, name in zip(groups, names, strict=True)]
    tasks.prof.card(tasks.folder).append_rows("comm_groups", rows)


def _collective_columns(tasks: Tasks, runs: Fields) -> dict[str, Column | pa.Array]:
    launches, texts = tasks.launches, tasks.prof.texts
    kind, group = texts.column(runs["name"]).cast(pa.string()), _decimal(runs["group"]).cast(pa.string())
    # A launch that the host lost would renumber the later ones, and pair them with other cards' wrong collectives.
    is_unsure = launches.may_miss_launches_before(runs["launch"])
    numbers = [pa.array(column).cast(pa.string()) for column in (runs["seq"], runs["replay"] + 1)]
    name = pc.binary_join_element_wise(kind, pc.utf8_slice_codeunits(group, -3).fill_null("N/A"), *numbers, "_")
    width = np.zeros(257, np.int64)
    width[list(enums.HCCL_DATA_TYPES)] = [DATA_TYPE_BYTES[name] for name in enums.HCCL_DATA_TYPES.values()]
    is_bare = runs["flags"] < 0
    return {
        "start_ns": runs["start"],
        "dur_ns": runs["end"] - runs["start"],
        "name": pc.if_else(pa.array(is_unsure), kind, name),
        "op_type": kind,
        "is_p2p": name_parts(kind)["is_p2p"],
        "comm_group": group,
        "seq": pa.array(runs["seq"], mask=is_unsure),
        "model": nullable(launches["model"][runs["launch"]]),
        "element_count": nullable(runs["count"]),
        "bytes": pa.array(
            runs["count"] * width[runs["data_type"]], mask=(width[runs["data_type"]] == 0) | (runs["count"] < 0)
        ),
        "data_type": _spelt(tasks, runs["data_type"], enums.HCCL_DATA_TYPES),
        "algorithm": texts.column(runs["algorithm"]),
        "is_relayed": pa.array(runs["flags"] & 1 != 0, mask=is_bare),
        "is_retried": pa.array(runs["flags"] & 2 != 0, mask=is_bare),
    }


def _task_columns(tasks: Tasks, members: Fields) -> dict[str, Column | pa.Array]:
    task, is_bare = members["task"], members["link"] < 0
    estimate = np.where(np.abs(members["estimate"]) < 1e12, members["estimate"], -1)
    return {
        "id": tasks["id"][task],
        "start_ns": tasks["start"][task],
        "dur_ns": tasks["end"][task] - tasks["start"][task],
        "name": tasks.prof.texts.column(members["name"]),
        "comm_group": _decimal(members["group"]),
        "plane": nullable(members["plane"]),
        "is_master": members["is_master"],
        "src_group_rank": nullable(members["rank"]),
        "dst_group_rank": nullable(members["peer"]),
        "transport": _spelt(tasks, members["transport"], enums.HCCL_TRANSPORTS),
        "link": _spelt(tasks, members["link"], enums.HCCL_LINKS),
        "rdma_type": _spelt(tasks, members["rdma_type"], enums.HCCL_RDMA_TYPES),
        "data_type": _spelt(tasks, members["data_type"], enums.HCCL_DATA_TYPES),
        "bytes": nullable(members["bytes"]),
        "notify_number": pa.array(members["notify"], mask=is_bare | (members["notify"] == 2**64 - 1)).cast(pa.string()),
        "estimated_ns": pa.array(np.rint(estimate * 1000).astype(np.int64), mask=is_bare | (estimate < 0)),
    }


def _decimal(groups: Column) -> pa.DictionaryArray:
    distinct = pa.array(groups).dictionary_encode()
    return dictionary_array(
        np.asarray(distinct.indices), [str(n) if n else None for n in distinct.dictionary.to_pylist()]
    )


def _spelt(tasks: Tasks, numbers: Column, names: dict[int, str]) -> pa.DictionaryArray:
    return tasks.prof.texts.column(tasks.prof.texts.of_numbers(numbers, names, or_digits=False))
