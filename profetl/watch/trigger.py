"""Write the `profiler_config.json` that a running job polls, refusing the mistakes that the frameworks ignore."""

import json
import logging
import os
import re
import stat
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from profetl import progress
from profetl.errors import UsageError, did_you_mean
from profetl.formats.encoding import decode
from profetl.pipeline.job import check_choices
from profetl.storage.failures import is_disk_full
from profetl.storage.location import Location
from profetl.watch import resets

NAME = "profiler_config.json"
_NESTED = "experimental_config"
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


class Option(NamedTuple):
    default: Any
    type: Any  # as msgspec understands it
    expected: str  # the type, in the words of an error

    def accepts(self, value: Any) -> bool:
        try:
            msgspec.convert(value, self.type)
        except msgspec.ValidationError:
            return False
        return True


def _text(default: str) -> Option:
    return Option(default, str, "text")


def _flags(names: str, *, default: bool = False) -> dict[str, Option]:
    return dict.fromkeys(names.split(), Option(default, bool, "true or false"))


def _one_of(default: Any, choices: tuple[Any, ...]) -> Option:
    return Option(default, Literal[choices], f"one of {', '.join(map(str, choices))}")


def _list_of(default: list[Any], item: Option) -> Option:
    return Option(default, GenericAlias(list, item.type), f"a list with commas, each {item.expected}")


def _some_of(default: list[str], choices: tuple[str, ...]) -> Option:
    return _list_of(default, _one_of(None, choices))


def _or_code(option: Option, codes: range) -> Option:
    """MindSpore also takes these integers in place of the names."""
    return option._replace(type=option.type | Literal[tuple(codes)])


_COUNT = Option(0, Annotated[int, Meta(ge=0)], "a whole number from 0")
_ACTIVITIES = _some_of(["CPU", "NPU"], ("CPU", "NPU"))
_EXPORT_TYPE = _some_of(["text"], ("text", "db"))
_METRICS = (
    *("AiCoreNone", "PipeUtilization", "ArithmeticUtilization", "Memory", "MemoryL0", "MemoryUB"),
    *("ResourceConflictRatio", "L2Cache", "MemoryAccess"),
)
_HOST = ("cpu", "mem", "disk", "network", "osrt")
_SHARED = {
    **_flags("data_simplification", default=True),
    "mstx_domain_include": _list_of([], _text("")),
    "mstx_domain_exclude": _list_of([], _text("")),
    **_flags("l2_cache mstx sys_io sys_interconnection"),
}
_TORCH_NESTED = {
    "profiler_level": _one_of("Level0", ("Level_none", "Level0", "Level1", "Level2")),
    "aic_metrics": _one_of("AiCoreNone", _METRICS),
    "export_type": _EXPORT_TYPE._replace(type=_EXPORT_TYPE.type | Literal["text", "db"]),
    "gc_detect_threshold": Option(None, Annotated[float, Meta(ge=0)] | None, "a number from 0"),
    "host_sys": _some_of([], (*_HOST, "numa")),
    **_flags("op_attr record_op_args msprof_tx"),
    **_SHARED,
}
OPTIONS = {
    "torch": {
        "activities": _ACTIVITIES,
        "prof_dir": _text("./"),
        "warmup": _COUNT,
        "rank_list": _list_of([], _COUNT),
        "metadata": Option({}, dict, "a JSON object"),
        **_flags("analyse async_mode record_shapes profile_memory with_stack with_flops with_modules is_rank"),
        **_TORCH_NESTED,
    },
    "mindspore": {
        "prof_path": _text("./"),
        "aic_metrics": _or_code(_one_of("AiCoreNone", _METRICS), range(-1, 8)),
        "profiler_level": _or_code(_one_of("Level0", ("LevelNone", "Level0", "Level1", "Level2")), range(-1, 3)),
        "activities": _or_code(_ACTIVITIES, range(3)),
        "export_type": _or_code(_EXPORT_TYPE, range(3)),
        "analyse_mode": _one_of(-1, (-1, 0, 1)),
        "host_sys": _some_of([], _HOST),
        **_flags("analyse profile_memory parallel_strategy with_stack record_shapes"),
        **_SHARED,
    },
}
_WINDOW_KEYS = ("start_step", "stop_step", "active")


