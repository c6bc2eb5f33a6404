-- One run of a framework op, as in the vendor's `operator_details`. Self leaves out the ops that it called, and
-- device time is that of the tasks and collectives that it launched.
WITH RECURSIVE reached AS (
    SELECT host_card AS card, framework_op_id AS id, CAST(sum(dur_ns) AS BIGINT) AS device_ns,
           CAST(sum(CASE WHEN is_ai_core THEN dur_ns ELSE 0 END) AS BIGINT) AS ai_core_ns, 0 AS height
    FROM framework_op_launches
    WHERE framework_op_id NOTNULL
    GROUP BY host_card, framework_op_id
    UNION ALL
    SELECT r.card, o.parent_id, r.device_ns, r.ai_core_ns, r.height + 1
    FROM reached AS r
    JOIN framework_ops AS o ON o.card = r.card AND o.id = r.id
    -- Most rows may be Python frames, which have a tree of their own.
    WHERE o.parent_id NOTNULL AND coalesce(o.category, '') <> 'python_function' AND r.height < 1000
), device AS (
    SELECT card, id, sum(device_ns) AS total_ns, sum(CASE WHEN height = 0 THEN device_ns END) AS self_ns,
           sum(ai_core_ns) AS ai_core_total_ns, sum(CASE WHEN height = 0 THEN ai_core_ns END) AS ai_core_self_ns
    FROM reached
    GROUP BY card, id
), children AS (
    SELECT card, parent_id, sum(dur_ns) AS dur_ns FROM framework_ops WHERE category = 'cpu_op' GROUP BY card, parent_id
)
SELECT o.card, c.rank, c.capture, o.id, o.name, o.input_shapes, o.start_ns,
       CAST(o.dur_ns - coalesce(children.dur_ns, 0) AS BIGINT) AS host_self_ns, o.dur_ns AS host_total_ns,
       CAST(coalesce(d.self_ns, 0) AS BIGINT) AS device_self_ns,
       CAST(coalesce(d.total_ns, 0) AS BIGINT) AS device_total_ns,
       CAST(coalesce(d.ai_core_self_ns, 0) AS BIGINT) AS ai_core_self_ns,
       CAST(coalesce(d.ai_core_total_ns, 0) AS BIGINT) AS ai_core_total_ns
FROM framework_ops AS o
JOIN cards AS c ON c.card = o.card
LEFT JOIN children ON children.card = o.card AND children.parent_id = o.id
LEFT JOIN device AS d ON d.card = o.card AND d.id = o.id
WHERE o.category = 'cpu_op'
