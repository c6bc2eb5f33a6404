"""The views on small scenes worked out by hand, in DuckDB and in SQLite alike."""

import pytest

import profetl
from profetl import schema
from tests.support.datasets import T0, row_id


def at(start, end, **row):
    return {"start_ns": T0 + start, "dur_ns": end - start} | row


def test_a_calls_own_time_leaves_out_the_calls_within_it(both):
    calls = [at(0, 100, name="outer"), at(10, 40, name="inner"), at(20, 30, name="leaf"), at(40, 70, name="inner")]
    calls = [call | {"tid": 1} for call in calls] + [
        at(5, 95, name="elsewhere", tid=2),
        at(50, 50, name="instant", tid=1),
    ]
    assert both("SELECT name, count, total_ns, self_ns FROM api_statistics ORDER BY name", api_calls=calls) == [
        ("elsewhere", 1, 90, 90),
        ("inner", 2, 60, 50),
        ("instant", 1, 0, 0),
        ("leaf", 1, 10, 10),
        ("outer", 1, 100, 40),
    ]


def test_each_idle_gap_has_its_cause_and_its_host_call(both):
    kernels = [at(start, start + 100, name=f"k{start}") for start in (1000, 2000, 3000, 4000, 4110, 5000)]
    launches = [(900, 910), (1900, 1950), (2900, 2950), (2960, 2970), (2980, 2990)]
    calls = [at(*span, name="launch") for span in launches]
    calls += [at(1200, 1800, name="aclnnSlow"), at(2050, 2800, name="aclrtSynchronizeStream")]
    flows = [
        {"kind": "HostToDevice", "from_id": row_id("api_calls", n), "to_card": 1, "to_id": row_id("tasks", n)}
        for n in range(len(launches))
    ]
    wait = at(3100, 3990, task_type="EVENT_WAIT", id=row_id("tasks", 99))
    sql = f"SELECT start_ns - {T0}, dur_ns, cause, host_call, next_name FROM idle_gaps ORDER BY 1"
    assert both(sql, kernels=kernels, api_calls=calls, flows=flows, tasks=[wait]) == [
        (1100, 900, "late launch", "aclnnSlow", "k2000"),
        (2100, 900, "host synchronisation", "aclrtSynchronizeStream", "k3000"),
        (3100, 900, "event wait", None, "k4000"),
        (4100, 10, "dispatch", None, "k4110"),
        (4210, 790, None, None, "k5000"),
    ]


def test_a_collective_on_another_stream_leaves_no_gap(both):
    scene = {"kernels": [at(0, 100), at(500, 600), at(700, 800)], "collectives": [at(50, 650)]}
    assert both(f"SELECT start_ns - {T0}, dur_ns FROM idle_gaps", **scene) == [(650, 50)]


@pytest.mark.parametrize(
    ("op_type", "inputs", "formats", "output", "flops"),
    [
        ("MatMulV2", "32,1024;512,1024;512", "ND;ND;ND", "32,512", 2 * 32 * 1024 * 512),
        ("MatMulV3", "1024,32;1024,512", "ND;ND", "32,512", 2 * 32 * 1024 * 512),
        ("BatchMatMulV2", "4,8,16,64;4,8,64,32", "ND;ND", "4,8,16,32", 2 * 32 * 16 * 64 * 32),
        ("MatMulV2", "32,1024;32,64,16,16", "ND;FRACTAL_NZ", "32,512", 2 * 32 * 1024 * 512),
        ("MatMulV2", "64,1,16,16;64,32,16,16", "FRACTAL_NZ;FRACTAL_NZ", "2,512", 2 * 2 * 1024 * 512),
        ("MatMulV2", "64,2,16,16;1024,512", "FRACTAL_NZ;ND", "17,512", 2 * 17 * 1024 * 512),
        ("MatMulV2", "64,2,16,16;1024,512", "FRACTAL_NZ;ND", "32,512", 2 * 32 * 1024 * 512),
        ("GroupedMatmul", "300,64;8,64,128", "ND;ND", "300,128", 2 * 300 * 64 * 128),
        ("MatMulV2", "32,1024;7,9", "ND;ND", "32,512", None),
        ("MatMulV2", "-1,x", "ND", "32,512", None),
    ],
)
def test_the_rate_of_a_matrix_product(op_type, inputs, formats, output, flops, both):
    shapes = {"input_shapes": inputs, "input_formats": formats, "output_shapes": output, "output_formats": "ND"}
    kernels = [at(0, length, op_type=op_type, **shapes) for length in (500, 1500)] + [at(0, 9, op_type="Add", **shapes)]
    assert both("SELECT count, flops, flops_per_s FROM matmul_rates", kernels=kernels) == [
        (2, flops, flops and flops * 1e6)
    ]


