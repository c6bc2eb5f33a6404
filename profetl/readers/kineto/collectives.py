"""NCCL and HCCL kernels as collectives, and their groups.

A kernel's own name says little: an all-to-all runs as `ncclKernel_SendRecv`. So each column comes from the first of
these that has it: the kernel's `args`, the `record_param_comms` op around its launch, the `nccl:all_to_all` range
around its launch, and the kernel's name.
"""

import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import limits
from profetl.ascend.groups import DATA_TYPE_BYTES, group_hash
from profetl.columns.arrays import combine_chunks, ints, mask, nullable
from profetl.diagnostics import Code
from profetl.readers.kineto.events import function_name, json_list, per_label
from profetl.readers.kineto.header import Header, members_in
from profetl.readers.kineto.links import Launch, Links, Ranges
from profetl.readers.kineto.trace import Trace

NO_GROUPS = Code(
    "kineto.no_groups",
    "info",
    "A torch.profiler trace does not name the groups of its collectives, as in older releases or in a replayed graph.",
    "Their `comm_group` is null, so cards are matched by the order and the kind of these collectives alone.",
)

_DESCRIPTION = (
    "operation",
    "dtype",
    "group",
    "group_kind",
    "group_ranks",
    "elements_in",
    "elements_out",
    "size",
    "seq",
)
_OPERATION = re.compile(
    "allreduce|allgather|reducescatter|alltoallv?|broadcast|barrier|sendrecv|send|recv|receive|reduce|gather|scatter"
)
# PyTorch's names of data types, and HCCL's.
_DATA_TYPES = {
    "Float": "FP32",
    "Double": "FP64",
    "Half": "FP16",
    "BFloat16": "BFP16",
    "Long": "INT64",
    "Int": "INT32",
    "Short": "INT16",
    "Char": "INT8",
    "Byte": "UINT8",
    "Bool": "UINT8",
    "Float8_e4m3fn": "FP8E4M3",
    "Float8_e5m2": "FP8E5M2",
}


def add_collectives(trace: Trace, links: Links, header: Header) -> None:
    ops = trace.read("collective_ops", "name", "pid", "tid", "start_ns", "dur_ns", *_DESCRIPTION)
    is_described = mask(ops["operation"].is_valid())
    described, named = _Around(ops.filter(is_described)), _Around(ops.filter(~is_described))
    groups = {str(group["pg_name"]): _stated_group(group) for group in header.groups if "pg_name" in group}
    used: set[str] = set()
    for kernels in trace.batches("collectives"):
        launch = links.launch_of(kernels)
        around = described.of(launch)
        told = pa.table(
            {name: pc.coalesce(kernels[name], around[name].cast(kernels[name].type)) for name in _DESCRIPTION}
        )
        names = (told["operation"], named.of(launch)["name"], kernels["name"])
        operation = pc.coalesce(*map(_operations, names), per_label(kernels["name"], function_name).cast(pa.string()))
        _note_groups(told, groups)
        used.update(told["group"].unique().to_pylist())
        ids = trace.append(
            "collectives",
            kernels,
            op_type=operation,
            comm_group=per_label(_labels(told["group"]), lambda name: _hash(groups[name])),
            seq=nullable(ints(told["seq"])),
            is_p2p=pc.is_in(operation, pa.array(["send", "recv", "receive", "sendrecv"])),
            **_payload(told, operation),
        )
        links.add_launch_flows(launch, ids)
        trace.cards.report(NO_GROUPS("collectives name no group", file=trace.file, count=told["group"].null_count))
    # A merged trace lists the groups of another rank.
    own = (group for name, group in groups.items() if name in used or not header.is_merged)
    rows = [group | {"comm_group": _hash(group)} for group in own]
    for row in rows:
        row["members"] = row["members"] and json.dumps(row["members"], separators=(",", ":"))
    trace.cards.host.append_rows("comm_groups", rows)


class _Around:
    """Host ranges that tell of the collectives launched inside them."""

    def __init__(self, rows: pa.Table) -> None:
        self._rows, self._ranges = rows, Ranges(rows)

    def of(self, launch: Launch) -> pa.Table:
        return self._rows.take(nullable(self._ranges.holding(launch.thread, launch.time)))


def _labels(texts: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    return combine_chunks(texts.cast(pa.string())).dictionary_encode()


def _operations(names: pa.Array | pa.ChunkedArray) -> pa.Array:
    """`allgather` for `_allgather_base`, `nccl:all_gather` and `ncclDevKernel_AllGather_RING_LL`."""

    def operation(name: str) -> str | None:
        found = _OPERATION.search(name.lower().replace("_", ""))
        return found[0] if found else None

    return per_label(_labels(names), operation).cast(pa.string())


def _payload(told: pa.Table, operation: pa.Array) -> dict[str, Any]:
    """Counted as HCCL does: one rank's share of an all-gather, a reduce-scatter or an all-to-all."""
    given, received, size = (ints(told[name]) for name in ("elements_in", "elements_out", "size"))
    count = np.where((given > 0) & (received > 0), np.minimum(given, received), np.maximum(given, received))
    count = np.where(mask(pc.equal(operation, "alltoall")), np.where(size > 0, count // np.maximum(size, 1), -1), count)
    count = np.where((count >= 0) & (count < 2**56), count, -1)
    data_type = per_label(_labels(told["dtype"]), lambda name: _DATA_TYPES.get(name, name))
    widths = pa.array([DATA_TYPE_BYTES.get(name) for name in data_type.dictionary.to_pylist()], pa.int64())
    elements = nullable(count)
    return {
        "element_count": elements,
        "data_type": data_type,
        "bytes": pc.multiply(elements, widths.take(data_type.indices)),
    }


def _stated_group(config: dict[str, Any]) -> dict[str, Any]:
    return _group(str(config["pg_name"]), config.get("pg_desc"), config.get("pg_size"), config.get("ranks"))


def _note_groups(told: pa.Table, groups: dict[str, dict[str, Any]]) -> None:
    """Add the groups that the header lacks."""
    for row in told.group_by(["group", "group_kind", "size", "group_ranks"]).aggregate([]).to_pylist():
        if (name := row["group"]) is not None and name not in groups:
            groups[name] = _group(name, row["group_kind"], row["size"], json_list(row["group_ranks"] or ""))


def _group(name: str, kind: Any, size: Any, ranks: Any) -> dict[str, Any]:
    """A long list of ranks is cut short with `...`, and that of the default group may be empty."""
    size = size if type(size) is int and 0 < size <= limits.MAX_RANKS else None
    members = members_in(ranks) or (list(range(size)) if kind == "default_pg" and size else None)
    kind = {"default_pg": "default_group", "undefined": None}.get(kind, kind) if isinstance(kind, str) else None
    return {"name": name, "kind": kind or None, "size": len(members) if members else size, "members": members}


def _hash(group: dict[str, Any]) -> str:
    """A name is only a counter, which the groups that one call splits off may share."""
    return group_hash(f"torch process group {group['name']} of {group['members']}")
