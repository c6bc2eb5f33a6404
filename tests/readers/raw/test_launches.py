"""Synthetic launches with awkward ids and calls, against the vendor's parser."""

from fixtures.generator.raw import Prof, Tensor, kernel, plain_task
from fixtures.generator.raw.counters import count, reading
from fixtures.generator.raw.prof import NODE, RUNTIME
from tests.readers.raw.compare import assert_same_rows, stored_db
from tests.support.converting import convert, findings, rows


def eager():
    prof = Prof(dur_ns=2_000_000)
    npu, other = prof.device(0), prof.device(3)
    tensors = [Tensor((2, 3)), Tensor(()), Tensor((1, 2, 3, 4, 5, 6, 7, 8), 27, 29), Tensor((4,), 0, 4 | 2 << 8)] * 2
    kernel(npu, "Attention", 1000, 10_000, 900, op_type="Flash", inputs=tensors, outputs=tensors[:3], hf32=True)
    prof.report("compact.node_attr_info", NODE, 1300, (24, "QIQ", prof.hash("Attention"), 0, prof.hash("groups:2")))
    kernel(other, "Relu", 1200, 10_000, 500, op_type="Relu", core="AI_VECTOR_CORE", thread=77, outputs=[Tensor((9,))])
    kernel(other, "Cast", 2000, 12_000, 500, op_type="Cast", core="AI_CPU")
    kernel(npu, "Mixed", 3000, 14_000, 2000, op_type="Mixed", core="MIX_AIV", mix_ratio=1)
    kernel(npu, "NeverRan", 4000, None, 0, op_type="Add")
    plain_task(npu, "EVENT_RECORD", 5000, 18_000, 20)

    # A kernel launched with no node, whose track states its blocks.
    prof.api("aclrtLaunchKernel", 6000, 6400)
    fields = (24, "4HQQHHB", 0, 4, 0, 0, 66, prof.hash("custom_kernel"), 24, 64, 0)
    prof.report("compact.task_track", RUNTIME, 6200, fields, length=40)
    npu.span(4, 0, 20_000, 700)

    # One copy of 250 bytes in three tasks.
    prof.api("aclrtMemcpyAsync", 7000, 7400)
    prof.report("compact.memcpy_info", RUNTIME, 7200, (24, "QQH", 250, 100, 1))
    for task in range(3):
        npu.track(7200, 6, task, "MEMCPY_ASYNC")
        npu.span(6, task, 22_000 + 200 * task, 100, sqe=11)

    # Stream and task trade bits in the device's records.
    for at, (task, ids) in enumerate([(0x6123, (0x6000 | 0x1000 | 8, 0x0123)), (0xA456, (0x2456, 0xA008))]):
        npu.restart_tasks(8, task)
        kernel(npu, f"Packed{at}", 8000 + 1000 * at, None, 0, op_type="Add", stream=8)
        npu.span(8, task, 24_000 + 1000 * at, 300, ids=ids)

    npu.span(9, 5, 30_000, 40, sqe=3)  # no host record
    kernel(npu, "WarmUp", -9000, -5000, 400, op_type="Add", stream=10)
    return prof


