"""The rules on real captures. The counts and times are sums over the vendor's own exports."""

import os
import re
import subprocess
import zipfile

import pytest

from profetl.analysis.findings.rules import RULES
from tests.analysis.rules.building import MS, findings_of
from tests.support.captures import sweep
from tests.support.converting import ROOT


def said(findings, code):
    return [f"{f.message}. {f.evidence} {f.action}" for f in findings if f.code == code]


@pytest.mark.parametrize("form", ["raw", *sweep("text", "db")])
def test_qwen_has_an_unfused_rms_norm_and_many_transposes(converted, form):
    findings = findings_of(converted("raw/910b-qwen", form))
    norm, rotary, _ = said(findings, "fusible_sequence")
    assert "8 kernels 147 times, for 9.79 ms: 21.8% of its kernel time. Call torch_npu.npu_rms_norm" in norm
    assert re.search("144 times.*npu_rotary_mul", rotary)
    (transposes,) = said(findings, "layout_kernel")
    assert "Transpose 582 times, for 9.16 ms: 20.4% of its kernel time" in transposes


def test_alexnet_goes_through_the_compiler(converted):
    store = converted("pytorch/text-level1")
    findings = findings_of(store)
    assert [f.code for f in findings if f.saving_ratio >= 0.01] == [
        "absent_rank", "host_bound", "runtime_compilation", "slow_data_loader",
    ]  # fmt: skip
    assert "calls aclopCompileAndExecute 19 times, for 14.64 ms" in said(findings, "runtime_compilation")[0]
    assert "19 times, for 14.05 ms" in said(findings_of(store, ranks=((0, 0),)), "runtime_compilation")[0]


def test_qwen3_exposes_its_gradients_and_has_an_unaligned_vocabulary(converted):
    findings = findings_of(converted("pytorch/qwen3-4ranks"))
    assert [f.code for f in findings[:3]] == ["heavy_stage", "exposed_communication", "unaligned_matmul"]
    assert findings[1].evidence == "Rank 0 exposes reduceScatter 44.90 ms, allGather 20.51 ms."
    assert "151,936" in findings[2].message
    # The path crosses rank 3, which has no kernels, for most of that stage's time.
    assert findings[2].saving_ns == pytest.approx(36.8 * MS * (1 - 0.256 / 0.698), rel=0.2)


def test_the_hosts_time_is_told_by_framework_op(converted):
    (finding,) = findings_of(converted("exports/cann91_ascend_pt"))
    assert finding.code == "host_bound"
    assert re.search(r"aten::linear \(\S+ of the wait\) takes the host 268.9 us a call for 6.83 us", finding.evidence)


@pytest.mark.parametrize(
    ("capture", "codes"),
    sweep(
        ("raw/910b-div-level1", {"idle_cores"}),
        ("raw/910b-spmm-l2", {"forced_synchronisation", "stalled_kernel"}),
        ("raw/910b-mix-contexts", set()),  # its AI CPU kernels drive the others, and 800 MHz is its idle rate
        ("mindspore/910a-2023", {"layout_kernel", "cast_kernel"}),  # the AI CPU's masks are hidden
        ("exports/arithmetic-pmu", set()),
        ("exports/spreadsheet-damaged", set()),
        ("kineto/two-ranks", set()),
    ),
)
def test_other_captures_get_no_idle_advice(converted, capture, codes):
    assert {f.code for f in findings_of(converted(capture))} & {rule.code for rule in RULES} == codes


@pytest.mark.extended
@pytest.mark.skipif(not os.environ.get("MSPROF_ANALYZE"), reason="MSPROF_ANALYZE names no msprof-analyze")
@pytest.mark.parametrize("capture", ["exports/cann91_ascend_pt", "pytorch/qwen3-4ranks/rank_2_ascend_pt"])
def test_the_docs_answer_all_that_the_vendors_advisor_reports(capture, copy_of, tmp_path):
    command = [os.environ["MSPROF_ANALYZE"], "advisor", "all", "-l", "en", "--force", "-d", copy_of(capture)]
    subprocess.run(command, check=True, capture_output=True, timeout=300, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("log/*.xlsx"))) as book:
        texts = re.findall("<si>(.*?)</si>", book.read("xl/sharedStrings.xml").decode(), re.DOTALL)
        _, *cells = re.findall(r'<c r="A\d+"[^>]*><v>(\d+)', book.read("xl/worksheets/sheet1.xml").decode())
    problems = [texts[int(cell)] for cell in cells]
    section = (ROOT / "docs/support.md").read_text("utf-8").split("### Rules against msprof-analyze")[1].split("\n#")[0]
    rows = re.findall(r"^\| ([\w ]+) \|.*\| (.*) \|$", section, re.MULTILINE)
    answered = [check.lower() for check, answer in rows if not answer.startswith("Nothing")]
    assert len(problems) >= 5
    assert [problem for problem in problems if not any(check in problem.lower() for check in answered)] == []
