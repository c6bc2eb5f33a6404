-- The kernels of one type and shape in one step of one card, with the sum of each figure of `kernel_pipes` and the count
-- of those that have it. Unlike the means in `kernel_rates`, these can be added up.
SELECT s.*, c.rank, c.capture
FROM (
    SELECT k.card, step, kernel_type, op_type, input_shapes, input_dtypes, input_formats, output_shapes, output_dtypes,
           output_formats, hf32_eligible, count(*) AS count, count(dur_ns) AS timed_count,
           CAST(sum(dur_ns) AS BIGINT) AS total_ns, max(core_type IN ('AI_CORE', 'MIX_AIC')) AS has_cube,
           sum(m.cube_ratio) AS cube_ratio_sum, count(m.cube_ratio) AS cube_ratio_count,
           sum(m.vector_ratio) AS vector_ratio_sum, count(m.vector_ratio) AS vector_ratio_count,
           sum(m.memory_ratio) AS memory_ratio_sum, count(m.memory_ratio) AS memory_ratio_count,
           sum(m.scalar_ratio) AS scalar_ratio_sum, count(m.scalar_ratio) AS scalar_ratio_count,
           sum(m.core_ns * 1e0) AS core_ns_sum, count(m.core_ns) AS core_ns_count, sum(m.cube_cycles) AS cube_cycles,
           CAST(sum(CASE WHEN m.cube_cycles NOTNULL THEN dur_ns END) AS BIGINT) AS cube_counted_ns
    FROM typed_kernels AS k
    -- The counters of a capture's first kernels can hold earlier work.
    LEFT JOIN kernel_pipes AS m ON m.card = k.card AND m.id = k.id AND coalesce(m.core_ns, 0) / 4e0 <= k.dur_ns
    GROUP BY k.card, step, kernel_type, op_type, input_shapes, input_dtypes, input_formats, output_shapes, output_dtypes,
             output_formats, hf32_eligible
) AS s
JOIN cards AS c ON c.card = s.card
