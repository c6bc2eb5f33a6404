-- The device time launched inside the `ranges` of one name, nested ranges included. `share` is of the card's kernel
-- time. For each kind, the row with a null `name` has what no range of that kind accounts for.
WITH spans AS (
    SELECT c.card, r.kind, coalesce(r.stream, r.tid) AS lane, r.name, r.start_ns, r.dur_ns
    FROM ranges AS r
    JOIN cards AS c ON r.card = CASE WHEN r.stream ISNULL THEN c.host_card ELSE c.card END
), moments AS (
    SELECT card, kind, lane, start_ns AS ts_ns, 1 AS change, name, dur_ns, 0 AS kernel_ns, 0 AS collective_ns FROM spans
    UNION ALL
    SELECT card, kind, lane, start_ns + dur_ns, -1, name, 0, 0, 0 FROM spans
    UNION ALL
    SELECT w.card, k.kind,
           CASE WHEN k.kind = 'mstx stream' THEN w.stream ELSE coalesce(w.op_tid, w.call_tid) END,
           CASE WHEN k.kind = 'mstx stream' THEN w.start_ns ELSE coalesce(w.op_start_ns, w.call_start_ns, 0) END,
           0, NULL, 0,
           CASE WHEN w.source = 'kernels' THEN w.dur_ns ELSE 0 END,
           CASE WHEN w.source = 'kernels' THEN 0 ELSE w.dur_ns END
    FROM launches AS w
    JOIN (SELECT DISTINCT card, kind FROM spans) AS k ON k.card = w.card
), swept AS (
    -- A range holds what had been launched by its end, less what had been by its start.
    SELECT card, kind, name, change, dur_ns, kernel_ns, collective_ns, sum(change) OVER lane AS depth,
           sum(kernel_ns) OVER lane AS kernels_so_far, sum(collective_ns) OVER lane AS collectives_so_far
    FROM moments
    WINDOW lane AS (PARTITION BY card, kind, lane ORDER BY ts_ns NULLS FIRST, change = 0 ROWS UNBOUNDED PRECEDING)
), totals AS (
    SELECT card, kind, name, count(CASE WHEN change = 1 THEN 1 END) AS count, sum(dur_ns) AS range_ns,
           sum(CASE WHEN change <> 0 THEN -change * kernels_so_far WHEN depth = 0 THEN kernel_ns END) AS kernel_ns,
           sum(CASE WHEN change <> 0 THEN -change * collectives_so_far WHEN depth = 0 THEN collective_ns END)
               AS collective_ns,
           sum(kernel_ns) AS launched_ns
    FROM swept
    GROUP BY card, kind, name
)
SELECT t.card, c.rank, c.capture, t.kind, t.name, t.count, CAST(t.range_ns AS BIGINT) AS range_ns,
       CAST(coalesce(t.kernel_ns, 0) AS BIGINT) AS kernel_ns,
       CAST(coalesce(t.collective_ns, 0) AS BIGINT) AS collective_ns,
       coalesce(t.kernel_ns, 0) * 1e0 / nullif(sum(t.launched_ns) OVER (PARTITION BY t.card, t.kind), 0) AS share
FROM totals AS t
JOIN cards AS c ON c.card = t.card
