-- A kernel or collective whose launch is known. `launched_ns` is when that call began, on the device's clock (see
-- `clock_skews`), and `queued_ns` runs from then to the op's start. `depth` counts the other ops that had been launched
-- and had not started by then: at 0, the device has nothing further to run.
WITH work AS (
    SELECT l.card, l.rank, l.capture, l.id, l.name, l.step, l.start_ns, l.call_start_ns - k.skew_ns AS launched_ns
    FROM launches AS l
    JOIN clock_skews AS k ON k.card = l.card
    WHERE l.start_ns - l.call_start_ns NOTNULL
), depths AS (
    SELECT card, id, change,
           sum(change) OVER (PARTITION BY card ORDER BY ts_ns, change DESC, id ROWS UNBOUNDED PRECEDING) AS depth
    FROM (
        SELECT card, id, 1 AS change, CASE WHEN launched_ns < start_ns THEN launched_ns ELSE start_ns END AS ts_ns
        FROM work
        UNION ALL
        SELECT card, id, -1, start_ns FROM work
    ) AS changes
)
SELECT w.card, w.rank, w.capture, w.id, w.name, w.step, w.start_ns, w.launched_ns,
       w.start_ns - w.launched_ns AS queued_ns, CAST(d.depth AS BIGINT) AS depth
FROM work AS w
JOIN depths AS d ON d.card = w.card AND d.id = w.id AND d.change = -1
