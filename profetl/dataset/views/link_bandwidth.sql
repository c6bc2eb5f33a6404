-- All traffic from one rank to another over one kind of link, as one card saw it. Where the global ranks are not
-- known, a row is for two positions in `comm_group`.
SELECT l.card, c.rank, c.capture, l.src_rank, l.dst_rank, l.comm_group, l.src_group_rank, l.dst_group_rank, l.link,
       CAST(sum(l.bytes) AS BIGINT) AS bytes, CAST(sum(l.transit_ns) AS BIGINT) AS transit_ns,
       sum(l.bytes) * 1e9 / nullif(sum(l.transit_ns), 0) AS bytes_per_s
FROM (
    SELECT card, src_rank, dst_rank, link, bytes, transit_ns,
           CASE WHEN src_rank + dst_rank ISNULL THEN comm_group END AS comm_group,
           CASE WHEN src_rank + dst_rank ISNULL THEN src_group_rank END AS src_group_rank,
           CASE WHEN src_rank + dst_rank ISNULL THEN dst_group_rank END AS dst_group_rank
    FROM comm_links
) AS l
JOIN cards AS c ON c.card = l.card
GROUP BY l.card, c.rank, c.capture, l.src_rank, l.dst_rank, l.comm_group, l.src_group_rank, l.dst_group_rank, l.link
