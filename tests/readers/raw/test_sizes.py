"""Results do not depend on the working sizes."""

import pytest

from fixtures.generator.raw.scenes import (
    captured_graph,
    counted,
    eager,
    expanded,
    fused,
    launched,
    reused_ids,
    static_graph,
)
from profetl import schema
from tests.support.converting import convert, rows


def shrink(set_sizes, batch_rows):
    set_sizes(batch_rows=batch_rows, chunk_bytes=40 * batch_rows, spool_bytes=20_000)


def tables(store):
    return {table: rows(store, table) for table in schema.TABLES}


def chip(number):
    return lambda: counted(number, "PipeUtilization")


@pytest.mark.parametrize(
    "scene", [eager, reused_ids, static_graph, captured_graph, launched, expanded, fused, *map(chip, (0, 1, 5, 15))]
)
def test_records_tasks_and_flows_that_straddle_chunks(tmp_path, set_sizes, scene):
    root = scene().write(tmp_path, slice_bytes=333)
    whole = tables(convert(root, tmp_path / "whole"))
    shrink(set_sizes, 3)
    assert whole["tasks"] and tables(convert(root, tmp_path / "tiny")) == whole


def test_a_real_capture_with_a_run_of_zeros(copy_of, tmp_path, set_sizes):
    root = copy_of("raw/910b-mix-contexts", "mindstudio_profiler_output", "*.db")
    for part in ("stars_soc", "ffts_profile", "task_track"):
        file = next(root.rglob(f"*{part}*.slice_0"))
        file.write_bytes(file.read_bytes()[:50_001] + bytes(3000) + file.read_bytes()[53_001:])
    whole = tables(convert(root, tmp_path / "whole"))
    shrink(set_sizes, 257)
    assert tables(convert(root, tmp_path / "tiny")) == whole
