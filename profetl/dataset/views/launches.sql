-- A kernel or collective, with the API call and the framework op that launched it. Both of those are in `host_card`.
SELECT w.card, c.rank, c.capture, w.id, w.source, w.name, w.step, w.stream, w.start_ns, w.dur_ns, c.host_card,
       a.id AS api_call_id, a.start_ns AS call_start_ns, a.start_ns + a.dur_ns AS call_end_ns, a.tid AS call_tid,
       w.framework_op_id, o.name AS framework_op, o.start_ns AS op_start_ns, o.start_ns + o.dur_ns AS op_end_ns,
       o.tid AS op_tid
FROM (
    SELECT card, id, 'kernels' AS source, name, step, stream, start_ns, dur_ns, framework_op_id FROM kernels
    UNION ALL
    SELECT card, id, 'collectives', name, step, NULL, start_ns, dur_ns, framework_op_id FROM collectives
) AS w
JOIN cards AS c ON c.card = w.card
LEFT JOIN (
    SELECT to_card, to_id, min(from_id) AS from_id FROM flows WHERE kind = 'HostToDevice' GROUP BY to_card, to_id
) AS f ON f.to_card = w.card AND f.to_id = w.id
LEFT JOIN api_calls AS a ON a.card = c.host_card AND a.id = f.from_id
LEFT JOIN framework_ops AS o ON o.card = c.host_card AND o.id = w.framework_op_id
