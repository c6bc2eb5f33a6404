"""Choose a kind's layout among those that toolkits have written, by the evidence of the file's first records.

No file names its version, and the payload length in a record's header is often 0 or a leftover. But under the wrong
layout, fields hold pieces of their neighbours. Three old `hccl_op_info` records, read both ways:

    layout  count                  group              possible  doubts
    new     -1886834798418460672   in no dictionary   0 of 3
    old     1024                   tp_group           3 of 3    0

The layout with the most possible records wins, then that with the fewest doubts, then the newest. If it leaves most
records impossible, the file is refused.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from profetl.columns.arrays import Mask
from profetl.diagnostics import Code
from profetl.readers.raw.dictionaries import Texts
from profetl.readers.raw.layouts import Hash, Layout, Likely, Records
from profetl.readers.raw.record_file import RecordFile

UNKNOWN_LAYOUT = Code(
    "raw.unknown_layout",
    "error",
    "The records of a raw file hold impossible values in every layout that profetl knows, so none was read. The "
    "toolkit may be newer or older than those on the page on support.",
    "The rest was converted. Export the capture with the toolkit that recorded it, and convert that export.",
)
SAMPLE_RECORDS = 1024


def fitting(file: RecordFile, versions: Sequence[Layout], texts: Texts) -> Layout:
    """The layout to read `file` with. `versions` has the newest first."""
    samples = {version: file.first_records(version, SAMPLE_RECORDS) for version in versions}
    return best_fit(file, samples, max(map(len, samples.values())), texts)


def best_fit(file: RecordFile, samples: Mapping[Layout, Records], total: int, texts: Texts) -> Layout:
    """`samples` has those of `total` records that each layout can frame."""

    def evidence(version: Layout) -> tuple[int, int]:
        records = samples[version]
        possible = records[version.is_possible(records) & ~_names_nothing(version, records, texts)]
        return len(possible), -_doubts(version, possible, texts)

    best = max(samples, key=evidence)
    if 2 * evidence(best)[0] >= total:
        return best
    file.report_loss(UNKNOWN_LAYOUT("its records fit the layout of no known toolkit", file=file.path))
    return replace(best, is_refused=True)


def _names_nothing(version: Layout, records: Records, texts: Texts) -> Mask:
    """A whole dictionary may lack one of a record's hashes, but not several and all."""
    lacking = [texts.lacks(records[name]) for name, rule in version.rules if isinstance(rule, Hash)]
    if len(lacking) < 2 or not texts.is_whole:
        return np.zeros(len(records), np.bool_)
    return np.asarray(np.all(lacking, axis=0))


def _doubts(version: Layout, records: Records, texts: Texts) -> int:
    doubts = 0
    for name, rule in version.rules:
        if isinstance(rule, Hash):
            doubts += int(texts.lacks(records[name]).sum())
        elif isinstance(rule, Likely):
            doubts += int((~rule.values.holds(records[name])).sum())
    return doubts
