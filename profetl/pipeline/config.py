"""The pipeline file: a job, in YAML. `schemas/pipeline.schema.json` is made from these classes."""

import os
import re
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta

from profetl import limits
from profetl.errors import UsageError, did_you_mean
from profetl.formats.encoding import decode
from profetl.inputs.discover import InputSpec
from profetl.pipeline.job import (
    DEFAULT_OUTPUTS,
    FROM,
    BeamSettings,
    Job,
    Settings,
    Text,
    WatchSettings,
    check_choices,
    names,
)
from profetl.storage.location import Location


class Place(msgspec.Struct, forbid_unknown_fields=True):
    """A path or URL, with the fsspec options of its store."""

    path: Text
    storage_options: dict[str, Any] = {}


class Input(Place):
    """A file, folder, archive or glob, and what to call the cards in it."""

    name: Text | int | None = None
    rank: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    label: Text | int | None = None
    capture: Text | int | None = None


class Align(msgspec.Struct, forbid_unknown_fields=True):
    """How clocks are aligned. An offset's key is RANK, CAPTURE:RANK or a card's name."""

    method: Literal["auto", "start", "none"] = "auto"
    offsets_ns: dict[str, int] = {}


class Runner(msgspec.Struct, forbid_unknown_fields=True):
    """Where tasks run, if not on this machine."""

    beam: BeamSettings | None


class Pipeline(Settings, frozen=True):
    """A profetl job. Relative paths are relative to the file; ${VAR} reads the environment."""

    inputs: Annotated[list[Text | Input], Meta(min_length=1)] | Text
    output: Text | Place | None = None
    to: list[str] | str = msgspec.field(default_factory=lambda: list(DEFAULT_OUTPUTS))
    align: Literal["auto", "start", "none"] | Align = "auto"
    runner: Literal["local", "beam"] | Runner = "local"


_STRUCT_AT = {"": Pipeline, "inputs": Input, "output": Place, "align": Align, "runner": Runner}
_STRUCT_AT |= {"beam": BeamSettings, "watch": WatchSettings}


def load(file: Location, output: Location | None = None) -> Job:
    """`output` replaces the file's."""
    try:
        return _job(_validated(_expanded(_parsed(file))), file.parent, output)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | msgspec.json.schema(Pipeline)


