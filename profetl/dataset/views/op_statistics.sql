-- The kernels of one name on one card. A kernel has no children, so `self_ns` is its total. `share` is of the card's
-- kernel time.
SELECT k.card, c.rank, c.capture, k.name, k.op_type, k.core_type, k.count, k.total_ns, k.total_ns AS self_ns,
       k.mean_ns, k.min_ns, k.max_ns,
       k.total_ns * 1e0 / nullif(sum(k.total_ns) OVER (PARTITION BY k.card), 0) AS share
FROM (
    SELECT card, name, op_type, core_type, count(*) AS count, CAST(sum(dur_ns) AS BIGINT) AS total_ns,
           avg(dur_ns) AS mean_ns, min(dur_ns) AS min_ns, max(dur_ns) AS max_ns
    FROM kernels
    GROUP BY card, name, op_type, core_type
) AS k
JOIN cards AS c ON c.card = k.card
