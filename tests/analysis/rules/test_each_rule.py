"""For each rule, an input on which it fires, its saving by arithmetic, and a near input on which it does not."""

from collections.abc import Callable
from typing import NamedTuple

import pytest

from profetl.analysis.findings.rules import FAMILIES, RULES
from tests.analysis.rules.building import MIB, MS, PEAK, US, Card, modelled
from tests.support.datasets import T0

RMS_NORM = "Cast Pows ReduceMean Add Rsqrt Mul Cast Mul"


class Case(NamedTuple):
    code: str
    make: Callable
    fires_on: object
    not_on: object
    saving_ns: float | None
    says: str


def layers(kernels, times):
    return Card().repeat(times, lambda card: card.kernels(kernels, 10 * US).work(100 * US))


def of_type(op_type):
    return lambda dur: Card().kernel(op_type, dur).work(1000 * US - dur)


def exposed(kind):
    return lambda ms: Card().work((100 - ms) * MS).collective("allReduce", ms * MS, 500 * MIB, kind=kind)


def buckets(beside):
    card = Card().work(50 * MS).collective("reduceScatter", 6 * MS, 100 * MIB, beside=beside).work(4 * MS)
    return card.idle(2 * MS * beside).collective("allGather", 4 * MS, 60 * MIB)


def contended(ms):
    card = Card().collective("allGather", 5 * MS, 100 * MIB, kind="other").work(100 * MS)
    return card.collective("allGather", ms * MS, 200 * MIB, beside=True).work(9 * MS)


def unaligned(ns):
    return Card().work(MS).collective("broadcast", MS, 8 * MIB, copies=[(MIB, 50 * US), (MIB + 4, ns)])


def waiting(for_what):
    """100 ms, in which the device is idle for 20."""
    return lambda how: for_what(Card().work(40 * MS), how).idle(20 * MS).work(40 * MS)


def compiling(ms_after):
    """The device works for this long after the call begins, and is then idle."""
    return Card().work(MS).call("aclopCompileAndExecute", 20 * MS).work(ms_after * MS).idle(20 * MS).work(MS)


def with_variable(name):
    return lambda value: Card(metadata={"ENV_VARIABLES": {name: value}}).work(MS).idle(MS).work(MS)