class _Loader(yaml.SafeLoader):
    """Plain values stay text until their key says what they are: YAML alone reads 010 as 8 and 1:30 as 90."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value if isinstance(key.value, str)]
        if len(set(keys)) < len(keys):
            twice = next(key for key in keys if keys.count(key) > 1)
            raise UsageError(f"the key {twice!r} appears twice near line {node.start_mark.line + 1}. Keep one.")
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        text = self.construct_scalar(node)
        if re.fullmatch(r"[-+]?(0|[1-9][\d_]{0,30})", text):
            return int(text.replace("_", ""))
        return float(text) if re.fullmatch(r"-?\d+\.\d+", text) else text

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        text = str(super().construct_scalar(node))
        if re.search("[\0\ud800-\udfff]", text):
            problem = "an escape in double quotes stands for no character"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return text


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_number)


def _parsed(file: Location) -> Any:
    try:
        data = file.read(limits.MAX_PIPELINE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"it cannot be read ({error.strerror or 'no such file'}). Give a pipeline file.") from None
    if len(data) > limits.MAX_PIPELINE_BYTES:
        raise UsageError("it is far too large for a pipeline file. To convert data, use `profetl convert`.")
    try:
        loader = _Loader(decode(data))
        root = loader.get_single_node()
        _check_size(root)
        content = root and loader.construct_document(root)
    except RecursionError:
        raise UsageError("it is nested too deeply. Compare it with the files in pipelines/.") from None
    except (yaml.YAMLError, KeyError, OverflowError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)  # not its text, which quotes the line, and that may hold a secret
        problem = getattr(error, "problem", None) or getattr(error, "reason", "a value does not fit its tag")
        where = f"line {mark.line + 1}: " if mark else ""
        remedy = "Indent with spaces, and put Windows paths and values with `*`, `{` or `: ` in single quotes."
        raise UsageError(f"{where}this is not valid YAML ({problem}). {remedy}") from None
    if not isinstance(content, dict):
        raise UsageError("expected keys such as `inputs:` and `output:`.")
    return content


def _check_size(root: yaml.Node | None) -> None:
    """Aliases can make a small file stand for an endless one."""
    pending, count = [root], 0
    while pending:
        node = pending.pop()
        count += 1
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            pending += [child for key_and_value in node.value for child in key_and_value]
        if count + len(pending) > limits.MAX_YAML_NODES:
            raise UsageError(f"with its aliases it has over {limits.MAX_YAML_NODES:,} values. Use globs instead.")


def _expanded(value: Any) -> Any:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ and match[2] is None:
            raise UsageError(
                f"the environment variable {match[1]} is not set. Set it, or write ${{{match[1]}:-DEFAULT}}."
            )
        return os.environ.get(match[1]) or match[2] or ""

    if isinstance(value, dict):
        return {_expanded(str(key)): _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", variable, value) if isinstance(value, str) else value


def _validated(content: dict[str, Any]) -> Pipeline:
    try:
        return msgspec.convert(content, Pipeline, strict=False)  # not strict: a ${VAR} gives a number as text
    except msgspec.ValidationError as error:
        message, _, at = str(error).partition(" - at `$")
        at = at.strip(".`")
    if unknown := re.match(r"Object contains unknown field `(.*)`", message, re.DOTALL):
        parent = re.sub(r".*\.|\[.*", "", at)  # `runner.beam` is under `beam`, and `inputs[2]` under `inputs`
        keys = _STRUCT_AT[parent].__struct_encode_fields__
        hint = did_you_mean(unknown[1], keys, f"The keys here are: {', '.join(keys)}.")
        raise UsageError(f"unknown key {unknown[1]!r}{f' in {at}' if at else ''}. {hint}")
    if missing := re.match(r"Object missing required field `(.*)`", message):
        raise UsageError(f"the key {missing[1]!r} is missing{f' in {at}' if at else ''}. Add it.")
    choices = {"runner": "local, or {beam: {runner: ..., options: ...}}"}
    if message.startswith("Invalid enum value"):
        message = f"{message.removeprefix('Invalid enum value ')} is not {choices.get(at, 'auto, start or none')}"
    raise UsageError(f"{at}: {message.replace('`', '').replace('Expected', 'expected')}.")


def _job(pipeline: Pipeline, folder: Location, output: Location | None) -> Job:
    def locate(place: str | Place) -> Location:
        path, options = (place, {}) if isinstance(place, str) else (place.path, place.storage_options)
        if "://" in path:
            return Location.of(path, options)
        if "\\" in path and not (folder / path).exists():  # written on Windows
            path = path.replace("\\", "/")
        is_absolute = re.match(r"[/~]|[A-Za-z]:/", path)
        return Location.of(path) if is_absolute else Location.of((folder / path.removeprefix("./")).url, folder.options)

    def source(item: str | Input) -> InputSpec:
        item = Input(item) if isinstance(item, str) else item
        given: dict[str, int | str] = {} if item.rank is None else {"rank": item.rank}
        given |= {key: str(value) for key in ("label", "capture") if (value := getattr(item, key)) is not None}
        return InputSpec(locate(item), None if item.name is None else str(item.name), given)

    if output is None and pipeline.output is None:
        raise UsageError("the key 'output' is missing. Add it, or give -o.")
    if output and isinstance(pipeline.output, Place) and not output.local and not output.options:
        output = Location(output.url, pipeline.output.storage_options)
    align = Align(pipeline.align) if isinstance(pipeline.align, str) else pipeline.align
    check_choices("from", [pipeline.form], FROM)
    settings = {name: getattr(pipeline, name) for name in Settings.__struct_fields__}
    if pipeline.scratch:
        settings["scratch"] = locate(pipeline.scratch).url
    return Job(
        inputs=tuple(map(source, [pipeline.inputs] if isinstance(pipeline.inputs, str) else pipeline.inputs)),
        output=output or locate(pipeline.output or ""),
        to=names(pipeline.to),
        align=align.method,
        offsets_ns=align.offsets_ns,
        beam=_beam(pipeline.runner),
        **settings,
    )


def _beam(runner: str | Runner) -> BeamSettings | None:
    if isinstance(runner, Runner):
        return runner.beam or BeamSettings()
    return BeamSettings() if runner == "beam" else None
