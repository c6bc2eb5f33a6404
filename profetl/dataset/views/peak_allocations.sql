-- An allocation that was alive when its card's allocations first added up to the most. Memory that was held all
-- through the window, such as weights, is in no allocation.
WITH changes AS (
    SELECT card, allocated_ns AS ts_ns, bytes FROM allocations WHERE allocated_ns NOTNULL
    UNION ALL
    SELECT card, released_ns, -bytes FROM allocations WHERE released_ns NOTNULL
), levels AS (
    SELECT card, ts_ns, bytes, sum(bytes) OVER (PARTITION BY card ORDER BY ts_ns) AS level FROM changes
), peaks AS (
    SELECT card, ts_ns, row_number() OVER (PARTITION BY card ORDER BY level DESC, ts_ns) AS place
    FROM levels
    WHERE bytes > 0
)
SELECT a.card, c.rank, c.capture, p.ts_ns AS peak_ns, a.name, a.component, a.bytes, a.allocated_ns, a.released_ns
FROM peaks AS p
JOIN allocations AS a ON a.card = p.card
JOIN cards AS c ON c.card = a.card
WHERE p.place = 1 AND coalesce(a.allocated_ns, a.released_ns) NOTNULL
  AND coalesce(a.allocated_ns <= p.ts_ns, true) AND coalesce(a.released_ns > p.ts_ns, true)
