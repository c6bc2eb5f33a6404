"""What counts towards a saving, and that nothing is said twice."""

import pytest

from fixtures.generator.cluster import Cluster, Pipeline, write_cluster, write_dataset
from profetl.analysis.findings.rules.runs import FUSIONS
from tests.analysis.rules.building import MIB, MS, US, Card, findings_of
from tests.analysis.running import run
from tests.support.converting import convert
from tests.support.datasets import T0, dataset

# As eager PyTorch launches them.
UNFUSED = {
    "npu_fusion_attention": "BatchMatMulV2 Mul Add Cast SoftmaxV2 Cast BatchMatMulV2",
    "npu_rms_norm": "Square ReduceMeanD Adds Rsqrt Mul Mul",
    "npu_rotary_mul": "Mul Slice Slice Neg ConcatD Mul Add",
    "npu_scaled_masked_softmax": "Muls MaskedFill SoftmaxV2",
    "npu_swiglu": "Slice Swish Slice Mul",
    "npu_geglu": "SplitVD Gelu Mul",
    "npu_add_layer_norm": "Add LayerNormV3",
}


def savings(card, folder):
    return {finding.code: finding.saving_ns for finding in findings_of(card.store(folder))}


def test_each_known_run_names_its_call_and_saves_all_but_what_stays(tmp_path):
    assert list(UNFUSED) == [fusion.call for fusion in FUSIONS]
    card = Card()
    for kernels in [*UNFUSED.values()] * 2:
        card.kernels(kernels, 10 * US).work(10 * US)
    found = {f.action: f.saving_ns for f in findings_of(card.store(tmp_path)) if f.code == "fusible_sequence"}
    spare = {call: len(kernels.split()) - (2 if "attention" in call else 1) for call, kernels in UNFUSED.items()}
    assert found == {f"Call torch_npu.{call} instead.": 2 * count * 10 * US for call, count in spare.items()}


def test_a_cast_in_a_fusible_run_is_saved_once_and_the_gaps_go_with_the_run(tmp_path):
    def layer(card):
        card.kernel("Cast", 10 * US).idle(7 * US).kernels("Pows ReduceMean Add Rsqrt Mul", 10 * US)
        card.work(100 * US).kernel("Cast", 4 * US).work(10 * US)

    assert savings(Card().repeat(3, layer), tmp_path) == {"fusible_sequence": 3 * 57 * US, "cast_kernel": 3 * 2 * US}


@pytest.mark.parametrize(("work_ns", "saving"), [(800 * US, None), (1000 * US, 50 * US)])
def test_a_faster_kernel_gains_nothing_at_the_hosts_pace(work_ns, saving, tmp_path):
    card = Card(launches=True).work(work_ns).kernel("Sort", 100 * US, block_num=20).idle(50 * US).work(US)
    assert savings(card, tmp_path).get("idle_cores") == saving


def test_a_card_off_the_path_gets_no_advice_and_the_saving_is_a_steps(tmp_path):
    def card(number, op_type, ms):
        for step in (1, 2):
            start = T0 + step * 20 * MS
            yield {"card": number, "step": step, "name": op_type, "start_ns": start, "dur_ns": ms * MS}

    kernels = [*card(1, "Transpose", 19), *card(2, "Cast", 20)]
    (finding,) = findings_of(dataset(tmp_path, [{}, {}], kernels=kernels))
    assert (finding.code, finding.ranks, finding.cards, finding.saving_ns) == ("cast_kernel", [1], [2], 10 * MS)
    assert finding.evidence.startswith("Rank 1 runs Cast 2 times in 2 steps, for 40.00 ms")
    assert (finding.step, finding.start_ns, finding.end_ns) == (1, T0 + 20 * MS, T0 + 40 * MS)


def test_a_collective_that_may_be_a_wait_is_not_called_exposed(tmp_path):
    card = Card().work(MS).collective("allReduce", 50 * MS, 500 * MIB, transit=False)
    assert savings(card, tmp_path) == {}


def test_a_wait_goes_to_one_rule_and_a_collection_to_none(tmp_path):
    card = Card().work(50 * MS).op("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 20 * MS)
    card.op("GC", 5 * MS, "GC").idle(10 * MS).call("aclopCompileAndExecute", 14 * MS).idle(20 * MS).work(MS)
    assert savings(card, tmp_path) == {"slow_data_loader": 15 * MS, "gc_pause": 5 * MS, "runtime_compilation": 4 * MS}


@pytest.mark.parametrize(("ms", "codes"), [(16, ["host_bound"]), (14, ["host_bound", "runtime_compilation"])])
def test_a_rule_that_explains_most_of_a_finding_is_told_within_it(ms, codes, tmp_path):
    card = Card(launches=True).work(50 * MS).call("aclopCompileAndExecute", ms * MS).idle(30 * MS).work(MS)
    found = findings_of(card.store(tmp_path))
    assert [finding.code for finding in found] == codes
    assert f"calls aclopCompileAndExecute once, for {ms}.00 ms" in found[-1].evidence
    assert "jit_compile=False" in found[-1].action


def test_advice_for_torch_npu_is_not_given_on_a_gpu(tmp_path):
    card = Card(form="kineto").work(MS).op("Optimizer.step#SGD.step", MS).idle(MS).work(MS)
    assert savings(card, tmp_path) == {}


def test_names_and_shapes_stay_text(tmp_path):
    name = "it's {a} \\ 矩阵"
    card = Card().kernel(name, MS, block_num=1, input_shapes="-1,x;{}").kernel(None, MS, block_num=0)
    card.kernel("FlashAttentionScore", US, input_shapes="a,b;;").kernel("MatMul", US, input_shapes="9" * 30)
    card.call(f"{name}_Tiling", MS).idle(MS).work(US)
    cores, tiling = sorted(findings_of(card.store(tmp_path)), key=lambda finding: finding.code, reverse=True)
    assert cores.evidence.startswith(f"{name} (-1,x;{{}}) has 1 blocks")
    assert f"{name}_Tiling 1.00 ms" in tiling.evidence


def test_the_summary_shows_what_saves_a_hundredth_and_counts_the_rest(tmp_path):
    card = Card().kernel("Cast", 100 * US).kernel("Transpose", 50 * US).work(840 * US).idle(2 * MS).work(10 * US)
    text = run("summary", card.store(tmp_path).location)
    assert "1. Tensors are cast between data types: about 50.00 us of the 3.00 ms of work (1.7%)." in text
    assert "Transposes copy" not in text
    assert "1 smaller finding" in text


def test_what_a_slow_link_exposes_is_not_said_again(tmp_path):
    write_cluster(Cluster(dp=3, straggler=1, cause="link"), tmp_path / "in", form="raw")
    assert [finding.code for finding in findings_of(convert(tmp_path / "in", tmp_path / "out"))] == ["slow_link"]


@pytest.mark.parametrize("job", [Pipeline(pp=1, dp=4, microbatches=4), Pipeline(pp=3, dp=2, batched=True)])
def test_a_healthy_pipeline_gets_no_advice(job, tmp_path):
    assert write_dataset(job, tmp_path).findings().to_pylist() == []


def test_a_healthy_job_read_from_files_gets_no_advice(tmp_path):
    write_cluster(Cluster(tp=2, dp=2), tmp_path / "in", form="raw")
    assert findings_of(convert(tmp_path / "in", tmp_path / "out")) == []
