"""What each archive held when it was last unpacked, so that an unchanged one need not be unpacked to be searched."""

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from profetl.diagnostics import Diagnostic
from profetl.inputs.process import InputFile


class Member(msgspec.Struct, array_like=True):
    """A process in an archive."""

    name: str
    root: str  # relative to the folder that the archive is unpacked into
    files: tuple[InputFile, ...]
    damage: tuple[Diagnostic, ...]


class Contents(msgspec.Struct, array_like=True):
    members: list[Member]
    findings: list[Diagnostic]


@dataclass
class ArchiveCache:
    """`earlier` is what former searches knew. `met` is what this one needed, and so what is worth keeping."""

    earlier: dict[str, Contents] = field(default_factory=dict)
    met: dict[str, Contents] = field(default_factory=dict)

    def contents(self, key: str, unpack: Callable[[], Contents]) -> Contents:
        self.met[key] = self.met.get(key) or self.earlier.get(key) or unpack()
        return self.met[key]

    def sound(self) -> dict[str, Contents]:
        """Those to keep for the next run. A damaged archive may be mended with no change of size or time."""
        return {key: it for key, it in sorted(self.met.items()) if not any(member.damage for member in it.members)}
