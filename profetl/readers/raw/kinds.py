"""The registry of record kinds. A kind that is not here is counted in `diagnostics`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from profetl.readers.raw.folders import Folder
from profetl.readers.raw.run import Run


@dataclass(frozen=True)
class Kind:
    name: str  # as `Slice.kind` gives it
    side: Literal["host", "device"]
    # Called once for each folder that holds the kind, after the tasks are in. None: the task join reads it.
    read: Callable[[Run, Folder], None] | None = None


_JOINED_ON_HOST = (
    "hash_dic type_info_dic expand_stream_spec api_event task_track node_basic_info node_attr_info tensor_info "
    "context_id_info memcpy_info hccl_info hccl_op_info mc2_comm_info capture_stream_info capture_op_info "
    "fusion_op_info graph_id_map"
)
_JOINED_ON_DEVICE = (
    "stars_soc hwts hwts.aiv_data ts_track ffts_profile aicore aiVectorCore l2_cache lpmFreqConv lpmInfoConv aicpu"
)

KINDS = (
    *(Kind(name, "host") for name in _JOINED_ON_HOST.split()),
    *(Kind(name, "device") for name in _JOINED_ON_DEVICE.split()),
)
