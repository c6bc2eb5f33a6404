"""A writer sees only the published dataset, and knows no input form.

Each is a module with `plan(store, options)`, which returns the pieces of its output. Pieces may run on different
machines, and what they write appears in the destination only when all of them have finished.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.diagnostics import Diagnostic

MODULES = {
    "parquet": "parquet",
    "sqlite": "sqlite",
    "perfetto": "perfetto",
    "chrome": "chrome",
    "insight": "insight.text",
    "insight-db": "insight.db",
    "report": "report",
}


@dataclass(frozen=True)
class Options:
    selection: Selection = field(default_factory=Selection)
    layers: tuple[str, ...] = ()
    max_bytes: int | None = None
    gzip: bool = False
    link_collectives: bool = False


# Called as `piece(store, folder, scratch)`: writes files at their final paths below the local `folder`, and returns
# what the user should know. It must be picklable, such as a `functools.partial` of a module's function.
WriteTask = Callable[[Store, Path, Path], list[Diagnostic]]


def plan(output: str, store: Store, options: Options) -> list[WriteTask]:
    return list(importlib.import_module(f"profetl.writers.{MODULES[output]}").plan(store, options))
