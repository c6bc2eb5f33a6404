"""The table of support.md: the kinds that the vendor's parser reads, marked from the raw reader's registry."""

from typing import NamedTuple

from profetl.readers.raw.kinds import KINDS, Kind

COLUMNS = {"310": (0,), "910A": (1,), "310P": (4,), "910B": (5,), "310B": (7,), "950": (15,)}
COLUMNS["Others"] = (2, 3, 8, 9, 11, 16)
MARKS = ("not read", "unchecked", "vendor", "real")

V6 = (15, 16)
TO_910B = (0, 1, 2, 3, 4, 5)
BEFORE_V6 = (*TO_910B, 7, 8, 11)
ALL = (*BEFORE_V6, *V6)
STARS = (5, 7, 8, 11, *V6)


class Row(NamedTuple):
    files: str  # the kinds' names, with spaces between
    holds: str
    chips: tuple[int, ...] = ALL  # those for which the vendor parses it
    part: str = ""  # a row with a part is more of the kind above it


# One row for each kind in the dispatch table of msprof 26.0.0 that has a parser.
DISPATCHED = (
    Row("hash_dic type_info_dic", "names", (*ALL, 9)),
    Row("api_event", "API calls"),
    Row("task_track", "task launches"),
    Row("node_basic_info", "operator types and blocks"),
    Row("node_attr_info", "operator attributes"),
    Row("tensor_info", "shapes"),
    Row("context_id_info", "subtasks of a launch", (5, 7, 8, 11)),
    Row("memcpy_info", "sizes of copies", BEFORE_V6),
    Row("expand_stream_spec", "width of stream ids", (5,)),
    Row("hccl_op_info", "collectives"),
    Row("hccl_info", "their tasks"),
    Row("mc2_comm_info", "MC2 groups", (4, 5, *V6)),
    Row("Multi_Thread", "HCCL's threads", BEFORE_V6),
    Row("graph_id_map", "model names", (*ALL, 9)),
    Row("fusion_op_info", "fused operators"),
    Row("logic_stream_info", "logical streams", BEFORE_V6),
    Row("capture_stream_info", "captured graphs", (2, 3, 4, 5, *V6)),
    Row("capture_op_info", "their operators", (2, 3, 4, 5, *V6)),
    Row("msproftx", "mstx and msproftx marks"),
    Row("task_memory_info", "the graph engine's allocations"),
    Row("static_op_mem", "a static graph's memory plan"),
    Row("memory_application", "memory requests, which no export shows", BEFORE_V6),
    Row("stars_soc", "task times", STARS),
    Row("hwts", "task times", (1, 2, 3, 4)),
    Row("hwts.aiv_data", "vector core task times", (2, 3, 4)),
    Row("ts_track", "id wraps; the 310's tasks and counters"),
    Row("ts_track", "iterations", ALL, "step trace"),
    Row("ts_track", "mstx marks on streams", ALL[1:], "marks"),
    Row("ffts_profile", "PMU counters", STARS),
    Row("ffts_profile", "PMU samples", STARS, "sample-based"),
    Row("aicore", "PMU counters", (0, 1, 2, 3, 4)),
    Row("aicore", "PMU samples", (0, 1, 2, 3, 4), "sample-based"),
    Row("aiVectorCore", "vector core PMU counters", (2, 3, 4)),
    Row("aiVectorCore", "vector core PMU samples", (2, 3, 4), "sample-based"),
    Row("l2_cache", "L2 counters", ALL[1:]),
    Row("socpmu", "TLB and L2 counters, page faults", (5, *V6)),
    Row("lpmFreqConv", "core frequency", (5, 7, *V6)),
    Row("lpmInfoConv", "frequency and voltage", (5,)),
    Row("aicpu", "communication run from the AI CPU"),
    Row("aicpu", "AI CPU operators, data queues", ALL, "operators and queues"),
    Row("DATA_PREPROCESS.AICPU", "AI CPU operators, older form", BEFORE_V6),
    Row("DATA_PREPROCESS.AICPUMI", "queue waits, older form", TO_910B),
    Row("DATA_PREPROCESS.AICPU_MODEL", "iterations, older form", ALL[1:]),
    Row("npu_mem npu_mem.app", "memory in use", tuple(chip for chip in ALL if chip != 2)),
    Row("npu_module_mem", "memory by CANN module", ALL[1:]),
    Row("hbm", "HBM bandwidth"),
    Row("ddr", "DDR bandwidth", (0, 1, 2, 3, 4, 7, 8, 11)),
    Row("llc", "last-level cache"),
    Row("qos", "bandwidth by QoS stream", (5,)),
    Row("stars_soc_profile", "SIO, QoS, accelerator and link levels", STARS),
    Row("pcie", "PCIe", (*TO_910B, *V6)),
    Row("hccs", "HCCS", TO_910B),
    Row("nic", "network ports", (0, 1, 5, 7, 8, 11)),
    Row("roce", "RoCE ports", (0, 1, 5)),
    Row("netdev_stats", "MAC and RoCE counts", BEFORE_V6),
    Row("ub", "UB ports", V6),
    Row("dvpp", "media engines", (0, 1, *STARS)),
    Row("SystemCpuUsage host_sys_cpu", "all CPUs"),
    Row("Memory host_sys_mem", "all system memory"),
    Row("*-CpuUsage", "a process's CPU time"),
    Row("*-Memory", "a process's memory"),
    Row("ccu0.instr ccu1.instr", "CCU loops and waits", V6),
    Row("ccu_group_info", "sizes of CCU loops", V6),
    Row("ccu_task_info", "CCU tasks, which no export shows", V6),
    Row("ccu_wait_signal_info", "masks of CCU waits", V6),
    Row("ccu0.stat ccu1.stat", "CCU channel delays", V6),
    Row("dpu_track", "DPU tasks", V6),
    Row("dpu_hccl_info", "DPU communication", V6),
    Row("instr.group_*", "instruction-level profile", (5, 7, 8, 11)),
    Row("instr.biu_perf_group*", "instruction-level profile", V6),
    Row("ai_ctrl_cpu", "perf samples of the control CPU"),
    Row("ai_ctrl_cpu", "perf samples of the AI CPU"),
    Row("tscpu", "samples of the scheduler's CPU", BEFORE_V6),
    Row("Framework.device_queue Framework.dataset_iterator", "MindSpore 1's host queue", TO_910B),
    Row("Framework.parallel_strategy", "MindSpore 1's parallel layout", (1, 2, 3, 4, 5)),
    Row("nano_stars_profile", "platform 9's tasks", (9,)),
    Row("model_exeom", "platform 9's models", (9,)),
    Row("*.dbg", "platform 9's operators", (9,)),
)
# The vendor reads these by other means, or in other releases.
OTHERS = (
    Row("host_cpu", "the process's CPU usage"),
    Row("host_mem", "its memory"),
    Row("host_disk", "its disk traffic"),
    Row("host_network", "the host's network traffic"),
    Row("host_syscall", "system calls"),
    Row("host_pthreadcall", "pthread calls"),
    Row("task_track_v2", "task launches, newer form"),
    Row("capture_stream_info_v2", "captured graphs, newer form"),
    Row("Msprof.msproftx Msprof.msproftx_ex", "marks, older form", BEFORE_V6),
    Row("DATA_PREPROCESS.DP", "data queues, older form", BEFORE_V6),
    Row("host_platform_uncore.bin", "the host CPU's uncore counters"),
)


def entries(row: Row) -> list[Kind]:
    return [kind for kind in KINDS if kind.name in row.files.split() and kind.part == row.part]


def mark(row: Row, chips: tuple[int, ...]) -> str:
    """The weakest mark among the chips for which the vendor parses the kind."""
    marks = [kind.check(chip) for chip in chips if chip in row.chips for kind in entries(row)]
    return min(marks, key=MARKS.index, default="not read" if set(chips) & set(row.chips) else "")


def table() -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    numbers = iter(range(1, len(DISPATCHED) + 1))
    return ("", "Kind", "Holds", *COLUMNS), [
        (
            str(next(numbers)) if row in DISPATCHED and not row.part else "",
            ", ".join(f"`{name}`" for name in row.files.split()) + f" ({row.part})" * bool(row.part),
            row.holds,
            *(mark(row, chips) for chips in COLUMNS.values()),
        )
        for row in (*DISPATCHED, *OTHERS)
    ]
