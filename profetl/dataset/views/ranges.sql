-- A named span that encloses launches. `kind` is `module` (an `nn.Module` call), `annotation` (a framework op that is
-- not named like an operator, such as a `record_function`), `mstx` (on a host thread) or `mstx stream` (on the device).
SELECT r.card, c.rank, c.capture, r.id, r.kind, r.name, r.tid, r.stream, r.start_ns, r.dur_ns
FROM (
    SELECT card, id, 'module' AS kind, substr(name, 12) AS name, tid, CAST(NULL AS BIGINT) AS stream, start_ns, dur_ns
    FROM framework_ops
    WHERE substr(name, 1, 11) = 'nn.Module: '
    UNION ALL
    SELECT o.card, o.id, 'annotation', o.name, o.tid, NULL, o.start_ns, o.dur_ns
    FROM framework_ops AS o
    LEFT JOIN framework_ops AS p ON p.card = o.card AND p.id = o.parent_id
    WHERE o.category = 'cpu_op' AND instr(o.name, '::') = 0
      AND substr(o.name, 1, 11) <> 'nn.Module: ' AND substr(o.name, 1, 13) <> 'ProfilerStep#'
      AND substr(o.name, 1, 4) NOT IN ('acln', 'acl_', 'Hccl') AND NOT (o.name GLOB '*Backward[0-9]')
      AND NOT (o.name GLOB 'contiguous_[hd]_*')
      AND o.name NOT IN ('empty_tensor', 'record_event', 'wait_event', 'destroy_event')
      -- What an operator calls is torch_npu's own doing, such as `Conv2D` in `aten::_convolution`.
      AND NOT coalesce(p.name GLOB 'aten::*' OR p.name GLOB 'npu::*' OR p.name GLOB 'c10d::*', false)
    UNION ALL
    SELECT card, id, CASE WHEN stream ISNULL THEN 'mstx' ELSE 'mstx stream' END, name, tid, stream, start_ns, dur_ns
    FROM markers
) AS r
JOIN cards AS c ON c.card = r.card
WHERE r.dur_ns > 0 AND r.start_ns NOTNULL
