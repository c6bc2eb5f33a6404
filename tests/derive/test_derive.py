"""Small processes whose figures are worked out by hand. Times count from `T`."""

import numpy as np
import pytest

from profetl.dataset.process_tables import ProcessTables
from profetl.derive import derive

T = 1_760_000_000_000_000_000


class Process:
    def __init__(self, scratch):
        self.cards = ProcessTables(scratch)

    def add(self, table, name, start, end, device=None, **columns):
        card = self.cards.host if device is None else self.cards.device(device)
        row = {"name": name, "start_ns": T + start, "dur_ns": end - start} | columns
        return int(card.append_rows(table, [row])[0])

    def link(self, kind, source, target):
        self.cards.host.append_rows("flows", [{"kind": kind, "from_id": source, "to_id": target}])

    def launch(self, at):
        return self.add("api_calls", "launch", at, at + 1, level="node")

    def kernel(self, start, end, launched=None, name="Add", device=0):
        task = self.add("tasks", name, start, end, device, task_type="KERNEL_AIVEC")
        self.add("kernels", name, start, end, device, id=task)
        if launched is not None:
            self.link("HostToDevice", self.launch(launched), task)
        return task

    def op(self, name, start, end, tid=1, category="cpu_op"):
        return self.add("framework_ops", name, start, end, category=category, pid=1, tid=tid)

    def derive(self, marker=None):
        self.cards.attach_host_rows()
        derive(self.cards, marker)

    def rows(self, table, *columns, device=0):
        found = self.cards.device(device).read(table, columns).to_pylist()
        relative = [[v - T if isinstance(v, int) and v > T // 2 else v for v in row.values()] for row in found]
        return [row[0] if len(columns) == 1 else tuple(row) for row in relative]

    @property
    def findings(self):
        return {finding.code: finding.count for finding in self.cards.diagnostics}


@pytest.fixture
def process(tmp_path):
    return Process(tmp_path)


def test_overlap_gaps_and_the_whole_window(process):
    process.add("tasks", "PROFILING_ENABLE", 0, 1, 0, task_type="PLACE_HOLDER_SQE")
    process.add("tasks", "MEMCPY_ASYNC", 5, 8, 0, task_type="MEMCPY_ASYNC")
    process.kernel(10, 20), process.kernel(20, 30), process.kernel(60, 70)
    process.kernel(41, 44, name="allreduceAivKernel")
    process.add("collectives", "hcom_receive__1_0_1", 25, 45, 0)
    process.derive()
    assert process.rows("overlap", "name", "start_ns", "dur_ns") == [
        ("Computing", 10, 20),
        ("Computing", 60, 10),
        ("Communication", 25, 20),
        ("Communication(Not Overlapped)", 30, 15),
        ("Free", 5, 5),
        ("Free", 45, 15),
    ]
    assert process.rows("kernels", "gap_ns") == [0, 0, 16, 0]
    figures = ("step", "computing_ns", "overlapped_ns", "free_ns", "bubble_ns", "stage_ns", "preparing_ns")
    assert process.rows("steps", *figures) == [(None, 30, 5, 20, 20, 45, None)]


def test_a_kernel_belongs_to_the_step_that_asked_for_it(process):
    process.op("ProfilerStep#7", 0, 100), process.op("ProfilerStep#8", 100, 200), process.op("ProfilerStep#9", 200, 210)
    queued = process.op("aten::add", 90, 95)
    process.kernel(20, 30, launched=10)
    process.link("async_npu", queued, process.kernel(120, 150, launched=110))
    process.kernel(160, 170, launched=130)
    process.derive()
    assert process.rows("kernels", "step", "framework_op_id") == [(7, None), (7, queued), (8, None)]
    assert process.rows("steps", "step", "start_ns", "device_start_ns", "computing_ns", "free_ns", "preparing_ns") == [
        (7, 0, 20, 40, 90, 20),
        (8, 100, 160, 10, 0, 60),
        (9, 200, None, None, None, None),
    ]


def test_each_device_has_its_own_figures(process):
    process.op("ProfilerStep#1", 0, 100)
    process.kernel(20, 30, launched=10), process.kernel(20, 50, launched=12, device=1)
    process.derive()
    assert [process.rows("steps", "step", "computing_ns", device=n) for n in (0, 1)] == [[(1, 10)], [(1, 30)]]


def test_the_vendors_figures_are_kept_and_its_rows_merged(process):
    process.kernel(20, 30, launched=10)
    process.cards.device(0).append_rows("steps", [{"step": 3, "computing_ns": 11}])
    process.cards.device(0).append_rows("steps", [{"step": 3, "start_ns": T, "dur_ns": 50}])
    process.derive()
    assert process.rows("steps", "step", "start_ns", "computing_ns", "preparing_ns") == [(3, 0, 11, 20)]


def test_iterations_are_steps_on_the_device(process):
    process.kernel(20, 30, launched=1), process.kernel(60, 65, launched=2)
    iterations = [{"step": n, "model": 2, "start_ns": T + 50 * (n - 1), "dur_ns": 40} for n in (1, 2)]
    process.cards.device(0).append_rows("steps", iterations)
    process.derive()
    assert process.rows("kernels", "step") == [1, 2]
    assert process.rows("steps", "computing_ns") == [10, 5]


@pytest.mark.parametrize(
    ("table", "marker", "length", "numbers"),
    [
        ("framework_ops", "decode", 40, [0, 1]),
        ("markers", r"decode (\d+)", 40, [5, 6]),
        ("events", "decode", 0, [0, 1]),
    ],
)
def test_a_step_marker_wins(process, table, marker, length, numbers):
    process.op("ProfilerStep#1", 0, 100)
    process.add(table, "decode 5", 0, length), process.add(table, "decode 6", 50, 50 + length)
    process.kernel(20, 30, launched=10), process.kernel(70, 75, launched=60)
    process.cards.device(0).replace("kernels", step=1)
    process.derive(marker)
    assert process.rows("kernels", "step") == numbers
    assert process.rows("steps", "step", "computing_ns") == list(zip(numbers, [10, 5], strict=True))


def test_a_step_marker_that_matches_nothing_is_reported(process):
    process.op("ProfilerStep#1", 0, 100)
    process.kernel(20, 30, launched=10)
    process.derive("decode")
    assert process.rows("kernels", "step") == [1]
    assert process.findings == {"derive.step_marker_unmatched": 1}


def test_parents(process):
    step, add = process.op("step", 0, 100), process.op("aten::add", 10, 20)
    frame = process.op("train.py(3): main", 5, 90, category="python_function")
    process.op("<built-in add>", 9, 21, category="python_function")
    process.op("Enqueue@Add", 12, 13, category="enqueue")
    process.op("Dequeue@Add", 14, 15, tid=2, category="dequeue")
    process.op("aten::pin_memory", 14, 15, tid=3)
    process.op("autograd::engine::evaluate_function: AddBackward0", 40, 50, tid=4)
    process.kernel(20, 30)
    process.derive()
    assert process.rows("framework_ops", "parent_id") == [None, step, None, frame, add, None, None, step]


def test_lost_launches_and_early_kernels_are_counted(process):
    process.op("ProfilerStep#1", 0, 100), process.op("ProfilerStep#2", 100, 200)
    process.kernel(20, 30, launched=25), process.kernel(120, 130, launched=110)
    process.launch(140), process.launch(150)
    process.derive()
    assert process.findings == {"derive.launch_without_task": 2, "derive.before_launch": 1}
    assert process.rows("steps", "lost_launches") == [0, 2]


@pytest.mark.parametrize(("launched", "stamp"), [(None, -T), (5, -T), (5, -3600 * 10**9)])
def test_a_kernel_stamped_at_zero_is_not_idle_time(process, launched, stamp):
    process.kernel(stamp, stamp + 4, launched), process.kernel(20, 30, launched), process.kernel(40, 50, launched)
    process.add("overlap", "Free", stamp + 4, 20, 0)
    process.cards.device(0).append_rows("steps", [{"free_ns": -stamp}])
    process.derive()
    assert process.findings == {"derive.stamped_at_zero": 1}
    assert process.rows("kernels", "start_ns", "dur_ns", "gap_ns") == [(None, 4, None), (20, 10, 0), (40, 10, 10)]
    assert process.rows("steps", "start_ns", "free_ns") == [(20, 10)]


def test_a_call_from_long_ago_does_not_move_the_origin(process):
    process.add("api_calls", "aclrtSetDevice", -2 * 86_400 * 10**9, 3)
    process.kernel(20, 30, launched=10)
    process.derive()
    assert process.cards.host.info.start_ns == T + 10
    assert process.findings == {"derive.early_host_row": 1}


def test_a_device_clock_that_is_wrong_throughout_keeps_its_times(process):
    for at in np.arange(3) * 100:
        process.kernel(int(at) - 10**12, int(at) - 10**12 + 10, launched=int(at))
    process.derive()
    assert process.findings == {"derive.before_launch": 3}


@pytest.mark.parametrize(
    ("call", "returned", "most", "code"),
    [
        ("aclrtSynchronizeDevice", 250, 50, "derive.clock_skew"),
        ("aclrtSynchronizeDevice", 230, 30, "derive.before_launch"),  # no constant skew explains both
        ("aclrtSynchronizeEvent", 250, None, "derive.before_launch"),  # it may not have waited for the kernel
    ],
)
def test_launches_and_synchronisations_bound_the_skew(process, call, returned, most, code):
    process.kernel(100, 200, launched=141), process.kernel(300, 900, launched=280)
    process.add("api_calls", call, 160, returned)
    process.derive()
    info = process.cards.device(0).info
    assert (info.skew_min_ns, info.skew_max_ns) == (41, most)
    assert process.findings == {code: 1}
    assert process.rows("kernels", "start_ns") == [100, 300]


def test_a_process_with_no_rows(process):
    process.derive()
    assert not process.cards.host.rows("steps") and not process.findings


def test_counters_that_outlast_their_kernel_are_kept_and_counted(process):
    times = [{"aic_total_time_ns": 0, "aiv_total_time_ns": 26_000}, {"aic_total_time_ns": 41}]
    times += [{"aic_total_time_ns": 20, "aiv_total_time_ns": 9}, {"aic_mac_ratio": 0.5}]
    metrics = [{"id": process.kernel(20 * at, 20 * at + 10)} | row for at, row in enumerate(times)]
    process.cards.device(0).append_rows("kernel_metrics", metrics)
    process.derive()
    assert process.findings == {"derive.counters_overrun": 2}
    assert process.rows("kernel_metrics", "aiv_total_time_ns") == [26_000, None, 9, None]


def test_launches_whose_tasks_ran_are_unlinked_and_not_lost(process):
    process.kernel(20, 30, launched=10), process.kernel(100, 110, launched=50)
    process.launch(20), process.launch(30), process.kernel(40, 50), process.kernel(60, 70)
    process.launch(60), process.launch(70), process.kernel(120, 130)
    process.derive()
    assert process.findings == {"derive.launch_unlinked": 3, "derive.launch_without_task": 1}
    assert process.rows("steps", "lost_launches") == [1]


def test_tasks_that_share_one_launch_account_for_the_other_launches(process):
    first, _ = process.launch(10), process.launch(15)
    for start in (20, 40):
        process.link("HostToDevice", first, process.kernel(start, start + 10))
    process.derive()
    assert process.findings == {"derive.launch_unlinked": 1}


def test_work_from_before_the_window_does_not_hide_a_loss_at_its_end(process):
    process.kernel(0, 5), process.kernel(20, 30, launched=10), process.launch(40)
    process.derive()
    assert process.findings == {"derive.launch_without_task": 1}


def test_without_links_it_is_unknown_whether_launches_were_lost(process):
    process.launch(10), process.kernel(20, 30)
    process.derive()
    assert process.findings == {"derive.no_launch_links": 1}
    assert process.rows("steps", "lost_launches") == [None]


@pytest.mark.parametrize(
    ("pattern", "figures", "findings"),
    [
        (None, (30, 0, 10), {"derive.communication_counted_as_free": 1}),
        ("Dispatch|AivKernel", (10, 30, 0), {}),
        ("Combine", (30, 0, 10), {"derive.communication_counted_as_free": 1, "derive.comm_kernels_unmatched": 1}),
    ],
)
def test_an_engines_own_kernels_can_be_named_as_communication(process, pattern, figures, findings):
    process.kernel(0, 20, name="MoeDistributeDispatch"), process.kernel(20, 30, name="reduce_scatterAivKernel")
    process.kernel(30, 40)
    process.cards.attach_host_rows()
    derive(process.cards, comm_kernels=pattern)
    assert process.rows("steps", "computing_ns", "exposed_communication_ns", "free_ns") == [figures]
    assert process.findings == findings