def reused_ids():
    """Ids 0 to 2 of one stream are used four times: after a wrap, a late wrap, and the stream's destruction."""
    prof = Prof(dur_ns=2_000_000)
    npu, time = prof.device(0), 0
    count(prof, "PipeUtilization")
    for batch, script in enumerate(["0 1 2 65535 f0", "1 2 65534 65535", "0 1 f2 3 destroy", "0 1 2"]):
        for word in script.split():
            time += 5000
            if word.isdigit():
                npu.restart_tasks(2, int(word))
                task = kernel(npu, f"Op_{batch}_{word}", time, time + 12_000, 1000, op_type="Op")
                reading(npu, 2, task, time + 12_000, 1000, time, [time // 2] * 8)
            else:
                npu.flip(2, time, time + 12_000, *((65535, 65535) if word == "destroy" else (batch + 1, int(word[1:]))))
    return prof


def test_eager_launches_on_two_devices(tmp_path):
    root = eager().write(tmp_path, slice_bytes=1000)
    store, db = convert(root, tmp_path / "out"), stored_db("launches-910b", root, "MEMCPY_INFO")
    assert_same_rows(store, db)
    # The vendor's db repeats an attribute on every later kernel.
    assert [row for row in rows(store, "kernels", "name", "attributes") if row[1]] == [("Attention", "groups:2")]
    assert db.text(db.table("COMPUTE_TASK_INFO")[0]["attrInfo"]) == "groups:2"
    copies = [row for row in rows(store, "tasks", "bytes", "direction") if row[0]]
    assert copies == [(row["size"], "host to device") for row in db.table("MEMCPY_INFO")]
    assert [size for size, _ in copies] == [100, 100, 50]
    assert findings(store)["raw.before_collection"] == 3


def test_each_call_is_kept_once_and_both_devices_launches_are_linked(tmp_path):
    store = convert(eager().write(tmp_path), tmp_path / "out")
    cards = dict(rows(store, "cards", "device", "card"))
    calls = {key: item for card, key, item in rows(store, "api_calls", "card", "id", "item") if card == cards[0]}
    assert len(calls) == len(rows(store, "api_calls")) == 17
    links = {(card, target): calls[key] for key, card, target in rows(store, "flows", "from_id", "to_card", "to_id")}
    kernels = [row for row in rows(store, "kernels", "card", "id", "name") if row[2] != "custom_kernel"]
    assert {card for card, _, _ in kernels} == set(cards.values())
    assert all(links[card, key] == name for card, key, name in kernels)


def test_reused_ids(tmp_path):
    root = reused_ids().write(tmp_path)
    store = convert(root, tmp_path / "out")
    assert_same_rows(store, stored_db("flips-910b", root, "TASK_PMU_INFO"))
    for name, batch, number in rows(store, "tasks", "name", "task_batch", "task_number"):
        assert name == f"Op_{batch}_{number}"


def test_an_id_reused_with_no_flip_keeps_the_tasks_that_the_vendor_drops(tmp_path):
    prof = Prof()
    for at in range(3):
        prof.device(0).restart_tasks(2)
        kernel(prof.device(0), f"Op{at}", 10**7 * at + 1000, 10**7 * at + 9000, 500, op_type="Op")
    store = convert(prof.write(tmp_path), tmp_path / "out")
    assert rows(store, "tasks", "name", "is_replayed") == [("Op0", False), ("Op1", False), ("Op2", False)]


def test_a_block_count_chosen_on_the_device_replaces_the_hosts(tmp_path):
    prof = Prof()
    npu = prof.device(0)
    tasks = [kernel(npu, "Tiled", 1000 * at, 9000 + 2000 * at, 500, op_type="Op", blocks=65535) for at in (1, 2)]
    npu.ts_track(15, 12_900, (16, "4H", 2, tasks[1], 12, 2))
    store = convert(prof.write(tmp_path), tmp_path / "out")
    assert rows(store, "kernels", "block_num", "mix_block_num") == [(65535, 0), (12, 24)]


def test_an_unknown_kind_or_chip_is_counted_and_the_rest_converted(tmp_path):
    prof = eager()
    prof.device(0).record("novelty", bytes(64))
    store = convert(prof.write(tmp_path / "kind"), tmp_path / "kind-out")
    assert findings(store, "warning")["raw.unknown_kind"] == 1 and len(rows(store, "kernels")) == 7
    prof.info["platform_version"] = "99"
    store = convert(prof.write(tmp_path / "chip"), tmp_path / "chip-out")
    assert "raw.unknown_chip" in findings(store, "warning") and len(rows(store, "api_calls")) == 17
