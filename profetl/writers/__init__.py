"""A writer sees only the published dataset, and knows no input form.

Each is a package here whose `__init__.py` declares a `Writer`; other packages add theirs through the entry point
`profetl.writers`. Declarations import no NumPy or Arrow. `docs/extending.md` shows how to add one.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from profetl import plugins
from profetl.plugins import Plugin

if TYPE_CHECKING:
    import pyarrow as pa

    from profetl.dataset.reader import Store
    from profetl.dataset.selection import Selection
    from profetl.diagnostics import Diagnostic

ENTRY_POINTS = "profetl.writers"

Result = TypeVar("Result")


def _everything() -> "Selection":
    from profetl.dataset.selection import Selection

    return Selection()


@dataclass(frozen=True)
class Options:
    """What `export` was asked for. `convert` uses the defaults."""

    selection: "Selection" = field(default_factory=_everything)
    layers: tuple[str, ...] = ()
    max_bytes: int | None = None
    gzip: bool = False
    link_collectives: bool = False

    def query(self, store: "Store", sql: str, scratch: Path) -> Iterator["pa.RecordBatch"]:
        """The result of a DuckDB query that sees only the selected rows of each table and view."""
        from profetl.dataset.sql import Session

        with Session(store, self.selection, str(scratch)) as session:
            yield from session.batches(sql)


# Called as `task(store, folder, scratch)`: writes files at their final paths below the local `folder`, and returns
# what the user should know. It must be picklable, such as a `functools.partial` of a module's function.
WriteTask: TypeAlias = Callable[["Store", Path, Path], "list[Diagnostic]"]


@dataclass(frozen=True, kw_only=True)
class Writer:
    """One output, as `--to` names it. Provisional: a later release may change this interface.

    `plan(store, options)` returns the tasks that write it. They may run on different machines, and what they write
    appears in the destination only when all of them have finished.
    """

    name: str
    plan: Callable[["Store", Options], Iterable[WriteTask]]
    suffixes: tuple[str, ...] = ()  # how its files end: `export -o NAME` with such an ending names a lone file
    order: int = 100  # where a built-in output stands in the list of choices
    runs_alone: bool = False  # it queries the whole dataset at once, so on a large one no other task runs beside it


def names() -> tuple[str, ...]:
    """The choices of `--to`. No plug-in is loaded for this."""
    return (*_built_in(), *_plugins())


def plan(name: str, store: "Store", options: Options) -> list[WriteTask]:
    if name in _built_in():
        return list(_built_in()[name].plan(store, options))
    writer = _plugins()[name].load(Writer)
    tasks = _blaming_plugin(name, lambda: list(writer.plan(store, options)))
    return [partial(_blaming_plugin, name, task) for task in tasks]


def runs_alone(name: str) -> bool:
    return (_built_in().get(name) or _plugins()[name].load(Writer)).runs_alone


def file_suffixes(chosen: Iterable[str]) -> tuple[str, ...]:
    """Those of the built-in outputs, and of the plug-ins among these."""
    added = [_plugins()[name].load(Writer) for name in chosen if name not in _built_in()]
    return tuple(suffix for writer in (*_built_in().values(), *added) for suffix in writer.suffixes)


def plugin_versions(chosen: Iterable[str]) -> list[str]:
    """Of those of these outputs that are plug-ins. Raises if one is broken, so call it before any long work."""
    used = [_plugins()[name] for name in chosen if name not in _built_in()]
    for plugin in used:
        plugin.load(Writer)
    return [plugin.version() for plugin in used]


@cache
def _built_in() -> dict[str, Writer]:
    return {writer.name: writer for writer in sorted(plugins.built_in(__name__, Writer), key=lambda it: it.order)}


def _plugins() -> dict[str, Plugin]:
    """A plug-in cannot replace a built-in output."""
    return {plugin.name: plugin for plugin in plugins.installed(ENTRY_POINTS) if plugin.name not in _built_in()}


def _blaming_plugin(name: str, work: Callable[..., Result], *arguments: object) -> Result:
    try:
        return work(*arguments)
    except Exception as error:
        if not plugins.is_to_blame(error):
            raise
        raise _plugins()[name].broken(f"it failed ({type(error).__name__}: {error})") from error
