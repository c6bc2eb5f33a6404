"""The registry of record kinds. A kind that is not here is counted in `diagnostics`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from profetl.readers.raw.device.iterations import read_iterations
from profetl.readers.raw.device.mc2_phases import read_phases
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.samples import (
    ai_cpu,
    bandwidth,
    cores,
    links,
    marks,
    memory,
    offload,
    os_calls,
    soc,
    soc_pmu,
    system,
    usage,
)

Check = Literal["real", "vendor", "unchecked"]


@dataclass(frozen=True)
class Kind:
    name: str  # as `Slice.kind` gives it; `*` stands for a process id
    side: Literal["host", "device"]
    # Called once for each folder that holds the kind, after the tasks are in. None: the code that needs it reads it.
    read: Callable[[ProfDirectory, Folder], None] | None = None
    real: tuple[int, ...] = ()  # the chips on which it is checked on a real capture
    vendor: tuple[int, ...] = ()  # those on which it is checked against the vendor's parser, on synthetic data
    part: str = ""  # which of the file's records, where another entry has the rest

    @property
    def label(self) -> str:
        return f"{self.name} ({self.part})" if self.part else self.name

    def is_named(self, name: str, folder: Folder) -> bool:
        side = "host" if folder.device is None else "device"
        return (self.side, self.name) == (side, re.sub(r"^\d+-", "*-", name))

    def check(self, chip: int) -> Check:
        if chip in self.real:
            return "real"
        return "vendor" if chip in self.vendor else "unchecked"


_STARS = (5, 7, 15)
_EVERY = (0, 1, 4, *_STARS)

_CORE = (
    Kind("hash_dic", "host", real=(5, 7), vendor=_EVERY),
    Kind("type_info_dic", "host", real=(5, 7), vendor=_EVERY),
    Kind("api_event", "host", real=(5, 7), vendor=_EVERY),
    Kind("task_track", "host", real=(5, 7), vendor=_EVERY),
    Kind("task_track_v2", "host"),
    Kind("node_basic_info", "host", real=(5, 7), vendor=_EVERY),
    Kind("tensor_info", "host", real=(7,), vendor=_EVERY),
    Kind("expand_stream_spec", "host", real=(5,)),
    Kind("context_id_info", "host", real=(5,)),
    Kind("node_attr_info", "host", vendor=(5,)),
    Kind("memcpy_info", "host", vendor=(5,)),
    Kind("hccl_info", "host", vendor=(1, 4, *_STARS)),
    Kind("hccl_op_info", "host", vendor=(5,)),
    Kind("mc2_comm_info", "host", vendor=(5,)),
    Kind("capture_stream_info", "host", vendor=(5,)),
    Kind("capture_stream_info_v2", "host"),
    Kind("capture_op_info", "host", vendor=(5,)),
    Kind("fusion_op_info", "host", vendor=_EVERY),
    Kind("graph_id_map", "host", vendor=_EVERY),
    Kind("logic_stream_info", "host", vendor=(5,)),
    Kind("stars_soc", "device", real=(5, 7), vendor=_STARS),
    Kind("ffts_profile", "device", real=(5, 7), vendor=_STARS),
    Kind("ts_track", "device", real=(5,), vendor=(0, 1, 4, 7)),
    Kind("ts_track", "device", read_iterations, vendor=_EVERY, part="step trace"),
    Kind("l2_cache", "device", real=(5,), vendor=(1, 4)),
    Kind("lpmFreqConv", "device", real=(5,)),
    Kind("lpmInfoConv", "device", real=(5,)),
    Kind("hwts", "device", vendor=(1, 4)),
    Kind("hwts.aiv_data", "device", vendor=(4,)),
    Kind("aicore", "device", vendor=(1, 4)),
    Kind("aiVectorCore", "device"),
    Kind("aicpu", "device", read_phases, vendor=(5,)),
)

_SAMPLED = (
    Kind("msproftx", "host", marks.read_marks, vendor=_EVERY),
    Kind("Msprof.msproftx", "host", marks.read_first_marks, vendor=(5,)),
    Kind("Msprof.msproftx_ex", "host", marks.read_first_mstx, vendor=(5,)),
    Kind("ts_track", "device", marks.read_unnamed_stamps, vendor=(1, 4, *_STARS), part="marks"),
    Kind("task_memory_info", "host", memory.read_allocations, vendor=_EVERY),
    Kind("static_op_mem", "host", memory.read_static, vendor=_EVERY),
    Kind("npu_mem", "device", memory.read_device_usage, vendor=_EVERY),
    Kind("npu_mem.app", "device", memory.read_application_usage, vendor=_EVERY),
    Kind("npu_module_mem", "device", memory.read_modules, vendor=(1, 4, *_STARS)),
    Kind("hbm", "device", bandwidth.read_hbm, vendor=_EVERY),
    Kind("ddr", "device", bandwidth.read_ddr, vendor=(0, 1, 4, 7)),
    Kind("llc", "device", bandwidth.read_llc, vendor=_EVERY),
    Kind("pcie", "device", links.read_pcie, vendor=(0, 1, 4, 5, 15)),
    Kind("hccs", "device", links.read_hccs, vendor=(0, 1, 4, 5)),
    Kind("nic", "device", links.read_nic, vendor=(0, 1, 5, 7)),
    Kind("roce", "device", links.read_roce, vendor=(0, 1, 5)),
    Kind("netdev_stats", "device", links.read_netdev, vendor=(0, 1, 4, 5, 7)),
    Kind("ub", "device", links.read_ub, vendor=(15,)),
    Kind("qos", "device", soc.read_qos, vendor=(5,)),
    Kind("stars_soc_profile", "device", soc.read_soc, vendor=_STARS),
    Kind("dvpp", "device", soc.read_dvpp, vendor=(0, 1, *_STARS)),
    Kind("aicore", "device", cores.read_cube_cores, vendor=(0, 1, 4), part="sample-based"),
    Kind("aiVectorCore", "device", cores.read_vector_cores, vendor=(4,), part="sample-based"),
    Kind("ffts_profile", "device", cores.read_all_cores, vendor=_STARS, part="sample-based"),
    Kind("aicpu", "device", ai_cpu.read_details, vendor=_EVERY, part="operators and queues"),
    Kind("DATA_PREPROCESS.AICPU", "device", ai_cpu.read_old_operators, vendor=(0, 1, 4, 5, 7)),
    Kind("DATA_PREPROCESS.DP", "device", ai_cpu.read_old_dequeues, vendor=(0, 1, 4, 5, 7)),
    Kind("DATA_PREPROCESS.AICPUMI", "device", ai_cpu.read_old_waits, vendor=(0, 1, 4, 5)),
    Kind("socpmu", "device", soc_pmu.read_soc_pmu, vendor=(5, 15)),
    Kind("ccu0.instr", "device", offload.read_first_ccu, vendor=(15,)),
    Kind("ccu1.instr", "device", offload.read_second_ccu, vendor=(15,)),
    Kind("ccu_group_info", "host", vendor=(15,)),
    Kind("dpu_track", "host", offload.read_dpu_tasks, vendor=(15,)),
    Kind("dpu_hccl_info", "host", offload.read_dpu_transfers, vendor=(15,)),
    Kind("host_cpu", "host", usage.read_cpu, vendor=_EVERY),
    Kind("host_mem", "host", usage.read_memory, vendor=_EVERY),
    Kind("host_disk", "host", usage.read_disk, vendor=_EVERY),
    Kind("host_network", "host", usage.read_network, vendor=_EVERY),
    Kind("host_syscall", "host", os_calls.read_syscalls, vendor=_EVERY),
    Kind("host_pthreadcall", "host", os_calls.read_pthread_calls, vendor=_EVERY),
    Kind("host_sys_cpu", "host", system.read_cpus, vendor=_EVERY),
    Kind("host_sys_mem", "host", system.read_memory, vendor=_EVERY),
    Kind("*-CpuUsage", "host", system.read_process_cpus, vendor=_EVERY),
    Kind("*-Memory", "host", system.read_process_memory, vendor=_EVERY),
    Kind("SystemCpuUsage", "device", system.read_cpus, vendor=_EVERY),
    Kind("Memory", "device", system.read_memory, vendor=_EVERY),
    Kind("*-CpuUsage", "device", system.read_process_cpus, vendor=_EVERY),
    Kind("*-Memory", "device", system.read_process_memory, vendor=_EVERY),
)

KINDS = _CORE + _SAMPLED
