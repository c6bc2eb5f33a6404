-- The most memory that one component held on one card, and when it first did. A card with allocations but no
-- allocator samples has the totals that its allocations recorded.
WITH samples AS (
    SELECT card, kind, component, ts_ns, allocated_bytes, reserved_bytes FROM memory_samples
    UNION ALL
    SELECT card, 'allocator', component, allocated_ns, allocated_at_allocation_bytes, reserved_at_allocation_bytes
    FROM allocations
    WHERE card NOT IN (SELECT DISTINCT card FROM memory_samples WHERE allocated_bytes NOTNULL AND kind = 'allocator')
), peaks AS (
    SELECT card, kind, component, max(allocated_bytes) AS allocated_bytes, max(reserved_bytes) AS reserved_bytes
    FROM samples
    GROUP BY card, kind, component
)
SELECT p.card, c.rank, c.capture, p.kind, p.component, p.allocated_bytes,
       min(CASE WHEN s.allocated_bytes = p.allocated_bytes THEN s.ts_ns END) AS allocated_peak_ns, p.reserved_bytes,
       min(CASE WHEN s.reserved_bytes = p.reserved_bytes THEN s.ts_ns END) AS reserved_peak_ns
FROM samples AS s
JOIN peaks AS p ON p.card = s.card AND coalesce(p.kind, '') = coalesce(s.kind, '')
               AND coalesce(p.component, '') = coalesce(s.component, '')
JOIN cards AS c ON c.card = p.card
WHERE coalesce(p.allocated_bytes, p.reserved_bytes) NOTNULL
GROUP BY p.card, c.rank, c.capture, p.kind, p.component, p.allocated_bytes, p.reserved_bytes
