"""From PMU counters to metrics, by the vendor's formulas."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from profetl.columns.arrays import Column, Floats
from profetl.readers.raw.chips import Chip
from profetl.readers.raw.folders import Folder

Core = Literal["aic", "aiv"]


@dataclass(frozen=True)
class Formula:
    """A weighted sum of whichever of these events were counted, divided by the cycles or by another event."""

    weights: dict[int, int]
    per: Literal["cycle", "second"] | int | None


def _share(*events: int, of: Literal["cycle"] | int = "cycle") -> Formula:
    return Formula(dict.fromkeys(events, 1), of)


def _bandwidth(bits: int, *events: int) -> Formula:
    return Formula(dict.fromkeys(events, bits // 8), "second")


def _shares(**events: int | tuple[int, ...]) -> dict[str, Formula]:
    return {f"{name}_ratio": _share(*np.atleast_1d(event).tolist()) for name, event in events.items()}


def _bandwidths(**specs: tuple[int, ...]) -> dict[str, Formula]:
    return {f"{name}_bytes_per_s": _bandwidth(*spec) for name, spec in specs.items()}


def _counts(**events: int) -> dict[str, Formula]:
    return {name: Formula({event: 1}, None) for name, event in events.items()}


def _groups(chip: Chip) -> dict[str, dict[str, Formula]]:
    # The vendor's two parsers disagree on four bus widths. Each chip gets those of the parser that reads it.
    l1_write, l0b_read, l0c_cube = (1024, 4096, 8192) if chip.is_read_in_cpp else (2048, 2048, 2048)
    int32, misc = (16, 16) if chip.narrow_vector_ops else (64, 32)
    return {
        "Pipe": _shares(
            vec=(0x8, 0x12C), mac=(0xA, 0x49, 0x4A, 0x416, 0x417), scalar=0x9, mte1=(0xB, 0x302), mte2=0xC, mte3=0xD,
            fixpipe=0x303,
        ) | {"icache_miss_rate": _share(0x55, of=0x54)},
        "ArithmeticUtilization": _shares(
            mac_fp16=0x49, mac_int8=0x4A, vec_fp32=0x4B, vec_fp16=(0x4C, 0x4D), vec_int32=0x4E, vec_misc=0x4F
        ) | {
            "cube_fops": Formula({0x49: 8192, 0x4A: 16384}, None),
            "vector_fops": Formula({0x4B: 64, 0x4C: 128, 0x4D: 64, 0x4E: int32, 0x4F: misc}, None),
        },
        "ResourceConflictRatio": _shares(vec_bankgroup_cflt=0x64, vec_bank_cflt=0x65, vec_resc_cflt=0x66),
        "Memory": _bandwidths(
            ub_read_bw=(1024, 0x15), ub_write_bw=(1024, 0x16), l1_read_bw=(4096, 0x31), l1_write_bw=(l1_write, 0x32),
            l2_read_bw=(2048, 0xF), l2_write_bw=(2048, 0x10), main_mem_read_bw=(64, 0x12), main_mem_write_bw=(64, 0x13),
        ),
        "MemoryL0": _bandwidths(
            l0a_read_bw=(4096, 0x1B), l0a_write_bw=(4096, 0x1C), l0b_read_bw=(l0b_read, 0x21),
            l0b_write_bw=(2048, 0x22), l0c_read_bw=(2048, 0x27), l0c_write_bw=(2048, 0x29),
            l0c_read_bw_cube=(l0c_cube, 0x28), l0c_write_bw_cube=(l0c_cube, 0x2A),
        ),
        "MemoryUB": _bandwidths(
            ub_read_bw_vector=(256, 0x43, 0x17F, 0x180), ub_write_bw_vector=(256, 0x44, 0x191),
            ub_read_bw_scalar=(128, 0x37), ub_write_bw_scalar=(128, 0x38),
            ub_read_bw_mte=(128, 0x3D, 0x1A5), ub_write_bw_mte=(128, 0x3E, 0x1A6),
        ),
        "L2Cache": _counts(
            write_cache_hit=0x500, write_cache_miss_allocate=0x502, r0_read_cache_hit=0x504,
            r0_read_cache_miss_allocate=0x506, r1_read_cache_hit=0x508, r1_read_cache_miss_allocate=0x50A,
        ),
        "MemoryAccess": {
            f"{name}_datas_bytes": Formula(weights, None)
            for name, weights in {
                "read_main_memory": {0x50D: 128, 0x50E: 128}, "write_main_memory": {0x50C: 128},
                "gm_to_l1": {0x32: 256, 0x206: -256}, "l0c_to_l1": {0x206: 128}, "l0c_to_gm": {0x20C: 128, 0x206: -128},
                "gm_to_ub": {0x3E: 128}, "ub_to_gm": {0x3D: 128},
            }.items()
        },
    }  # fmt: skip


_V6_GROUPS = {
    "Pipe": _shares(vec=0x501, mac=0x301, scalar=0x1, mte1=0x701, mte2=0x202, mte3=0x203, fixpipe=0x714)
    | {"icache_miss_rate": _share(0x35, of=0x34)},
    "ArithmeticUtilization": _shares(mac_fp16=0x323, mac_int8=0x324)
    | {"cube_fops": Formula({0x323: 8192, 0x324: 16384}, None)},
    "ResourceConflictRatio": _shares(vec_bank_cflt=(0x540, 0x556)) | {"vec_resc_cflt_ratio": _share(0x528, of=0x502)},
    "Memory": _bandwidths(
        l1_read_bw=(4096, 0x707), l1_write_bw=(2048, 0x709), main_mem_read_bw=(64, 0x400),
        main_mem_write_bw=(64, 0x401),
    ) | {
        "ub_read_bw_bytes_per_s": Formula({0x56F: 128, 0x571: 32}, "second"),
        "ub_write_bw_bytes_per_s": Formula({0x570: 128}, "second"),
    },
    "MemoryL0": _bandwidths(
        l0a_read_bw=(4096, 0x304), l0a_write_bw=(4096, 0x703), l0b_read_bw=(2048, 0x306), l0b_write_bw=(2048, 0x705),
        l0c_read_bw=(2048, 0x712), l0c_read_bw_cube=(2048, 0x30A), l0c_write_bw_cube=(2048, 0x308),
    ),
    "MemoryUB": _bandwidths(
        ub_read_bw_mte=(128, 0x204), ub_write_bw_mte=(128, 0x206), ub_read_bw_vector=(256, 0x571),
        ub_write_bw_vector=(256, 0x572), ub_read_bw_scalar=(128, 0x3), ub_write_bw_scalar=(128, 0x5),
        fixp2ub_write_bw=(2048, 0x70C),
    ),
    "L2Cache": _counts(
        read_local_l2_hit=0x424, read_local_l2_miss=0x425, read_local_l2_victim=0x426, write_local_l2_hit=0x42A,
        write_local_l2_miss=0x42B, write_local_l2_victim=0x42C,
    ),
}  # fmt: skip

# A chip with two kinds of core counts the same events on both, though each kind lacks some units.
_LACKS = {"aic": r"vec|^ub_.*(bw|mte)_bytes", "aiv": r"mac|cube|mte1|fixpipe|^l0[ab]_|^l1_"}


def events_in(text: Any) -> list[int]:
    """The event of each counter, from a list in sample.json."""
    return [int(event, 16) for event in re.findall(r"0[xX][0-9a-fA-F]{1,8}", str(text))]


class Metrics:
    """The metrics that one kind of core was set to count. An unknown group gives the plain counts, such as `r500`."""

    def __init__(self, folder: Folder, chip: Chip, core: Core) -> None:
        prefix = "ai_core" if core == "aic" else "aiv"
        self.group = str(folder.sample.get(f"{prefix}_metrics") or "")
        self.events: Sequence[int] = events_in(folder.sample.get(f"{prefix}_profiling_events"))
        self.is_pipes = self.group.startswith("Pipe")
        known = (_V6_GROUPS if chip.is_v6 else _groups(chip)).get("Pipe" if self.is_pipes else self.group)
        self._formulas = {
            name: formula
            for name, formula in (known or _counts(**{f"r{event:x}": event for event in self.events})).items()
            if not set(self.events).isdisjoint(formula.weights)
            and not (chip.has_vector_cores and re.search(_LACKS[core], name))
        }
        self._mhz = folder.hardware("DeviceInfo", "aic_frequency") or 0

    def of(self, counters: Column, cycles: Column) -> dict[str, Column]:
        """Values by `kernel_metrics` column, without its `aic_` or `aiv_`. `counters` has a row for each reading."""
        counted = {event: counters[:, slot] for slot, event in enumerate(self.events[: counters.shape[1]])}
        zeros, values = np.zeros(len(cycles), np.int64), {}
        for name, formula in self._formulas.items():
            terms = [
                counted[e] if weight == 1 else counted[e] * weight
                for e, weight in formula.weights.items()
                if e in counted
            ]
            total = sum(terms[1:], terms[0]) if terms else zeros
            if formula.per is None:
                values[name] = total
            elif isinstance(formula.per, int):
                values[name] = share(total, counted.get(formula.per, zeros))
            else:
                values[name] = share(total * (self._mhz * 1e6) if formula.per == "second" else total, cycles)
        return values


def share(part: Column, whole: Column) -> Floats:
    """The quotient, or 0 where there is nothing to divide by."""
    return np.divide(part, whole, out=np.zeros(len(whole)), where=whole > 0)
