"""`profiler.log`: an optional version line, the run's result as JSON, a line `***`, and its latencies as JSON."""

import re
from collections.abc import Iterator
from typing import Any

from profetl import limits
from profetl.errors import InputError
from profetl.formats.json.document import standard, value_at
from profetl.readers.horizon.run import CONDITIONS, DAMAGED, LATENCIES, BenchmarkRun, Report

_MEMBER = re.compile(r'"([^"\\\0\n]*+)"\s*+:\s*+(?=\{)')
_SCALAR = re.compile(r'"(\w++)"\s*+:\s*+("[^"\\\0\n]*+"|[-+.\deE]++)(?=\s*+[,}])')
_VERSION = re.compile(r"ucp_version:[ \t]*([^\0\r\n]*)[\r\n]")
_SALVAGED = "salvaged"


def parse(text: str, file: str, report: Report) -> list[BenchmarkRun]:
    """Logs that were joined give a run each. An application's own log has only the latencies."""
    if re.search(rf"(?:[\[{{][^\[\]{{}}]*+){{{limits.MAX_NESTING}}}", text):
        raise InputError(file, "its JSON is nested too deeply", "Copy the file again.")
    runs, seen, is_damaged = [BenchmarkRun()], set[str](), "\0" in text
    for section, members in _sections(text):
        is_damaged |= section == _SALVAGED
        if section in seen and section != _SALVAGED:
            runs.append(BenchmarkRun())
            seen.clear()
        seen.add(section)
        for name, value in members.items():
            if section not in CONDITIONS and isinstance(value, dict):
                runs[-1].add_latency(name, value, is_node=section in ("model_latency", _SALVAGED))
            else:
                runs[-1].set(name, value)
    for run, version in zip(runs, _VERSION.findall(text), strict=False):
        run.set("ucp_version", version)
    if is_damaged or seen.isdisjoint(LATENCIES):
        report(DAMAGED("it is cut off or damaged; the whole figures were kept", file=file))
    return runs


def _sections(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for part in map(standard, re.split(r"(?m)^[ \t]*\*{3,}", text)):
        at = 0
        while (start := part.find("{", at)) >= 0:
            if '"' in part[at:start] or not (found := value_at(part, start)):
                yield from _salvaged(part[at:])
                break
            document, at = found
            for name, value in document.items():
                yield name, value if isinstance(value, dict) else {name: value}


def _salvaged(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every object that is whole. What it is can be told by its name."""
    yield _SALVAGED, {}
    at = 0
    while member := _MEMBER.search(text, at):
        name, at = member[1], member.end()
        if found := value_at(text, at):
            yield (name, found[0]) if name in (*CONDITIONS, *LATENCIES) else (_SALVAGED, {name: found[0]})
            at = found[1]
        elif name in CONDITIONS:
            inside = re.split(r"[{}\0]", text[at + 1 : at + 4096], maxsplit=1)[0]
            yield name, {key: value.strip('"') for key, value in _SCALAR.findall(inside)}
