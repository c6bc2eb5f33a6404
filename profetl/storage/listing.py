"""One listing of everything below a location."""

import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from profetl import limits
from profetl.diagnostics import Code, Diagnostics
from profetl.storage.location import Location

UNLISTED = Code(
    "input.unlisted",
    "warning",
    "A folder or link could not be followed: it is unreadable, dangling or nested too deeply.",
    "Mend the link or the permissions if it holds profiles.",
)


class Entry(NamedTuple):
    path: str  # relative to the listed folder; empty if a file was listed
    size: int
    stamp: str


def list_files(root: Location, diagnostics: Diagnostics, skip: Callable[[str], bool]) -> list[Entry]:
    """The files below `root`, without those in folders whose path `skip` accepts."""
    if folder := root.local:
        if not folder.is_dir():
            return [_entry("", folder.stat())]
        return list(_walk(folder, skip, diagnostics))
    if root.is_web:  # a link names one file
        return [_remote_entry("", root.call(lambda fs, path: fs.info(path)))]
    entries = [
        _remote_entry(path, info)
        for path, info in root.listing().items()
        if info["type"] == "file" and not info["name"].endswith("/") and ".." not in path.split("/")
    ]
    return without_folders(entries, root, skip)


def without_folders(entries: list[Entry], root: Location, skip: Callable[[str], bool]) -> list[Entry]:
    @cache
    def is_skipped(folder: str) -> bool:
        return bool(folder) and (skip(str(root / folder)) or is_skipped(posixpath.dirname(folder)))

    return [entry for entry in entries if not is_skipped(posixpath.dirname(entry.path))]


def _walk(root: Path, skip: Callable[[str], bool], diagnostics: Diagnostics) -> Iterator[Entry]:
    """Follows links, but enters each folder once, and by its own name in preference to a link's."""
    seen: set[tuple[int, int]] = set()
    folders = [""]
    links: list[str] = []
    while folders or links:
        relative = folders.pop() if folders else links.pop(0)
        try:
            status = (root / relative).stat()
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            if relative.count("/") > limits.MAX_FOLDER_DEPTH:
                raise OSError(0, f"it is more than {limits.MAX_FOLDER_DEPTH} folders deep")
            with os.scandir(root / relative) as listing:
                children = sorted(listing, key=lambda child: child.name)
        except OSError as error:
            if not relative:
                raise
            diagnostics.add(UNLISTED(f"not searched: {error.strerror}", file=relative))
            continue
        for child in children:
            try:
                status = child.stat()
            except OSError as error:
                diagnostics.add(UNLISTED(f"not read: {error.strerror}", file=relative + child.name))
                continue
            if stat.S_ISREG(status.st_mode):
                yield _entry(relative + child.name, status)
            elif stat.S_ISDIR(status.st_mode) and not skip(Path(child).as_posix()):
                (links if child.is_symlink() else folders).append(f"{relative}{child.name}/")


def _remote_entry(path: str, info: dict[str, Any]) -> Entry:
    marks = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "last_modified", "created", "modify", "CRC")
    return Entry(path, info["size"] or 0, str(next((info[key] for key in marks if info.get(key)), "")))


def _entry(path: str, status: os.stat_result) -> Entry:
    return Entry(path, status.st_size, str(status.st_mtime_ns))