def synchronising(times):
    return Card().repeat(times, lambda card: card.call("aclrtSynchronizeStream", MS).work(MS).idle(MS // 2)).work(MS)


def normalising(times):
    return Card().work(MS).repeat(times, lambda card: card.op("SyncBatchNorm", MS).idle(MS).work(MS))


def pausing(busy):
    return Card().call("launch", US).work(MS).op("aten::mm", busy).idle(300 * MS).work(MS)


def throttled(mhz):
    return Card(core_mhz=1650).frequency(1650).work(10 * MS).frequency(mhz).work(30 * MS).frequency(800).idle(MS)


def product_ns(share, m=4096, k=4000, n=4096):
    return 2 * m * k * n * 1e9 / (PEAK * share)


CASES = [
    Case(
        "fusible_sequence", lambda kernels: layers(kernels, 2), RMS_NORM, RMS_NORM.replace("Rsqrt", "Exp"),
        2 * 70 * US, "8 kernels 2 times, for 160.0 us: 44.4% of its kernel time. Call torch_npu.npu_rms_norm",
    ),
    Case("fusible_sequence", lambda n: layers("Exp Sub Tanh", n), 6, 5, 6 * 10 * US, "The run Exp, Sub, Tanh"),
    Case(
        "ai_cpu_kernel",
        lambda beside: Card().kernel("Sort", MS, core_type="AI_CPU", input_dtypes="INT64", beside=beside).work(2 * MS),
        False, True, MS, "The inputs of Sort are INT64",
    ),
    Case(
        "unaligned_matmul", lambda share: Card().matmul(4096, 4096, 4096, 0.8).matmul(4096, 4000, 4096, share),
        0.4, 0.7, product_ns(0.4) / 2, "inner axis of 4,000",
    ),
    Case(
        "unaligned_attention", lambda size: Card().attention(4096, 128, 0.4).attention(2048, size, 0.2),
        96, 128, product_ns(0.2, 32 * 2048, 96, 2048) / 2, "Its head size is 96 and its sequence 2,048",
    ),
    Case("layout_kernel", of_type("Transpose"), 50 * US, 49 * US, 25 * US, "Transpose once, for 50.00 us: 5.0%"),
    Case("layout_kernel", of_type("TransData"), 50 * US, 49 * US, 25 * US, "npu_format_cast"),
    Case("cast_kernel", of_type("Cast"), 50 * US, 49 * US, 25 * US, "Cast once"),
    Case(
        "idle_cores", lambda blocks: Card().kernel("Sort", MS, block_num=blocks), 50, 60, MS * 30 / 80,
        "50 blocks for 40 cores",
    ),
    Case(
        "stalled_kernel",
        lambda busy: Card().kernel("Sort", MS, pipes={"aiv_scalar_ratio": 0.9, "aiv_mte2_ratio": busy}),
        0.2, 0.45, 0.75 * MS, "works for 20.0%",
    ),
    Case(
        "retransmission",
        lambda size: Card().work(MS).collective("broadcast", 5000 * MS, size, link="RDMA"),
        125_000_000, 50_000_000_000, 4990 * MS, "in broadcast for 5.00 s",
    ),
    Case("bandwidth_contention", contended, 15, 12, 5 * MS, "at 13.98 GB/s beside kernels, and other data at 20.97"),
    Case("unaligned_transfer", unaligned, 100 * US, 55 * US, MS / 2, "with 1,048,580 bytes. They are 50.0% slower"),
    Case(
        "small_packets", lambda n: Card().repeat(n, lambda card: card.work(MS).collective("allReduce", 50 * US, 10**5)),
        20, 19, 20 * 40 * US, "20 times: allReduce 1.00 ms",
    ),
    Case("exposed_communication", buckets, False, True, 5 * MS, "exposes reduceScatter 6.00 ms, allGather 4.00 ms"),
    Case("exposed_communication", exposed("tp"), 26, 24, 13 * MS, "npu_mm_all_reduce_base"),
    Case("exposed_communication", exposed("default_group"), 26, 24, 13 * MS, "async_op=True"),
    Case(
        "slow_data_loader",
        waiting(lambda card, dur: card.op("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", dur)),
        2 * MS, 2 * MS - 1, 2 * MS, "fetches a batch once, for 2.00 ms",
    ),
    Case("runtime_compilation", compiling, 5, 20, 15 * MS, "jit_compile=False"),
    Case(
        "allocator_calls", waiting(lambda card, dur: card.call("aclrtFree", dur)), 10 * MS, 9 * MS, 10 * MS,
        "aclrtFree 10.00 ms",
    ),
    Case(
        "dynamic_shapes", waiting(lambda card, dur: card.call("aclnnMatmulGetWorkspaceSize", dur)), 9 * MS, 10 * MS,
        9 * MS, "ACLNN_CACHE_LIMIT",
    ),
    Case("sync_batch_norm", normalising, 20, 19, 20 * MS, "20 times"),
    Case(
        "unfused_optimizer", waiting(lambda card, name: card.op(f"Optimizer.step#{name}.step", 15 * MS)),
        "AdamW", "NpuFusedAdamW", 15 * MS, "Use torch_npu.optim.NpuFusedAdamW.",
    ),
    Case("forced_synchronisation", with_variable("ASCEND_LAUNCH_BLOCKING"), "1", "0", MS, "ASCEND_LAUNCH_BLOCKING=1"),
    Case("forced_synchronisation", synchronising, 10, 9, 5 * MS, "10 times: aclrtSynchronizeStream 10.00 ms"),
    Case("unexplained_pause", pausing, 2 * MS, 4 * MS, 300 * MS, "once, for 300.0 ms"),
    Case("verbose_logging", with_variable("ASCEND_GLOBAL_LOG_LEVEL"), "1", "3", None, "at debug or info"),
    Case("low_frequency", throttled, 1100, 1600, 10 * MS, "30.00 ms at less than 1,650 MHz, above all at 1100 MHz"),
]  # fmt: skip


def said_by_family_of(rule, card, folder):
    (family,) = (family for family in FAMILIES if rule in family.rules)
    with modelled(card.store(folder)) as model:
        return list(family.apply(model))


@pytest.mark.parametrize(("rule", "case"), list(zip(RULES, CASES, strict=True)), ids=[case.code for case in CASES])
def test_a_rule_fires_on_its_input_and_not_on_a_near_one(rule, case, tmp_path):
    card = case.make(case.fires_on)
    ((fired, finding, _),) = said_by_family_of(rule, card, tmp_path / "fires")
    assert fired is rule
    assert finding.code == case.code
    assert finding.saving_ns == (case.saving_ns and pytest.approx(case.saving_ns, rel=1e-4))
    assert case.says in f"{finding.message}. {finding.evidence} {finding.action}"
    assert all([finding.message, finding.evidence, finding.action])
    assert (finding.cards, finding.ranks) == ([1], [0])
    assert T0 <= finding.start_ns < finding.end_ns <= card.now + 6 * MS
    assert said_by_family_of(rule, case.make(case.not_on), tmp_path / "near") == []
