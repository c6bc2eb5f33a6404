"""Binary record layouts, declared as data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Records: TypeAlias = NDArray[np.void]
Field: TypeAlias = tuple[int, Any]  # offset, and anything that `np.dtype` takes


@dataclass(frozen=True)
class Magic:
    """Two bytes that every record of a kind holds, by which a lost record boundary is found again."""

    offset: int
    value: int
    confirms: Callable[[bytes], bool] = lambda record: True  # tells a record from a chance match


def _has_a_level(record: bytes) -> bool:
    level = int.from_bytes(record[2:4], "little")
    return 0 < level <= 30000 and level % 500 == 0


HOST_MAGIC = Magic(0, 0x5A5A, _has_a_level)
DEVICE_MAGIC = Magic(2, 0x6BD3)


@dataclass(frozen=True)
class Layout:
    dtype: np.dtype[np.void]
    magic: Magic | None

    @property
    def size(self) -> int:
        return self.dtype.itemsize


def layout(size: int, magic: Magic | None = None, /, **fields: Field) -> Layout:
    """A packed record of `size` bytes. Name only the fields that are needed: only those are kept."""
    offsets, formats = [at for at, _ in fields.values()], [kind for _, kind in fields.values()]
    return Layout(np.dtype({"names": list(fields), "offsets": offsets, "formats": formats, "itemsize": size}), magic)


def host_layout(size: int, /, **fields: Field) -> Layout:
    """A record with the header of the host's compact (64 B) and additional (256 B) kinds."""
    return layout(size, HOST_MAGIC, thread=(8, "<u4"), time=(16, "<i8"), **fields)
