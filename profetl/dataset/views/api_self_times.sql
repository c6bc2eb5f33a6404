-- An API call's own time: the part in which it was the innermost open call on its thread.
WITH edges AS (
    SELECT card, pid, tid, id, dur_ns, start_ns AS ts_ns, 1 AS change FROM api_calls WHERE dur_ns > 0 AND start_ns NOTNULL
    UNION ALL
    SELECT card, pid, tid, id, dur_ns, start_ns + dur_ns, -1 FROM api_calls WHERE dur_ns > 0 AND start_ns NOTNULL
), segments AS (
    SELECT card, pid, tid, id, dur_ns, change, row_number() OVER thread AS position,
           sum(change) OVER thread AS depth, lead(ts_ns) OVER thread - ts_ns AS length_ns
    FROM edges
    WINDOW thread AS (PARTITION BY card, pid, tid ORDER BY ts_ns, change, dur_ns DESC, id ROWS UNBOUNDED PRECEDING)
), owned AS (
    -- A segment belongs to the latest call that opened at its depth.
    SELECT card, pid, tid, id, dur_ns, change, length_ns, max(CASE WHEN change = 1 THEN position END)
           OVER (PARTITION BY card, pid, tid, depth ORDER BY position ROWS UNBOUNDED PRECEDING) AS owner
    FROM segments
    WHERE depth > 0
), calls AS (
    SELECT card, max(CASE WHEN change = 1 THEN id END) AS id, max(CASE WHEN change = 1 THEN dur_ns END) AS dur_ns,
           CAST(sum(length_ns) AS BIGINT) AS self_ns
    FROM owned
    GROUP BY card, pid, tid, owner
)
SELECT a.card, c.rank, c.capture, a.id, CASE WHEN a.self_ns > a.dur_ns THEN a.dur_ns ELSE a.self_ns END AS self_ns
FROM calls AS a
JOIN cards AS c ON c.card = a.card
