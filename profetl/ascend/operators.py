"""`msprof op`: the blocks of `visualize_data.bin`, and the names that its reader and its writer share."""

import struct

BLOCK_HEADER = struct.Struct("<QBBBB")  # length with padding, type, padding, version, mark
MARK = 0x5A
PATH_BYTES = 4096  # follow a source block's header, and are not counted in its length

VIEWS = {
    1: "source",
    2: "trace",
    3: "line_costs",
    4: "instruction_costs",
    5: "basic_info",
    6: "compute_chart",
    7: "compute_table",
    8: "memory_map",
    9: "memory_table",
    12: "core_load",
    13: "roofline",
    14: "cache",
    15: "stalls",
}
LOAD_UNITS = ("us", "count", "bytes", "%")  # by the `unit` number of the compute views

# A vendor's unit, as the unit of `block_metrics` and the factor that leads there.
UNITS: dict[str, tuple[str, float]] = {
    "ns": ("ns", 1),
    "us": ("ns", 1e3),
    "μs": ("ns", 1e3),
    "ms": ("ns", 1e6),
    "%": ("fraction", 0.01),
    "bytes": ("bytes", 1),
    "kb": ("bytes", 2**10),
    "mb": ("bytes", 2**20),
    "gb/s": ("bytes/s", 2**30),
    "count": ("count", 1),
    "cycles": ("cycles", 1),
}
CORE_TYPES = {"cube": "AI_CORE", "vector": "AI_VECTOR_CORE", "mix": "MIX_AIC"}

# Instructions that order the pipes, and do no work.
SYNCHRONISING = "(?i)^(BAR|BARRIER|(SET|WAIT)_(FLAG|EVENT|INTRA|CROSS).*)$"


def layer(operator: str | None, launch: int | None, core: str | None = None) -> str:
    """The timeline layer of a core. That of no core is how all the layers of a launch start."""
    return " ".join(filter(None, (operator, f"#{launch}" if launch else None, core)))
