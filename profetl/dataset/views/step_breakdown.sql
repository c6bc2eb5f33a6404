-- Where a step's time on one card went. `device_ns` is computing, exposed communication and free time together, and
-- the shares are of that. A null `step` is a whole window with no steps.
SELECT s.card, c.rank, c.capture, s.step, s.model, s.start_ns, s.dur_ns, s.device_ns, s.computing_ns,
       s.exposed_communication_ns, s.free_ns, s.communication_ns, s.overlapped_ns, s.stage_ns, s.bubble_ns,
       s.exposed_without_receive_ns, s.preparing_ns, s.lost_launches,
       s.computing_ns * 1e0 / nullif(s.device_ns, 0) AS computing_share,
       s.exposed_communication_ns * 1e0 / nullif(s.device_ns, 0) AS exposed_communication_share,
       s.free_ns * 1e0 / nullif(s.device_ns, 0) AS free_share, s.omitted_free_ns
FROM (
    SELECT steps.*, computing_ns + coalesce(exposed_communication_ns, 0) + coalesce(free_ns, 0) AS device_ns FROM steps
) AS s
JOIN cards AS c ON c.card = s.card
