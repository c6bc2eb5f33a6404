"""FLOPs and bytes by arithmetic, and shares of the peak against real MAC counters."""

import json
import re

import pytest

import profetl
from profetl.errors import UsageError
from tests.analysis.running import run
from tests.support.captures import MSPROF, folder_of
from tests.support.datasets import T0, row_id

B3 = {"chip": "Ascend910B", "cube_cores": 20, "core_mhz": 1800.0}
PEAK = 20 * 1800e6 * 8192
HALF, FULL, BYTE = "DT_BF16", "FLOAT", "INT8"
STATISTICS = "2,8,512,8;2,8,512,8;"
MASK = {"input_dtypes": f"{HALF};{HALF};{HALF};BOOL"}
TRAINED = {"output_dtypes": f"{FULL};{FULL};{HALF}"}
DENSE = 4 * 2 * 8 * 512 * 512 * 64  # 4 x batch x heads x queries x keys x head size
FEATURES, WEIGHTS, IMAGE = 8 * 32 * 10 * 10, 32 * 16 * 3 * 3, 8 * 16 * 12 * 12
CONVOLVED = 2 * FEATURES * 16 * 3 * 3


def kernel(op_type, inputs, outputs, dtype=HALF, form="ND", dur_ns=10**6, **columns):
    sides = {"input": inputs, "output": outputs}
    row = {f"{side}_shapes": shapes for side, shapes in sides.items()}
    for column, value in (("dtypes", dtype), ("formats", form)):
        row |= {f"{side}_{column}": ";".join([value] * len(shapes.split(";"))) for side, shapes in sides.items()}
    return row | {"op_type": op_type, "start_ns": T0, "dur_ns": dur_ns} | columns


def named(cases):
    """A step for each case keeps them apart, and in order."""
    return [row | {"step": at} for at, row in enumerate(cases)]


def metrics(*rows):
    return [{"id": row_id("kernels", at)} | row for at, row in enumerate(rows)]


