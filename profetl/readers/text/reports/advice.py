"""The small JSON reports: msprof's tuning rules, and MindSpore's data pipeline summary and parallel strategy."""

import json
import re
from typing import Any

import msgspec

from profetl import limits
from profetl.formats.json import document
from profetl.inputs.process import InputFile
from profetl.readers.ascend_layout import device_of
from profetl.readers.text.export import TextExport


class _Result(msgspec.Struct):
    subtype: str | None = msgspec.field(default=None, name="Rule Subtype")
    suggestion: str | None = msgspec.field(default=None, name="Rule Suggestion")
    subjects: Any = msgspec.field(default=None, name="Tuning Data")


class _Rule(msgspec.Struct):
    rule: str | None = msgspec.field(default=None, name="Rule Type")
    description: str | None = msgspec.field(default=None, name="Rule Description")
    result: list[_Result] = []


class _Rules(msgspec.Struct):
    data: dict[str, list[_Rule]] | list[_Rule] = {}


class _Member(msgspec.Struct):
    size: int = 0  # its rank: MindSpore stores a stage as if it were a tensor's shape


class _Stage(msgspec.Struct):
    dim: list[_Member] = []


class _Config(msgspec.Struct, rename="camel"):
    parallel_type: str | None = None
    stage_id: int = 0
    stage_devices: list[_Stage] = []


class _Strategy(msgspec.Struct):
    config: _Config


def read_advice(export: TextExport) -> None:
    if export.cards.wants("advice"):
        for exported in export.best("prof_rule"):
            with export.guarded():
                _add_rules(export, exported.parts[0])
    for file in export.inputs.of_kind("other_report", "framework"):
        with export.guarded():
            if re.fullmatch(r"parallel_strategy_\d+\.json", file.name):
                _add_strategy(export, _document(export, file, _Strategy).config)
            elif re.fullmatch(r"minddata_pipeline_summary_\d+\.json", file.name):
                _add_pipeline(export, _document(export, file, dict[str, Any]))


def _document(export: TextExport, file: InputFile, shape: Any) -> Any:
    text = document.read_text(export.inputs.path(file), file.path, limits.MAX_SUMMARY_BYTES)
    return document.parse(text, file.path, shape)


def _add_rules(export: TextExport, file: InputFile) -> None:
    data = _document(export, file, _Rules).data
    sections = data.items() if isinstance(data, dict) else [(None, data)]
    rows = [
        {
            "section": section,
            "rule": rule.rule,
            "description": rule.description,
            "subtype": result.subtype or None,
            "suggestion": result.suggestion,
            "subjects": _json(result.subjects if isinstance(result.subjects, list) else [result.subjects]),
        }
        for section, rules in sections
        for rule in rules
        for result in rule.result
    ]
    digits = file.name.split("_")[2:3]  # `prof_rule_<device>_<time>.json`
    named = int(digits[0]) if digits and digits[0].isdecimal() and len(digits[0]) < 5 else -1
    if rows:
        export.cards.card_for(named if named in export.named_devices else device_of(file)).append_rows("advice", rows)


def _add_pipeline(export: TextExport, summary: dict[str, Any]) -> None:
    """Its lists have a value for each operator of the pipeline, but for the `per_*` times, which are milliseconds."""
    names = summary.get("pipeline_ops")
    names = names if isinstance(names, list) else []
    lists = {key: values for key, values in summary.items() if isinstance(values, list) and key != "pipeline_ops"}
    times = {key: values[0] for key, values in lists.items() if key.startswith("per_") and values}
    rows: list[dict[str, Any]] = [
        {
            "name": str(name),
            "extra": _json({k: v[at] for k, v in lists.items() if k not in times and _is_per_operator(k, v, names)}),
        }
        for at, name in enumerate(names)
    ]
    rows += [
        {"name": key, "avg_ns": round(ms * 10**6)}
        for key, ms in times.items()
        if isinstance(ms, int | float) and 0 <= ms < 10**12
    ]
    if export.cards.wants("reported_statistics"):
        export.cards.host.append_rows(
            "reported_statistics", [row | {"kind": "minddata_pipeline_summary"} for row in rows]
        )
    if export.cards.wants("advice") and summary.get("bottleneck_warning"):
        warning, suggestion = (_sentence(summary.get(f"bottleneck_{key}")) for key in ("warning", "suggestion"))
        row = {"section": "MindData", "rule": "Bottleneck", "description": warning, "suggestion": suggestion}
        export.cards.host.append_rows("advice", [row])


def _sentence(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value or "")


def _is_per_operator(key: str, values: list[Any], names: list[Any]) -> bool:
    return len(values) == len(names) and not key.startswith("bottleneck")


def _add_strategy(export: TextExport, config: _Config) -> None:
    """The file also holds the compiled graph, which is not profiling data."""
    stages = [[member.size for member in stage.dim] for stage in config.stage_devices]
    strategy = {"parallel_type": config.parallel_type, "stage": config.stage_id, "stage_ranks": stages}
    export.cards.info.extra = _json({"parallel_strategy": strategy})
    if stages:
        export.cards.info.pp_size, export.cards.info.world_size = len(stages), sum(map(len, stages))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
