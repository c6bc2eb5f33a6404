-- The calls of one API on one card, as in the vendor's `api_statistic`. Where the input has that file but no calls,
-- its rows stand in, with `is_reported`.
SELECT a.card, c.rank, c.capture, a.level, a.name, a.count, a.total_ns, a.self_ns, a.mean_ns, a.min_ns, a.max_ns,
       a.is_reported
FROM (
    SELECT a.card, a.level, a.name, count(*) AS count, CAST(sum(a.dur_ns) AS BIGINT) AS total_ns,
           CAST(sum(coalesce(s.self_ns, CASE WHEN a.dur_ns = 0 THEN 0 END)) AS BIGINT) AS self_ns,
           avg(a.dur_ns) AS mean_ns, min(a.dur_ns) AS min_ns, max(a.dur_ns) AS max_ns, false AS is_reported
    FROM api_calls AS a
    LEFT JOIN api_self_times AS s ON s.card = a.card AND s.id = a.id
    GROUP BY a.card, a.level, a.name
    UNION ALL
    SELECT card, category, name, count, total_ns, NULL, avg_ns * 1e0, min_ns, max_ns, true
    FROM reported_statistics
    WHERE kind = 'api_statistic' AND card NOT IN (SELECT DISTINCT card FROM api_calls)
) AS a
JOIN cards AS c ON c.card = a.card