COSTS = [
    (kernel("MatMulV3", "64,256;512,256", "64,512"), 2 * 64 * 256 * 512, 2 * (64 * 256 + 512 * 256 + 64 * 512)),
    (kernel("MatMulV2", "2,32,256;256,512", "64,512"), 2 * 64 * 256 * 512, 2 * (64 * 256 + 512 * 256 + 64 * 512)),
    (kernel("TransposeBatchMatMul", "4,9,16;4,16,32", "9,4,32"), 2 * 4 * 9 * 16 * 32, 2 * (576 + 2048 + 1152)),
    (kernel("PpMatMulF16Kernel", "8,16;32,16", "8,32"), 2 * 8 * 16 * 32, 2 * (128 + 512 + 256)),
    (
        kernel("QuantBatchMatmulV3", "5,64;4,4,16,32;128", "5,128", input_dtypes=f"{BYTE};{BYTE};{FULL}")
        | {"input_formats": "ND;FRACTAL_NZ;ND"},
        2 * 5 * 64 * 128,
        5 * 64 + 64 * 128 + 4 * 128 + 2 * 5 * 128,
    ),
    (kernel("AllGatherMatmul", "8,16;16,32", "64,32"), 2 * 64 * 16 * 32, 2 * (128 + 512 + 2048)),
    (kernel("MatmulReduceScatter", "64,16;16,32", "8,32"), 2 * 64 * 16 * 32, 2 * (1024 + 512 + 256)),
    (kernel("MatMulV2", "64,256;7,9", "64,512"), None, None),
    # Grouped: forward, the weights' gradient, with SwiGLU, with fewer rows than experts, and with a tensor for each.
    (kernel("GroupedMatmul", "300,64;8,64,32", "300,32"), 2 * 300 * 64 * 32, 2 * (300 * 96 + 8 * 64 * 32)),
    (kernel("GroupedMatmul", "300,64;300,32", "8,64,32"), 2 * 300 * 64 * 32, 2 * (300 * 96 + 8 * 64 * 32)),
    (kernel("GroupedMatmulSwigluQuant", "300,64;8,64,32", "300,16;300"), 2 * 300 * 64 * 32, 2 * (300 * 81 + 16384)),
    (kernel("GroupedMatmul", "4,64;8,64,32", "4,32"), 2 * 4 * 64 * 32, None),
    (kernel("GroupedMatmul", "40,64;50,64;64,32;64,32", "40,32;50,32"), None, ...),
    # Attention for training: SBH, BSH, BNSD and BSND, with 2 heads of keys for 8 of queries.
    *(
        (kernel("FlashAttentionScore", f"{q};{k};{k}", STATISTICS + q, **TRAINED), DENSE, ...)
        for q, k in (
            ("512,2,512", "512,2,128"),
            ("2,512,512", "2,512,128"),
            ("2,8,512,64", "2,2,512,64"),
            ("2,512,8,64", "2,512,2,64"),
        )
    ),
    (
        kernel("FlashAttentionScore", "2,8,512,64;" * 3 + "512,512", STATISTICS + "2,8,512,64", **TRAINED, **MASK),
        DENSE / 2,
        2 * 4 * 2 * 8 * 512 * 64 + 512 * 512 + 2 * 4 * 2 * 8 * 512 * 8,
    ),
    (
        kernel("FlashAttentionScoreGrad", "2,8,512,64;" * 4 + "2,8,512,8", "2,8,512,64")
        | {"input_dtypes": f"{HALF};" * 4 + FULL},
        2.5 * DENSE,
        ...,
    ),
    # Sequences of unknown lengths: packed for training, and paged for inference.
    (kernel("FlashAttentionScore", "900,8,64;900,8,64;900,8,64", "900,8,8;900,8,8;900,8,64", **TRAINED), None, ...),
    (
        kernel("FusedInferAttentionScore", "16,4,128;900,128,128;900,128,128;16;16,64", "16,4,128")
        | {"input_dtypes": f"{HALF};{HALF};{HALF};INT64;INT32"},
        None,
        None,
    ),
    (kernel("PromptFlashAttention", "2,512,512;2,512,128;2,512,128", "2,512,512"), DENSE, 2 * 2 * 512 * 1280),
    (kernel("PromptFlashAttention", "2,512,8,64;2,512,2,64;2,512,2,64", "2,512,8,64"), DENSE, ...),
    (kernel("IncreFlashAttention", "2,8,1,64;2,2,100,64;2,2,100,64", "2,8,1,64"), 4 * 2 * 8 * 100 * 64, ...),
    (kernel("PromptFlashAttention", "2,8,16,64;2,8,16,64;2,8,16,64", "2,8,16,64"), None, None),  # 8 heads, or 16?
    (kernel("Conv2D", "8,16,12,12;32,16,3,3", "8,32,10,10", form="NCHW"), CONVOLVED, 2 * (IMAGE + WEIGHTS + FEATURES)),
    (kernel("Conv2D", "8,12,12,16;3,3,16,32", "8,10,10,32", form="NHWC"), CONVOLVED, ...),
    (kernel("Conv2D", "8,1,12,12,16;9,2,16,16", "8,2,10,10,16", form="NC1HWC0"), CONVOLVED, ...),
    (kernel("Conv2DBackpropInput", "4;32,16,3,3;8,32,10,10", "8,16,12,12", form="NCHW"), CONVOLVED, ...),
    (kernel("Conv2DBackpropFilter", "8,16,12,12;4;8,32,10,10", "32,16,3,3", form="NCHW"), CONVOLVED, ...),
    (kernel("Conv3DV2", "8,16,5,12,12;32,16,2,3,3", "8,32,4,10,10", form="NCDHW"), CONVOLVED * 2 * 4, ...),
    (kernel("Add", "10,20;20", "10,20", FULL), 200, 4 * 420),
    (kernel("AddBF16Kernel", "10,20;10,20", "10,20"), 200, 2 * 600),
    (kernel("CastAiCore", "10,20", "10,20", output_dtypes=FULL), 200, 6 * 200),
    (kernel("ReduceSumD", "10,20", "10"), 200, 2 * 210),
    (kernel("AddRmsNorm", "10,20;10,20;20", "10,20;10,20"), 4 * 200, 2 * 820),
    (kernel("GatherV2", "50000,64;10", "10,64"), 0, 2 * 2 * 640),
    (kernel("KvRmsNormRopeCache", "1,576;900,128,512", "900,128,512"), None, None),
    (kernel("my_kernel", "10", "10"), None, None),
    (kernel("Add", "-1,20;20", "-1,20"), None, None),
    (kernel("MatMul", f"{'9' * 400},2;2,2", f"{'9' * 400},2"), None, None),
    (kernel("MatMul", "0,0;0,0", "0,0"), None, None),
]


