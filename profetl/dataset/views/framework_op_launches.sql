-- A task or collective on the device, with the framework op in `host_card` that launched it, or null. Kernels and
-- collectives are all listed; other tasks, such as copies, only where an op launched them.
SELECT w.card, c.rank, c.capture, w.id, w.dur_ns, w.is_ai_core, c.host_card, w.framework_op_id
FROM (
    -- Older traces call vector kernels `AI_CORE` too, and the vendor counts them so.
    SELECT k.card, k.id, k.dur_ns, k.framework_op_id,
           coalesce(k.core_type = 'AI_CORE' OR t.task_type = 'AI_CORE', false) AS is_ai_core
    FROM kernels AS k
    LEFT JOIN tasks AS t ON t.card = k.card AND t.id = k.id
    UNION ALL
    SELECT card, id, dur_ns, framework_op_id, false FROM collectives
    UNION ALL
    SELECT t.card, t.id, t.dur_ns, min(f.from_id), false
    FROM flows AS f
    JOIN tasks AS t ON t.card = f.to_card AND t.id = f.to_id
    LEFT JOIN kernels AS k ON k.card = t.card AND k.id = t.id
    LEFT JOIN comm_tasks AS m ON m.card = t.card AND m.id = t.id
    WHERE f.kind = 'async_npu' AND k.id ISNULL AND m.id ISNULL AND NOT coalesce(t.is_wrapper, false)
    GROUP BY t.card, t.id, t.dur_ns
) AS w
JOIN cards AS c ON c.card = w.card
