"""A small part travels in its process's result. The published rows are the same either way."""

from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

from profetl.dataset import inline
from profetl.dataset.process_tables import ProcessTables
from profetl.errors import ProfetlError
from profetl.pipeline.reading import ReadTask
from tests.support.converting import DEMO, contents, convert


@pytest.mark.parametrize("inline_bytes", [0, 20_000, 64 << 20])
def test_a_job_holds_no_more_than_its_share_inline(inline_bytes, demo_rows, tmp_path, monkeypatch, set_sizes):
    set_sizes(inline_bytes=inline_bytes)
    results, read = [], ReadTask.__call__
    monkeypatch.setattr(ReadTask, "__call__", lambda task: results.append(read(task)) or results[-1])
    assert contents(convert(DEMO, tmp_path)) == demo_rows
    held = sum(len(part.data) for result in results for part in result.inline_parts)
    assert inline_bytes > held > 0 or held == inline_bytes == 0
    assert any(result.parts for result in results) == (inline_bytes <= 20_000)


def test_a_stopped_run_resumes_from_its_parts_unless_they_are_cut(demo_rows, tmp_path, reads, set_sizes):
    set_sizes(inline_bytes=0)
    with mock.patch("profetl.pipeline.convert.publish", side_effect=ProfetlError("stop")), pytest.raises(ProfetlError):
        convert(DEMO, tmp_path)
    cut, *whole = tmp_path.glob(".work/parts/*.parts")
    assert len(whole) == len(reads) - 1
    cut.write_bytes(cut.read_bytes()[:-1])
    reads.clear()
    assert contents(convert(DEMO, tmp_path)) == demo_rows
    assert len(reads) == 1


@pytest.mark.parametrize(("rows", "is_small"), [(10, True), (1000, False)])
def test_coded_text_counts_at_its_full_length(rows, is_small, tmp_path):
    card = ProcessTables(tmp_path).host
    stacks = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["frame;" * 2000])
    card.append("framework_ops", {"call_stack": stacks})
    assert inline.is_small(card.spools["framework_ops"]) == is_small
