-- A part of a card's highest allocated memory: an allocation of the window that was alive then, or, with
-- `is_held_before`, all that was allocated earlier and still held. A card's rows add up to `peak_bytes`. A card whose
-- allocations exceed its peak, as lost releases make them, has none.
WITH peaks AS (
    -- The components overlap (`PTA+GE` holds `PTA`), so the largest counts.
    SELECT * FROM (
        SELECT card, rank, capture, component, allocated_bytes AS peak_bytes, allocated_peak_ns AS peak_ns,
               row_number() OVER (PARTITION BY card ORDER BY allocated_bytes DESC, coalesce(component, '')) AS place
        FROM memory_peaks
        WHERE kind <> 'module' AND coalesce(component, '') <> 'APP' AND allocated_peak_ns NOTNULL
          AND card IN (SELECT DISTINCT card FROM allocations)
    ) AS ranked
    WHERE place = 1
), alive AS (
    SELECT a.card, a.name, a.bytes, a.allocated_ns, a.released_ns
    FROM peaks AS p
    JOIN allocations AS a ON a.card = p.card
    WHERE a.bytes > 0 AND a.allocated_ns <= p.peak_ns
      AND (coalesce(a.released_ns > p.peak_ns, true) OR a.allocated_ns = p.peak_ns)
      -- An allocation that names no component is the framework's.
      AND coalesce(instr(p.component, a.component) > 0, p.component <> 'GE', true)
), explained AS (
    SELECT p.*, p.peak_bytes - coalesce(n.bytes, 0) AS held_bytes
    FROM peaks AS p
    LEFT JOIN (SELECT card, CAST(sum(bytes) AS BIGINT) AS bytes FROM alive GROUP BY card) AS n ON n.card = p.card
)
SELECT p.card, p.rank, p.capture, p.component, p.peak_ns, p.peak_bytes, parts.is_held_before, parts.name, parts.bytes,
       parts.allocated_ns, parts.released_ns
FROM explained AS p
JOIN (
    SELECT card, false AS is_held_before, name, bytes, allocated_ns, released_ns FROM alive
    UNION ALL SELECT card, true, NULL, held_bytes, NULL, NULL FROM explained
) AS parts ON parts.card = p.card
WHERE p.held_bytes >= 0
