"""The task scheduler's own log, whose records are told apart by a tag."""

import numpy as np

from profetl.readers.raw.column_set import Fields, joined
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.framing import chained
from profetl.readers.raw.layouts import Field, Layout, Magic, layout
from profetl.readers.raw.record_file import Integrity

_SIZE = 40
_TAGS = (3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
_MAGIC = Magic(2, _SIZE, lambda record: record[1] in _TAGS)  # each record states its size


def tagged(size: int = _SIZE, /, **fields: Field) -> Layout:
    return layout(size, _MAGIC, **{"tag": (1, "u1"), "ticks": (8, "<i8")} | fields).never_equal()


def integrity(prof: ProfDirectory, folder: Folder) -> Integrity:
    return folder.file("ts_track").integrity(None if prof.chip.scheduler == "ts" else tagged())


def with_tag(prof: ProfDirectory, folder: Folder, tag: int, form: Layout) -> Fields:
    """The fields of the records that bear a tag, in file order."""
    file, names = folder.file("ts_track"), form.dtype.names or ()
    if prof.chip.scheduler != "ts":
        return file.gather(form, lambda c: {name: c.records[name][c.records["tag"] == tag] for name in names})

    parts = []  # on the 310 the records vary in size
    for content in (*file.contents(), b""):
        data = np.frombuffer(content, np.uint8)
        starts = np.flatnonzero((data[:-3] <= 1) & np.isin(data[1:-2], _TAGS) & (data[2:-1] % 4 == 0) & (data[3:] < 8))
        sizes = data[starts + 2] | data[starts + 3].astype(np.int64) << 8
        starts, sizes, lost = chained(starts[sizes >= 8], sizes[sizes >= 8], len(data))
        file.report_damage(lost, "records are cut short or overwritten")
        starts = starts[(data[starts + 1] == tag) & (sizes >= form.size)]
        records = data[starts[:, None] + np.arange(form.size)].view(form.dtype)[:, 0]
        parts.append({name: records[name].copy() for name in names})
    return joined(parts)
