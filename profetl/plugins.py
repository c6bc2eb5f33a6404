"""Find the declarations of readers and writers: profetl's own, and those that other packages add by entry point."""

import hashlib
import os
import pkgutil
import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from profetl.errors import ProfetlError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Declared = TypeVar("Declared", bound=_Named)


@dataclass(frozen=True)
class Deferred:
    """A function, named as `module:function`, whose module is imported when it is first called.

    Every run loads every declaration, so a declaration names its heavy code this way.
    """

    target: str

    def __call__(self, *arguments: Any) -> Any:
        return pkgutil.resolve_name(self.target)(*arguments)


def built_in(package: str, kind: type[Declared]) -> list[Declared]:
    """Whatever of this kind the subpackages of `package` declare in their `__init__.py`."""
    found = pkgutil.iter_modules(import_module(package).__path__, f"{package}.")
    modules = [import_module(module.name) for module in found if module.ispkg]
    return [value for module in modules for value in vars(module).values() if isinstance(value, kind)]


@dataclass(frozen=True)
class Plugin:
    """An entry point of another package. Nothing of that package is imported before `load`."""

    entry: "EntryPoint"

    def __str__(self) -> str:
        return f"the plug-in {self.name!r} of {self._package} ({self.entry.group})"

    @property
    def name(self) -> str:
        return self.entry.name

    def load(self, kind: type[Declared]) -> Declared:
        try:
            declared = self.entry.load()
        except (Exception, SystemExit) as error:
            raise self.broken(f"it cannot be loaded ({type(error).__name__}: {error})") from error
        if not isinstance(declared, kind):
            raise self.broken(f"{self.entry.value} is no profetl.{kind.__name__}")
        if declared.name != self.name:
            raise self.broken(f"it declares the name {declared.name!r}, which is not its entry point's")
        return declared

    def broken(self, cause: str) -> ProfetlError:
        return ProfetlError(f"{self}: {cause}. Upgrade or uninstall that package.")

    def version(self) -> str:
        """Of a loaded plug-in. Its source counts too, as a package in development keeps its version number."""
        module = sys.modules[self.entry.module]
        file = Path(module.__file__ or "")
        files = sorted(file.parent.rglob("*.py")) if module.__package__ else [file]
        source = b"".join(path.read_bytes() for path in files if path.is_file())
        return f"{self._package} {hashlib.sha256(source).hexdigest()}"

    @property
    def _package(self) -> str:
        return f"{self.entry.dist.name} {self.entry.dist.version}" if self.entry.dist else self.entry.module


def is_to_blame(error: Exception) -> bool:
    """Whether to name the plug-in that raised this. Some errors have their own message, and debugging shows all."""
    return not isinstance(error, (ProfetlError, OSError, MemoryError)) and not os.environ.get("PROFETL_DEBUG")


@cache
def installed(group: str) -> tuple[Plugin, ...]:
    from importlib.metadata import entry_points  # slow to import, and a worker may never need it

    return tuple(Plugin(entry) for entry in sorted(entry_points(group=group), key=lambda it: (it.name, it.value)))
