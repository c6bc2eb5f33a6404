"""The small JSON files that describe a process, as `CardInfo`. A value of the wrong type is left out."""

import re
from typing import Any

from profetl import limits
from profetl.dataset.card_info import CardInfo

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


def from_profiler_info(content: dict[str, Any]) -> CardInfo:
    """`profiler_info_N.json`, of torch_npu or MindSpore."""
    info = CardInfo(rank=rank_number(content.get("rank_id")), cann_version=_text(content.get("cann_version")))
    if "ms_version" in content or "profiler_parameters" in content:
        settings, own = section(content, "profiler_parameters"), section(content, "ms_profiler_info")
        level, metrics = settings.get("profiler_level"), settings.get("aic_metrics")
        info.framework, info.framework_version = "mindspore", _text(content.get("ms_version"))
        info.rank, info.device = rank_number(own.get("rank_id", info.rank)), _number(own.get("device_id"))
        if jit_level := _text(content.get("jit_level")):
            settings = settings | {"jit_level": jit_level}
    else:
        settings = section(content, "config")
        experimental = section(settings, "experimental_config")
        level, metrics = experimental.get("_profiler_level"), experimental.get("_aic_metrics")
        info.framework = "pytorch" if settings else None
        info.framework_version = _text(content.get("torch_npu_version"))
        info.session_start_ns, info.session_end_ns = _session(content)
    group = _text(metrics) or "None"
    info.profiler_level, info.metric_group = _level(level), _METRIC_GROUPS.get(group, group)
    info.settings = settings or None
    return info


def from_metadata(metadata: dict[str, Any]) -> CardInfo:
    """`profiler_metadata.json`, or the same keys in a db."""
    layout = section(metadata, "distributed_args")

    def size(key: str) -> int | None:
        return rank_number(layout.get(key)) or None

    everyone = [group["size"] for group in groups_in(metadata) if group["kind"] == "default_group"]
    return CardInfo(
        rank=rank_number(layout.get("rank")),
        world_size=size("world_size") or next(iter(everyone), None),
        tp_size=size("tensor_model_parallel_size"),
        pp_size=size("pipeline_model_parallel_size"),
        dp_size=size("data_parallel_size"),
        cp_size=size("context_parallel_size"),
        ep_size=size("expert_model_parallel_size"),
        metadata=metadata or None,
    )


def groups_in(metadata: dict[str, Any]) -> list[dict[str, Any]]:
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


def from_info(content: dict[str, Any]) -> CardInfo:
    """`info.json` in `host/` or `device_N/`."""
    uid = content.get("hostUid")
    return CardInfo(
        host=_text(content.get("hostname")),
        host_uid=_text(str(uid) if type(uid) is int else uid),
        pid=_number(content.get("pid")),
        rank=rank_number(content.get("rank_id")),
    )


def from_sample(sample: dict[str, Any]) -> CardInfo:
    """`sample.json`, the collector's settings. Most of its keys are empty or off."""
    group = _text(sample.get("ai_core_metrics")) if sample.get("ai_core_profiling") == "on" else None
    settings = {key: value for key, value in sample.items() if value not in ("", "off", None)}
    level = _level(sample.get("prof_level") or sample.get("profLevel"))
    return CardInfo(profiler_level=level, metric_group=group, settings=settings or None)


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
    if match := re.fullmatch(r"l(?:evel)?_?(\d|none)", str(value).lower()):
        return "Level_none" if match[1] == "none" else f"Level{match[1]}"
    return None


def _session(content: dict[str, Any]) -> tuple[int | None, int | None]:
    """The start and end in Unix time. torch_npu notes the end on both clocks, and the start on the monotonic one."""
    ending = section(content, "end_info")
    end, stopped = (_number(ending.get(key), 2**62) for key in ("collectionTimeEnd", "MonotonicTimeEnd"))
    started = _number(section(content, "start_info").get("start_monotonic"), 2**62)
    if not (end and stopped and started and 0 <= stopped - started < end):
        return None, None
    return end - (stopped - started), end