def test_flops_and_bytes(both):
    found = both("SELECT flops, bytes FROM kernel_rates ORDER BY step", kernels=named(row for row, *_ in COSTS))
    for (row, *expected), figures in zip(COSTS, found, strict=True):
        assert [f if e is ... else e for e, f in zip(expected, figures, strict=True)] == list(figures), row


def test_the_peak_is_that_of_the_data_type(both):
    kinds = [(HALF, False), (BYTE, False), (FULL, False), (FULL, True), (FULL, None), ("DOUBLE", False)]
    rows = [kernel("MatMul", "8,8;8,8", "8,8", dtype, hf32_eligible=hf32) for dtype, hf32 in kinds]
    rows.append(kernel("Add", "8;8", "8"))
    found = both("SELECT peak_flops_per_s FROM kernel_rates ORDER BY step", [B3], kernels=named(rows))
    assert [peak for (peak,) in found] == [PEAK, 2 * PEAK, PEAK / 4, PEAK / 2, None, None, None]


def test_a_peak_is_never_invented(both):
    def product(card, blocks, waves=1, **more):
        """Of 100 us on 24 cores at 1,800 MHz."""
        counted = {
            "card": card,
            "id": blocks,
            "aic_total_time_ns": 10**5,
            "aic_total_cycles": 180_000 * blocks // waves,
        }
        return {
            "card": card,
            "id": blocks,
            "core_type": "AI_CORE",
            "block_num": blocks,
            "dur_ns": 10**5,
        }, counted | more

    products = [product(2, 12, cube_utilization=0.5), product(2, 48, 2), product(3, 24), product(3, 48, 2)]
    kernels, counters = zip(*products, product(4, 16), product(5, 24), strict=True)
    given = {"peak_flops_per_s": 1e14, "memory_bytes_per_s": 1e12}
    chip = {"chip": "Ascend910B"}
    cards = [B3, {}, chip, chip, {}, B3 | given, {"chip": "Ascend910A", "cube_cores": 32, "core_mhz": 1000.0}]
    sql = (
        "SELECT source, peak_flops_per_s, memory_bytes_per_s, assumed_memory_bytes_per_s FROM card_peaks ORDER BY card"
    )
    assert both(sql, cards, kernels=kernels, kernel_metrics=counters) == [
        ("recorded", PEAK, 1.6e12, 1.6e12),
        ("counters", PEAK * 1.2, 1.6e12, 1.6e12),
        ("blocks", PEAK * 1.2, 1.6e12, 1.6e12),
        (None, None, None, None),
        (None, None, None, None),
        ("given", 1e14, 1e12, None),
        ("recorded", 32e9 * 8192, None, None),
    ]


def test_work_that_the_cube_had_no_time_for_is_unknown(both):
    """A buffer of rows that the groups fill only in part."""
    ideal_ns = round(2 * 8192**3 / PEAK * 1e9)
    rows = [kernel("GroupedMatmul", "8192,8192;8,8192,8192", "8192,8192", dur_ns=ns) for ns in [2 * ideal_ns] * 2 + [9]]
    busy = [{"aic_total_cycles": 2 * ideal_ns * 36, "aic_mac_ratio": ratio} for ratio in (0.5, 0.1)]
    sql = "SELECT round(peak_share, 3), round(cube_busy_share, 3) FROM kernel_rates ORDER BY step"
    assert both(sql, [B3], kernels=named(rows), kernel_metrics=metrics(*busy)) == [
        (0.5, 0.5),
        (None, 0.1),
        (None, None),
    ]


