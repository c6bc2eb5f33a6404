"""Kernels are grouped by the type in their name where the profiler recorded none."""

import pytest

import profetl
from tests.support.datasets import T0

TYPES = {
    "aclnnMul_TransposeAiCore_Transpose": "Transpose",
    "aclnnFlashAttentionScore_FlashAttentionScore_FlashAttentionScore_varlen": "FlashAttentionScore",
    "aclnnRmsNorm_RmsNorm": "RmsNorm",
    "aclnnMm_MatMulCommon_MemSet": "MemSet",
    "Conv2DBackpropFilter6_MemSet": "MemSet",
    "atomic_memset-1_394_0": "MemSet",
    "trans_TransData_12": "TransData",
    "Default/network-WithLossCell/fc3-Dense/Cast-op258": "Cast",
    "Add_ee98c6628030785f610b924ab1557b31_high_performance_210000000": "Add",
    "Conv2D12": "Conv2D",
    "NLLLoss40": "NLLLoss",
    "MaxPoolWithArgmaxV114": "MaxPoolWithArgmaxV1",
    "MatMulV2": "MatMulV2",
}
OWN_TYPES = ["add_kernel", "matmul_custom_m128_n256_k128", "void gemm<float, 128/4>(float*)", "", "a/", "算子1"]


def kernels(*names, **columns):
    return [{"name": name, "start_ns": T0 + 10 * at, "dur_ns": 5} | columns for at, name in enumerate(names)]


def test_the_type_in_a_name(both):
    expected = TYPES | {name: name for name in OWN_TYPES} | {None: "unnamed"}
    rows = kernels(*expected) + kernels("Relu6", op_type="Relu6")
    found = both("SELECT name, op_type, kernel_type FROM typed_kernels ORDER BY id", kernels=rows)
    assert found == [*((name, None, kind) for name, kind in expected.items()), ("Relu6", "Relu6", "Relu6")]


def test_one_op_is_one_row_in_the_summary_and_across_levels_in_a_diff(made):
    level0 = made(kernels=kernels("trans_Cast_1", "trans_Cast_2", "aclnnMul_CastAiCore_Cast"))
    (capture,) = level0.summary()["captures"]
    assert [(row["op_type"], row["count"]) for row in capture["ops"]["top"]] == [("Cast", 3)]
    level1 = made(kernels=kernels("a", "b", "c", op_type="Cast"))
    assert "op_types" not in str(level0.diff(level1))


@pytest.mark.extended
def test_level_0_names_spell_the_types_that_level_1_records(converted):
    sql = "SELECT kernel_type, count(*) AS runs FROM typed_kernels GROUP BY 1 ORDER BY 1"
    level0, level1 = (profetl.open(converted(f"pytorch/text-level{n}").location.url).sql(sql) for n in (0, 1))
    assert level0.to_pylist() == level1.to_pylist()
