-- A kernel that has PMU values, with its time on the cores and the share of their cycles in which each kind of pipe was
-- busy. Of a mix kernel's two cores, the greater counts. `memory_ratio` is the busiest pipe to or from global memory.
SELECT pipes.card, c.rank, c.capture, id,
       nullif(CASE WHEN aic_ns > aiv_ns THEN aic_ns ELSE aiv_ns END, 0) AS core_ns, cube_ratio,
       aic_total_cycles * cube_ratio AS cube_cycles, CASE WHEN aic_in + aiv_in > 0 THEN vector END AS vector_ratio,
       CASE WHEN aic_in + aiv_in = 0 THEN NULL WHEN aic_scalar > aiv_scalar THEN aic_scalar
            ELSE aiv_scalar END AS scalar_ratio,
       CASE WHEN aic_in + aiv_in = 0 THEN NULL
            WHEN aic_in >= aic_out AND aic_in >= aiv_in AND aic_in >= aiv_out THEN aic_in
            WHEN aic_out >= aiv_in AND aic_out >= aiv_out THEN aic_out
            WHEN aiv_in >= aiv_out THEN aiv_in ELSE aiv_out END AS memory_ratio
FROM (
    SELECT card, id, coalesce(aic_total_time_ns, 0) AS aic_ns, coalesce(aiv_total_time_ns, 0) AS aiv_ns, aic_total_cycles,
           coalesce(aic_mac_ratio, aic_mac_fp16_ratio + aic_mac_int8_ratio) AS cube_ratio,
           -- A chip has its vector pipe in one kind of core, and its AI Core has one way out.
           coalesce(aic_vec_ratio, 0) + coalesce(aiv_vec_ratio, 0) AS vector,
           coalesce(nullif(aic_fixpipe_ratio, 0), aic_mte3_ratio, 0) AS aic_out, coalesce(aiv_mte3_ratio, 0) AS aiv_out,
           coalesce(aic_mte2_ratio, 0) AS aic_in, coalesce(aiv_mte2_ratio, 0) AS aiv_in,
           coalesce(aic_scalar_ratio, 0) AS aic_scalar, coalesce(aiv_scalar_ratio, 0) AS aiv_scalar
    FROM kernel_metrics
) AS pipes
JOIN cards AS c ON c.card = pipes.card
