-- The collectives of one type and group on one card. `bytes_per_s` is the payload over the whole duration, waiting
-- included; `transit_bytes_per_s` is over the time in transit. Both times are from `collective_times`.
SELECT k.card, k.rank, k.capture, k.op_type, k.comm_group, count(*) AS count,
       CAST(sum(k.dur_ns) AS BIGINT) AS total_ns, avg(k.dur_ns) AS mean_ns, min(k.dur_ns) AS min_ns,
       max(k.dur_ns) AS max_ns, CAST(sum(k.waiting_ns) AS BIGINT) AS wait_ns,
       CAST(sum(k.transit_ns) AS BIGINT) AS transit_ns, CAST(sum(k.bytes) AS BIGINT) AS bytes,
       sum(k.bytes) * 1e9 / nullif(sum(CASE WHEN k.bytes NOTNULL THEN k.dur_ns END), 0) AS bytes_per_s,
       sum(CASE WHEN k.transit_ns > 0 THEN k.bytes END) * 1e9
           / nullif(sum(CASE WHEN k.bytes NOTNULL THEN k.transit_ns END), 0) AS transit_bytes_per_s
FROM collective_times AS k
GROUP BY k.card, k.rank, k.capture, k.op_type, k.comm_group
