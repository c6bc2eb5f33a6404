"""Where in the program each kernel and copy comes from, in names that do not depend on the chip.

    nn.Module: Conv2d_0                                the module: the innermost around the launch
      aten::conv2d                                     the framework op: the outermost operator, which Python called
        aten::_convolution
          aten::cudnn_convolution, or Conv2D           the backend's own ops, which launch the kernels

A kernel of the backward pass has the module of its forward op. Copies count because what is a copy on one chip is
a kernel on another.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.analysis.blocks import Facts
from profetl.analysis.diff.basis import in_steps
from profetl.analysis.scope import Scope
from profetl.columns.arrays import ints, nullable
from profetl.columns.nesting import IntervalIndex, parents

KEYS = ["framework_op", "input_shapes", "module", "range"]

_IS_OPERATOR = r"regexp_matches(o.name, '^\w+::[\w.]+$')"
_LANE = "(hash({}, {}, {}) >> 1)::BIGINT"
_RANGES = f"""
    SELECT kind = 'module' AS is_module, name, start_ns, start_ns + dur_ns AS end_ns,
           {_LANE.format("card", "stream NOTNULL", "coalesce(stream, tid)")} AS lane
    FROM ranges WHERE name NOTNULL"""
_IS_COPY = "regexp_matches(task_type, '(?i)^mem(cpy|set)')"
_COPIES = f"""
    SELECT w.card, w.host_card, w.framework_op_id, t.stream, t.start_ns, t.dur_ns,
           o.tid AS op_tid, o.start_ns AS op_start_ns
    FROM framework_op_launches AS w JOIN tasks AS t USING (card, id) ANTI JOIN kernels USING (card, id)
    JOIN framework_ops AS o ON o.card = w.host_card AND o.id = w.framework_op_id WHERE {_IS_COPY}"""
_LAUNCHED_IN_STEPS = """
    SELECT c.* FROM ({copies}) AS c ASOF JOIN (FROM steps {in_steps}) AS s
    ON c.card = s.card AND c.op_start_ns >= s.start_ns WHERE c.op_start_ns < s.start_ns + s.dur_ns"""
_WORK = f"""
    WITH RECURSIVE launched AS ({{launched}}),
    callers AS (
        SELECT DISTINCT host_card AS card, framework_op_id AS op_id, framework_op_id AS id, 0 AS height
        FROM launched WHERE framework_op_id NOTNULL
        UNION ALL
        SELECT card, op_id, parent_id, height + 1 FROM callers JOIN framework_ops USING (card, id)
        WHERE parent_id NOTNULL AND height < 1000
    ), forwards AS (
        SELECT f.to_card AS card, f.to_id AS id, o.tid, o.start_ns
        FROM flows AS f JOIN framework_ops AS o ON o.card = f.card AND o.id = f.from_id WHERE f.kind = 'fwdbwd'
    ), ops AS (
        SELECT card AS host_card, op_id AS framework_op_id,
               arg_max((o.name, o.input_shapes), if({_IS_OPERATOR}, height, -1 - height)) AS op,
               arg_min((f.tid, f.start_ns), height) FILTER (f.id NOTNULL) AS forward
        FROM callers JOIN framework_ops AS o USING (card, id) LEFT JOIN forwards AS f USING (card, id) GROUP BY ALL
    )
    SELECT op[1] AS framework_op, nullif(rtrim(op[2], ';'), '') AS input_shapes, dur_ns,
           {_LANE.format("host_card", "false", "coalesce(op_tid, call_tid)")} AS lane,
           coalesce(op_start_ns, call_start_ns) AS launched_ns,
           {_LANE.format("host_card", "false", "forward[1]")} AS forward_lane, forward[2] AS forward_ns,
           {_LANE.format("card", "true", "stream")} AS stream_lane, start_ns
    FROM launched LEFT JOIN ops USING (host_card, framework_op_id)"""
_SUMS = [("dur_ns", "count", pc.CountOptions("all")), ("dur_ns", "sum")]


class Origins(NamedTuple):
    rows: list[Facts]  # by `KEYS`, of which any may be None: how many ran, `n`, and their time, `ns`
    parents: dict[str, str]  # of the modules that are called from one other only


class _Ranges:
    def __init__(self, rows: pa.Table) -> None:
        self.names = rows["name"].combine_chunks()
        self._lane, self._start, self._end = (ints(rows[key]) for key in ("lane", "start_ns", "end_ns"))
        self._index = IntervalIndex(self._lane, self._start, self._end)

    def around(self, kernels: pa.RecordBatch, *moments: tuple[str, str]) -> pa.Array:
        """The innermost range at the first moment that lies in any. A moment is the columns of a lane and a time."""
        found = np.full(len(kernels), -1, np.int64)
        for lane, time in moments:
            found = np.where(found < 0, self._index.innermost(ints(kernels[lane]), ints(kernels[time])), found)
        return self.names.take(nullable(found))

    def parents(self) -> dict[str, str]:
        above = self.names.take(nullable(parents(self._start, self._end, self._lane)))
        pairs = pa.table({"name": self.names, "parent": above}).drop_null().group_by(["name", "parent"]).aggregate([])
        callers = defaultdict(list)
        for pair in pairs.to_pylist():
            callers[pair["name"]].append(pair["parent"])
        return {name: found[0] for name, found in callers.items() if len(found) == 1}


def lacks_links_to_copies(side: Scope) -> bool:
    """As the vendor's db does. Its copies would seem to have vanished."""
    return side.has("tasks", _IS_COPY) and not (side.has("framework_ops") and side.rows(f"{_COPIES} LIMIT 1"))


def origins(side: Scope, *, stepwise: bool, with_copies: bool) -> Origins:
    modules, others = (
        _Ranges(side.session.read(f"FROM ({_RANGES}) WHERE is_module = {flag}")) for flag in (True, False)
    )
    totals: dict[tuple[str | None, ...], np.ndarray] = defaultdict(lambda: np.zeros(2, np.int64))
    counted = in_steps(side, stepwise=stepwise)
    launched = f"FROM launches {counted} WHERE source = 'kernels'"
    if with_copies and side.has("tasks", _IS_COPY):
        copies = _LAUNCHED_IN_STEPS.format(copies=_COPIES, in_steps=counted) if stepwise else _COPIES
        launched = f"FROM ({launched} UNION ALL BY NAME {copies})"
    for kernels in side.session.batches(_WORK.format(launched=launched)):
        launch = ("lane", "launched_ns")
        found = {
            "module": modules.around(kernels, ("forward_lane", "forward_ns"), launch),
            "range": others.around(kernels, ("stream_lane", "start_ns"), launch),
        }
        rows = pa.table({key: kernels[key] for key in ("framework_op", "input_shapes", "dur_ns")} | found)
        for row in rows.group_by(KEYS, use_threads=False).aggregate(_SUMS).to_pylist():
            totals[tuple(row[key] for key in KEYS)] += row["dur_ns_count"], row["dur_ns_sum"] or 0
    rows = [dict(zip(KEYS, key, strict=True)) | {"n": int(n), "ns": int(ns)} for key, (n, ns) in totals.items()]
    return Origins(rows, modules.parents())
