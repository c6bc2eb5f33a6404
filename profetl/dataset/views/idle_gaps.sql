-- A time in which a card ran no kernel or collective. `cause` is `event wait`, `host synchronisation`, `late launch`
-- or `dispatch` (the next op was already queued); null if its launch is unknown. `host_call` ran longest in the gap,
-- for `host_call_ns` of it. Host times are moved by `clock_skews`. A card with no kernels has no gaps, since what it
-- ran is unknown.
WITH skews AS (
    SELECT card, skew_ns FROM clock_skews WHERE card IN (SELECT card FROM kernels)
), gaps AS (
    SELECT * FROM (
        SELECT card, host_card, id AS next_id, name AS next_name, step, start_ns AS end_ns,
               coalesce(call_end_ns, op_end_ns) - skew_ns AS launched_ns,
               max(start_ns + dur_ns) OVER (
                   PARTITION BY card ORDER BY start_ns, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
               ) AS start_ns
        FROM launches JOIN skews USING (card)
        WHERE start_ns > 0 AND dur_ns NOTNULL
    ) AS work
    WHERE end_ns > start_ns
), calls AS (
    SELECT c.card, a.id, a.name, a.start_ns - k.skew_ns AS start_ns, a.start_ns + a.dur_ns - k.skew_ns AS end_ns
    FROM api_calls AS a
    JOIN cards AS c ON c.host_card = a.card
    JOIN skews AS k ON k.card = c.card
    WHERE a.start_ns + a.dur_ns NOTNULL
), moments AS (
    SELECT card, start_ns AS ts_ns, 'gap' AS kind, CAST(NULL AS BIGINT) AS id, start_ns, end_ns FROM gaps
    UNION ALL
    SELECT card, start_ns, 'call', id, start_ns, end_ns FROM calls
    UNION ALL
    SELECT card, end_ns, 'synchronisation', id, start_ns, end_ns FROM calls
    WHERE lower(name) LIKE '%synchronize%' OR name IN ('aclrtMemcpy', 'MemCopySync', 'MemcpySync')
    UNION ALL
    SELECT card, start_ns + dur_ns, 'wait', id, start_ns, start_ns + dur_ns FROM tasks
    WHERE upper(task_type) LIKE '%WAIT%' AND start_ns + dur_ns NOTNULL
), placed AS (
    -- Each moment with the latest gap before it, and with how far the calls that began before it reach.
    SELECT moments.*, max(CASE WHEN kind = 'gap' THEN start_ns END) OVER earlier AS gap_start_ns,
           max(CASE WHEN kind = 'gap' THEN end_ns END) OVER earlier AS gap_end_ns,
           max(CASE WHEN kind = 'call' THEN end_ns END) OVER earlier AS reach_ns
    FROM moments
    WINDOW earlier AS (PARTITION BY card ORDER BY ts_ns, kind ROWS UNBOUNDED PRECEDING)
), inside AS (
    SELECT card, gap_start_ns, kind, id, start_ns, end_ns,
           CASE WHEN end_ns < gap_end_ns THEN end_ns ELSE gap_end_ns END
               - CASE WHEN start_ns > gap_start_ns THEN start_ns ELSE gap_start_ns END AS covered_ns
    FROM (
        SELECT card, gap_start_ns, gap_end_ns, kind, id, start_ns, end_ns FROM placed
        WHERE kind <> 'gap' AND ts_ns <= gap_end_ns
        UNION ALL
        SELECT p.card, p.gap_start_ns, p.gap_end_ns, 'call', a.id, a.start_ns, a.end_ns
        FROM placed AS p
        JOIN calls AS a ON a.card = p.card AND a.end_ns = p.reach_ns
        WHERE p.kind = 'gap' AND p.reach_ns > p.gap_start_ns
    ) AS touching
), evidence AS (
    SELECT card, gap_start_ns, max(CASE WHEN kind = 'call' AND place = 1 AND covered_ns > 0 THEN id END) AS call_id,
           max(CASE WHEN kind = 'call' AND covered_ns > 0 THEN covered_ns END) AS call_ns,
           max(CASE WHEN kind = 'wait' THEN covered_ns END) AS waited_ns,
           max(CASE WHEN kind = 'synchronisation' THEN covered_ns END) AS synchronised_ns,
           min(CASE WHEN kind = 'synchronisation' THEN start_ns END) AS blocked_from_ns
    FROM (
        SELECT inside.*,
               row_number() OVER (PARTITION BY card, gap_start_ns, kind ORDER BY covered_ns DESC, start_ns, id) AS place
        FROM inside
    ) AS ranked
    GROUP BY card, gap_start_ns
)
SELECT g.card, c.rank, c.capture, g.step, g.start_ns, g.end_ns - g.start_ns AS dur_ns,
       CASE
           WHEN 2 * e.waited_ns > g.end_ns - g.start_ns
                AND coalesce(2 * (g.launched_ns - g.start_ns) < g.end_ns - g.start_ns, true) THEN 'event wait'
           WHEN g.launched_ns <= g.start_ns THEN 'dispatch'
           WHEN e.blocked_from_ns <= g.start_ns OR 2 * e.synchronised_ns > g.end_ns - g.start_ns
                THEN 'host synchronisation'
           WHEN g.launched_ns > g.start_ns THEN 'late launch'
       END AS cause,
       a.name AS host_call, a.id AS host_call_id, g.next_name, g.next_id, e.call_ns AS host_call_ns
FROM gaps AS g
JOIN cards AS c ON c.card = g.card
LEFT JOIN evidence AS e ON e.card = g.card AND e.gap_start_ns = g.start_ns
LEFT JOIN api_calls AS a ON a.card = g.host_card AND a.id = e.call_id
