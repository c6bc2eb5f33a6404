-- One component's memory in one step of one card: the most that was allocated, and what was allocated and reserved at
-- the step's last sample. `growth_bytes` is how much more is allocated then than in the step before.
WITH moments AS (
    -- A step's start and end go among the samples, which then only look back for the latest of them.
    SELECT card, start_ns AS ts_ns, 1 AS place, step, NULL AS component, NULL AS allocated_bytes, NULL AS reserved_bytes
    FROM steps WHERE step NOTNULL AND start_ns NOTNULL AND dur_ns > 0
    UNION ALL
    SELECT card, start_ns + dur_ns, 0, NULL, NULL, NULL, NULL FROM steps WHERE step NOTNULL AND start_ns NOTNULL AND dur_ns > 0
    UNION ALL
    SELECT card, ts_ns, 2, NULL, component, allocated_bytes, reserved_bytes FROM memory_samples
    WHERE kind = 'allocator' AND ts_ns NOTNULL AND allocated_bytes NOTNULL
), stretches AS (
    SELECT moments.*, count(CASE WHEN place < 2 THEN 1 END) OVER (
        PARTITION BY card ORDER BY ts_ns, place, step ROWS UNBOUNDED PRECEDING
    ) AS stretch
    FROM moments
), spans AS (
    SELECT card, stretch, component, max(allocated_bytes) AS peak_bytes, max(ts_ns) AS last_ns
    FROM stretches WHERE place = 2
    GROUP BY card, stretch, component
), ends AS (
    SELECT p.card, b.step, p.component, p.peak_bytes, p.last_ns, min(s.allocated_bytes) AS allocated_bytes,
           max(s.reserved_bytes) AS reserved_bytes
    FROM spans AS p
    JOIN stretches AS b ON b.card = p.card AND b.stretch = p.stretch AND b.place = 1
    JOIN memory_samples AS s ON s.card = p.card AND s.ts_ns = p.last_ns AND s.kind = 'allocator'
                            AND coalesce(s.component, '') = coalesce(p.component, '')
    GROUP BY p.card, b.step, p.component, p.peak_bytes, p.last_ns
)
SELECT e.card, c.rank, c.capture, e.step, e.component, e.peak_bytes, e.allocated_bytes, e.reserved_bytes,
       e.allocated_bytes - lag(e.allocated_bytes) OVER (PARTITION BY e.card, e.component ORDER BY e.last_ns) AS growth_bytes
FROM ends AS e
JOIN cards AS c ON c.card = e.card
