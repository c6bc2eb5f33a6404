"""What differs between chips."""

from dataclasses import dataclass, replace
from typing import Literal

Events = tuple[int, ...]


@dataclass(frozen=True)
class Chip:
    number: int  # `platform_version` in info.json
    name: str | None
    scheduler: Literal["ts", "hwts", "stars", "stars_v6"] | None  # whose log holds the task times; None: not read
    counter_mhz: float = 50  # nominal; the measured value is in info.json
    has_vector_cores: bool = False  # with counters of their own, so that metrics come as `aic_` and `aiv_`
    l2_events: tuple[Events, Events, Events] = ((0xFB, 0xFC), (0x90, 0x91), (0x9C,))  # requests, hits, victims
    narrow_vector_ops: bool = False  # an int32 or misc instruction counts as 16 operations
    logs_ai_cpu_apart: bool = False  # in ts_track, and not in the scheduler's log
    scales_frequency: bool = False  # the AI Core's frequency changes with the load

    @property
    def log_kind(self) -> str:
        """The kind of record that holds the task times."""
        return {"ts": "ts_track", "hwts": "hwts"}.get(self.scheduler or "", "stars_soc")

    @property
    def is_v6(self) -> bool:
        return self.scheduler == "stars_v6"

    @property
    def is_read_in_cpp(self) -> bool:
        """Whether the vendor reads its counters in C++. Its Python parser rounds otherwise."""
        return self.number == 5


_310P = Chip(4, "Ascend310P", "hwts", 38.4, l2_events=((0x78, 0x79), (0x6A,), (0x71,)), narrow_vector_ops=True)
_310B = Chip(7, "Ascend310B", "stars", 48, scales_frequency=True)
_950 = Chip(15, "Ascend950", "stars_v6", 1000, has_vector_cores=True, scales_frequency=True)

CHIPS = {
    chip.number: chip
    for chip in (
        Chip(0, "Ascend310", "ts", 1000),
        Chip(1, "Ascend910A", "hwts", 100, l2_events=((0x59,), (0x5B,), (0x5C,)), logs_ai_cpu_apart=True),
        replace(_310P, number=2, name=None),
        replace(_310P, number=3, name=None),
        _310P,
        Chip(5, "Ascend910B", "stars", has_vector_cores=True, scales_frequency=True),
        _310B,
        replace(_310B, number=8, name=None),
        replace(_310B, number=11, name=None),
        _950,
        replace(_950, number=16, name=None),
    )
}
