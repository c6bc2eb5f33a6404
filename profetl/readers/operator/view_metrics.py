"""The counters in the views of `visualize_data.bin`, as rows of `block_metrics`."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from profetl.ascend.operators import LOAD_UNITS, UNITS
from profetl.formats.csv.columns import header_key
from profetl.readers.operator.views import Views, integer, number

DIGITS = 9  # more than the vendor prints, and fewer than a change of unit disturbs

_Metric = tuple[Any, str | None, str, Any]  # block, sub-block, name with its unit in brackets, value
_UNITS_BY_NAME = {"cycles?$": "cycles", "(ratio|rate)$": "fraction", "(hit|miss|total|requests|number|fops)$": "count"}


class _Row(Struct):
    name: str = ""
    value: list[Any] = []


class _Table(Struct):
    table_name: str = ""
    head_name: list[str] = []
    header_name: list[str] = []
    row: list[_Row] = []


class _BasicInfo(Struct):
    op_type: str = ""
    block_detail: _Table | None = None
    mix_block_detail: _Table | None = None


class _Load(Struct):
    name: str
    block_id: Any = None
    block_type: str | None = None
    unit: int = -1
    value: Any = None
    origin_value: Any = None


class _Compute(Struct):
    subblock_detail: list[_Load] | None = None


class _BlockTables(Struct):
    block_id: Any = None
    table_detail: list[_Table] | None = None


class _Memory(Struct):
    table_per_block: list[_BlockTables] | None = None


class _Core(Struct):
    core_id: Any = None
    core_detail: list[dict[str, Any]] | None = None


class _CoreLoad(Struct):
    op_detail: list[_Core] | None = None


def in_our_unit(header: str) -> tuple[str, str | None, float]:
    """A counter's name, its unit, and the factor from the vendor's unit."""
    header = unicodedata.normalize("NFKC", header).strip()
    found = re.fullmatch(r"(.*)[(\[]([^()\[]*)[)\]]", header, re.DOTALL)
    if found and (given := header_key(found[2])[0]) in UNITS:
        return found[1].rstrip(), *UNITS[given]
    named = (unit for pattern, unit in _UNITS_BY_NAME.items() if re.search(pattern, header.lower()))
    return header, next(named, None), 1


def metrics(views: Views) -> Iterator[dict[str, Any]]:
    """The memory map is left out, as the memory table has its figures under names."""
    groups = {
        "basic_info": _durations(views),
        "compute_chart": _loads(views, "compute_chart"),
        "compute_table": _loads(views, "compute_table"),
        "memory_table": _memory(views),
        "core_load": _cores(views),
    }
    for group, found in groups.items():
        for block, sub_block, header, given in found:
            if (value := number(given)) is not None:
                name, unit, factor = in_our_unit(header)
                place = {"block": integer(block), "sub_block": sub_block, "metric_group": group}
                yield place | {"name": name, "unit": unit, "value": round(value * factor, DIGITS)}


def _durations(views: Views) -> Iterator[_Metric]:
    """Named as the CSVs name them. A mix operator has a column for each sub-block, and another a `Core Type`."""
    info = views.parsed("basic_info", _BasicInfo)
    if not info or not (table := info.mix_block_detail or info.block_detail):
        return
    for row in table.row:
        cells = dict(zip(table.head_name, row.value, strict=False))
        for head in (head for head in cells if "duration" in head.lower()):
            kind = re.search(r"(cube|vector)(\d?)", f"{head} {cells.get('Core Type')} {info.op_type}".lower())
            name = "aiv_time(us)" if kind and kind[1] == "vector" else "aic_time(us)"
            sub_block = f"{kind[1]}{kind[2] or 0}" if kind else None
            yield row.value[0], sub_block, name, cells[head]


def _loads(views: Views, view: str) -> Iterator[_Metric]:
    compute = views.parsed(view, _Compute) or _Compute()
    for load in compute.subblock_detail or ():
        unit = f"({LOAD_UNITS[load.unit]})" if 0 <= load.unit < len(LOAD_UNITS) else ""
        yield load.block_id, load.block_type, load.name + unit, load.value
        yield load.block_id, load.block_type, f"{load.name} cycles", load.origin_value


def _memory(views: Views) -> Iterator[_Metric]:
    memory = views.parsed("memory_table", _Memory) or _Memory()
    for block in memory.table_per_block or ():
        for table in block.table_detail or ():
            for row in table.row:
                for head, value in zip(table.header_name[1:], row.value, strict=False):
                    yield block.block_id, None, f"{table.table_name}: {row.name} {head}", value


def _cores(views: Views) -> Iterator[_Metric]:
    units = {"L2cache_hit_rate": "(%)", "throughput": "(bytes)"}
    load = views.parsed("core_load", _CoreLoad) or _CoreLoad()
    for core in load.op_detail or ():
        for detail in core.core_detail or ():
            sub_block = f"{detail.pop('subcore_type', '')}{detail.pop('subcore_id', '')}"
            yield from ((core.core_id, sub_block, name + units.get(name, ""), value) for name, value in detail.items())
