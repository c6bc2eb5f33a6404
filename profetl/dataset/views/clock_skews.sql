-- How far a card's host clock is ahead of its device clock: the bounds in `cards`, or worked out here where an older
-- dataset lacks them. `skew_ns` is the value within them that is nearest to 0, and 0 if they contradict each other.
-- Subtract it from a host time to compare that with a device time.
WITH unmeasured AS (
    SELECT card, host_card FROM cards WHERE skew_min_ns ISNULL
), work AS (
    SELECT w.card, w.start_ns, w.start_ns + w.dur_ns AS end_ns, a.start_ns AS call_start_ns,
           a.start_ns + a.dur_ns AS call_end_ns
    FROM (
        SELECT card, id, start_ns, dur_ns FROM kernels UNION ALL SELECT card, id, start_ns, dur_ns FROM collectives
    ) AS w
    JOIN unmeasured AS c ON c.card = w.card
    JOIN flows AS f ON f.to_card = w.card AND f.to_id = w.id AND f.kind = 'HostToDevice'
    JOIN api_calls AS a ON a.card = c.host_card AND a.id = f.from_id
), synchronisations AS (
    -- No call names its device or stream, so it counts only where there is just one that it can have waited for.
    SELECT c.card, a.start_ns, a.start_ns + a.dur_ns AS end_ns
    FROM api_calls AS a
    JOIN unmeasured AS c ON c.host_card = a.card
    WHERE c.host_card NOT IN (SELECT host_card FROM cards WHERE host_card <> card)
      AND (lower(a.name) LIKE '%synchronizedevice%' OR lower(a.name) LIKE '%devicesynchronize%' OR (
          (lower(a.name) LIKE '%synchronizestream%' OR lower(a.name) LIKE '%streamsynchronize%')
          AND c.card IN (
              SELECT t.card FROM tasks AS t JOIN unmeasured AS u ON u.card = t.card
              GROUP BY t.card HAVING min(t.stream) = max(t.stream)
          )
      ))
), measured AS (
    SELECT card, max(lead_ns) AS skew_min_ns, min(returned_ns - finished_ns) AS skew_max_ns
    FROM (
        SELECT card, lead_ns, returned_ns,
               max(end_ns) OVER (PARTITION BY card ORDER BY ts_ns, is_call ROWS UNBOUNDED PRECEDING) AS finished_ns
        FROM (
            SELECT card, call_end_ns AS ts_ns, 0 AS is_call, call_start_ns - start_ns AS lead_ns,
                   CASE WHEN call_end_ns NOTNULL THEN end_ns END AS end_ns, CAST(NULL AS BIGINT) AS returned_ns
            FROM work
            UNION ALL
            SELECT card, start_ns, 1, NULL, NULL, end_ns FROM synchronisations
        ) AS moments
    ) AS placed
    GROUP BY card
), bounds AS (
    SELECT c.card, c.rank, c.capture, coalesce(c.skew_min_ns, m.skew_min_ns) AS skew_min_ns,
           coalesce(c.skew_max_ns, m.skew_max_ns) AS skew_max_ns
    FROM cards AS c LEFT JOIN measured AS m ON m.card = c.card
)
SELECT card, rank, capture, skew_min_ns, skew_max_ns,
       CASE
           WHEN skew_min_ns > skew_max_ns THEN 0
           WHEN skew_min_ns > 0 THEN skew_min_ns
           WHEN skew_max_ns < 0 THEN skew_max_ns
           ELSE 0
       END AS skew_ns
FROM bounds
