-- The kernels of one type and shape in one step of one card, with the `flops` and `bytes` of one run, and their rates.
-- Each is null where the shapes do not tell it. `peak_share` is of the cube cores' peak for the data type.
WITH RECURSIVE runs AS (
    SELECT grouped.*, dense_rank() OVER (
        ORDER BY kernel_type, input_shapes, input_dtypes, input_formats, output_shapes, output_dtypes, output_formats
    ) AS signature
    FROM (
        SELECT card, step, kernel_type, op_type, input_shapes, input_dtypes, input_formats, output_shapes, output_dtypes,
               output_formats, hf32_eligible, count(*) AS count, count(dur_ns) AS timed_count,
               CAST(sum(dur_ns) AS BIGINT) AS total_ns, avg(dur_ns) AS mean_ns
        FROM typed_kernels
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
        WHEN kernel_type GLOB '*V[0-9]D' THEN substr(kernel_type, 1, length(kernel_type) - 3)
        WHEN kernel_type GLOB '*[Vv][0-9]' THEN substr(kernel_type, 1, length(kernel_type) - 2)
        WHEN kernel_type GLOB '*[a-zK]D' THEN substr(kernel_type, 1, length(kernel_type) - 1)
        ELSE kernel_type END) AS stem
    FROM (SELECT DISTINCT kernel_type FROM runs) AS types
), families AS (
    SELECT kernel_type, stem, CASE
        WHEN stem IN ('matmul', 'gemm') OR stem LIKE '%batchmatmul%' THEN 'matmul'
        WHEN stem IN ('groupedmatmul', 'groupedmatmuladd') THEN 'grouped_matmul'
        WHEN stem LIKE '%flashattention%' OR stem LIKE '%attentionscore%' OR stem LIKE 'pagedattention%' THEN 'attention'
        WHEN stem IN ('conv2d', 'conv2dbackpropinput', 'conv2dbackpropfilter', 'conv3d', 'conv3dbackpropinput',
                      'conv3dbackpropfilter') THEN 'convolution'
        WHEN stem LIKE '%rmsnorm%' OR stem LIKE '%layernorm%' OR stem LIKE 'batchnorm%' OR stem LIKE 'groupnorm%'
          OR stem LIKE 'instancenorm%' OR stem LIKE 'bntraining%' OR stem LIKE '%softmax%' THEN 'normalisation'
        WHEN stem LIKE 'reduce%' AND stem NOT LIKE 'reducescatter%' OR stem LIKE 'argm%' OR stem LIKE '%maxpool%'
          OR stem LIKE '%avgpool%' OR stem IN ('lpnorm', 'cumsum', 'biasaddgrad', 'l2loss') THEN 'reduction'
        WHEN stem IN ('transpose', 'transdata', 'tensormove', 'concat', 'pack', 'split', 'splitv', 'unpack', 'pad', 'tile',
                      'broadcastto', 'slice', 'stridedslice', 'asstrided', 'gather', 'gatherelements', 'index',
                      'zeroslike', 'oneslike', 'fill', 'range') THEN 'copy'
        WHEN stem LIKE 'foreach%' OR stem LIKE 'apply%' OR stem LIKE 'logical%' OR stem LIKE 'bitwise%'
          OR stem LIKE 'rotary%' OR stem LIKE '%gelu%' OR stem LIKE '%swiglu%' OR replace(stem, 'grad', '') IN (
            'abs', 'add', 'adds', 'addn', 'addcdiv', 'addcmul', 'assignadd', 'axpy', 'biasadd', 'cast', 'ceil',
            'clipbyvalue', 'cos', 'div', 'dropoutdomask', 'elu', 'equal', 'erf', 'exp', 'floor', 'floordiv', 'floormod',
            'geglu', 'greater', 'greaterequal', 'isfinite', 'leakyrelu', 'lerp', 'less', 'lessequal', 'log', 'log1p',
            'maskedfill', 'maximum', 'minimum', 'mul', 'muls', 'neg', 'notequal', 'pow', 'pows', 'realdiv', 'reciprocal',
            'relu', 'relu6', 'round', 'rsqrt', 'select', 'sigmoid', 'sign', 'silu', 'sin', 'softplus', 'sqrt', 'square',
            'sub', 'swish', 'tanh', 'tril', 'triu', 'ascendquant', 'dynamicquant'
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
    -- Walks each distinct shape, keeping its second size and its last four. `d1` is the last.
    SELECT DISTINCT shape, shape || ',' AS rest, 0 AS axes, 1e0 AS elements, 1e0 AS second,
           1e0 AS d4, 1e0 AS d3, 1e0 AS d2, 1e0 AS d1
    FROM named
    WHERE trim(shape, '0123456789,') = '' AND instr(',' || shape || ',', ',,') = 0
    UNION ALL
    SELECT shape, substr(rest, instr(rest, ',') + 1), axes + 1,
           elements * CAST(substr(rest, 1, instr(rest, ',') - 1) AS DOUBLE),
           CASE WHEN axes = 1 THEN CAST(substr(rest, 1, instr(rest, ',') - 1) AS DOUBLE) ELSE second END,
           d3, d2, d1, CAST(substr(rest, 1, instr(rest, ',') - 1) AS DOUBLE)
    FROM dimensions
    WHERE rest <> ''
), tensors AS (
    -- A tensor with no shape is a scalar or absent.
    SELECT t.signature, t.tensor, t.dtype, t.format, d.axes, d.elements, d.d4, d.d3, d.d2, d.d1, d.elements * CASE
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
    LEFT JOIN dimensions AS d ON d.shape = t.shape AND d.rest = ''
    WHERE t.shape <> ''
), totals AS (
    SELECT signature, max(elements) AS largest, count(bytes) = count(*) AS is_sized,
           sum(CASE WHEN tensor < 10000 THEN bytes END) AS read, sum(CASE WHEN tensor >= 10000 THEN bytes END) AS written,
           sum(CASE WHEN tensor >= 10000 THEN elements END) AS results,
           -- Attention keeps its softmax's statistics as batch x heads x queries x 8.
           max(CASE WHEN tensor > 2 AND axes = 4 AND d1 = 8 AND dtype = 'FLOAT' THEN d4 END) AS batch,
           max(CASE WHEN tensor > 2 AND axes = 4 AND d1 = 8 AND dtype = 'FLOAT' THEN d3 END) AS heads,
           max(CASE WHEN tensor > 2 AND axes = 4 AND d1 = 8 AND dtype = 'FLOAT' THEN d2 END) AS queries,
           count(CASE WHEN tensor > 2 AND axes > 1 AND dtype IN ('BOOL', 'UINT8') THEN 1 END) > 0 AS is_masked,
           -- A convolution's gradient may begin with the input's size, as a tensor of one axis.
           max(CASE WHEN tensor IN (1, 2) AND axes > 3 AND format NOT LIKE 'FRACTAL%' THEN tensor END) AS last_image
    FROM tensors
    GROUP BY signature
), operands AS (
    SELECT t.*, f.kernel_type, f.stem, f.family, a.elements AS a_elements, a.bytes AS a_bytes,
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
           -- The keys lie on the axis that has the queries: in BNSD, BSND, SBH or BSH.
           CASE WHEN a.axes = 4 AND a.d3 = t.heads AND a.d2 = t.queries THEN b.d2
                WHEN a.axes = 4 AND a.d2 = t.heads AND a.d3 = t.queries THEN b.d3
                WHEN a.axes = 3 AND a.d2 = t.batch AND a.d3 = t.queries AND b.d2 = t.batch THEN b.d3
                WHEN a.axes = 3 AND a.d3 = t.batch AND a.d2 = t.queries THEN b.d2 END AS keys
    FROM totals AS t
    JOIN signatures AS s ON s.signature = t.signature
    JOIN families AS f ON f.kernel_type = s.kernel_type
    LEFT JOIN tensors AS a ON a.signature = t.signature AND a.tensor = 0
    LEFT JOIN tensors AS b ON b.signature = t.signature AND b.tensor = 1
    LEFT JOIN tensors AS c ON c.signature = t.signature AND c.tensor = 2
    LEFT JOIN tensors AS o ON o.signature = t.signature AND o.tensor = 10000
), costs AS (
    SELECT signature, dtype, family = 'attention' AND is_masked AS is_masked, CASE family
        -- Whichever input is transposed, the first holds M x K and the output M x N. Quantised weights may be packed.
        WHEN 'matmul' THEN CASE WHEN m * n > 0 AND (kn ISNULL OR kn * m = mk * n OR stem LIKE '%quant%')
                                THEN 2 * out_elements * (mk / m) END
        -- The groups share out the first input.
        WHEN 'grouped_matmul' THEN CASE WHEN m * n > 0 THEN 2 * a_elements * n END
        -- Two products, and five for the gradient. A mask is taken for causal, and hides a triangle of the scores.
        WHEN 'attention' THEN 2 * keys * a_elements
            * CASE WHEN stem LIKE '%grad%' THEN 3 + 2 * c_elements / nullif(b_elements, 0)
                   ELSE 1 + c_elements / nullif(b_elements, 0) END
            * CASE WHEN NOT is_masked THEN 1e0 WHEN queries <= keys THEN 1 - queries / nullif(2 * keys, 0)
                   ELSE keys / nullif(2 * queries, 0) END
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
        -- Attention for inference is given the whole cache, and reads a part that no shape tells.
        WHEN family ISNULL OR NOT is_sized OR family = 'attention' AND stem NOT LIKE 'flashattentionscore%' THEN NULL
        WHEN stem IN ('zeroslike', 'oneslike', 'fill', 'range') THEN written
        WHEN stem IN ('slice', 'stridedslice', 'asstrided', 'gather', 'gatherelements', 'index') THEN 2 * written
        -- An optimiser writes back all that it reads but the gradient.
        WHEN stem LIKE 'apply%' AND written ISNULL THEN 2 * read - a_bytes
        ELSE read + coalesce(written, 0)
    END AS bytes
    FROM operands
), rated AS (
    SELECT r.*, p.rank, p.capture, f.family, x.flops, x.bytes, x.is_masked, CASE
        WHEN f.family NOT IN ('matmul', 'grouped_matmul', 'attention', 'convolution') OR f.family ISNULL THEN NULL
        WHEN x.dtype IN ('FLOAT16', 'BF16', 'BFLOAT16') THEN p.peak_flops_per_s
        WHEN x.dtype IN ('INT8', 'HIFLOAT8') OR x.dtype LIKE 'FLOAT8%' THEN 2 * p.peak_flops_per_s
        WHEN x.dtype IN ('FLOAT', 'FLOAT32') THEN p.peak_fp32_flops_per_s * CASE WHEN r.hf32_eligible THEN 2 ELSE 1 END
    END AS peak_flops_per_s
    FROM runs AS r
    JOIN card_peaks AS p ON p.card = r.card
    JOIN families AS f ON f.kernel_type = r.kernel_type
    LEFT JOIN costs AS x ON x.signature = r.signature
)
SELECT card, rank, capture, step, kernel_type, op_type, family, input_shapes, input_dtypes, input_formats, output_shapes,
       output_formats, count, timed_count, total_ns, mean_ns, flops, bytes,
       flops * 1e9 / nullif(mean_ns, 0) AS flops_per_s, bytes * 1e9 / nullif(mean_ns, 0) AS bytes_per_s,
       peak_flops_per_s, flops * 1e9 / nullif(mean_ns, 0) / peak_flops_per_s AS peak_share,
       coalesce(is_masked AND flops NOTNULL, false) AS is_causal_assumed
FROM rated