def trigger(folder: Location, steps: str, framework: str | None, settings: Mapping[str, str]) -> tuple[Location, str]:
    """Returns the file and its framework, which an existing file decides if none is given."""
    file = folder if folder.name == NAME else folder / NAME
    config = _existing(file)
    found = _framework_of(config)
    if framework and found and framework != found:
        raise UsageError(f"{file}: this is a {found} configuration. Use --framework {found}, or remove the file.")
    framework = framework or found or "mindspore"
    check_choices("--framework", [framework], tuple(OPTIONS))
    options = OPTIONS[framework]
    nested = config.setdefault(_NESTED, {}) if framework == "torch" else config  # MindSpore's options are flat
    if not isinstance(nested, dict):
        raise UsageError(f"{file}: {_NESTED} is no JSON object. Mend or remove the file.")

    is_old_torch = framework == "torch" and resets.is_of_6_0(config | nested)
    if is_old_torch:
        options = {key: option for key, option in options.items() if key in resets.READ_BY_6_0}

    def home(key: str) -> dict[str, Any]:
        return nested if key in _TORCH_NESTED else config

    for key, text in settings.items():
        key = key.removeprefix(f"{_NESTED}.")
        if key not in options:
            whose = "torch_npu 6.0, whose file this is," if is_old_torch else framework
            raise UsageError(f"--set {key}: {whose} has no such option. {_hint(key, options)}")
        was_text = isinstance(home(key).get(key), str)
        home(key)[key] = value = _value(key, text, options[key])
        if key == "export_type" and isinstance(value, str) and not was_text:
            home(key)[key] = [value]  # the file keeps its own spelling
    for key, option in options.items():
        if not option.accepts(value := home(key).setdefault(key, option.default)):
            raise UsageError(
                f"{file}: {key} is {json.dumps(value)}, and must be {option.expected}. Use --set {key}=..."
            )
    if config.get("rank_list") and "rank_list" in settings and "is_rank" not in settings:
        config["is_rank"] = True  # without it the list is ignored
    config |= _window(steps, framework, config.get("warmup", 0))
    flat = config | nested
    undone = list(resets.by_torch(flat) if framework == "torch" else resets.by_mindspore(flat))
    undone += resets.by_torch_6_0(config, flat) if is_old_torch else ()
    if undone:
        raise UsageError(f"{file}: {'torch_npu' if framework == 'torch' else 'MindSpore'} would {undone[0]}.")
    for key in sorted({*config, *nested} - {*options, *_WINDOW_KEYS, _NESTED, "is_valid"}):
        _warn(f"{file}: {framework} ignores the key {key!r}. {_hint(key, options)}")
    _write(file, config, framework)
    return file, framework


def _write(file: Location, config: dict[str, Any], framework: str) -> None:
    if framework == "torch" and not file.exists():
        _warn(
            f"{file}: torch_npu will ignore this file. A running job would have made it, and a job that starts later"
            " acts only on a change. Check the folder, or run this again once the job has started."
        )
    data = json.dumps(config, indent=4).encode() + b"\n"
    if path := file.resolved().local:
        _replace(path, data, in_a_new_second=framework == "torch")
        if framework == "mindspore" and os.name == "posix" and path.stat().st_mode & _OTHERS_WRITE:
            _warn(f"{file}: MindSpore stops polling a file that others may write. Run chmod go-w on it.")
    else:
        file.write(data)


def _replace(path: Path, data: bytes, *, in_a_new_second: bool) -> None:
    """Keep the mode and the owner: MindSpore stops polling for good if others may write the file, or own it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    is_new = not path.exists()
    before = (path.parent if is_new else path).stat()
    if in_a_new_second and not is_new:  # torch_npu compares the file's time in whole seconds
        time.sleep(min(max(int(before.st_mtime) + 1.02 - time.time(), 0), 1.02))
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        draft.touch(0o644 if is_new else 0o600)
        draft.write_bytes(data)
        if os.name == "posix" and (not is_new or os.geteuid() == 0):  # root gives a new file to the folder's owner
            os.chown(draft, before.st_uid, before.st_gid)
        if not is_new:
            draft.chmod(stat.S_IMODE(before.st_mode))
        draft.replace(path)
    except OSError as error:
        if is_disk_full(error):
            raise
        # Only root can give a file away, and a file that is mounted by itself cannot be replaced.
        path.touch(0o644)
        path.write_bytes(data)
    finally:
        draft.unlink(missing_ok=True)


def _warn(message: str) -> None:
    progress.log_event("warning", message, logging.WARNING)


def _framework_of(config: dict[str, Any]) -> str | None:
    if {"prof_dir", "active", _NESTED} & config.keys():
        return "torch"
    return "mindspore" if "stop_step" in config else None


def _value(key: str, text: str, option: Option) -> Any:
    """The first reading of the text that the option accepts: as text or as JSON, whole or as a list with commas."""
    items = [item.strip() for item in re.sub(r"[\[\]\"']", "", text).split(",") if item.strip()]
    for value in (text.strip(), items, _as_json(text), [_as_json(item) for item in items]):
        if option.accepts(value):
            return value
    raise UsageError(f"--set {key}={text}: expected {option.expected}.")


def _as_json(text: str) -> Any:
    """The text itself if it is no JSON. Python's `True` is taken for `true`."""
    with suppress(ValueError, RecursionError):
        return json.loads(text if "{" in text else text.lower())
    return text


def _existing(file: Location) -> dict[str, Any]:
    try:
        config = json.loads(decode(file.read()).strip() or "{}")
    except FileNotFoundError:
        return {}
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file}: it is not valid JSON ({error}). Mend or remove it.") from None
    if not isinstance(config, dict):
        raise UsageError(f"{file}: it holds no JSON object. Mend or remove it.")
    return config


def _window(steps: str, framework: str, warmup: int) -> dict[str, int]:
    match = re.fullmatch(r"\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?\s*", steps)
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        raise UsageError(f"--steps {steps}: expected a step or a rising range, counted from 1, such as 100-102.")
    first, last = int(match[1]), int(match[2] or match[1])
    if framework == "mindspore":
        return {"start_step": first, "stop_step": last}
    if first <= warmup:
        raise UsageError(f"--steps {steps}: {warmup} warmup steps come first. Start later, or --set warmup=0.")
    return {"start_step": first - warmup, "active": last - first + 1}


def _hint(key: str, options: Mapping[str, Option]) -> str:
    if key in _WINDOW_KEYS:
        return "--steps sets the window."
    return did_you_mean(key, options, f"It has: {', '.join(sorted(options))}.")
