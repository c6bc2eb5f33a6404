"""How the vendor's files spell ids: the one that means none, and those that hold several numbers."""

from typing import NamedTuple

NO_ID = 2**32 - 1  # -1 as an unsigned 32-bit number: no context, model, rank, plane or device

_FIELD = 0b11111
HOST_DEVICE = _FIELD  # the device of a layer that is on the host


class LayerPid(NamedTuple):
    """The pid of a trace's layer since 2024: `process << 10 | sort_index << 5 | device`."""

    process: int
    sort_index: int
    device: int

    @classmethod
    def unpack(cls, pid: int) -> "LayerPid":
        return cls(process=pid >> 10, sort_index=pid >> 5 & _FIELD, device=pid & _FIELD)

    def pack(self) -> int:
        return (self.process << 10) + (self.sort_index << 5) + (self.device & _FIELD)
