"""Which launch each device task came from.

No id is unique. While both sides' flips are whole, stream, task and batch decide. Otherwise time does, and a task
that lost records leave in doubt gets no launch: no name is better than another kernel's.
"""

import numpy as np

from profetl.columns.arrays import Column, Ints, Mask, Positions, batches
from profetl.columns.asof import AsOfIndex
from profetl.columns.index import KeyIndex
from profetl.columns.keys import pair, repeats
from profetl.readers.raw.device.spans import Spans
from profetl.readers.raw.flips import Flips
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.host.launches import Launches

_SKEW_NS = 1_000_000  # how far the two clocks may disagree at their anchor
_DRIFT = 10_000  # and they may part by one in this many


def match(launches: Launches, folder: Folder, spans: Spans) -> tuple[Positions, Positions]:
    """For each span, its launch's row and its batch."""
    assert folder.device is not None
    return _Matching(launches, folder, spans, launches.flips(folder.device)).result()


class _Matching:
    def __init__(self, launches: Launches, folder: Folder, spans: Spans, flips: Flips) -> None:
        prof = launches.prof
        self._launches, self._folder, self._spans, self._flips = launches, folder, spans, flips
        self._anchor_ns = prof.clocks(folder).device.anchor_ns
        self._is_timed = prof.clocks(folder).is_anchored and prof.clocks(prof.host).is_anchored
        self._has_batches = not prof.chip.is_v6
        self._trusted = self._trusted_streams()

    def result(self) -> tuple[Positions, Positions]:
        launches, spans = self._launches, self._spans
        rows = np.flatnonzero(launches["device"][:-1] == self._folder.device).astype(np.int32)
        history = AsOfIndex(self._host_keys(rows), launches["time"][rows])
        time = (
            np.where(spans.is_unstamped, spans["end"], spans["start"]) if spans.is_unstamped.any() else spans["start"]
        )
        batch = self._batches(spans.flips, spans["key"], time)
        rows = np.append(rows, np.int32(-1))
        before, after = np.empty((2, len(spans)), np.int32)
        for part in batches(len(spans)):
            around = history.around(self._keys(spans["key"][part], batch[part]), time[part])
            before[part], after[part] = rows[around[0]], rows[around[1]]
        del history

        is_claimed = np.zeros(len(launches["key"]), np.bool_)
        is_claimed[before] = True
        found = np.empty(len(spans), np.int32)
        for part in batches(len(spans)):
            trusted = self._trusted[spans["key"][part] >> 16]
            is_near = (after[part] >= 0) & (launches["time"][after[part]] - time[part] <= self._slack(time[part]))
            # A task that starts before its launch shows that the clocks disagree.
            early = np.where(is_near | (trusted & ~is_claimed[after[part]]), after[part], -1)
            found[part] = np.where(before[part] < 0, early, np.where(is_near & ~trusted, -1, before[part]))

        if not self._is_timed or spans.is_unstamped.any():
            timeless = np.flatnonzero(spans.is_unstamped & (spans["end"] == spans["start"]) | (not self._is_timed))
            found[timeless] = np.where(
                self._is_sole(timeless, batch, rows[:-1]), np.maximum(before, after)[timeless], -1
            )
        doubtful = np.flatnonzero(~self._trusted[spans["key"] >> 16] & (found >= 0) & self._is_timed)
        found[doubtful[~self._is_certain(doubtful, found[doubtful], time[doubtful])]] = -1
        return found, batch

    def _slack(self, time_ns: Ints) -> Ints:
        return np.asarray(_SKEW_NS + np.abs(time_ns - self._anchor_ns) // _DRIFT)

    def _batches(self, flips: Flips, key: Column, time_ns: Ints) -> Positions:
        if not self._has_batches:
            return np.zeros(len(key), np.int32)
        return flips.batches((key >> 16).astype(np.uint16), key.astype(np.uint16), time_ns)

    def _keys(self, key: Column, batch: Positions) -> Ints:
        return pair(batch * self._trusted[key >> 16], key)

    def _host_keys(self, rows: Positions) -> Ints:
        key = self._launches["key"][rows]
        return self._keys(key, self._batches(self._flips, key, self._launches["time"][rows]))

    def _trusted_streams(self) -> Mask:
        """The streams on which host and device report the same flips."""
        host, device = self._flips, self._spans.flips
        lost_flips = self._folder.file("ts_track").is_incomplete and len(host.stream) > 0
        if self._launches.is_incomplete or lost_flips:
            return np.zeros(1 << 16, np.bool_)
        trusted = np.bincount(host.stream, minlength=1 << 16) == np.bincount(device.stream, minlength=1 << 16)
        if self._spans.gaps:  # a late flip is placed by the ids before it, and some of those are lost
            trusted[device.late_streams] = False
        if self._is_timed:
            sent, done = (np.lexsort((flips.time_ns, flips.stream)) for flips in (host, device))
            sent, done = sent[trusted[host.stream[sent]]], done[trusted[device.stream[done]]]
            trusted[
                host.stream[sent][host.time_ns[sent] > device.time_ns[done] + self._slack(device.time_ns[done])]
            ] = False
        return np.asarray(trusted | (not self._has_batches))

    def _is_sole(self, tasks: Ints, batch: Positions, rows: Positions) -> Mask:
        """With no time to go by, a match holds only where the id was launched once and nothing could hide a second."""
        launches, spans = self._launches, self._spans
        is_once = KeyIndex(launches["key"][rows]).count(spans["key"][tasks]) == 1
        ran_once = repeats(spans["key"], spans["context"])[1][tasks] == 1
        is_whole = self._trusted[spans["key"][tasks] >> 16]
        by_batch = KeyIndex(self._host_keys(rows)).count(self._keys(spans["key"][tasks], batch[tasks])) == 1
        return np.asarray(
            np.where(
                is_whole & ~spans.is_unstamped[tasks], by_batch, is_once & (is_whole | ran_once & (not spans.gaps))
            )
        )

    def _is_certain(self, tasks: Ints, launch: Positions, start_ns: Ints) -> Mask:
        """Whether the id cannot have been launched again between the launch and the task.

        A later launch could hide in a gap of the host's log, and a flip shows that ids were reused. But if this is
        the launch's first run, only a gap in the device's log could have hidden an earlier one.
        """
        launches, spans = self._launches, self._spans
        stream, launched = (spans["key"][tasks] >> 16).astype(np.uint16), launches["time"][launch]
        flipped = np.zeros(len(tasks), np.bool_)
        for flips in (self._flips, spans.flips):
            flipped |= flips.count_before(stream, start_ns) > flips.count_before(stream, launched)
        host_gap = launches.gaps.touch(launched, start_ns + self._slack(start_ns))
        doubts = flipped.astype(np.int8) + host_gap + spans.gaps.touch(launched, start_ns)
        is_first = repeats(launch, spans["context"][tasks])[0] == 0
        in_graph = launches["is_static"][launch] | (launches["model"][launch] >= 0)
        return np.asarray((is_first & (doubts <= 1)) | (~flipped & (in_graph | ~host_gap)))
