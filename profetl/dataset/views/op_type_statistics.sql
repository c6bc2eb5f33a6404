-- The kernels of one type and kind of core on one card, as in the vendor's `op_statistic`. Where the input has that
-- file but no kernels, its rows stand in, with `is_reported`.
SELECT k.card, c.rank, c.capture, k.op_type, k.core_type, k.count, k.total_ns, k.total_ns AS self_ns,
       k.mean_ns, k.min_ns, k.max_ns,
       k.total_ns * 1e0 / nullif(sum(k.total_ns) OVER (PARTITION BY k.card), 0) AS share, k.is_reported
FROM (
    SELECT card, op_type, core_type, count(*) AS count, CAST(sum(dur_ns) AS BIGINT) AS total_ns,
           avg(dur_ns) AS mean_ns, min(dur_ns) AS min_ns, max(dur_ns) AS max_ns, false AS is_reported
    FROM kernels
    GROUP BY card, op_type, core_type
    UNION ALL
    SELECT card, name, category, count, total_ns, avg_ns * 1e0, min_ns, max_ns, true
    FROM reported_statistics
    WHERE kind = 'op_statistic' AND card NOT IN (SELECT DISTINCT card FROM kernels)
) AS k
JOIN cards AS c ON c.card = k.card
