-- Where a collective's time went. `waiting_ns` lasts until the last member arrived, which is `awaited_rank`; `basis`
-- says how that is known: `notifications` (see `peer_arrivals`), `arrivals` of the cards present, or the `vendor`'s
-- wait. It `is_partial`, and so a lower bound, unless all members are accounted for. `transit_ns` is the measured time moving
-- data; where that is 0, which the vendor writes for "not measured", it is the time after the last arrival.
WITH heard AS (
    SELECT card, collective_id, waited_ns, peers, topology, CASE WHEN topology = 'mesh' THEN peer_rank END AS peer_rank,
           CASE WHEN topology = 'mesh' THEN peer_card END AS peer_card
    FROM (
        SELECT p.*, count(*) OVER (PARTITION BY card, collective_id) AS peers,
               row_number() OVER (PARTITION BY card, collective_id ORDER BY waited_ns DESC, peer_group_rank) AS place
        FROM peer_arrivals AS p
    ) AS ranked
    WHERE place = 1
), matched AS (
    SELECT a.card, a.collective_id, a.waited_ns, a.last_card, a.last_rank,
           count(*) OVER (PARTITION BY c.capture, a.match) AS members
    FROM collective_arrivals AS a JOIN cards AS c ON c.card = a.card
), weighed AS (
    SELECT k.card, c.rank, c.capture, k.id, k.name, k.op_type, k.comm_group, g.kind, k.is_p2p, k.step, k.start_ns,
           k.dur_ns, k.bytes, nullif(k.transit_ns, 0) AS measured_ns, h.peer_rank, h.peer_card, m.last_rank, m.last_card,
           h.waited_ns AS heard_ns, CASE WHEN g.size = 1 THEN 0 ELSE m.waited_ns END AS matched_ns,
           nullif(k.wait_ns, 0) AS vendor_ns,
           coalesce(g.size = 1 OR (m.members > 0 AND (k.is_p2p OR m.members >= g.size
                                                      OR j.cards_present >= j.cards_expected)), false) AS all_matched,
           coalesce(h.topology = 'mesh' AND (k.is_p2p OR h.peers >= g.size - 1), false) AS all_heard
    FROM collectives AS k
    JOIN cards AS c ON c.card = k.card
    LEFT JOIN captures AS j
        ON j.capture = c.capture AND j.capture NOT IN (SELECT capture FROM cards WHERE status = 'failed')
    LEFT JOIN comm_groups AS g ON g.card = k.card AND g.comm_group = k.comm_group
    LEFT JOIN heard AS h ON h.card = k.card AND h.collective_id = k.id
    LEFT JOIN matched AS m ON m.card = k.card AND m.collective_id = k.id
), chosen AS (
    SELECT weighed.*,
           CASE
               WHEN all_matched THEN 'arrivals'
               WHEN all_heard OR heard_ns >= coalesce(matched_ns, 0) THEN 'notifications'
               WHEN matched_ns NOTNULL THEN 'arrivals'
               WHEN vendor_ns NOTNULL THEN 'vendor'
           END AS basis
    FROM weighed
), waited AS (
    SELECT chosen.*,
           CASE basis WHEN 'arrivals' THEN matched_ns WHEN 'notifications' THEN heard_ns ELSE vendor_ns END AS wait_ns
    FROM chosen
)
SELECT card, rank, capture, id, name, op_type, comm_group, kind, is_p2p, step, start_ns, dur_ns, bytes,
       CASE WHEN wait_ns > dur_ns THEN dur_ns ELSE wait_ns END AS waiting_ns,
       coalesce(measured_ns, CASE WHEN all_matched OR all_heard THEN
           CASE WHEN wait_ns > dur_ns THEN 0 ELSE dur_ns - wait_ns END
       END) AS transit_ns,
       measured_ns NOTNULL AS is_transit_measured, basis, NOT (all_matched OR all_heard) AS is_partial,
       CASE WHEN wait_ns > 0 THEN CASE basis WHEN 'arrivals' THEN last_rank WHEN 'notifications' THEN peer_rank END END
           AS awaited_rank,
       CASE WHEN wait_ns > 0 THEN CASE basis WHEN 'arrivals' THEN last_card WHEN 'notifications' THEN peer_card END END
           AS awaited_card
FROM waited
