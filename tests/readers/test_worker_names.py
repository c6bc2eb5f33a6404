"""The names that serving engines give their workers' folders and traces."""

import pytest

from fixtures.generator.kineto import training
from profetl.inputs.process import Process
from profetl.readers.identity.resolve import info_by_name
from profetl.storage.location import Location
from tests.support.converting import convert, rows

FOLDER = "_4100_20251127123437100_ascend_pt"
TRACE = ".1764246877100000000.pt.trace.json.gz"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (f"warmup_dp0_pp0_tp3{FOLDER}", {"rank": 3, "label": "warmup", "pid": 4100}),
        (f"warmup_dp1_pp0_tp0{FOLDER}", {"label": "warmup", "pid": 4100}),  # the size of TP is unknown
        (f"dp0_pp1_tp0{FOLDER}", {"pid": 4100}),
        (f"dp0_pp1_tp1_dcp0_ep1_rank5{FOLDER}", {"rank": 5, "pid": 4100}),
        (f"dp1_pp0_tp1_dcp0_ep3_rank1{FOLDER}", {"pid": 4100}),  # rank 1 of the second engine
        (f"tp2{FOLDER}", {"rank": 2, "pid": 4100}),
        (f"decode/long_run_dp0_pp0_tp1{FOLDER}", {"rank": 1, "label": "decode-long_run", "pid": 4100}),
        (f"prefill_dp0_pp0_tp1_dcp0_ep1_rank1{TRACE}", {"rank": 1, "label": "prefill"}),
        (f"1764246877-rank-2{TRACE}", {"rank": 2}),
        (f"prefill{FOLDER}", {"label": "prefill"}),
        ("1764246877.123456-TP-3.trace.json.gz", {"rank": 3}),
        ("1764246877.123456-TP-3-DP-1-EP-3-EXTEND.trace.json.gz", {"rank": 3, "label": "prefill"}),
        ("bs8-1764246877.123456-TP-1-PP-1-DECODE.trace.json.gz", {"label": "bs8-decode"}),
        (f"node-tp2{FOLDER}", {"host": "node-tp2", "pid": 4100}),
        (f"http2_tp{FOLDER}", {"host": "http2_tp", "pid": 4100}),
        (f"gpu7.cluster_4100{TRACE}", {"host": "gpu7.cluster", "pid": 4100}),
        (f"gpu7_4100.async_llm{TRACE}", {"host": "gpu7", "pid": 4100}),
        ("resnet_50.pt.trace.json", {}),
    ],
)
def test_names(name, expected):
    facts = info_by_name(Process(name, Location.of("/"), f"/data/in/{name}", ())).known()
    assert {key: facts[key] for key in facts.keys() - {"rank_source", "framework"}} == expected


def test_the_workers_of_one_engine_are_one_capture_on_no_host(tmp_path):
    for rank in range(4):
        training(rank, 4).write(
            tmp_path / f"in/trial_dp{rank // 2}_pp0_tp{rank % 2}_dcp0_ep{rank}_rank{rank % 2}{TRACE}"
        )
    store = convert(tmp_path / "in", tmp_path / "out")
    assert sorted(rows(store, "cards", "rank", "host", "label")) == [(rank, None, "trial") for rank in range(4)]
    assert store.rows("captures") == 1
