"""The records of each release, newest first. The dates are those of the change in torch_npu's history."""

from profetl.readers.framework.tlv import TlvLayout

_OP = {"time": (0, "<i8"), "end": (8, "<i8"), "sequence": (16, "<i8"), "pid": (24, "<u4"), "tid": (32, "<u4")}
_OP |= {"forward_tid": (48, "<i8")}
OPS = (
    TlvLayout(58, _OP, {"name": 2, "dtypes": 3, "shapes": 4, "stack": 8, "modules": 9, "flops": 10}),  # October 2024
    TlvLayout(58, _OP, {"name": 3, "dtypes": 4, "shapes": 5, "stack": 8, "modules": 9, "flops": 10}),  # September 2024
    TlvLayout(57, _OP, {"name": 3, "dtypes": 4, "shapes": 5, "stack": 6, "modules": 7, "flops": 8}),  # May 2023
)

_MARK = {"time": (0, "<i8"), "kind": (8, "u1"), "correlation": (16, "<i8"), "tid": (24, "<u4"), "pid": (32, "<u4")}
MARKS = (TlvLayout(40, _MARK, {"name": 1}), TlvLayout(40, _MARK, {"name": 2}))


def _memory(wide: tuple[str, ...], narrow: tuple[str, ...]) -> TlvLayout:
    numbers = {name: (8 * at, "<i8") for at, name in enumerate(wide)}
    numbers |= {name: (8 * len(wide) + at, "i1") for at, name in enumerate(narrow)}
    tail = 8 * len(wide) + len(narrow)
    return TlvLayout(tail + 16, numbers | {"tid": (tail, "<u4"), "pid": (tail + 8, "<u4")})


_TOTALS = ("address", "time", "bytes", "allocated", "reserved", "active", "stream")
MEMORY = (
    _memory(_TOTALS, ("device_type", "device", "component", "event", "allocator")),  # June 2025, 77 bytes
    _memory(_TOTALS, ("device_type", "device", "event", "allocator")),  # April 2024
    _memory(_TOTALS, ("device_type", "device", "event")),  # January 2024
    _memory(_TOTALS[:5], ("device_type", "device")),  # May 2023, 58 bytes
)

COLLECTION = TlvLayout(24, {"pid": (0, "<i8"), "time": (8, "<i8"), "end": (16, "<i8")})

# Since August 2024, Python's calls and returns name their function by a key.
_CALL = {"time": (0, "<i8"), "tid": (8, "<u4"), "pid": (16, "<u4")}
CALL = TlvLayout(33, _CALL | {"key": (24, "<i8"), "kind": (32, "u1")})
FUNCTIONS = (TlvLayout(8, {"key": (0, "<i8")}, {"name": 1}), TlvLayout(8, {"key": (0, "<i8")}, {"name": 2}))
NAMED_CALLS = (TlvLayout(25, _CALL | {"kind": (24, "u1")}, {"name": 2}),)
MODULE_CALLS = (TlvLayout(24, {"call": (0, "<i8")}, {"uid": 2, "name": 3}),)
