-- When a peer reached one of this card's collectives, be it in the input or not: the end of the card's first
-- `Notify_Wait` for it, before any transfer. `arrival_ns` is null if the peer was there first. `topology` is `mesh` if
-- the card hears from each peer directly, or `ring` if it hears only from neighbours, which may be passing a delay on.
-- `is_rank_assumed` if no file lists the group's members or the job's size, and the group was taken for the whole job.
WITH remote AS (
    SELECT card, collective_id, plane, name, rdma_type, dst_group_rank, start_ns, dur_ns FROM comm_tasks
    WHERE dst_group_rank >= 0 AND dst_group_rank <> src_group_rank AND start_ns + dur_ns NOTNULL
), handshakes AS (
    SELECT r.* FROM remote AS r
    LEFT JOIN (
        SELECT card, collective_id, min(start_ns) AS start_ns FROM remote
        WHERE name NOT LIKE 'Notify%' AND coalesce(rdma_type, '') <> 'RDMA_SEND_NOTIFY' GROUP BY card, collective_id
    ) AS transfer ON transfer.card = r.card AND transfer.collective_id = r.collective_id
    WHERE r.name LIKE 'Notify%' AND coalesce(r.start_ns < transfer.start_ns, true)
), shapes AS (
    -- A plane of a mesh greets one peer. A plane of a ring greets the next member and the previous one.
    SELECT card, collective_id, max(CASE WHEN lowest <> highest THEN 1 ELSE 0 END) AS greets_two
    FROM (
        SELECT card, collective_id, min(dst_group_rank) AS lowest, max(dst_group_rank) AS highest
        FROM handshakes GROUP BY card, collective_id, plane
    ) AS planes
    GROUP BY card, collective_id
), waits AS (
    SELECT card, collective_id, dst_group_rank AS peer_group_rank,
           CASE WHEN dur_ns >= 1000 THEN start_ns + dur_ns END AS arrival_ns,  -- a wait that does not block is shorter
           count(*) OVER (PARTITION BY card, collective_id) AS peers
    FROM (
        SELECT handshakes.*,
               row_number() OVER (PARTITION BY card, collective_id, dst_group_rank ORDER BY start_ns, dur_ns) AS place
        FROM handshakes WHERE name = 'Notify_Wait'
    ) AS numbered
    WHERE place = 1
), whole_jobs AS (
    SELECT c.capture, g.comm_group, max(c.world_size) AS world_size
    FROM comm_groups AS g
    JOIN cards AS c ON c.card = g.card
    JOIN captures AS j ON j.capture = c.capture
    GROUP BY c.capture, g.comm_group
    HAVING min(CASE WHEN g.size = j.cards_expected AND g.group_rank = c.rank THEN 1 ELSE 0 END) = 1
), named AS (
    SELECT w.*, c.rank, c.capture, o.name, o.comm_group, o.step, o.start_ns, p.card AS known_card,
           coalesce(CAST(json_extract(g.members, '$[' || w.peer_group_rank || ']') AS BIGINT), p.rank) AS stated_rank,
           CASE WHEN j.comm_group NOTNULL THEN w.peer_group_rank END AS implied_rank, j.world_size,
           o.is_p2p OR w.peers = g.size - 1 OR (w.peers > 1 AND s.greets_two = 0) AS is_mesh
    FROM waits AS w
    JOIN shapes AS s ON s.card = w.card AND s.collective_id = w.collective_id
    JOIN collectives AS o ON o.card = w.card AND o.id = w.collective_id
    JOIN cards AS c ON c.card = w.card
    LEFT JOIN comm_groups AS g ON g.card = w.card AND g.comm_group = o.comm_group
    LEFT JOIN whole_jobs AS j ON j.capture = c.capture AND j.comm_group = o.comm_group
    LEFT JOIN (
        SELECT m.capture, g.comm_group, g.group_rank, min(g.card) AS card, min(g.rank) AS rank
        FROM comm_groups AS g JOIN cards AS m ON m.card = g.card GROUP BY m.capture, g.comm_group, g.group_rank
    ) AS p ON p.capture = c.capture AND p.comm_group = o.comm_group AND p.group_rank = w.peer_group_rank
)
SELECT card, rank, capture, collective_id, name, comm_group, step, start_ns, peer_group_rank,
       coalesce(stated_rank, implied_rank) AS peer_rank, known_card AS peer_card,
       stated_rank ISNULL AND implied_rank NOTNULL AND world_size ISNULL AS is_rank_assumed,
       arrival_ns, coalesce(arrival_ns - start_ns, 0) AS waited_ns,
       CASE WHEN is_mesh THEN 'mesh' ELSE 'ring' END AS topology
FROM named
