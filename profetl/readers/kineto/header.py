"""The keys around `traceEvents`: the rank, the groups, the devices and the origin of the clock.

Some stand before the events and some after them, depending on the release, so both ends of the file are read.
"""

import re
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from profetl import limits
from profetl.columns import decimals
from profetl.dataset.card_info import CardInfo
from profetl.formats import encoding
from profetl.formats.json import document
from profetl.inputs.candidate import Candidate
from profetl.readers.identity.side_files import rank_number, section

_BLOCK_BYTES = 1 << 20
_BLOCKS_AT_AN_END = 16  # the lists of the groups' members take megabytes in a job of thousands of ranks
_EVENTS_START = re.compile(rb'"traceEvents"\s*:\s*\[')
_EVENTS_END = re.compile(rb'(?:^|\})\s*(?:,\s*)?\]\s*,\s*(?=")')
_BASE = re.compile(rb'"baseTimeNanoseconds"\s*:\s*"?([0-9][0-9.eE+]{0,40})["\s,}]')
_ESSENTIAL = re.compile(r'"(distributedInfo|deviceProperties)"\s*:\s*')
_SETTINGS = ("record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules")

_COLLECT_WITH = {
    "kernels": "the device's ProfilerActivity, such as ProfilerActivity.CUDA",
    "steps": "a schedule with prof.step(), or convert with --step-marker REGEX",
    "framework ops": "ProfilerActivity.CPU",
    "shapes of framework ops": "record_shapes=True",
    "memory": "profile_memory=True",
}


@dataclass(frozen=True)
class Header:
    keys: dict[str, Any]
    base_ns: int | None = None  # what the events' times count from; older releases count from 1970
    is_damaged: bool = False
    is_merged: bool = False

    @property
    def distributed(self) -> dict[str, Any]:
        return section(self.keys, "distributedInfo")

    @property
    def groups(self) -> list[dict[str, Any]]:
        return _objects(self.distributed.get("pg_config"))

    def of_part(self, rank: int | None) -> "Header":
        """A merged trace keeps the header of one of its ranks, so only what holds for all is kept."""
        job = {key: value for key, value in self.distributed.items() if key != "rank"} | {"rank": rank}
        keys = {key: value for key, value in self.keys.items() if key not in ("host_name", "traceName")}
        return replace(self, keys=keys | {"distributedInfo": job}, is_merged=True)

    def chip(self, device: int | None) -> str | None:
        devices = _objects(self.keys.get("deviceProperties"))
        names = (each.get("name") for each in devices if rank_number(each.get("id")) == device)
        return next((name for name in names if isinstance(name, str)), None)

    def info(self) -> CardInfo:
        rank, host = rank_number(self.distributed.get("rank")), self.keys.get("host_name")
        others = {key: value for key, value in self.keys.items() if key not in _SETTINGS}
        return CardInfo(
            rank=rank,
            rank_source=None if rank is None else "the merged trace's label" if self.is_merged else "distributedInfo",
            world_size=rank_number(self.distributed.get("world_size")) or None,
            host=host if isinstance(host, str) and host else None,
            framework="pytorch",
            collect_with=_COLLECT_WITH,
            settings={key: self.keys[key] for key in _SETTINGS if key in self.keys} or None,
            extra=others or None,
        )


def read_header(path: Path) -> Header:
    return _parsed(*_ends(path))


def peek_header(file: Candidate) -> Header:
    """What the start of the file says, without unpacking or downloading the rest."""
    head = encoding.decode(file.start(_BLOCK_BYTES)).encode()
    return _parsed(_EVENTS_START.split(head)[0], b"")


def _parsed(before: bytes, after: bytes) -> Header:
    base = _BASE.search(before) or _BASE.search(after)  # from its text, as a float would round it
    base_ns = decimals.scaled(pa.array([base[1].decode()]), 0)[0].as_py() if base else None
    keys: dict[str, Any] = {}
    for closing in _EVENTS_END.finditer(after):  # a list inside an event matches too, but what follows it is no object
        if found := _object(b"{" + after[closing.end() :]):
            keys = found
            break
    if not before:
        return Header(keys, base_ns)
    if (found := _object(before.rstrip().removesuffix(b",") + b"}")) is not None:
        return Header(keys | found, base_ns)
    text = encoding.repaired(before).decode()
    for key in _ESSENTIAL.finditer(text):
        if value := document.value_at(text, key.end()):
            keys[key[1]] = value[0]
    return Header(keys, base_ns, is_damaged=True)


def members_in(ranks: Any) -> list[int] | None:
    """The list, if it is one of ranks."""
    are_numbers = isinstance(ranks, list) and set(map(type, ranks)) == {int}
    return ranks if are_numbers and min(ranks) >= 0 and max(ranks) < limits.MAX_RANKS else None


def _ends(path: Path) -> tuple[bytes, bytes]:
    """The text before `traceEvents`, and the last of the text after it."""
    blocks, head, start = encoding.blocks(path, _BLOCK_BYTES), b"", None
    while not start and len(head) < _BLOCKS_AT_AN_END * _BLOCK_BYTES and (block := next(blocks, None)):
        head += block
        start = _EVENTS_START.search(head)
    if not start:
        return b"", b""
    tail = deque([head[start.end() :]], _BLOCKS_AT_AN_END)
    tail.extend(blocks)
    return head[: start.start()], b"".join(tail)


def _object(text: bytes) -> dict[str, Any] | None:
    with suppress(ValueError):
        found = document.loose(encoding.repaired(text).decode())
        return found if isinstance(found, dict) else None
    return None


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
