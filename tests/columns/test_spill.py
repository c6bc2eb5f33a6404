import pyarrow as pa
import pytest

from profetl.columns.spill import SpillBuffer, coalesce_batches


def batch(first, end):
    numbers = list(range(first, end))
    names = pa.array([f"n{number}" for number in numbers], pa.string()).dictionary_encode()
    return pa.record_batch({"number": pa.array(numbers, pa.int64()), "name": names})


def numbers(batches):
    return [number for each in batches for number in each["number"].to_pylist()]


@pytest.mark.parametrize(("memory_bytes", "files"), [(None, 1), (0, 4), (10**6, 1)])
def test_rows_come_back_in_order_wherever_they_were_kept(tmp_path, memory_bytes, files):
    buffer = SpillBuffer(tmp_path, memory_bytes)
    for first, end in ((0, 3), (3, 3), (3, 5), (5, 9)):
        buffer.add(batch(first, end))
    buffer.spill()
    buffer.add(batch(9, 10))

    assert len(list(tmp_path.iterdir())) == files
    assert buffer.rows == 10
    assert numbers(buffer) == list(range(10))
    assert numbers(buffer.since(3)) == list(range(3, 10))
    assert numbers(buffer.since(9)) == [9]
    assert buffer.read(["name"]).to_pydict() == {"name": [f"n{number}" for number in range(10)]}
    assert numbers(buffer.drain()) == list(range(10))
    assert not list(buffer)
    assert not list(tmp_path.iterdir())


def test_a_buffer_that_outgrows_its_memory_keeps_nothing_there(tmp_path):
    buffer = SpillBuffer(tmp_path, 2 * batch(0, 3).get_total_buffer_size())
    for first, files in ((0, 0), (3, 0), (6, 3), (9, 4)):
        buffer.add(batch(first, first + 3))
        assert len(list(tmp_path.iterdir())) == files
    assert numbers(buffer.since(3)) == list(range(3, 12))


def test_small_batches_are_coalesced(set_sizes):
    set_sizes(batch_rows=8)
    coalesced = list(coalesce_batches(batch(first, first + 2) for first in range(0, 10, 2)))
    assert [len(each) for each in coalesced] == [4, 4, 2]
    assert numbers(coalesced) == list(range(10))