def test_what_bounds_a_kernel_by_its_counters(both):
    pipes = [
        ("cube", {"aic_mac_ratio": 0.85, "aic_mte2_ratio": 0.95}),
        ("memory", {"aic_mac_ratio": 0.3, "aic_mte2_ratio": 0.95}),
        ("memory", {"aic_mte2_ratio": 0.4, "aic_fixpipe_ratio": 0.7, "aic_scalar_ratio": 0.9}),
        ("vector", {"aiv_vec_ratio": 0.9, "aiv_mte2_ratio": 0.6}),
        ("vector", {"aic_vec_ratio": 0.9, "aic_mte2_ratio": 0.6}),
        ("scalar", {"aiv_scalar_ratio": 0.9, "aiv_mte2_ratio": 0.1}),
        ("latency", {"aiv_vec_ratio": 0.3, "aiv_mte2_ratio": 0.3}),
        ("latency", {"aiv_mte2_ratio": 0.9, "aiv_total_time_ns": 300}),
        (None, {"aiv_mte2_ratio": 0.9, "aiv_total_time_ns": 5000}),  # longer than the kernel can have been
        (None, {"aic_mac_fp16_ratio": 0.9, "aic_mac_int8_ratio": 0.0}),
    ]
    scene = {"kernels": named([{"name": "k", "dur_ns": 1000}] * len(pipes))}
    scene["kernel_metrics"] = metrics(*(row for _, row in pipes))
    assert both("SELECT bound FROM kernel_rates ORDER BY step", **scene) == [(bound,) for bound, _ in pipes]


def test_a_busy_transfer_pipe_is_no_bound_by_memory_for_a_large_product(both):
    rows = [kernel("MatMul", f"{m},4096;4096,4096", f"{m},4096") for m in (8, 4096)]
    busy = metrics(*[{"aic_mac_ratio": 0.3, "aic_mte2_ratio": 0.9}] * 2)
    found = both("SELECT bound FROM kernel_rates ORDER BY step", kernels=named(rows), kernel_metrics=busy)
    assert found == [("memory",), ("transfer",)]


def test_and_without_them_by_the_roofline(both):
    rows = [
        kernel("MatMul", "4096,4096;4096,4096", "4096,4096", dur_ns=600_000),
        kernel("MatMul", "1,4096;4096,4096", "1,4096", dur_ns=30_000),
        kernel("Add", "8;8", "8", dur_ns=1500),
        kernel("Add", "8;8", "8"),
    ]
    found = both("SELECT bound FROM kernel_rates ORDER BY step", [B3], kernels=named(rows))
    assert found == [("cube",), ("memory",), ("latency",), (None,)]


def training(*more):
    """Steps of 10 ms, whose products would take 1 ms and 3 ms at the peak."""
    product = kernel("MatMul", "3600,4096;4096,10000", "3600,10000", dur_ns=2 * 10**6)
    kernels = [product | {"step": step, "start_ns": T0 + step * 10**7} for step in (0, 1, 1, 1)]
    split = {"dur_ns": 10**7, "computing_ns": 8 * 10**6, "free_ns": 2 * 10**6}
    steps = [{"step": step, "start_ns": T0 + step * 10**7} | split for step in (0, 1)]
    return {"kernels": [*kernels, kernel("Add", "9;9", "9", step=0), *more], "steps": steps}


def test_flops_utilisation_by_step(both, made):
    sql = "SELECT step, round(flops_utilization, 9), unrated_ns FROM step_rates ORDER BY step"
    assert both(sql, [B3], **training()) == [(0, 0.1, 0), (1, 0.3, 0)]
    dataset = made([B3], **training())
    text = " ".join(run("summary", dataset).split())
    assert "utilisation is 20.0% of 294.9 TFLOP/s (step 0: 10.0%; step 1: 30.0%)." in text
    assert "147.5 TFLOP/s (50.0%)" in text
    assert "Bounds assume 1.60 TB/s." in text
    assert dataset.summary(steps="1")["captures"][0]["rates"]["flops_utilization"] == pytest.approx(0.3)


def test_the_summary_says_what_it_cannot_tell(made):
    unknown = kernel("my_kernel", "9", "9", step=1, core_type="MIX_AIC")
    assert "utilisation is at least 20.0%" in run("summary", made([B3], **training(unknown)))
    assert "A card does 58.98 TFLOP/s over its time. The peak is unknown" in run("summary", made(**training()))
    assert made(kernels=[{"name": "k", "dur_ns": 5}]).summary()["captures"][0]["rates"] is None


