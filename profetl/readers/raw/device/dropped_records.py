"""The 4-bit counter in a device's records, whose gaps show records that were lost before they reached the file."""

import numpy as np

from profetl.columns.arrays import Column
from profetl.diagnostics import Code
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.record_file import RecordChunk, RecordFile

RECORDS_DROPPED = Code(
    "raw.records_dropped",
    "warning",
    "The device's record counter skips, so it dropped records, as when its buffer overflows. The count is a lower "
    "bound: the counter wraps at 16.",
    "The tasks of those records are missing, and their time shows as free. Collect fewer metrics or a shorter window.",
)


class RecordCounter:
    """Follows the counter through the chunks of one file."""

    def __init__(self, file: RecordFile) -> None:
        self._file, self._last, self._losses = file, -1, -1
        self.gaps, self._dropped = 0, 0

    def losses(self, chunk: RecordChunk, counts: Column) -> Column:
        """For each record, how many places before it lost data, in the file or on the device."""
        skipped = np.zeros(len(counts), np.uint8)
        if len(counts):
            skipped[1:] = (counts[1:] - counts[:-1] - 1) & 15
            skipped[0] = (int(counts[0]) - self._last - 1) & 15 if chunk.losses == self._losses else 0
            self._last, self._losses = int(counts[-1]), chunk.losses
        before, gaps = self.gaps + chunk.losses, np.count_nonzero(skipped)
        if not gaps:
            return np.full(len(counts), before, np.int32)
        self.gaps += int(gaps)
        self._dropped += int(skipped.sum())
        return before + np.cumsum(skipped != 0, dtype=np.int32)

    def report(self, prof: ProfDirectory) -> None:
        prof.report(RECORDS_DROPPED("the record counter skips", file=self._file.path, count=self._dropped))
