"""The runtime's records of launches and of captured streams, each of which has a second version with wider ids."""

import numpy as np

from profetl.columns.joins import combined_key
from profetl.diagnostics import Code
from profetl.readers.raw.column_set import Fields
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.layouts import Field, Layout, host_layout
from profetl.readers.raw.record_file import RecordFile

SECOND_VERSION_DIFFERS = Code(
    "raw.versions_differ",
    "warning",
    "A `_v2` file holds records that its first version lacks. The toolkit writes them to both, and only the first "
    "version is read, so that one has lost records.",
    "Copy the folder again.",
)

_TRACK: dict[str, Field] = {
    "length": (12, "<u4"), "device": (24, "<u2"), "binary": (40, "<u8"), "blocks": (48, "<u2"), "ratio": (52, "u1"),
}  # fmt: skip
_LAYOUTS = {
    "task_track": host_layout(64, **_TRACK, stream=(26, "<u2"), task=(28, "<u4"), type=(32, "<u4")).never_equal(),
    "task_track_v2": host_layout(64, **_TRACK, stream=(28, "<u4"), task=(32, "<u4"), type=(36, "<u4")).never_equal(),
    "capture_stream_info": host_layout(
        64, has_ended=(24, "<u2"), stream=(26, "<u2"), origin=(28, "<u2"), model=(30, "<u2"), device=(32, "<u2")
    ),
    "capture_stream_info_v2": host_layout(
        64, device=(24, "<u2"), has_ended=(26, "u1"), stream=(28, "<u4"), origin=(32, "<u4"), model=(36, "<u4")
    ),
}
_STAMP = host_layout(64)
# A track's payload length says how much of it is filled in. The rest may hold leftovers.
WITHOUT_BINARY, WITH_BLOCKS = 16, 40  # the binary's name came in April 2025


def versioned(prof: ProfDirectory, kind: str) -> tuple[RecordFile, Layout]:
    """The file to read for `task_track` or `capture_stream_info`, and its layout."""
    file = prof.host.either_version(kind)
    return file, _LAYOUTS[file.slices[0].kind if file else kind]


def captures_of(prof: ProfDirectory) -> Fields:
    file, form = versioned(prof, "capture_stream_info")
    return file.gather(form)


def check_second_versions(prof: ProfDirectory) -> None:
    """The two versions of a record have the same thread and time."""
    for kind in ("task_track", "capture_stream_info"):
        if (first := prof.host.file(kind)) and (second := prof.host.file(f"{kind}_v2")):
            read, unread = first.gather(_LAYOUTS[kind]), second.gather(_STAMP)
            keys = combined_key(*(np.concatenate([read[name], unread[name]]) for name in ("thread", "time")))
            of_read, of_unread = np.split(keys, [len(read["time"])])
            lacking = int(np.count_nonzero(~np.isin(of_unread, of_read)))
            prof.report(SECOND_VERSION_DIFFERS(f"records are not in {kind}", file=second.path, count=lacking))