def test_the_roofline_has_its_dots_and_roofs(made, tmp_path):
    run("export", made([B3], **training()), "-o", tmp_path / "report.html", "--to", "report", "--workers", 1)
    (capture,) = json.loads(re.search('id="data">(.*?)</script>', (tmp_path / "report.html").read_text())[1])
    blocks = [block for section in capture["sections"] for block in section["blocks"]]
    products, _, slope, flat = next(block["data"] for block in blocks if "Roofline" in block.get("title", ""))
    intensity = 3600 * 4096 * 10000 / (3600 * 4096 + 4096 * 10000 + 3600 * 10000)
    assert (*products["x"], *products["y"]) == pytest.approx((intensity, PEAK / 2e12))
    assert (slope["x"][1], slope["y"][1]) == (flat["x"][0], flat["y"][0]) == pytest.approx((PEAK / 1.6e12, PEAK / 1e12))


def test_peaks_from_the_options(tmp_path):
    sql = "SELECT DISTINCT source, peak_flops_per_s, memory_bytes_per_s, assumed_memory_bytes_per_s FROM card_peaks"
    for bandwidth in (1200, 900):  # the second run may not keep the first one's
        flags = ["--peak-tflops", 100, "--memory-bandwidth", bandwidth, "--to", "parquet", "--workers", 1]
        run("convert", folder_of(MSPROF), "-o", tmp_path, *flags)
        (row,) = profetl.open(tmp_path).sql(sql).to_pylist()
        assert tuple(row.values()) == ("given", 1e14, bandwidth * 1e9, None)
    for option in ({"memory_bandwidth": 1.6}, {"memory_bandwidth": float("nan")}, {"peak_tflops": 3e14}):
        with pytest.raises(UsageError, match=r"expected \w+/s, such as"):
            profetl.convert(folder_of(MSPROF), tmp_path, **option)


def real(converted, capture, sql):
    return [tuple(row.values()) for row in profetl.open(converted(capture).location.url).sql(sql).to_pylist()]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("capture", "chip"),
    [
        ("pytorch/qwen3-4ranks", (20, 1650)),
        ("pytorch/text-level1", (24, 1800)),
        ("pytorch/db-level1", (24, 1800)),
        ("exports/cann91_ascend_pt", (20, 1800)),
        ("exports/unprefixed-pmu", (32, 1000)),
    ],
)
def test_real_counters_give_the_chip_and_had_time_for_every_flop(converted, capture, chip):
    assert real(converted, capture, "SELECT DISTINCT cube_cores, core_mhz FROM card_peaks WHERE source NOTNULL") == [
        chip
    ]
    sql = """SELECT sum(total_ns) FILTER (flops NOTNULL AND bytes NOTNULL) / sum(total_ns),
                    max(peak_share / cube_busy_share),
                    sum(total_ns) FILTER (uses_cube AND family NOTNULL AND peak_share ISNULL)
             FROM kernel_rates"""
    ((rated, most, unrated),) = real(converted, capture, sql)
    assert (rated > 0.95, 0.7 < most <= 1.01, unrated) == (True, True, None)


@pytest.mark.extended
def test_real_products_against_their_mac_counters(converted):
    """The counters also hold the cycles in which the cube stalls: 2% more for most shapes, and 14% for one."""
    capture = "pytorch/qwen3-4ranks"
    counted = """SELECT sum(aic_mac_time_ns) / sum(dur_ns) FROM kernels JOIN kernel_metrics USING (card, id)
                 WHERE op_type LIKE 'MatMul%'"""
    ((mac,),) = real(converted, capture, counted)
    rates = profetl.open(converted(capture).location.url).summary()["captures"][0]["rates"]
    assert (round(rates["matmul_peak_share"], 3), round(mac, 3)) == (0.604, 0.628)
    close = """SELECT sum(total_ns) FILTER (cube_busy_share - peak_share BETWEEN 0 AND 0.02) / sum(total_ns)
               FROM kernel_rates WHERE family = 'matmul'"""
    assert real(converted, capture, close)[0][0] > 0.8
    assert rates["rated_share"] > 0.95
    assert [round(row["cube_busy_share"], 3) for row in rates["steps"]] == [0.087, 0.123]
    assert all(0 < row["cube_busy_share"] - row["flops_utilization"] < 0.01 for row in rates["steps"])
