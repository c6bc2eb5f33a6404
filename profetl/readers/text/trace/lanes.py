"""The layers and lanes of a process's traces, and the device that each belongs to.

A layer is what the trace format calls a process, such as `Ascend Hardware`. A lane is a thread, such as `Stream 2`.
"""

import re
from dataclasses import dataclass, field

import numpy as np

from profetl.ascend import traces
from profetl.ascend.ids import HOST_DEVICE, LayerPid
from profetl.columns.arrays import Ints

_HOST_LAYERS = (*traces.FRAMEWORK_LAYERS, traces.CANN, "CPU OP")


@dataclass
class Layer:
    pid: str
    folder_device: int  # the device that the file's name or folder gives, or -1
    metadata: dict[str, str] = field(default_factory=dict)  # by the name of the metadata event
    is_on_device: bool = False  # it holds tasks or their like
    is_on_host: bool = False

    @property
    def name(self) -> str:
        if self.metadata.get("process_labels", "").startswith("DPU"):
            return "DPU"  # the vendor names this layer CANN too
        return self.metadata.get("process_name") or f"Process {self.pid}"

    @property
    def is_host(self) -> bool:
        label = self.metadata.get("process_labels", "")
        if self.is_on_device or label.startswith("NPU"):
            return False
        return self.is_on_host or label.startswith("CPU") or self.name in _HOST_LAYERS

    def packed(self, is_monotonic: bool) -> LayerPid | None:
        """The numbers that the pid holds. Exports of 2023, which count from the host's boot, have plain pids."""
        parts = LayerPid.unpack(number(self.pid))
        if is_monotonic or parts.process <= 0:
            return None
        sort_index = self.metadata.get("process_sort_index")
        return parts if sort_index is None or number(sort_index) == parts.sort_index else None

    def device(self, is_monotonic: bool) -> int:
        """By its label, else by its file, else by its pid; or -1."""
        if found := re.fullmatch(r"NPU (\d{1,4})", self.metadata.get("process_labels", "")):
            return int(found[1])
        if self.folder_device >= 0:
            return self.folder_device
        # The pid of a layer that nothing marks as a device's may be any number.
        is_devices = self.is_on_device or self.metadata.get("process_labels") == "NPU"
        packed = self.packed(is_monotonic) if is_devices else None
        return packed.device if packed and packed.device != HOST_DEVICE else -1


@dataclass
class Lane:
    layer: Layer
    tid: str
    given_name: str | None = None

    @property
    def name(self) -> str:
        return self.given_name or f"Thread {self.tid}"


class Lanes:
    def __init__(self) -> None:
        self.all: list[Lane] = []
        self._numbers: dict[tuple[int, str, str], int] = {}
        self._layers: dict[tuple[int, str], Layer] = {}

    def numbers(self, folder_device: int, pairs: list[tuple[str, str]]) -> Ints:
        """The positions in `all` of lanes given by pid and tid."""
        for pid, tid in pairs:
            if (folder_device, pid, tid) not in self._numbers:
                self._numbers[folder_device, pid, tid] = len(self.all)
                self.all.append(Lane(self._layers.setdefault((folder_device, pid), Layer(pid, folder_device)), tid))
        return np.array([self._numbers[folder_device, pid, tid] for pid, tid in pairs], np.int64)

    def describe(self, lane: int, name: str, value: str) -> None:
        if name == "thread_name":
            self.all[lane].given_name = value
        else:
            self.all[lane].layer.metadata.setdefault(name, value)

    def found(self, pattern: str) -> Ints:
        """The number that the pattern finds in each lane's name, or -1."""
        matches = (re.search(pattern, lane.name) for lane in self.all)
        return np.array([number(match[1]) if match else -1 for match in matches], np.int64)


def number(text: str) -> int:
    """A pid or tid as a number, or -1."""
    return int(found[1]) if (found := re.fullmatch(r"([0-9]{1,18})(\.0)?", text)) else -1
