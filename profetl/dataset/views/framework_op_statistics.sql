-- The runs of one framework op in one process. `share` is its own part of the device time; the row with a null
-- `name` has the kernels and collectives that no op accounts for.
SELECT s.card, c.rank, c.capture, s.name, s.count, s.host_total_ns, s.host_self_ns, s.host_mean_ns, s.host_min_ns,
       s.host_max_ns, s.device_total_ns, s.device_self_ns,
       s.device_self_ns * 1e0 / nullif(sum(s.device_self_ns) OVER (PARTITION BY s.card), 0) AS share
FROM (
    SELECT card, name, count(*) AS count, CAST(sum(host_total_ns) AS BIGINT) AS host_total_ns,
           CAST(sum(host_self_ns) AS BIGINT) AS host_self_ns, avg(host_total_ns) AS host_mean_ns,
           min(host_total_ns) AS host_min_ns, max(host_total_ns) AS host_max_ns,
           CAST(sum(device_total_ns) AS BIGINT) AS device_total_ns, CAST(sum(device_self_ns) AS BIGINT) AS device_self_ns
    FROM framework_op_times
    GROUP BY card, name
    UNION ALL
    SELECT w.host_card, NULL, count(*), NULL, NULL, NULL, NULL, NULL,
           CAST(sum(w.dur_ns) AS BIGINT), CAST(sum(w.dur_ns) AS BIGINT)
    FROM framework_op_launches AS w
    LEFT JOIN framework_ops AS o ON o.card = w.host_card AND o.id = w.framework_op_id
    WHERE o.id ISNULL OR o.category <> 'cpu_op'
    GROUP BY w.host_card
) AS s
JOIN cards AS c ON c.card = s.card
