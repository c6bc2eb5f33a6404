"""Write the `profiler_config.json` that a running job polls, refusing the mistakes that the frameworks ignore."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from profetl import progress
from profetl.errors import UsageError, did_you_mean
from profetl.formats.encoding import decode
from profetl.pipeline.job import check_choices
from profetl.storage.location import Location

NAME = "profiler_config.json"
_NESTED = "experimental_config"


@dataclass(frozen=True)
class Option:
    """A list option's `kind` and `choices` are those of its items."""

    default: Any
    kind: type
    choices: tuple[Any, ...] = ()
    codes: range = range(0)  # integers that MindSpore takes in place of the names

    def parse(self, text: str) -> Any:
        if isinstance(self.default, list):
            items = re.sub(r"[\[\]\"']", "", text).split(",")
            return self._code(text) if self._code(text) is not None else [self._item(i) for i in items if i.strip()]
        return self._code(text) if self._code(text) is not None else self._item(text)

    def accepts(self, value: Any) -> bool:
        if (type(value) is int and value in self.codes) or (value is None and self.default is None):
            return True
        items = value if isinstance(value, list) else [value]
        kinds = (float, int) if self.kind is float else (self.kind,)
        fits = all(type(i) in kinds and (not self.choices or i in self.choices) for i in items)
        is_negative = self.kind in (int, float) and not self.choices and fits and not all(i >= 0 for i in items)
        return fits and not is_negative and isinstance(value, list) == isinstance(self.default, list)

    @property
    def expected(self) -> str:
        words = {
            bool: "true or false",
            int: "a whole number from 0",
            float: "a number from 0",
            str: "text",
            dict: "a JSON object",
        }
        item = f"one of {', '.join(map(str, self.choices))}" if self.choices else words[self.kind]
        return f"a list with commas, each {item}" if isinstance(self.default, list) else item

    def _code(self, text: str) -> int | None:
        return next((code for code in self.codes if str(code) == text.strip()), None)

    def _item(self, text: str) -> Any:
        if self.kind is str:
            return text.strip()
        try:
            return json.loads(text.lower() if self.kind is not dict else text)
        except (ValueError, RecursionError):
            return text


def _flags(names: str) -> dict[str, Option]:
    return dict.fromkeys(names.split(), Option(False, bool))


_METRICS = (
    *("AiCoreNone", "PipeUtilization", "ArithmeticUtilization", "Memory", "MemoryL0", "MemoryUB"),
    *("ResourceConflictRatio", "L2Cache", "MemoryAccess"),
)
_HOST = ("cpu", "mem", "disk", "network", "osrt")
_SHARED = {
    "data_simplification": Option(True, bool),
    "mstx_domain_include": Option([], str),
    "mstx_domain_exclude": Option([], str),
} | _flags("l2_cache mstx sys_io sys_interconnection")
_TORCH_NESTED = {
    "profiler_level": Option("Level0", str, ("Level_none", "Level0", "Level1", "Level2")),
    "aic_metrics": Option("AiCoreNone", str, _METRICS),
    "export_type": Option(["text"], str, ("text", "db")),
    "gc_detect_threshold": Option(None, float),
    "host_sys": Option([], str, (*_HOST, "numa")),
    **_flags("op_attr record_op_args msprof_tx"),
    **_SHARED,
}
OPTIONS = {
    "torch": {
        "activities": Option(["CPU", "NPU"], str, ("CPU", "NPU")),
        "prof_dir": Option("./", str),
        "warmup": Option(0, int),
        "rank_list": Option([], int),
        "metadata": Option({}, dict),
        **_flags("analyse async_mode record_shapes profile_memory with_stack with_flops with_modules is_rank"),
        **_TORCH_NESTED,
    },
    "mindspore": {
        "prof_path": Option("./", str),
        "aic_metrics": Option("AiCoreNone", str, _METRICS, range(-1, 8)),
        "profiler_level": Option("Level0", str, ("LevelNone", "Level0", "Level1", "Level2"), range(-1, 3)),
        "activities": Option(["CPU", "NPU"], str, ("CPU", "NPU"), range(3)),
        "export_type": Option(["text"], str, ("text", "db"), range(3)),
        "analyse_mode": Option(-1, int, (-1, 0, 1)),
        "host_sys": Option([], str, _HOST),
        **_flags("analyse profile_memory parallel_strategy with_stack record_shapes"),
        **_SHARED,
    },
}
_WINDOW_KEYS = ("start_step", "stop_step", "active")


def trigger(folder: Location, steps: str, framework: str | None, settings: Mapping[str, str]) -> tuple[Location, str]:
    """Returns the file and its framework, which an existing file decides if none is given."""
    file = folder if folder.name == NAME else folder / NAME
    config = _existing(file)
    found = (
        "torch" if {"prof_dir", "active", _NESTED} & config.keys() else "mindspore" if "stop_step" in config else None
    )
    if framework and found and framework != found:
        raise UsageError(f"{file}: this is a {found} configuration. Use --framework {found}, or remove the file.")
    framework = framework or found or "mindspore"
    check_choices("--framework", [framework], tuple(OPTIONS))
    options = OPTIONS[framework]
    if not isinstance(nested := config.setdefault(_NESTED, {}) if framework == "torch" else config, dict):
        raise UsageError(f"{file}: {_NESTED} is no JSON object. Mend or remove the file.")

    def home(key: str) -> dict[str, Any]:
        return nested if key in _TORCH_NESTED else config

    for key, text in settings.items():
        key = key.removeprefix(f"{_NESTED}.")
        if key not in options:
            raise UsageError(f"--set {key}: {framework} has no such option. {_hint(key, options)}")
        home(key)[key] = options[key].parse(text)
        if not options[key].accepts(home(key)[key]):
            raise UsageError(f"--set {key}={text}: expected {options[key].expected}.")
    for key, option in options.items():
        if not option.accepts(value := home(key).setdefault(key, option.default)):
            raise UsageError(
                f"{file}: {key} is {json.dumps(value)}, and must be {option.expected}. Use --set {key}=..."
            )
    if config.get("rank_list") and "rank_list" in settings and "is_rank" not in settings:
        config["is_rank"] = True  # without it the list is ignored
    config |= _window(steps, framework, config.get("warmup", 0))
    for key in sorted({*config, *nested} - {*options, *_WINDOW_KEYS, _NESTED, "is_valid"}):
        progress.log_event(
            "warning", f"{file}: {framework} ignores the key {key!r}. {_hint(key, options)}", logging.WARNING
        )
    file.write(json.dumps(config, indent=4).encode() + b"\n")
    return file, framework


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
