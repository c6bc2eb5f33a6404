"""No real `FRAMEWORK` folder is public. So the ranges of a real trace become records, whose links must be its links."""

import json
from collections import Counter

import pytest

from fixtures.generator.framework import Torch
from fixtures.generator.raw import Prof
from tests.readers.framework import oracle
from tests.support.converting import convert, rows

FLOWS = ("async_npu", "async_task_queue", "fwdbwd")


def recorded_again(events):
    run = Torch(Prof(pid=events[0]["pid"]), counts_ticks=False)
    run.stamp = lambda ns: ns - run.prof.start_ns + 10**18
    for event in sorted(events, key=oracle.span):
        (start, dur), args = oracle.span(event), event["args"]
        if event["cat"] == "cpu_op":
            numbers = {"sequence": args["Sequence number"], "forward_thread": args["Fwd thread id"]}
            run.op(event["name"], start, start + dur, event["tid"], **numbers)
        elif event["cat"] in ("enqueue", "dequeue"):
            for edge, time in enumerate((start, start + dur)):
                kind, name = 2 * (event["cat"] == "dequeue") + edge, event["name"].partition("@")[2]
                run.mark(kind, time, name, event["tid"], args["correlation_id"])
    return run


@pytest.mark.parametrize("capture", ["pytorch/text-level1/rank0_ascend_pt", "exports/cann91_ascend_pt"])
def test_links_are_those_of_the_real_trace(capture, converted, copy_of, tmp_path):
    root = copy_of(capture, "operator_details.csv")
    path = root / "ASCEND_PROFILER_OUTPUT" / "trace_view.json"
    trace = json.loads(path.read_text())
    run = recorded_again(oracle.slices(trace, "Python"))
    path.write_text(json.dumps([e for e in trace if e["pid"] != run.prof.pid and e.get("cat") not in FLOWS]))
    (root / "FRAMEWORK").mkdir()
    for name, content in run.files.items():
        (root / "FRAMEWORK" / name).write_bytes(content)
    anchors = {"end_info": {"collectionTimeEnd": run.prof.start_ns, "MonotonicTimeEnd": 10**18}}
    next(root.glob("profiler_info*")).write_text(json.dumps(anchors))
    store = convert(root, tmp_path / "out")

    def owners(found):
        ops = {op: rest for op, *rest in rows(found, "framework_ops", "id", "name", "start_ns")}
        return [ops[op] for _, op in sorted(rows(found, "kernels", "start_ns", "framework_op_id"))]

    assert owners(store) == owners(converted(capture)) != []
    # Where one launch starts two tasks, the vendor links its operator to the first alone.
    phases = Counter(event["ph"] for event in trace if event.get("cat") == "HostToDevice")
    for kind in FLOWS:
        ours, theirs = set(oracle.our_flows(store, kind)), set(oracle.vendor_flows(trace, kind))
        assert ours >= theirs
        assert len(ours - theirs) == (phases["f"] - phases["s"] if kind == "async_npu" else 0)
    assert Counter(rows(store, "kernels", "step")) == Counter(rows(converted(capture), "kernels", "step"))
