"""The registry of record kinds. A kind that is not here is counted in `diagnostics`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from profetl.readers.raw.folders import Folder
from profetl.readers.raw.run import Run

Check = Literal["real", "vendor", "unchecked"]


@dataclass(frozen=True)
class Kind:
    name: str  # as `Slice.kind` gives it
    side: Literal["host", "device"]
    # Called once for each folder that holds the kind, after the tasks are in. None: only the task join reads it.
    read: Callable[[Run, Folder], None] | None = None
    real: tuple[int, ...] = ()  # the chips on which it is checked on a real capture
    vendor: tuple[int, ...] = ()  # those on which it is checked against the vendor's parser, on synthetic data

    def check(self, chip: int) -> Check:
        return "real" if chip in self.real else "vendor" if chip in self.vendor else "unchecked"


_CORE = (
    Kind("hash_dic", "host", real=(5, 7)),
    Kind("type_info_dic", "host", real=(5, 7)),
    Kind("api_event", "host", real=(5, 7)),
    Kind("task_track", "host", real=(5, 7)),
    Kind("node_basic_info", "host", real=(5, 7)),
    Kind("tensor_info", "host", real=(7,)),
    Kind("expand_stream_spec", "host", real=(5,)),
    Kind("context_id_info", "host", real=(5,)),
    Kind("node_attr_info", "host"),
    Kind("memcpy_info", "host"),
    Kind("hccl_info", "host"),
    Kind("hccl_op_info", "host"),
    Kind("mc2_comm_info", "host"),
    Kind("capture_stream_info", "host"),
    Kind("capture_op_info", "host"),
    Kind("fusion_op_info", "host"),
    Kind("graph_id_map", "host"),
    Kind("stars_soc", "device", real=(5, 7)),
    Kind("ffts_profile", "device", real=(5, 7)),
    Kind("ts_track", "device", real=(5,)),
    Kind("l2_cache", "device", real=(5,)),
    Kind("lpmFreqConv", "device", real=(5,)),
    Kind("lpmInfoConv", "device", real=(5,)),
    Kind("hwts", "device"),
    Kind("hwts.aiv_data", "device"),
    Kind("aicore", "device"),
    Kind("aiVectorCore", "device"),
    Kind("aicpu", "device"),
)

KINDS = _CORE
