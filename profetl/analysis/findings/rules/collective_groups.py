"""The table that the rules about communication read: a row for the collectives of one card that are alike."""

import pyarrow as pa

from profetl.analysis.findings.rules.op_times import moments, op_times
from profetl.analysis.replay.model import Model
from profetl.analysis.replay.ops import on_one_axis
from profetl.columns.intervals import covered, union
from profetl.columns.segments import sums
from profetl.limits import BULK_TRANSFER_BYTES

LEAST_SHARE = 0.01  # of the step: no rule about communication speaks of less
ALIGNMENT_BYTES = 512
RETRANSMISSION_NS = 4_000_000_000  # RDMA's default time-out

_SENT = f"transport = 'SDMA' AND link <> 'ON_CHIP' AND bytes > {ALIGNMENT_BYTES} AND dur_ns > 0"
_IS_ODD = f"bytes % {ALIGNMENT_BYTES} > 0"

# What an unaligned copy loses against the aligned ones of about its size.
_UNALIGNED = f"""
    SELECT card, collective_id AS id, min(bytes) AS odd_bytes, 1 - sum(bytes / usual) / sum(dur_ns) AS odd_loss
    FROM (
        SELECT *, sum(bytes) FILTER (NOT {_IS_ODD}) OVER alike / sum(dur_ns) FILTER (NOT {_IS_ODD}) OVER alike AS usual
        FROM comm_tasks WHERE {_SENT} WINDOW alike AS (PARTITION BY name, link, round(log2(bytes) / 2))
    ) WHERE {_IS_ODD} GROUP BY ALL"""
_NO_UNALIGNED = "SELECT 0 AS card, 0 AS id, 0 AS odd_bytes, 0e0 AS odd_loss WHERE false"

# Where a member's arrival is unknown, only measured transit is surely no wait for it.
_TABLE = f"""
    WITH moved AS (
        SELECT card, collective_id AS id, arg_max(link, (bytes, link)) AS link, sum(bytes) AS moved_bytes,
               sum(transit_ns) AS link_ns, max(transit_ns) FILTER (link = 'RDMA') AS rdma_ns
        FROM comm_transfers WHERE link <> 'SDMA' AND bytes > 0 GROUP BY ALL
    ), timed AS (
        SELECT o.*, t.comm_group, t.kind, t.is_p2p, trim(regexp_replace(t.op_type, '^hcom_', ''), '_') AS op_type,
               m.link, m.moved_bytes, m.link_ns, m.rdma_ns, u.odd_bytes, u.odd_loss,
               coalesce(t.bytes, m.moved_bytes) AS bytes,
               CASE WHEN NOT t.is_partial THEN o.transfer_ns WHEN t.transit_ns NOTNULL
                    THEN least(o.transfer_ns, t.transit_ns) END AS moving_ns
        FROM {{times}} AS o JOIN collective_times AS t USING (card, id)
        LEFT JOIN moved AS m USING (card, id) LEFT JOIN ({{unaligned}}) AS u USING (card, id)
    ), grouped AS (
        SELECT card, comm_group, kind, is_p2p, op_type, link, bytes < {BULK_TRANSFER_BYTES} AS is_small,
               2 * hidden_ns > transfer_ns AS is_hidden, odd_bytes NOTNULL AS is_unaligned,
               coalesce(rdma_ns > {RETRANSMISSION_NS} AND moving_ns > {RETRANSMISSION_NS}, false) AS is_stalled,
               count(*) AS count, sum(moving_ns) AS total_ns, sum(least(path_ns, moving_ns)) AS path_ns,
               avg(bytes) AS mean_bytes, sum(moved_bytes) * 1e9 / nullif(sum(link_ns), 0) AS rate,
               max(rdma_ns) AS rdma_ns, min(odd_bytes) AS odd_bytes, avg(odd_loss) AS odd_loss,
               arg_max((step, start_ns, end_ns), (path_ns, -start_ns)) AS moment
        FROM timed WHERE moving_ns > 0 GROUP BY ALL
    )
    SELECT * EXCLUDE (moment), moment[1] AS step, moment[2] AS start_ns, moment[3] AS end_ns,
           max(rate) FILTER (NOT is_small AND NOT is_hidden AND NOT is_stalled)
               OVER (PARTITION BY card, link) AS best_rate,
           sum(count) OVER (PARTITION BY card, is_small) / {{steps}} AS sized_count,
           sum(count) FILTER (NOT is_small) OVER own / {{steps}} AS bulk_count,
           coalesce(sum(total_ns) FILTER (is_hidden) OVER own, 0) / sum(total_ns) OVER own AS hidden_share,
           sum(total_ns) FILTER (NOT is_small) OVER own / {{total_ns}} AS step_share
    FROM grouped WINDOW own AS (PARTITION BY card, comm_group)"""


def collective_groups(model: Model) -> str | None:
    """Its times are those after the last member arrived."""
    scope, ops, op = model.scope, model.ops, model.collectives.op
    path = op_times(model).path[op]
    if path.sum() < LEAST_SHARE * model.total_ns or not scope.has("collectives"):
        return None
    on_path = (sums(path, ops.card[op], model.shape[0]) > 0)[ops.card[op]]
    transfer = (ops.dur[op] - model.collectives.absent_wait).clip(0)[on_path]
    op, path, shift = op[on_path], path[on_path], on_one_axis(ops)
    computing, end = union((ops.start + shift)[ops.is_kernel], (ops.end + shift)[ops.is_kernel]), (ops.end + shift)[op]
    figures = {"id": ops.id[op], "path_ns": path, "transfer_ns": transfer}
    figures["hidden_ns"] = covered(computing, end - transfer, end)
    return _TABLE.format(
        times=scope.session.hold("collective_path_times", pa.table(figures | moments(model, op, op))),
        unaligned=_UNALIGNED if scope.has("comm_tasks", f"{_SENT} AND {_IS_ODD}") else _NO_UNALIGNED,
        steps=len(model.steps),
        total_ns=model.total_ns,
    )
