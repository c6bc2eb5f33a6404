"""Synthetic launches with awkward ids and calls, against the vendor's parser."""

from fixtures.generator.raw import Prof, kernel
from fixtures.generator.raw.scenes import eager, reused_ids
from tests.readers.raw.compare import assert_same_rows, stored_db
from tests.support.converting import convert, findings, rows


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
