-- The matrix products of one type and shape on one card. `flops` is 2 x M x N x K for each matrix of one run, with
-- the padding of `FRACTAL_NZ` where no shape gives the true size. It is null where the shapes fit no product.
SELECT products.*, flops * 1e9 / nullif(mean_ns, 0) AS flops_per_s
FROM (
    SELECT card, rank, capture, op_type, input_shapes, input_dtypes, output_shapes, CAST(sum(count) AS BIGINT) AS count,
           CAST(sum(total_ns) AS BIGINT) AS total_ns, sum(total_ns) * 1e0 / nullif(sum(timed_count), 0) AS mean_ns,
           max(flops) AS flops
    FROM kernel_rates
    WHERE family IN ('matmul', 'grouped_matmul') AND op_type NOTNULL
    GROUP BY card, rank, capture, op_type, input_shapes, input_dtypes, input_formats, output_shapes, output_formats
) AS products