def test_device_time_by_op_and_range_has_a_row_for_what_none_accounts_for(both):
    ops = [
        at(0, 100, name="forward"),
        at(10, 50, name="aten::linear", parent_id=row_id("framework_ops", 0)),
        at(20, 30, name="Conv2D", parent_id=row_id("framework_ops", 1)),
        at(200, 210, name="aten::add"),
    ]
    ops = [op | {"category": "cpu_op", "tid": 7} for op in ops]
    ops.append(at(5, 60, name="nn.Module: Linear_0", category="python_function", tid=7))
    launchers = {60: row_id("framework_ops", 2), 30: row_id("framework_ops", 3), 10: None}
    scene = {
        "framework_ops": ops,
        "kernels": [at(1000, 1000 + length, framework_op_id=op) for length, op in launchers.items()],
        "markers": [at(190, 300, name="tail", tid=7), at(0, 300, name="other thread", tid=8)],
    }
    sql = "SELECT name, host_self_ns, device_total_ns, share FROM framework_op_statistics ORDER BY name NULLS FIRST"
    assert both(sql, **scene) == [
        (None, None, 10, 0.1),
        ("Conv2D", 10, 60, 0.6),
        ("aten::add", 10, 30, 0.3),
        ("aten::linear", 30, 60, 0),
        ("forward", 60, 60, 0),
    ]
    assert both("SELECT kind, name, kernel_ns FROM range_statistics ORDER BY kind, name NULLS FIRST", **scene) == [
        ("annotation", None, 40),
        ("annotation", "forward", 60),
        ("module", None, 40),
        ("module", "Linear_0", 60),
        ("mstx", None, 70),
        ("mstx", "other thread", 0),
        ("mstx", "tail", 30),
    ]


def test_the_peak_and_what_was_alive_at_it(both):
    lives = {"early": (None, 30, 5), "a": (10, 40, 10), "b": (20, 25, 30), "late": (35, None, 20)}
    allocations = [
        {"name": name, "bytes": size, "allocated_ns": born and T0 + born, "released_ns": died and T0 + died}
        for name, (born, died, size) in lives.items()
    ]
    sql = "SELECT name, peak_ns FROM peak_allocations ORDER BY name"
    assert both(sql, allocations=allocations) == [(name, T0 + 20) for name in ("a", "b", "early")]
    samples = [
        {"kind": "allocator", "component": "PTA", "ts_ns": T0 + n, "allocated_bytes": size, "reserved_bytes": 10 * n}
        for n, size in enumerate((3, 9, 9, 4))
    ]
    sql = "SELECT allocated_bytes, allocated_peak_ns, reserved_bytes, reserved_peak_ns FROM memory_peaks"
    assert both(sql, memory_samples=samples) == [(9, T0 + 1, 30, T0 + 3)]


def test_bandwidths(both):
    collectives = [at(0, 1000, op_type="hcom_allReduce_", bytes=size, transit_ns=250) for size in (1000, 3000)]
    sql = "SELECT count, bytes_per_s, transit_bytes_per_s FROM collective_bandwidth"
    assert both(sql, collectives=collectives) == [(2, 2e9, 8e9)]
    links = [{"src_rank": 0, "dst_rank": 1, "comm_group": group, "bytes": 900, "transit_ns": 50} for group in "12"]
    assert both("SELECT rank, capture, dst_rank, bytes_per_s FROM link_bandwidth", comm_links=links) == [
        (0, "run", 1, 18e9)
    ]


