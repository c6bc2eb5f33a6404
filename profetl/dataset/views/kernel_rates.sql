-- The kernels of one type and shape in one step of one card, with the `flops` and `bytes` of one run, their rates, their
-- shares of the card's peaks, and what `bound` them. Each is null where the data does not tell it.
WITH RECURSIVE runs AS (
    SELECT grouped.*, dense_rank() OVER (
        ORDER BY kernel_type, input_shapes, input_dtypes, input_formats, output_shapes, output_dtypes, output_formats
    ) AS signature
    FROM (
        SELECT card, step, kernel_type, op_type, input_shapes, input_dtypes, input_formats, output_shapes,
               output_dtypes, output_formats, hf32_eligible, CAST(sum(count) AS BIGINT) AS count,
               CAST(sum(timed_count) AS BIGINT) AS timed_count, CAST(sum(total_ns) AS BIGINT) AS total_ns,
               sum(total_ns) * 1e0 / sum(timed_count) AS mean_ns, max(has_cube) AS has_cube,
               coalesce(sum(cube_ratio_sum) / sum(cube_ratio_count), 0) AS cube_ratio,
               sum(vector_ratio_sum) / sum(vector_ratio_count) AS vector_ratio,
               sum(memory_ratio_sum) / sum(memory_ratio_count) AS memory_ratio,
               sum(scalar_ratio_sum) / sum(scalar_ratio_count) AS scalar_ratio,
               coalesce(sum(core_ns_sum) / sum(core_ns_count) / nullif(sum(total_ns) * 1e0 / sum(timed_count), 0), 1)
                   AS on_core,
               sum(cube_cycles) / nullif(sum(cube_counted_ns), 0) AS cube_ghz
        FROM kernel_sums
        GROUP BY card, step, kernel_type, op_type, input_shapes, input_dtypes, input_formats, output_shapes,
                 output_dtypes, output_formats, hf32_eligible
    ) AS grouped
), signatures AS (
    SELECT DISTINCT signature, kernel_type, input_shapes, input_dtypes, input_formats, output_shapes,
           output_dtypes, output_formats
    FROM runs
), stems AS (
    -- MatMulV2, ReduceSumD and ConcatV2D are a MatMul, a ReduceSum and a Concat.
    SELECT kernel_type, lower(CASE
        WHEN bare GLOB '*V[0-9]D' THEN substr(bare, 1, length(bare) - 3)
        WHEN bare GLOB '*[Vv][0-9]' THEN substr(bare, 1, length(bare) - 2)
        WHEN bare GLOB '*[a-zK]D' THEN substr(bare, 1, length(bare) - 1)
        ELSE bare END) AS stem
    FROM (
        -- So are CastAiCore and the inference library's AddBF16Kernel a Cast and an Add.
        SELECT DISTINCT kernel_type, replace(replace(replace(replace(replace(
            kernel_type, 'AiCore', ''), 'Aicore', ''), 'BF16Kernel', ''), 'F16Kernel', ''), 'Kernel', '') AS bare
        FROM runs
    ) AS types
), families AS (
    SELECT kernel_type, stem, CASE
        WHEN stem LIKE '%groupedmat%' AND stem NOT LIKE '%allto%' THEN 'grouped_matmul'
        WHEN stem LIKE '%matmul%' OR stem = 'gemm' THEN 'matmul'
        WHEN stem LIKE '%flashattention%' OR stem LIKE '%attentionscore%' OR stem LIKE 'pagedattention%'
          OR stem LIKE 'ringmla%' OR stem = 'mla' THEN 'attention'
        WHEN replace(stem, '3d', '2d') IN ('conv2d', 'conv2dbackpropinput', 'conv2dbackpropfilter') THEN 'convolution'
        -- These are given a whole cache or table, and touch a part that no shape tells.
        WHEN stem LIKE '%cache%' OR stem LIKE '%scatter%' OR stem LIKE '%sparse%' THEN NULL
        WHEN stem LIKE '%rmsnorm%' OR stem LIKE '%layernorm%' OR stem LIKE 'batchnorm%' OR stem LIKE 'groupnorm%'
          OR stem LIKE 'instancenorm%' OR stem LIKE 'bntraining%' OR stem LIKE 'bninfer%' OR stem LIKE '%softmax%'
          OR stem LIKE 'deepnorm%' OR stem LIKE 'crossentropy%' THEN 'normalisation'
        WHEN stem LIKE 'reduce%' OR stem LIKE 'argm%' OR stem LIKE '%maxpool%' OR stem LIKE '%avgpool%'
          OR stem LIKE 'moetokenunpermute%' OR stem LIKE 'moefinalizerouting%'
          OR stem IN ('lpnorm', 'cumsum', 'biasaddgrad', 'l2loss', 'squaresum') THEN 'reduction'
        WHEN stem LIKE 'moetokenpermute%' OR stem LIKE 'moeinitrouting%' OR stem LIKE 'resizenearest%' OR stem IN (
            'transpose', 'transdata', 'tensormove', 'concat', 'pack', 'split', 'splitv', 'unpack', 'pad', 'tile', 'roll',
            'reverse', 'repeatinterleave', 'broadcastto', 'slice', 'stridedslice', 'asstrided', 'gather',
            'gatherelements', 'gathernd', 'index', 'zeroslike', 'oneslike', 'fill', 'range', 'onehot'
        ) THEN 'copy'
        WHEN stem LIKE 'foreach%' OR stem LIKE 'apply%' OR stem LIKE 'logical%' OR stem LIKE 'bitwise%'
          OR stem LIKE 'rotary%' OR stem LIKE '%rope' OR stem LIKE '%gelu%' OR stem LIKE '%swiglu%'
          OR replace(stem, 'grad', '') IN (
            'abs', 'add', 'adds', 'addn', 'addcdiv', 'addcmul', 'assignadd', 'axpy', 'biasadd', 'cast', 'ceil',
            'clipbyvalue', 'cos', 'div', 'dropout', 'dropoutdomask', 'elu', 'equal', 'erf', 'exp', 'expm1', 'floor',
            'floordiv', 'floormod', 'geglu', 'greater', 'greaterequal', 'hardsigmoid', 'hardswish', 'isfinite', 'isinf',
            'isnan', 'leakyrelu', 'lerp', 'less', 'lessequal', 'log', 'log1p', 'maskedfill', 'maximum', 'minimum', 'mish',
            'mul', 'muls', 'neg', 'notequal', 'pow', 'pows', 'prelu', 'realdiv', 'reciprocal', 'relu', 'relu6', 'round',
            'rsqrt', 'select', 'sigmoid', 'sign', 'silu', 'sin', 'softplus', 'sqrt', 'square', 'sub', 'swish', 'tanh',
            'tril', 'triu', 'ascendquant', 'ascenddequant', 'ascendantiquant', 'dynamicquant', 'quantize'
        ) THEN 'elementwise'
    END AS family
    FROM stems
), listed AS (
    -- Walks the lists of inputs (tensors 0, 1, ...) and of outputs (from 10000), one tensor a row.
    SELECT signature, tensor, shapes || ';' AS shapes, coalesce(dtypes, '') || ';' AS dtypes,
           coalesce(formats, '') || ';' AS formats
    FROM (
        SELECT signature, 0 AS tensor, input_shapes AS shapes, input_dtypes AS dtypes, input_formats AS formats
        FROM signatures
        UNION ALL SELECT signature, 10000, output_shapes, output_dtypes, output_formats FROM signatures
    ) AS sides
    WHERE shapes NOTNULL
    UNION ALL
    SELECT signature, tensor + 1, substr(shapes, instr(shapes, ';') + 1), substr(dtypes, instr(dtypes, ';') + 1),
           substr(formats, instr(formats, ';') + 1)
    FROM listed
    WHERE instr(shapes, ';') < length(shapes)
), named AS (
    SELECT signature, tensor, substr(shapes, 1, instr(shapes, ';') - 1) AS shape,
           replace(substr(dtypes, 1, instr(dtypes || ';', ';') - 1), 'DT_', '') AS dtype,
           substr(formats, 1, instr(formats || ';', ';') - 1) AS format
    FROM listed
), dimensions AS (
    -- Walks each distinct shape, keeping its first two sizes and its last four. `d1` is the last.
    SELECT DISTINCT shape, shape || ',' AS rest, 0 AS axes, 1e0 AS elements, 1e0 AS first, 1e0 AS second,
           1e0 AS d4, 1e0 AS d3, 1e0 AS d2, 1e0 AS d1
    FROM named
    WHERE trim(shape, '0123456789,') = '' AND instr(',' || shape || ',', ',,') = 0
    UNION ALL
    SELECT shape, substr(rest, instr(rest, ',') + 1), axes + 1,
           elements * CAST(substr(rest, 1, instr(rest, ',') - 1) AS DOUBLE),
           CASE WHEN axes = 0 THEN CAST(substr(rest, 1, instr(rest, ',') - 1) AS DOUBLE) ELSE first END,
           CASE WHEN axes = 1 THEN CAST(substr(rest, 1, instr(rest, ',') - 1) AS DOUBLE) ELSE second END,
           d3, d2, d1, CAST(substr(rest, 1, instr(rest, ',') - 1) AS DOUBLE)
    FROM dimensions
    WHERE rest <> ''
), tensors AS (
    -- A tensor with no shape is a scalar or absent.
    SELECT t.signature, t.tensor, t.dtype, t.format, d.axes, d.elements, d.first, d.d4, d.d3, d.d2, d.d1,
           d.elements * CASE
               WHEN t.dtype IN ('DOUBLE', 'INT64', 'UINT64', 'COMPLEX64') THEN 8e0
               WHEN t.dtype IN ('FLOAT', 'FLOAT32', 'INT32', 'UINT32') THEN 4e0
               WHEN t.dtype IN ('FLOAT16', 'BF16', 'BFLOAT16', 'INT16', 'UINT16') THEN 2e0
               WHEN t.dtype IN ('BOOL', 'INT8', 'UINT8', 'HIFLOAT8') OR t.dtype LIKE 'FLOAT8%' THEN 1e0
               WHEN t.dtype = 'INT4' OR t.dtype LIKE 'FLOAT4%' THEN 5e-1
           END AS bytes,
           -- Of an image: batch x height x width, which is all but its channels.
           d.elements / nullif(CASE WHEN t.format LIKE '%C1HWC0%' THEN d.d4 * d.d1 WHEN t.format LIKE 'N%HWC' THEN d.d1
                                    WHEN t.format LIKE 'NC%' THEN d.second END, 0) AS pixels
    FROM named AS t
    LEFT JOIN dimensions AS d ON d.shape = t.shape AND d.rest = '' AND d.elements < 1e15  -- no memory holds more
    WHERE t.shape <> ''
), totals AS (
    SELECT signature, CASE WHEN count(elements) = count(*) THEN max(elements) END AS largest,
           count(bytes) = count(*) AS is_sized,
           sum(CASE WHEN tensor < 10000 THEN bytes END) AS read, sum(CASE WHEN tensor >= 10000 THEN bytes END) AS written,
           sum(CASE WHEN tensor >= 10000 THEN elements END) AS results,
           -- Attention keeps its softmax's statistics as batch x heads x queries x 8.
           max(CASE WHEN tensor > 2 AND axes = 4 AND d1 = 8 AND dtype = 'FLOAT' THEN d4 END) AS batch,
           max(CASE WHEN tensor > 2 AND axes = 4 AND d1 = 8 AND dtype = 'FLOAT' THEN d3 END) AS heads,
           max(CASE WHEN tensor > 2 AND axes = 4 AND d1 = 8 AND dtype = 'FLOAT' THEN d2 END) AS queries,
           count(CASE WHEN tensor > 2 AND axes > 1 AND dtype IN ('BOOL', 'UINT8', 'INT8') THEN 1 END) > 0 AS is_masked,
           -- Lengths of sequences, or a table of blocks: attention then reads a part of its keys that no shape tells.
           count(CASE WHEN tensor BETWEEN 3 AND 9999 AND dtype IN ('INT32', 'INT64') THEN 1 END) > 0 AS has_lengths,
           count(CASE WHEN tensor > 10000 AND axes > 1 THEN 1 END) > 0 AS has_more_results,
           -- A convolution's gradient may begin with the input's size, as a tensor of one axis.
           max(CASE WHEN tensor IN (1, 2) AND axes > 3 AND format NOT LIKE 'FRACTAL%' THEN tensor END) AS last_image
    FROM tensors
    GROUP BY signature
), operands AS (
    SELECT t.*, f.kernel_type, f.stem, f.family, a.elements AS a_elements, a.bytes AS a_bytes, a.d1 AS width,
           CASE WHEN b.axes IN (3, 5) THEN b.first ELSE 1 END AS experts,
           CASE WHEN f.family = 'convolution' AND a.axes = 1 THEN b.dtype ELSE a.dtype END AS dtype,
           b.elements AS b_elements, c.elements AS c_elements, o.elements AS out_elements, o.pixels AS out_pixels,
           CASE WHEN t.last_image = 1 THEN b.pixels ELSE c.pixels END AS gradient_pixels,
           a.d1 * a.d2 * CASE WHEN a.format LIKE 'FRACTAL_NZ%' THEN a.d3 * a.d4 ELSE 1 END AS mk,
           CASE WHEN b.format NOT LIKE 'FRACTAL_NZ%' AND coalesce(c.format, '') NOT LIKE 'FRACTAL_NZ%'
                THEN b.d1 * b.d2 END AS kn,
           -- M as the first input holds it: `FRACTAL_NZ` pads it to 16, and a plain output does not.
           CASE WHEN o.format LIKE 'FRACTAL_NZ%' THEN o.d2 * o.d3
                WHEN a.format LIKE 'FRACTAL_NZ%' THEN o.d2 + 15 - (o.d2 + 15) % 16 ELSE o.d2 END AS m,
           o.d1 * CASE WHEN o.format LIKE 'FRACTAL_NZ%' THEN o.d4 ELSE 1 END AS n,
           -- The axis of the sequence, counted from the end: 2 in BNSD and BSH, 3 in BSND and SBH.
           CASE WHEN a.axes = 4 AND a.d3 = t.heads AND a.d2 = t.queries THEN 2
                WHEN a.axes = 4 AND a.d2 = t.heads AND a.d3 = t.queries THEN 3
                WHEN a.axes = 3 AND a.d2 = t.batch AND a.d3 = t.queries AND b.d2 = t.batch THEN 3
                WHEN a.axes = 3 AND a.d3 = t.batch AND a.d2 = t.queries THEN 2
                -- Attention for inference keeps no statistics, and knows no SBH. No model has over 128 heads of keys.
                WHEN f.stem NOT IN ('promptflashattention', 'increflashattention', 'fusedinferattentionscore')
                  OR t.has_lengths OR a.axes <> b.axes OR a.first <> b.first THEN NULL
                WHEN a.axes = 3 OR a.axes = 4 AND (b.d2 > 128 OR b.d2 > a.d2) THEN 2
                WHEN a.axes = 4 AND (b.d3 > 128 OR b.d3 > a.d3) THEN 3 END AS axis,
           a.d2 AS a_d2, a.d3 AS a_d3, b.d2 AS b_d2, b.d3 AS b_d3
    FROM totals AS t
    JOIN signatures AS s ON s.signature = t.signature
    JOIN families AS f ON f.kernel_type = s.kernel_type
    LEFT JOIN tensors AS a ON a.signature = t.signature AND a.tensor = 0
    LEFT JOIN tensors AS b ON b.signature = t.signature AND b.tensor = 1
    LEFT JOIN tensors AS c ON c.signature = t.signature AND c.tensor = 2
    LEFT JOIN tensors AS o ON o.signature = t.signature AND o.tensor = 10000
), sequences AS (
    SELECT operands.*, CASE axis WHEN 2 THEN a_d2 WHEN 3 THEN a_d3 END AS query_length,
           CASE axis WHEN 2 THEN b_d2 WHEN 3 THEN b_d3 END AS keys
    FROM operands
), costs AS (
    SELECT signature, dtype, family = 'attention' AND is_masked AS is_masked, CASE family
        -- Whichever input is transposed, the first holds M x K and the output M x N. Quantised weights may be packed.
        WHEN 'matmul' THEN CASE
            WHEN m * n = 0 OR b_elements ISNULL THEN NULL
            -- A fused collective changes M on the way in or out.
            WHEN stem LIKE '%gather%' THEN CASE WHEN b_elements = width * n THEN 2 * out_elements * width END
            WHEN stem LIKE '%scatter%' THEN CASE WHEN b_elements = width * n THEN 2 * a_elements * n END
            WHEN stem LIKE '%allto%' THEN NULL
            -- The batch axes may be folded or moved.
            WHEN a_elements * n = out_elements * width AND (kn ISNULL OR kn = width * n) THEN 2 * a_elements * n
            WHEN kn ISNULL OR kn * m = mk * n OR stem LIKE '%quant%' THEN 2 * out_elements * (mk / m) END
        -- The groups share out the first input, unless each has tensors of its own. SwiGLU halves N.
        WHEN 'grouped_matmul' THEN CASE WHEN m * n > 0 AND NOT has_more_results
                                        THEN 2 * a_elements * n * CASE WHEN stem LIKE '%swiglu%' THEN 2 ELSE 1 END END
        -- Two products, and five for the gradient. A mask is taken for causal, and hides a triangle of the scores.
        WHEN 'attention' THEN 2 * keys * a_elements
            * CASE WHEN stem LIKE '%grad%' THEN 3 + 2 * c_elements / nullif(b_elements, 0)
                   ELSE 1 + c_elements / nullif(b_elements, 0) END
            * CASE WHEN NOT is_masked THEN 1e0 WHEN query_length <= keys THEN 1 - query_length / nullif(2 * keys, 0)
                   ELSE keys / nullif(2 * query_length, 0) END
        -- Each weight meets each pixel of the output once.
        WHEN 'convolution' THEN 2 * CASE
            WHEN stem LIKE '%filter' THEN out_elements * gradient_pixels
            WHEN stem LIKE '%input' THEN CASE WHEN last_image = 1 THEN a_elements ELSE b_elements END * gradient_pixels
            ELSE b_elements * out_pixels END
        WHEN 'normalisation' THEN 4 * largest
        WHEN 'reduction' THEN largest
        WHEN 'elementwise' THEN CASE WHEN results > largest THEN results ELSE largest END
        WHEN 'copy' THEN 0 * largest
    END AS flops, CASE
        WHEN family ISNULL OR NOT is_sized THEN NULL
        WHEN family = 'attention' AND keys ISNULL AND stem NOT LIKE 'flashattentionscore%' THEN NULL
        -- With few rows, the weights of some experts are not read.
        WHEN family = 'grouped_matmul' AND a_elements < 4 * experts * width THEN NULL
        WHEN stem IN ('zeroslike', 'oneslike', 'fill', 'range') THEN written
        WHEN stem LIKE 'gather%' OR stem IN ('slice', 'stridedslice', 'asstrided', 'index') THEN 2 * written
        -- An optimiser writes back all that it reads but the gradient.
        WHEN stem LIKE 'apply%' AND written ISNULL THEN 2 * read - a_bytes
        ELSE read + coalesce(written, 0)
    END AS bytes
    FROM sequences
), roofed AS (
    SELECT r.*, p.rank, p.capture, p.memory_bytes_per_s, p.peak_flops_per_s AS peak_16, p.peak_fp32_flops_per_s AS peak_32,
           f.family, x.dtype, x.flops AS counted_flops, x.is_masked,
           CASE WHEN f.family <> 'matmul' OR x.flops NOTNULL THEN x.bytes END AS bytes,
           coalesce(f.family IN ('matmul', 'grouped_matmul', 'attention', 'convolution'), false) AS is_cube_family,
           r.cube_ghz * 1e3 / nullif(p.cube_cores * p.core_mhz, 0) AS cube_busy_share
    FROM runs AS r
    JOIN card_peaks AS p ON p.card = r.card
    JOIN families AS f ON f.kernel_type = r.kernel_type
    LEFT JOIN costs AS x ON x.signature = r.signature
), peaked AS (
    SELECT roofed.*, bytes * 1e9 / nullif(mean_ns, 0) AS bytes_per_s, CASE
        WHEN NOT is_cube_family THEN NULL
        WHEN dtype IN ('FLOAT16', 'BF16', 'BFLOAT16') THEN peak_16
        WHEN dtype IN ('INT8', 'HIFLOAT8') OR dtype LIKE 'FLOAT8%' THEN 2 * peak_16
        -- HF32 doubles the peak. A db does not say whether it was allowed, but the cube's busy time shows it.
        WHEN dtype IN ('FLOAT', 'FLOAT32') THEN peak_32 * CASE
            coalesce(hf32_eligible, counted_flops * 1e9 > 1.1 * nullif(cube_busy_share, 0) * peak_32 * mean_ns)
            WHEN true THEN 2 WHEN false THEN 1 END
    END AS peak_flops_per_s
    FROM roofed
), checked AS (
    -- Groups may leave rows unused, and a mask may hide more than a triangle. Work that the cube had no time for
    -- was not done.
    SELECT peaked.*, CASE
        WHEN family IN ('grouped_matmul', 'attention')
         AND counted_flops * 1e9 > 1.1 * coalesce(nullif(cube_busy_share, 0), 1) * peak_flops_per_s * mean_ns THEN NULL
        ELSE counted_flops END AS flops
    FROM peaked
), rated AS (
    SELECT checked.*, flops * 1e9 / nullif(mean_ns, 0) / peak_flops_per_s AS peak_share,
           bytes_per_s / memory_bytes_per_s AS memory_share,
           CASE WHEN memory_ratio >= cube_ratio AND memory_ratio >= vector_ratio THEN memory_ratio
                WHEN cube_ratio >= vector_ratio THEN cube_ratio ELSE vector_ratio END AS busiest
    FROM checked
)
SELECT card, rank, capture, step, kernel_type, op_type, family, input_shapes, input_dtypes, input_formats, output_shapes,
       output_formats, count, timed_count, total_ns, mean_ns, flops, bytes,
       flops * 1e9 / nullif(mean_ns, 0) AS flops_per_s, bytes_per_s, peak_flops_per_s, peak_share, memory_share,
       cube_busy_share, coalesce(is_masked AND flops NOTNULL, false) AS is_causal_assumed,
       is_cube_family OR family ISNULL AND coalesce(cube_ghz > 0, has_cube, false) AS uses_cube, CASE
    WHEN memory_ratio NOTNULL THEN CASE
        -- The scalar unit is also busy while it waits for a pipe, and loading runs all through a product.
        WHEN busiest * on_core < 0.5 THEN CASE WHEN scalar_ratio * on_core >= 0.5 THEN 'scalar' ELSE 'latency' END
        WHEN cube_ratio >= 0.8 OR cube_ratio = busiest THEN 'cube'
        WHEN memory_ratio < busiest THEN 'vector'
        -- Operands so small for their work would load in no time, if each were loaded once.
        WHEN flops >= 256 * bytes AND flops > 0 THEN 'transfer' ELSE 'memory' END
    WHEN peak_share >= 0.5 AND peak_share >= coalesce(memory_share, 0) THEN 'cube'
    WHEN memory_share >= 0.5 THEN 'memory'
    WHEN mean_ns < 1e4 AND memory_share NOTNULL THEN 'latency'
END AS bound, memory_ratio NOTNULL AS has_pipes,
       CASE WHEN memory_ratio NOTNULL THEN busiest * on_core END AS busiest_pipe_share
FROM rated
