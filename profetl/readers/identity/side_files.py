"""The small JSON files that describe a process, as columns of `cards`. A value of the wrong type is left out."""

import re
from typing import Any

from profetl import limits

Facts = dict[str, Any]

_METRIC_GROUPS = {
    "ACL_AICORE_PIPE_UTILIZATION": "PipeUtilization",
    "ACL_AICORE_ARITHMETIC_UTILIZATION": "ArithmeticUtilization",
    "ACL_AICORE_MEMORY_BANDWIDTH": "Memory",
    "ACL_AICORE_L0B_AND_WIDTH": "MemoryL0",
    "ACL_AICORE_MEMORY_UB": "MemoryUB",
    "ACL_AICORE_RESOURCE_CONFLICT_RATIO": "ResourceConflictRatio",
    "ACL_AICORE_L2_CACHE": "L2Cache",
    "ACL_AICORE_MEMORY_ACCESS": "MemoryAccess",
    "ACL_AICORE_NONE": None,
    "AiCoreNone": None,
    "None": None,
}
_LAYOUT = {
    "world_size": "world_size",
    "tp_size": "tensor_model_parallel_size",
    "pp_size": "pipeline_model_parallel_size",
    "dp_size": "data_parallel_size",
    "cp_size": "context_parallel_size",
    "ep_size": "expert_model_parallel_size",
}


def from_profiler_info(info: dict[str, Any]) -> Facts:
    """`profiler_info_N.json`, of torch_npu or MindSpore."""
    facts: Facts = {"rank": rank_number(info.get("rank_id")), "cann_version": _text(info.get("cann_version"))}
    if "ms_version" in info or "profiler_parameters" in info:
        settings, own = section(info, "profiler_parameters"), section(info, "ms_profiler_info")
        level, metrics = settings.get("profiler_level"), settings.get("aic_metrics")
        facts |= {"framework": "mindspore", "framework_version": _text(info.get("ms_version"))}
        facts |= {"rank": rank_number(own.get("rank_id", facts["rank"])), "device": _number(own.get("device_id"))}
        if jit_level := _text(info.get("jit_level")):
            settings = settings | {"jit_level": jit_level}
    else:
        settings = section(info, "config")
        experimental = section(settings, "experimental_config")
        level, metrics = experimental.get("_profiler_level"), experimental.get("_aic_metrics")
        facts |= {"framework": "pytorch" if settings else None}
        facts |= {"framework_version": _text(info.get("torch_npu_version"))} | _session(info)
    group = _text(metrics) or "None"
    facts |= {"profiler_level": _level(level), "metric_group": _METRIC_GROUPS.get(group, group)}
    return _known(facts | {"settings": settings or None})


def from_metadata(metadata: dict[str, Any]) -> Facts:
    """`profiler_metadata.json`, or the same keys in a db."""
    layout = section(metadata, "distributed_args")
    facts = {column: rank_number(layout.get(key)) or None for column, key in _LAYOUT.items()}
    everyone = [group["size"] for group in groups_in(metadata) if group["kind"] == "default_group"]
    facts["world_size"] = facts["world_size"] or next(iter(everyone), None)
    return _known(facts | {"rank": rank_number(layout.get("rank")), "metadata": metadata or None})


def groups_in(metadata: dict[str, Any]) -> list[Facts]:
    """Rows of `comm_groups`, without the hash."""
    groups, rows = section(metadata, "parallel_group_info"), []
    for name in groups:
        group = section(groups, name)
        members: Any = group.get("global_ranks")
        are_numbers = isinstance(members, list) and set(map(type, members)) == {int}
        if not (are_numbers and min(members) >= 0 and max(members) < limits.MAX_RANKS):
            members = None
        place = {"group_rank": rank_number(group.get("group_rank")), "size": len(members) if members else None}
        rows.append({"name": _text(name), "kind": _text(group.get("group_name")), "members": members} | place)
    return [row for row in rows if row["name"]]


def from_info(info: dict[str, Any]) -> Facts:
    """`info.json` in `host/` or `device_N/`."""
    uid = info.get("hostUid")
    facts = {"host": _text(info.get("hostname")), "host_uid": _text(str(uid) if type(uid) is int else uid)}
    return _known(facts | {"pid": _number(info.get("pid")), "rank": rank_number(info.get("rank_id"))})


def from_sample(sample: dict[str, Any]) -> Facts:
    """`sample.json`, the collector's settings. Most of its keys are empty or off."""
    group = _text(sample.get("ai_core_metrics")) if sample.get("ai_core_profiling") == "on" else None
    settings = {key: value for key, value in sample.items() if value not in ("", "off", None)}
    level = _level(sample.get("prof_level") or sample.get("profLevel"))
    return _known({"profiler_level": level, "metric_group": group, "settings": settings or None})


def section(content: dict[str, Any], key: str) -> dict[str, Any]:
    value = content.get(key)
    return value if isinstance(value, dict) else {}


def rank_number(value: Any) -> int | None:
    """The vendor writes a rank as a number or as text, and -1 or 4294967295 for none."""
    return _number(value, limits.MAX_RANKS)


def _number(value: Any, below: int = 2**31) -> int | None:
    is_digits = isinstance(value, str) and re.fullmatch(r"[0-9]{1,19}", value.strip())
    if is_digits or (isinstance(value, float) and value.is_integer() and value < 2**53):
        value = int(value)
    return value if type(value) is int and 0 <= value < below else None


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value not in ("", "NA", "N/A", "not known") else None


def _level(value: Any) -> str | None:
    match = re.fullmatch(r"l(?:evel)?_?(\d|none)", str(value).lower())
    return None if not match else "Level_none" if match[1] == "none" else f"Level{match[1]}"


def _session(info: dict[str, Any]) -> Facts:
    """torch_npu notes the end on both clocks, and the start on the monotonic one."""
    ending = section(info, "end_info")
    end, stopped = (_number(ending.get(key), 2**62) for key in ("collectionTimeEnd", "MonotonicTimeEnd"))
    started = _number(section(info, "start_info").get("start_monotonic"), 2**62)
    if not (end and stopped and started and 0 <= stopped - started < end):
        return {}
    return {"session_start_ns": end - (stopped - started), "session_end_ns": end}


def _known(facts: Facts) -> Facts:
    return {name: value for name, value in facts.items() if value is not None}
