"""The rows of a timeline: a card holds layers, and a layer holds lanes."""

import re
from dataclasses import dataclass

from profetl.ascend import traces
from profetl.formats.natural_order import in_natural_order

CRITICAL_PATH = "Critical Path"
STEPS = "Steps"
PYTHON = "Python"
CANN = traces.CANN
MARKERS = "Markers"
HARDWARE = traces.HARDWARE
COMMUNICATION = "Communication"
OVERLAP = traces.OVERLAP
MEMORY = "Memory"

_HOST_USAGE = ("CPU Usage", "Memory Usage", "Disk Usage", "Network Usage", "OS Runtime API")
_OTHERS = "*"
_ORDER = (
    *(
        STEPS,
        *traces.FRAMEWORK_LAYERS,
        "CPU OP",
        MARKERS,
        CANN,
        HARDWARE,
        "Step Trace",
        "AI CPU",
        "AI Core Freq",
        "Voltage Info",
    ),
    *("AI Core Utilization", COMMUNICATION, "HCCL", OVERLAP),
    *(MEMORY, "NPU MEM", "HBM", "DDR", "LLC", "QoS", "Acc PMU", "Stars Soc Info"),
    *("HCCS", "PCIe", "NIC", "RoCE", "SIO", "Stars Chip Trans", "Ub", "Netdev"),
    _OTHERS,
    *_HOST_USAGE,
)
HOST_LAYERS = frozenset((*traces.FRAMEWORK_LAYERS, "CPU OP", MARKERS, CANN, *_HOST_USAGE))

SortKey = tuple[str, ...]


@dataclass(frozen=True)
class Lane:
    layer: str
    name: str  # as the vendor's traces have it; for a counter, its series
    note: str | None = None  # what tells it from other lanes of that name
    section: str = ""  # lanes sort by this first
    unit: str | None = None
    is_counter: bool = False
    short_name: str | None = None  # for viewers that do not go by the vendor's names

    @property
    def title(self) -> str:
        name = self.short_name or self.name
        return f"{name} ({self.note})" if self.note else name

    @property
    def order(self) -> tuple[object, ...]:
        return (
            layer_order(self.layer),
            self.is_counter,
            in_natural_order(self.section),
            in_natural_order(self.title),
            self.unit or "",
        )


def layer_order(layer: str) -> tuple[int, SortKey, str]:
    """MindStudio Insight's order: host, device, communication, then memory, links and host usage."""
    return _ORDER.index(layer if layer in _ORDER else _OTHERS), in_natural_order(layer), layer


def layer_key(layer: str) -> str:
    """A layer as `--layers` matches it: `ascend-hardware` finds `Ascend Hardware`."""
    return re.sub(r"[\W_]", "", layer.casefold())
