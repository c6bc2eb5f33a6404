"""`operator_details.csv`: each framework operator's time on the host and on the device.

The view `framework_op_times` defines these figures, and a test holds the file to it. They are summed again here
because the view takes two to five times the CPU. The file departs from the view in one way: only a kernel's core type
makes it AI Core time, as in today's torch_npu.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, ints, mask
from profetl.columns.joins import gather, lookup
from profetl.columns.nesting import depths
from profetl.columns.reorder import ColumnChunk
from profetl.formats.concat import Part
from profetl.writers.insight.text import cells
from profetl.writers.insight.text.cells import Cells, write_csv
from profetl.writers.insight.text.export import Export

_TABLE = "framework_ops"
_TIMES = tuple(
    f"{side} {part} Duration{cores}(us)"
    for side, cores in (("Host", ""), ("Device", ""), ("Device", " With AICore"))
    for part in ("Self", "Total")
)


def vendor_list(texts: pa.Array, separator: str) -> pa.Array:
    return pc.replace_substring(texts, separator, ";\r\n")


def write_operator_details(export: Export) -> None:
    is_op = export.is_among(_TABLE, "category", ["cpu_op"], export.host)
    if not is_op.any():
        _write_reported(export)
        return
    ids, parent_ids = (export.column(_TABLE, name, export.host)[is_op] for name in ("id", "parent_id"))
    order = np.argsort(ids, kind="stable")
    ids, dur = ids[order], export.column(_TABLE, "dur_ns", export.host, 0)[is_op][order]
    parent = lookup(parent_ids[order], ids)
    launcher, device_dur, is_ai_core = _launched(export, ids)
    own = _sums(launcher, device_dur, len(ids))
    own_ai_core = _sums(launcher[is_ai_core], device_dur[is_ai_core], len(ids))
    host = (dur - _sums(parent, dur, len(ids)), dur)
    device = (own, _with_descendants(own, parent), own_ai_core, _with_descendants(own_ai_core, parent))
    figures = dict(zip(_TIMES, host + device, strict=True))

    def row_cells(rows: ColumnChunk) -> Cells:
        at = np.searchsorted(ids, ints(rows["id"]))
        lists = {"Input Shapes": _listed(rows, "input_shapes", ";"), "Call Stack": _listed(rows, "call_stack", "\n")}
        times = {header: cells.duration(pa.array(values[at])) for header, values in figures.items()}
        return {"Name": cells.text(rows.get("name"), multiline=True), **lists, **times}

    names = export.store.batches(_TABLE, ["name"], export.host, coded=True)
    is_step = np.concatenate([mask(pc.starts_with(batch[0].cast(pa.string()), "ProfilerStep#")) for batch in names])
    write_csv(export.path("operator_details"), export.in_order([_TABLE], (), is_op & ~is_step, export.host), row_cells)


def _write_reported(export: Export) -> None:
    """The vendor's own rows, where the input had no operators. They cover all of the card's time."""

    def row_cells(rows: pa.RecordBatch) -> Cells:
        found = cells.from_json(rows["extra"], ("Input Shapes", "Call Stack", *_TIMES), "", multiline=True)
        return {"Name": cells.text(rows["name"], multiline=True), **found, _TIMES[1]: cells.duration(rows["total_ns"])}

    if export.has_all_time:
        batches = export.store.batches("reported_statistics", ["kind", "name", "total_ns", "extra"], export.host)
        chosen = (batch.filter(pc.equal(batch["kind"], "operator_details")) for batch in batches)
        write_csv(export.path("operator_details"), filter(len, chosen), row_cells)


def _listed(rows: ColumnChunk, name: str, separator: str) -> Part:
    return cells.printed(rows.get(name), lambda texts: cells.field(vendor_list(texts, separator), multiline=True), "")


def _launched(export: Export, ops: Ints) -> tuple[Ints, Ints, Mask]:
    """For each task and collective: the position of the operator that launched it, its time, and if on an AI Core."""
    work, dur = (
        np.concatenate([export.column(t, n, missing=0) for t in ("tasks", "collectives")]) for n in ("id", "dur_ns")
    )
    # An FFTS+ wrapper spans its kernel, and can have the same flow.
    dur[np.flatnonzero(mask(export.store.read("tasks", ["is_wrapper"], export.id)["is_wrapper"]))] = 0
    linked = export.is_among("flows", "kind", ["async_npu"], export.host)
    linked &= np.isin(export.column("flows", "to_card", export.host), (export.id, -1))
    targets = [export.column("flows", "to_id", export.host)[linked]]
    origins = [export.column("flows", "from_id", export.host)[linked]]
    for table in ("kernels", "collectives"):
        targets.append(export.column(table, "id"))
        origins.append(export.column(table, "framework_op_id"))
    launcher = lookup(gather(np.concatenate(origins), lookup(work, np.concatenate(targets))), ops)
    on_ai_core = export.column("kernels", "id")[export.is_among("kernels", "core_type", ["AI_CORE"])]
    return launcher, dur, np.isin(work, on_ai_core)


def _sums(owner: Ints, values: Ints, count: int) -> Ints:
    sums = np.zeros(count + 1, np.int64)  # -1 lands in the spare cell
    np.add.at(sums, owner, values)
    return sums[:count]


def _with_descendants(own: Ints, parent: Ints) -> Ints:
    """Each row's value plus those of all rows below it, added up one depth at a time."""
    depth, total = depths(parent), own.copy()
    deepest_first = np.argsort(-depth, kind="stable")
    for level in np.split(deepest_first, np.cumsum(np.bincount(depth)[::-1]))[: depth.max()]:
        np.add.at(total, parent[level], total[level])
    return total
