-- One step of one card, with the `flops` of its products, attention and convolutions. `flops_utilization` is the time
-- that they would take at the peak, over the step's device time. It lacks the `unrated_ns` of cube kernels whose FLOPs or
-- peak are unknown. `cube_busy_share` is the same share as the PMU counted it, whatever the kernels' types.
WITH work AS (
    SELECT card, step, sum(flops * timed_count) AS flops, sum(peak_share * total_ns) AS ideal_ns,
           sum(cube_busy_share * total_ns) AS busy_ns, CAST(sum(total_ns) AS BIGINT) AS cube_kernel_ns,
           CAST(sum(CASE WHEN peak_share ISNULL THEN total_ns ELSE 0 END) AS BIGINT) AS unrated_ns
    FROM kernel_rates
    WHERE uses_cube
    GROUP BY card, step
), periods AS (
    SELECT card, step, CAST(sum(device_ns) AS BIGINT) AS device_ns FROM step_breakdown GROUP BY card, step
)
SELECT p.card, c.rank, c.capture, p.step, p.device_ns, w.flops, w.flops * 1e9 / p.device_ns AS flops_per_s,
       w.ideal_ns / p.device_ns AS flops_utilization, w.busy_ns / p.device_ns AS cube_busy_share, w.cube_kernel_ns,
       w.unrated_ns
FROM periods AS p
JOIN work AS w ON w.card = p.card AND coalesce(w.step, -1) = coalesce(p.step, -1)
JOIN cards AS c ON c.card = p.card
WHERE p.device_ns > 0
