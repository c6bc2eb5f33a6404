"""Options that are each valid, but that a framework resets in combination, saying so only in the job's log.

Each function gives what the framework would do, and the way out. The rules follow torch_npu's `experimental_config.py`
and `_dynamic_profiler/`, and MindSpore's check of its profiler's parameters.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

# The keys of the file that torch_npu 6.0 writes.
_KEYS_OF_6_0 = {
    *("activities", "prof_dir", "analyse", "record_shapes", "profile_memory", "with_stack", "with_flops"),
    *("with_modules", "active", "start_step", "is_rank", "rank_list", "experimental_config", "profiler_level"),
    *("aic_metrics", "l2_cache", "op_attr", "gc_detect_threshold", "data_simplification", "record_op_args"),
    *("export_type", "msprof_tx"),
}
READ_BY_6_0 = _KEYS_OF_6_0 | {"metadata"}
_MOST_BYTES_IN_6_0 = 1020  # its shared memory has 1,024, and four hold the time


def is_of_6_0(flat: Mapping[str, Any]) -> bool:
    """Later versions write `export_type` as a list, and write `warmup`."""
    return isinstance(flat.get("export_type"), str) and "warmup" not in flat and flat.keys() >= _KEYS_OF_6_0


def by_mindspore(config: Mapping[str, Any]) -> Iterator[str]:
    yield from _metrics_below_level_1(config)
    if config["profiler_level"] == "LevelNone" and not config["mstx"]:
        yield "reset LevelNone to Level0 while mstx is off. Use --set mstx=true, or another level"


def by_torch(flat: Mapping[str, Any]) -> Iterator[str]:
    level, has_marks = flat["profiler_level"], flat["msprof_tx"] or flat.get("mstx")
    marks = "mstx" if "mstx" in flat else "msprof_tx"
    domains = [key for key in ("mstx_domain_include", "mstx_domain_exclude") if flat.get(key)]
    yield from _metrics_below_level_1(flat)
    if flat["op_attr"] and "db" not in flat["export_type"]:
        yield "reset op_attr, which only its db holds. Use --set export_type=db, or --set op_attr=false"
    if level == "Level_none" and not has_marks:
        yield f"collect only marks at Level_none, and {marks} is off. Use --set {marks}=true, or another level"
    if domains and not has_marks:
        yield f"reset {domains[0]} while mstx is off. Use --set mstx=true, or --set {domains[0]}="
    if len(domains) == 2:
        yield "reset mstx_domain_exclude beside mstx_domain_include. Empty one, as in --set mstx_domain_exclude="
    if flat["is_rank"] and not flat["rank_list"]:
        yield "profile no rank, as is_rank is on and rank_list is empty. Use --set is_rank=false, or name ranks"
    if flat["is_rank"] and flat["analyse"] and not flat.get("async_mode"):
        yield "reset analyse for a rank_list. Use --set analyse=false, or from 7.0 on --set async_mode=true"


def by_torch_6_0(config: Mapping[str, Any], flat: Mapping[str, Any]) -> Iterator[str]:
    if not isinstance(flat["export_type"], str):
        yield "reset export_type to text, as 6.0 takes only one. Choose text or db"
    if flat["aic_metrics"] == "MemoryAccess":
        yield "reset aic_metrics, as 6.0 has no MemoryAccess. Choose other metrics"
    if len(json.dumps({**config, "is_valid": True})) > _MOST_BYTES_IN_6_0:
        yield f"ignore the file, as 6.0 reads at most {_MOST_BYTES_IN_6_0:,} bytes. Shorten rank_list or metadata"


def _metrics_below_level_1(flat: Mapping[str, Any]) -> Iterator[str]:
    if flat["profiler_level"] not in ("Level1", "Level2", 1, 2) and flat["aic_metrics"] not in ("AiCoreNone", -1):
        yield "reset aic_metrics below Level1. Use --set profiler_level=Level1, or --set aic_metrics=AiCoreNone"
