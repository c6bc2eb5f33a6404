"""One topic of the summary and of the report."""

from collections.abc import Callable
from dataclasses import dataclass

from profetl.analysis.blocks import Block, Facts
from profetl.analysis.scope import Scope


@dataclass(frozen=True)
class Section:
    key: str | None  # of its facts in `summary --json`; without one, each fact is a key of the capture
    title: str
    measure: Callable[[Scope], Facts | None]  # None where the capture has nothing on this topic
    show: Callable[[Facts], list[Block]]  # a few lines
    detail: Callable[[Scope, Facts], list[Block]] | None = None  # what the report has instead of those lines
    is_postscript: bool = False  # on the screen, its lines end the section before it, which saves a title