def test_slices_has_every_timed_row_once(demo):
    dataset = profetl.open(demo)
    timed = sum(len(dataset.table(table, columns=["id"])) for table in schema.timed_tables().values())
    counts = dataset.sql("SELECT count(*), count(DISTINCT (card, id)), count(rank), count(capture) FROM slices")
    assert [column[0].as_py() for column in counts.columns] == [timed] * 4


def test_no_device_time_is_charged_to_ops_twice(demo):
    """Raw data links an op to a mix kernel's wrapper and to a collective's tasks too."""
    sums = profetl.open(demo).sql("""
        SELECT (SELECT sum(device_self_ns) FROM framework_op_statistics) AS charged,
               (SELECT sum(dur_ns) FROM kernels) + (SELECT sum(dur_ns) FROM collectives) AS spent""")
    assert sums["charged"] == sums["spent"]


def launched(kernels, calls, others=()):
    """The tables in which the n-th call launches the n-th kernel."""
    flows = [
        {"kind": "HostToDevice", "from_id": row_id("api_calls", n), "to_card": 1, "to_id": row_id("tasks", n)}
        for n in range(len(calls))
    ]
    calls = [at(*span, name="launch") for span in calls]
    return {"kernels": [at(*span) for span in kernels], "api_calls": [*calls, *others], "flows": flows}


SKEWED = launched(
    kernels=[(100, 200), (210, 300), (305, 400)],
    calls=[(141, 145), (220, 225), (230, 235)],
    others=[at(240, 450, name="aclrtSynchronizeDevice")],
)


def test_the_skew_is_bounded_where_the_dataset_does_not_state_it(both):
    assert both("SELECT skew_min_ns, skew_max_ns, skew_ns FROM clock_skews", **SKEWED) == [(41, 50, 41)]


def test_a_launch_is_not_late_by_the_skew_alone(both):
    assert both("SELECT cause FROM idle_gaps ORDER BY start_ns", **SKEWED) == [("dispatch",), ("dispatch",)]


def test_the_queue_is_counted_on_the_devices_clock(both):
    assert both("SELECT queued_ns, depth FROM launch_queue ORDER BY id", **SKEWED) == [(0, 0), (31, 1), (116, 0)]


def test_a_card_with_no_kernels_has_no_gaps(both):
    assert both("SELECT dur_ns FROM idle_gaps", collectives=[at(0, 10), at(500, 600)]) == []


def handshake(planes, members=(8, 10, 12, 14)):
    """A collective of member 0. Each plane notifies one peer, waits for one until some time, and then copies."""
    shared = {"collective_id": row_id("collectives", 0), "src_group_rank": 0}
    tasks = []
    for plane, (notified, awaited, until) in enumerate(planes):
        own = shared | {"plane": plane, "dst_group_rank": awaited}
        tasks += [
            at(0, 10, name="Notify_Record") | own | {"dst_group_rank": notified},
            at(10, until, name="Notify_Wait") | own,
            at(90_000, 91_000, name="Memcpy") | own,
            at(91_000, 99_000, name="Notify_Wait") | own,
        ]
    group = {"comm_group": "1", "group_rank": 0, "size": len(members), "members": list(members)}
    return {"collectives": [at(0, 99_000, comm_group="1")], "comm_tasks": tasks, "comm_groups": [group]}


PEERS = f"SELECT peer_rank, arrival_ns - {T0}, waited_ns, topology FROM peer_arrivals ORDER BY 1"


def test_a_mesh_shows_when_each_peer_arrived(both):
    assert both(PEERS, **handshake([(1, 1, 30), (2, 2, 80_000), (3, 3, 5_000)])) == [
        (10, None, 0, "mesh"),
        (12, 80_000, 80_000, "mesh"),
        (14, 5_000, 5_000, "mesh"),
    ]


def test_two_rings_are_no_mesh(both):
    assert [row[-1] for row in both(PEERS, **handshake([(1, 3, 80_000), (3, 1, 5_000)]))] == ["ring", "ring"]
