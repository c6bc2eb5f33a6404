import json

from fixtures.generator.raw.sampled import offloaded
from tests.readers.raw_samples.series import layered
from tests.support import vendor
from tests.support.converting import convert, findings, rows
from tests.support.vendor_files import ns

ARGUMENTS = {"Task Id": "task_number", "Data Size": "bytes", "Size(Byte)": "bytes", "Notify Rank ID": "last_rank"}
ARGUMENTS |= {"Instruction ID": "instruction", "Notify Instruction ID": "instruction", "Dst Rank": "dst_group_rank"}


def test_ccu_and_dpu_events_are_the_vendors(tmp_path):
    root = offloaded().write(tmp_path)
    export = vendor.export("offload-chip15", root, "msprof.json", commands=["export timeline"])
    slices = [(layer, event) for layer, event in layered(export) if event["ph"] == "X"]
    theirs = {event["name"]: ("CCU", event) for layer, event in slices if layer == "CCU"}
    # The vendor gives a DPU a second process named CANN.
    theirs |= {e["name"]: ("DPU", e) for layer, e in slices if layer == "CANN" and "Physic Stream Id" in e["args"]}
    store = convert(root, tmp_path / "out")
    ours = {row["name"]: row for row in rows(store, "events")}
    assert ours.keys() == theirs.keys() == {"LoopGroup", "Wait", "dpu_kernel", "Memcpy"}
    for name, (layer, event) in theirs.items():
        row = ours[name]
        assert (row["layer"], row["start_ns"], row["dur_ns"]) == (layer, ns(event["ts"]), ns(event["dur"]))
        stated = {ARGUMENTS[key]: value for key, value in event["args"].items() if key in ARGUMENTS}
        assert stated.items() <= json.loads(row["extra"]).items()
    assert theirs["LoopGroup"][1]["args"]["Data Size"] == 1 << 20
    assert findings(store).keys() == {"raw.unconfirmed"}
