-- A named span that encloses launches. `kind` is `module` (an `nn.Module` call), `annotation` (a framework op that is
-- not named like an operator, such as a `record_function`), `mstx` (on a host thread) or `mstx stream` (on the device).
SELECT r.card, c.rank, c.capture, r.id, r.kind, r.name, r.tid, r.stream, r.start_ns, r.dur_ns
FROM (
    SELECT card, id, 'module' AS kind, substr(name, 12) AS name, tid, CAST(NULL AS BIGINT) AS stream, start_ns, dur_ns
    FROM framework_ops
    WHERE substr(name, 1, 11) = 'nn.Module: '
    UNION ALL
    SELECT card, id, 'annotation', name, tid, NULL, start_ns, dur_ns
    FROM framework_ops
    WHERE category = 'cpu_op' AND instr(name, '::') = 0 AND name <> 'empty_tensor'
      AND substr(name, 1, 11) <> 'nn.Module: ' AND substr(name, 1, 13) <> 'ProfilerStep#'
      AND substr(name, 1, 4) NOT IN ('acln', 'Hccl') AND NOT (name GLOB '*Backward[0-9]')
    UNION ALL
    SELECT card, id, CASE WHEN stream ISNULL THEN 'mstx' ELSE 'mstx stream' END, name, tid, stream, start_ns, dur_ns
    FROM markers
) AS r
JOIN cards AS c ON c.card = r.card
WHERE r.dur_ns > 0 AND r.start_ns NOTNULL
