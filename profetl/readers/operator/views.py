"""The blocks of a launch's `visualize_data.bin`. All but the trace are small, and are kept whole for Insight."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from profetl import limits
from profetl.ascend.operators import PATH_BYTES, VIEWS
from profetl.diagnostics import Code
from profetl.errors import InputError
from profetl.formats import encoding
from profetl.formats.json import document
from profetl.inputs.process import InputFile
from profetl.readers.operator.blocks import Block, find_blocks
from profetl.readers.operator.launches import Launch, surviving

NOT_READ = Code(
    "operator.block_not_read",
    "warning",
    "A block of `visualize_data.bin` is larger than 64 MiB, or has a layout that profetl does not know.",
    "Its figures are in no table. MindStudio Insight shows them from the original file.",
)

T = TypeVar("T")
_COSTS = ("line_costs", "instruction_costs")


@dataclass
class Views:
    launch: Launch
    blocks: list[tuple[InputFile, Block]] = field(default_factory=list)

    def of(self, view: str) -> list[tuple[InputFile, Block]]:
        return [(file, block) for file, block in self.blocks if block.view == view]

    def content(self, file: InputFile, block: Block) -> bytes:
        with self.launch.inputs.path(file).open("rb") as opened:
            opened.seek(block.start)
            return opened.read(block.end - block.start)

    def text(self, file: InputFile, block: Block) -> tuple[str | None, str]:
        """A source file's path, and the text."""
        content = self.content(file, block)
        if block.view != "source":
            return None, encoding.repaired(content).decode()
        return encoding.decode(content[:PATH_BYTES].partition(b"\0")[0]), encoding.decode(content[PATH_BYTES:])

    def parsed(self, view: str, shape: type[T]) -> T | None:
        """The view's first block, which is the one that Insight shows."""
        if not (blocks := self.of(view)):
            return None
        file, block = blocks[0]
        try:
            found: T = document.parse(self.text(file, block)[1], file.path, shape)
        except InputError as error:
            self.launch.cards.report(NOT_READ(f"in its {view} block, {error.cause}", file=file.path))
            return None
        return found


def load(launch: Launch) -> Views:
    """The blocks that can be used."""
    views, report = Views(launch), launch.cards.report
    for file in launch.of_kind("visualize_data"):
        with surviving(report):
            for block in find_blocks(launch.inputs.path(file), file.path, report):
                if block.view != "trace" and block.end - block.start > limits.MAX_SMALL_FILE_BYTES:
                    report(NOT_READ(f"its {block.view} block is too large", file=file.path))
                    continue
                with surviving(report):
                    _check(views, file, block)
                    views.blocks.append((file, block))
    return views


def _check(views: Views, file: InputFile, block: Block) -> None:
    if block.view == "trace" or block.view not in VIEWS.values():
        return
    path, text = views.text(file, block)
    try:
        if path is None:
            document.parse(text, file.path, msgspec.Raw)
        elif not path or "\0" in text:
            raise InputError(file.path, "", "")
    except InputError:
        raise InputError(file.path, f"its {block.view} block is damaged", "Copy the file again.") from None


def keep(launch: Launch, views: Views) -> None:
    """Add the blocks to `operator_views`, and the vendor's advice in them to `advice`."""
    for file, block in views.blocks:
        if block.view == "trace":
            continue
        path, text = views.text(file, block)
        if "\0" in text:
            launch.cards.report(NOT_READ(f"its {block.view} block is not text", file=file.path))
            continue
        row = {"view": block.view, "version": block.version, "path": path, "content": text}
        launch.card.append_rows("operator_views", [launch.key | row])
        if block.view in VIEWS.values() and path is None and block.view not in _COSTS and '"advice"' in text:
            about = {"section": block.view, "subjects": json.dumps([launch.operator], ensure_ascii=False)}
            found = dict.fromkeys(_advice(document.parse(text, file.path), depth=3))
            launch.card.append_rows("advice", [about | {"suggestion": each} for each in found])


def _advice(value: Any, depth: int) -> Iterator[str]:
    """A view gives its advice once or for each block, as a list or as numbered lines."""
    if isinstance(value, dict):
        given = value.get("advice")
        texts = given if isinstance(given, list) else [given]
        for text in texts:
            lines = text.splitlines() if isinstance(text, str) else []
            yield from filter(None, (re.sub(r"^\d+\) ", "", line.strip()) for line in lines))
        value = list(value.values())
    if depth and isinstance(value, list):
        for inner in value:
            yield from _advice(inner, depth - 1)


def number(value: object) -> float | None:
    """The views write numbers as text or not, and `NA` for none."""
    try:
        found = float(value) if isinstance(value, (str, int, float)) else math.nan
    except (ValueError, OverflowError):
        return None
    return found if abs(found) < 2**53 else None


def integer(value: object) -> int | None:
    return None if (found := number(value)) is None else int(found)
