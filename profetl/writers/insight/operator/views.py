"""The blocks of `visualize_data.bin` besides the trace: the input's own, else made from what its CSVs gave."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.operators import CORE_TYPES, MARK, UNITS, VIEWS, layer
from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store

Row = dict[str, Any]
_SHOWN_IN = {"ns": "us", "fraction": "%", "bytes": "KB", "bytes/s": "GB/s"}
_OP_TYPES = {ours: theirs for theirs, ours in CORE_TYPES.items()}


class Launch(NamedTuple):
    card: CardRow
    operator: str | None
    number: int
    kernel: Row | None  # which a simulated launch lacks

    @property
    def title(self) -> str:
        return layer(self.operator, self.number)


def launches(store: Store, card: CardRow) -> list[Launch]:
    found: dict[tuple[str | None, int], Row | None] = {}
    for kernel in store.read("kernels", card=card["card"]).to_pylist():
        found.setdefault((kernel["name"], json.loads(kernel["extra"] or "{}").get("launch", 0)), kernel)
    for table in ("instructions", "source_lines", "operator_views"):
        for batch in store.batches(table, ["operator", "launch"], card["card"]):
            for row in pa.table(batch).group_by(["operator", "launch"], use_threads=False).aggregate([]).to_pylist():
                found.setdefault((row["operator"], row["launch"] or 0), None)
    return [Launch(card, *key, kernel) for key, kernel in (found or {(None, 0): None}).items()]


def views(store: Store, launch: Launch) -> Iterator[tuple[str, int, str | None, str]]:
    """Each block's view, version, source path and content."""
    kept = set()
    for row in _rows(store, "operator_views", launch):
        kept.add(row["view"])
        yield row["view"], row["version"], row["path"], row["content"]
    metrics = [row for row in _rows(store, "block_metrics", launch) if row["metric_group"] not in VIEWS.values()]
    instructions, lines = (list(_rows(store, table, launch, "count")) for table in ("instructions", "source_lines"))
    cores = sorted({row["core"] or "core" for row in (*instructions, *lines)})
    made = {
        "basic_info": launch.kernel and _basic_info(launch, launch.kernel, metrics),
        "compute_chart": metrics and _compute_chart(metrics),
        "memory_table": metrics and _tables(launch, metrics),
        "instruction_costs": instructions and {"Cores": cores, "Instructions": _instructions(instructions, cores)},
        "line_costs": lines and {"Cores": cores, "Files": _files(lines, cores)},
    }
    for view, content in made.items():
        if content and view not in kept:
            yield view, MARK, None, json.dumps(content, ensure_ascii=False)


def _rows(store: Store, table: str, launch: Launch, having: str = "card") -> Iterator[Row]:
    operator = pc.field("operator").is_null() if launch.operator is None else pc.field("operator") == launch.operator
    wanted = operator & (pc.field("launch") == launch.number) & pc.field(having).is_valid()
    for batch in store.batches(table, card=launch.card["card"]):
        yield from batch.filter(wanted).to_pylist()


def _op_type(launch: Launch) -> str:
    core_type = (launch.kernel or {}).get("core_type") or ""
    return _OP_TYPES.get(core_type, core_type)


def _shown(row: Row) -> str:
    unit = _SHOWN_IN.get(row["unit"])
    return f"{row['value'] / (UNITS[unit.lower()][1] if unit else 1):.6f}".rstrip("0").rstrip(".")


def _basic_info(launch: Launch, kernel: Row, metrics: list[Row]) -> Row:
    """Insight reads `block_detail` of any operator that has no `mix_block_detail`."""
    times = [row for row in metrics if row["name"] in ("aic_time", "aiv_time")]
    times.sort(key=lambda row: row["metric_group"] == "PipeUtilization")
    latest = {(row["block"] or 0, row["sub_block"] or ""): _shown(row) for row in times}
    rows = [{"value": [str(block), sub_block, shown]} for (block, sub_block), shown in sorted(latest.items())]
    facts = {"name": kernel["name"], "op_type": _op_type(launch), "soc": launch.card["chip"], "pid": launch.card["pid"]}
    facts |= {"block_dim": kernel["block_num"], "mix_block_dim": kernel["mix_block_num"]}
    facts |= {"device_id": launch.card["device"], "duration": kernel["dur_ns"] and f"{kernel['dur_ns'] / 1000:.3f}"}
    table = {"head_name": ["Block ID", "Core Type", "Duration (μs)"], "row": rows, "size": [len(rows) + 1, 3]}
    return {key: str(value) for key, value in facts.items() if value is not None} | {"block_detail": table}


def _compute_chart(metrics: list[Row]) -> Row | None:
    loads = [
        {"block_id": str(row["block"]), "block_type": row["sub_block"], "name": row["name"], "unit": 3}
        | {"value": _shown(row)}
        for row in metrics
        if row["name"].endswith("_ratio") and row["metric_group"] in ("PipeUtilization", "ArithmeticUtilization")
    ]
    return {"advice": [], "subblock_detail": loads} if loads else None


def _tables(launch: Launch, metrics: list[Row]) -> Row:
    """The memory view shows any tables it is given, so each CSV becomes one."""
    blocks: dict[int, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in metrics:
        name = row["name"] + (f"({_SHOWN_IN[row['unit']]})" if row["unit"] in _SHOWN_IN else "")
        table = f"{row['metric_group']} {row['sub_block'] or ''}".strip()
        blocks[row["block"] or 0][table].append({"name": name, "value": [_shown(row)]})
    return {
        "table_per_block": [
            {"block_id": str(block), "table_op_type": _op_type(launch), "advice": []}
            | {"table_detail": [_table(name, rows) for name, rows in tables.items()]}
            for block, tables in blocks.items()
        ]
    }


def _table(name: str, rows: list[Row]) -> Row:
    return {"table_name": name, "header_name": ["", "value"], "size": [len(rows), 1], "row": rows}


def _by_core(rows: list[Row], key: str, cores: list[str]) -> Iterator[tuple[Row, Row]]:
    """One of the rows of each key, and their figures with a value for each core."""
    groups: dict[Any, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        groups[row[key]][row["core"] or "core"] = row
    for group in groups.values():
        columns = {"Cycles": "cycles", "Instructions Executed": "count"}
        figures = {theirs: [group.get(core, {}).get(ours) or 0 for core in cores] for theirs, ours in columns.items()}
        yield next(iter(group.values())), figures


def _instructions(rows: list[Row], cores: list[str]) -> list[Row]:
    return [
        {"Address": hex(row["address"] or 0), "Source": f"{row['name'] or ''} {row['detail'] or ''}".strip()}
        | {"Pipe": row["pipe"] or "", "AscendC Inner Code": row["source_line"] or ""}
        | figures
        for row, figures in _by_core(sorted(rows, key=lambda row: row["address"] or 0), "address", cores)
    ]


def _files(rows: list[Row], cores: list[str]) -> list[Row]:
    files: dict[str, list[Row]] = defaultdict(list)
    for row, figures in _by_core(rows, "source_line", cores):
        path, _, line = (row["source_line"] or "").rpartition(":")
        if line.isdecimal() and len(line) < 10:
            files[path].append({"Line": int(line), "Address Range": []} | figures)
    return [{"Source": path, "Lines": lines} for path, lines in files.items()]
