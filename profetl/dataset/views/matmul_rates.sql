-- The matrix products of one type and shape on one card. `flops` is 2 x M x N x K for each matrix of one run, with
-- the padding of `FRACTAL_NZ` where no shape gives the true size. It is null where the shapes fit no product.
WITH RECURSIVE products AS (
    SELECT card, op_type, input_shapes, input_dtypes, input_formats, output_shapes, output_formats, count(*) AS count,
           CAST(sum(dur_ns) AS BIGINT) AS total_ns, avg(dur_ns) AS mean_ns
    FROM kernels
    WHERE lower(op_type) IN ('matmul', 'matmulv2', 'matmulv3', 'gemm', 'gemmv2', 'gemmv3')
       OR lower(op_type) LIKE '%batchmatmul%' OR lower(op_type) IN ('groupedmatmul', 'groupedmatmuladd')
    GROUP BY card, op_type, input_shapes, input_dtypes, input_formats, output_shapes, output_formats
), signatures AS (
    SELECT DISTINCT input_shapes, output_shapes FROM products
), dimensions AS (
    -- Walks the text of the inputs (tensors 0, 1, ...) and of the outputs (from 100), keeping the last four sizes.
    SELECT input_shapes, output_shapes, tensor, replace(shapes, ';', ',;,') || ',;,' AS rest,
           1e0 AS elements, 1e0 AS d4, 1e0 AS d3, 1e0 AS d2, 1e0 AS d1
    FROM (
        SELECT input_shapes, output_shapes, 0 AS tensor, input_shapes AS shapes FROM signatures
        UNION ALL SELECT input_shapes, output_shapes, 100, output_shapes FROM signatures
    ) AS sides
    WHERE trim(shapes, '0123456789,;') = ''
    UNION ALL
    SELECT input_shapes, output_shapes, tensor + CASE WHEN rest LIKE ';%' THEN 1 ELSE 0 END,
           substr(rest, instr(rest, ',') + 1),
           CASE WHEN rest LIKE ';%' THEN 1e0 ELSE elements END
               * CASE WHEN rest GLOB '[0-9]*' THEN CAST(substr(rest, 1, instr(rest, ',') - 1) AS DOUBLE) ELSE 1e0 END,
           CASE WHEN rest LIKE ';%' THEN 1e0 ELSE d3 END, CASE WHEN rest LIKE ';%' THEN 1e0 ELSE d2 END,
           CASE WHEN rest LIKE ';%' THEN 1e0 ELSE d1 END,
           CASE WHEN rest GLOB '[0-9]*' THEN CAST(substr(rest, 1, instr(rest, ',') - 1) AS DOUBLE) ELSE 1e0 END
    FROM dimensions
    WHERE rest <> '' AND tensor IN (0, 1, 100)
), matrices AS (
    SELECT p.*, a.elements AS a_elements, o.elements AS out_elements,
           a.d1 * a.d2 * CASE WHEN p.input_formats LIKE 'FRACTAL_NZ%' THEN a.d3 * a.d4 ELSE 1 END AS mk,
           CASE WHEN instr(p.input_formats, ';FRACTAL_NZ') = 0 OR p.input_formats ISNULL THEN b.d1 * b.d2 END AS kn,
           -- M as the first input holds it: `FRACTAL_NZ` pads it to 16, and a plain output does not.
           CASE WHEN p.output_formats LIKE 'FRACTAL_NZ%' THEN o.d2 * o.d3
                WHEN p.input_formats LIKE 'FRACTAL_NZ%' THEN o.d2 + 15 - (o.d2 + 15) % 16 ELSE o.d2 END AS m,
           o.d1 * CASE WHEN p.output_formats LIKE 'FRACTAL_NZ%' THEN o.d4 ELSE 1 END AS n
    FROM products AS p
    LEFT JOIN dimensions AS a ON a.input_shapes = p.input_shapes AND a.output_shapes = p.output_shapes
                             AND a.tensor = 0 AND a.rest LIKE ';%'
    LEFT JOIN dimensions AS b ON b.input_shapes = p.input_shapes AND b.output_shapes = p.output_shapes
                             AND b.tensor = 1 AND b.rest LIKE ';%'
    LEFT JOIN dimensions AS o ON o.input_shapes = p.input_shapes AND o.output_shapes = p.output_shapes
                             AND o.tensor = 100 AND o.rest LIKE ';%'
), counted AS (
    -- Whichever input is transposed, the first holds M x K and the output M x N. Quantised weights may be packed, and
    -- a grouped product shares out its first input among the groups.
    SELECT matrices.*, CASE
        WHEN m * n = 0 THEN NULL
        WHEN lower(op_type) LIKE 'grouped%' THEN 2 * a_elements * n
        WHEN kn ISNULL OR kn * m = mk * n OR lower(op_type) LIKE '%quant%' THEN 2 * out_elements * (mk / m)
    END AS flops
    FROM matrices
)
SELECT p.card, c.rank, c.capture, p.op_type, p.input_shapes, p.input_dtypes, p.output_shapes, p.count, p.total_ns,
       p.mean_ns, p.flops, p.flops * 1e9 / nullif(p.mean_ns, 0) AS flops_per_s
FROM counted AS p
JOIN cards AS c ON c.card = p.card
