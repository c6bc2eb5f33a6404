import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixtures.generator.framework.run import framed
from fixtures.generator.framework.scenes import mindspore_scene, torch_scene
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Diagnostics
from profetl.inputs.discover import InputSpec
from profetl.inputs.staging import Inputs
from profetl.pipeline.discovery import discover
from profetl.readers.framework import reading as framework
from profetl.readers.framework import tlv
from profetl.storage.location import Location
from tests.support.converting import convert, rows

COLUMNS = {
    "framework_ops": ("start_ns", "tid", "category", "dur_ns", "name", "call_stack", "input_shapes"),
    "allocations": ("allocated_ns", "bytes", "address", "released_ns", "active_released_ns"),
    "memory_samples": ("ts_ns", "component", "allocated_bytes", "reserved_bytes"),
}
SCENES = {"torch": torch_scene, "torch-2024": lambda: torch_scene(release="2024-04"), "mindspore": mindspore_scene}


def read(run):
    """Each table's rows, and the diagnostic codes, without the cost of publishing."""
    with tempfile.TemporaryDirectory() as scratch:
        root = run.write(scratch, with_prof=False)
        (process,) = discover([InputSpec(Location.of(root))], Diagnostics(), Path(scratch))
        cards = ProcessTables(Path(scratch))
        framework.read(Inputs(process, Path(scratch)), cards)
        cards.attach_host_rows()
        tables = {table: cards.host.read(table, columns).to_pylist() for table, columns in COLUMNS.items()}
    found = {table: [tuple(row.values()) for row in held] for table, held in tables.items()}
    return found, {finding.code for finding in cards.diagnostics}


@cache
def undamaged(scene):
    return read(SCENES[scene]())[0]


def is_part_of(row, whole):
    """A name may lack what a lost record would have added to it."""
    pairs = zip(row, whole, strict=True)
    return all(ours in (None, true) or (isinstance(ours, str) and str(true).startswith(ours)) for ours, true in pairs)


@pytest.mark.parametrize("scene", SCENES)
@settings(max_examples=40)
@given(data=st.data())
def test_damage_costs_only_the_damaged_part(scene, data):
    run = SCENES[scene]()
    whole = undamaged(scene)
    name = data.draw(st.sampled_from(sorted(name for name in run.files if "." in name[:10] and "module" not in name)))
    content = run.files[name]
    at = data.draw(st.integers(0, len(content) - 1))
    how = data.draw(st.sampled_from(["cut", "zeroed"]))
    length = len(content) - at if how == "cut" else min(data.draw(st.integers(128, 400)), len(content) - at)
    if how == "zeroed" and length < 128:
        return  # zeros within one record's numbers cannot be told from data
    content[at : at + length] = b"" if how == "cut" else bytes(length)
    found, codes = read(run)
    if "framework.damaged" not in codes:
        assert how == "cut"  # between two records, which leaves no trace
        return
    for table, held in found.items():
        for row in (row for row in held if "_call_impl" not in str(row)):  # a module's frame, no longer known as one
            assert any(is_part_of(row, true) for true in whole[table]), (table, row)
    if how == "zeroed":
        assert len(found["framework_ops"]) >= len(whole["framework_ops"]) - length // 33 - 2


def test_a_damaged_card_is_partial_and_keeps_its_other_rows(tmp_path):
    run = torch_scene()
    del run.files["torch.op_range"][-13:]
    store = convert(run.write(tmp_path), tmp_path / "out")
    assert rows(store, "cards", "status") == [("partial",)]
    assert rows(store, "steps", "step") == [(3,), (4,)]
    assert None not in {op for (op,) in rows(store, "kernels", "framework_op_id")}


@pytest.mark.parametrize("scene", SCENES)
def test_results_do_not_depend_on_the_chunk_size(scene, tmp_path, set_sizes):
    run = SCENES[scene]()
    for name, content in run.files.items():
        if name.endswith(("op_range", "memory_usage", "_func")):
            content[300:450] = bytes(150)
    root, tables = run.write(tmp_path), (*COLUMNS, "flows", "events", "reported_statistics", "diagnostics")
    usual = convert(root, tmp_path / "usual")
    set_sizes(chunk_bytes=5, batch_rows=3)
    small = convert(root, tmp_path / "small")
    for table in tables:
        assert rows(small, table) == rows(usual, table), table


@pytest.mark.parametrize("chunk", [2, 3, 1 << 20])
def test_numbers_that_look_like_a_record_are_not_one(chunk, tmp_path, set_sizes):
    set_sizes(chunk_bytes=chunk)
    layout, path = tlv.TlvLayout(16, {}), tmp_path / "records"
    # From its seventh byte on, the first record reads as another that ends inside the second.
    path.write_bytes(framed(3, framed(3, b"\1" * 16)[:16]) + framed(3, b"\1" * 16) * 2)
    assert [int(at) + found.offset for found in tlv.chunks(path, layout, 66) for at in found.start] == [0, 22, 44]
