-- Any timed row, once. `source` is the table that holds its id. `category` is its task type, API level, kind of
-- framework op, collective type, marker domain, layer or pipe.
SELECT s.card, c.rank, c.capture, s.id, s.source, s.name, s.category, s.start_ns, s.dur_ns,
       s.start_ns + s.dur_ns AS end_ns, s.stream, s.tid, s.is_wrapper
FROM (
    SELECT card, id, 'tasks' AS source, name, task_type AS category, start_ns, dur_ns, stream,
           CAST(NULL AS BIGINT) AS tid, coalesce(is_wrapper, false) AS is_wrapper FROM tasks
    UNION ALL SELECT card, id, 'api_calls', name, level, start_ns, dur_ns, NULL, tid, false FROM api_calls
    UNION ALL SELECT card, id, 'framework_ops', name, category, start_ns, dur_ns, NULL, tid, false FROM framework_ops
    UNION ALL SELECT card, id, 'collectives', name, op_type, start_ns, dur_ns, NULL, NULL, false FROM collectives
    UNION ALL SELECT card, id, 'overlap', name, NULL, start_ns, dur_ns, NULL, NULL, false FROM overlap
    UNION ALL SELECT card, id, 'steps', coalesce('Step ' || step, 'Window'), NULL, start_ns, dur_ns, NULL, NULL, false
              FROM steps
    UNION ALL SELECT card, id, 'markers', name, domain, start_ns, dur_ns, stream, tid, false FROM markers
    UNION ALL SELECT card, id, 'events', name, layer, start_ns, dur_ns, NULL, NULL, false FROM events
    UNION ALL SELECT card, id, 'instructions', name, pipe, start_ns, dur_ns, NULL, NULL, false FROM instructions
        WHERE cycles IS NULL
) AS s
JOIN cards AS c ON c.card = s.card
