"""Communication summaries from tasks, against the vendor's and against arithmetic."""

import pytest

from profetl.dataset.process_tables import ProcessTables
from profetl.derive.communication import derive_communication
from tests.support.converting import convert, rows
from tests.support.datasets import T0

SUMMARIES = ("analysis.db", "communication.json", "communication_matrix.json")
TIMES = ("elapse_ns", "transit_ns", "wait_ns", "synchronization_ns", "idle_ns")
PAIR = ("rank", "step", "op_kind", "is_p2p", "src_group_rank", "dst_group_rank", "link", "bytes")


@pytest.mark.parametrize("capture", ["pytorch/db-level1", "pytorch/text-level1"])
def test_without_the_vendor_s_summaries_the_figures_are_the_same(converted, copy_of, tmp_path, capture):
    theirs, ours = converted(capture), convert(copy_of(capture, *SUMMARIES), tmp_path / "out", align="none")
    for table, keys, times in (
        ("collectives", ("rank", "name"), TIMES),
        ("comm_transfers", ("rank", "collective_id", "link", "bytes", "large_packet_ratio"), ("transit_ns",)),
        ("comm_packets", ("rank", "collective_id", "link", "packet_bytes", "count"), ("transit_ns",)),
        ("comm_links", PAIR, ("transit_ns",)),
        ("comm_link_samples", (*PAIR, "sample", "collective"), ("transit_ns",)),
    ):
        found, expected = (
            {row[: len(keys)]: row[len(keys) :] for row in rows(store, table, *keys, *times)}
            for store in (ours, theirs)
        )
        assert len(expected) >= 8
        assert found.keys() == expected.keys()
        # The vendor adds up fractions of nanoseconds, which its own tasks do not keep.
        assert all(found[key] == pytest.approx(expected[key], abs=10) for key in expected), table


def test_level_0_has_no_figures(converted):
    store = converted("pytorch/db-level0")
    assert (set(rows(store, "collectives", "wait_ns")), store.rows("comm_links")) == ({(None,)}, 0)


WAIT = {"name": "Notify_Wait", "transport": "LOCAL"}
NOTIFY = {"name": "RDMASend", "transport": "RDMA", "rdma_type": "RDMA_SEND_NOTIFY"}


def payload(size):
    return NOTIFY | {"rdma_type": "RDMA_SEND_PAYLOAD", "bytes": size, "dst_group_rank": 8}


def copy(link, size, peer=1):
    return {"name": "Memcpy", "transport": "SDMA", "link": link, "bytes": size, "dst_group_rank": peer}


def derived(tmp_path, name, *planes):
    """Every task lasts 10 ns and starts 12 ns after the one before. The last plane is the master."""
    card = ProcessTables(tmp_path).device(0)
    (op,) = card.append("collectives", {"name": [name], "start_ns": T0, "dur_ns": 1, "comm_group": "1"}).tolist()
    tasks = [
        task | {"plane": plane, "is_master": plane == len(planes) - 1, "start_ns": T0 + 12 * at, "dur_ns": 10}
        for plane, tasks in enumerate(planes)
        for at, task in enumerate(tasks)
    ]
    shared = {"collective_id": op, "src_group_rank": 0}
    card.append_rows("comm_tasks", [task | shared | {"id": at} for at, task in enumerate(reversed(tasks))])
    derive_communication(card)
    return lambda table, *columns: [tuple(row.values()) for row in card.read(table, columns).to_pylist()]


def test_an_rdma_transfer_runs_from_its_payloads_to_the_fourth_task_after_them(tmp_path):
    inside = payload(7)  # among the four, so part of the transfer before it
    plane = [
        WAIT,
        payload(400_000),
        payload(200_000),
        NOTIFY,
        WAIT,
        inside,
        WAIT,
        WAIT,
        payload(100),
        *[NOTIFY, WAIT] * 2,
    ]
    read = derived(tmp_path, "hcom_allReduce__001_0_1", [*plane, payload(9), NOTIFY])  # the last one is cut off
    assert read("collectives", *TIMES) == [(178, 70 + 58, 20, 10, 30)]
    assert read("comm_packets", "link", "packet_bytes", "transit_ns") == [("RDMA", 100, 58), ("RDMA", 600_000, 70)]
    assert read("comm_transfers", "link", "bytes", "large_packet_ratio") == [("RDMA", 600_100, 0.5)]
    assert read("comm_links", "dst_group_rank", "link", "bytes", "transit_ns") == [(8, "RDMA", 600_100, 128)]


def test_a_send_is_confirmed_by_two_tasks(tmp_path):
    read = derived(tmp_path, "hcom_send__001_0_1", [payload(5), NOTIFY, WAIT] * 9 + [WAIT])
    assert read("collectives", "transit_ns", "wait_ns", "synchronization_ns") == [(9 * 34, 10, 0)]
    assert read("comm_packets", "count") == [(9,)]


def test_time_counts_on_the_master_plane_and_traffic_on_all(tmp_path):
    other = [copy("HCCS_SW", 40_000_000), copy("PCIE", 50, 2), WAIT]
    read = derived(
        tmp_path, "hcom_reduceScatter__001_0_1", other, [copy("ON_CHIP", 8, None), WAIT, copy("HCCS", 60), WAIT]
    )
    assert read("collectives", *TIMES) == [(46, 10, 20, 10, 16)]
    transfers = [("HCCS", 40_000_060, 20, 0.5), ("PCIE", 50, 10, 0), ("SDMA", 40_000_110, 30, 0)]
    assert read("comm_transfers", "link", "bytes", "transit_ns", "large_packet_ratio") == transfers
    links = [("reduce", 0, "LOCAL", 8), ("reduce", 1, "HCCS", 40_000_060), ("reduce", 2, "PCIE", 50)]
    assert read("comm_links", "op_kind", "dst_group_rank", "link", "bytes") == links
