-- A card's cube cores, their frequency, their peak at 16 bits and its memory's bandwidth. `source` says whether the peak
-- was `given`, `recorded`, or told by the PMU's `counters` or the kernels' `blocks`. No capture records the bandwidth, so
-- unless it was given it is assumed, and only for the chips of the 910B family.
WITH counted AS (
    -- The vendor computes a kernel's time as cycles / blocks / frequency for each wave of blocks, and its utilisation
    -- as cycles / (cores x frequency x duration). Both are rounded, so small values are left out.
    SELECT k.card, k.block_num, sum(m.aic_total_cycles) * 1e3 / k.block_num / sum(m.aic_total_time_ns) AS mhz_per_wave,
           sum(m.aic_total_time_ns) * 1e0 AS weight,
           sum(CASE WHEN m.cube_utilization BETWEEN 0.1 AND 1 THEN m.aic_total_cycles END) * 1e0 AS cycles,
           sum(CASE WHEN m.cube_utilization BETWEEN 0.1 AND 1 THEN m.cube_utilization * k.dur_ns END) AS busy_ns
    FROM kernel_metrics AS m
    JOIN kernels AS k ON k.card = m.card AND k.id = m.id
    WHERE m.aic_total_cycles > 0 AND m.aic_total_time_ns >= 1000 AND k.block_num > 0 AND k.dur_ns > 0
      AND k.core_type IN ('AI_CORE', 'MIX_AIC')
      AND m.card IN (SELECT card FROM cards WHERE core_mhz ISNULL OR cube_cores ISNULL)
    GROUP BY k.card, k.block_num
), inferred AS (
    -- Blocks that took two waves or more show half of the frequency or less.
    SELECT card, round(sum(mhz_per_wave * weight) / sum(weight)) AS core_mhz, sum(cycles) * 1e3 / sum(busy_ns) AS all_mhz,
           max(block_num) AS widest
    FROM (SELECT counted.*, max(mhz_per_wave) OVER (PARTITION BY card) AS fastest FROM counted) AS waves
    WHERE mhz_per_wave > 0.75 * fastest
    GROUP BY card
), evidence AS (
    SELECT c.card, c.rank, c.capture, c.chip, c.peak_flops_per_s AS given_flops, c.memory_bytes_per_s AS given_bytes,
           coalesce(c.core_mhz, i.core_mhz) AS core_mhz, c.core_mhz NOTNULL AND c.cube_cores NOTNULL AS is_recorded,
           coalesce(c.cube_cores, CAST(round(i.all_mhz / nullif(i.core_mhz, 0)) AS BIGINT)) AS cube_cores,
           -- A db has no utilisation. A large product has a block for each core, and the 910B comes in three sizes.
           CASE WHEN c.chip = 'Ascend910B' AND i.widest IN (20, 24, 25) THEN i.widest END AS widest
    FROM cards AS c
    LEFT JOIN inferred AS i ON i.card = c.card
), chips AS (
    SELECT card, rank, capture, coalesce(cube_cores, widest) AS cube_cores, core_mhz, given_bytes,
           CASE WHEN given_flops NOTNULL THEN 'given' WHEN is_recorded THEN 'recorded'
                WHEN cube_cores NOTNULL THEN 'counters' ELSE 'blocks' END AS source,
           coalesce(given_flops, nullif(coalesce(cube_cores, widest) * core_mhz * 8192e6, 0)) AS peak_flops_per_s,
           coalesce(chip, 'Ascend910B') LIKE 'Ascend910%' AND coalesce(cube_cores, widest) BETWEEN 20 AND 25
               AND core_mhz BETWEEN 1500 AND 1850 AS is_910b
    FROM evidence
), assumed AS (
    SELECT chips.*, CASE WHEN is_910b AND given_bytes ISNULL
                         THEN CASE WHEN core_mhz < 1800 THEN 0.8e12 ELSE 1.6e12 END END AS assumed_bytes
    FROM chips
)
SELECT card, rank, capture, cube_cores, core_mhz, CASE WHEN peak_flops_per_s NOTNULL THEN source END AS source,
       peak_flops_per_s, CASE WHEN is_910b THEN peak_flops_per_s / 4 END AS peak_fp32_flops_per_s,
       coalesce(given_bytes, assumed_bytes) AS memory_bytes_per_s, assumed_bytes AS assumed_memory_bytes_per_s
FROM assumed
