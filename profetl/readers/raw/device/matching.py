"""How a kernel gets its name: by matching each task that the device ran to the host's launch of it.

A kernel is a task that computes, and the device records no names. For each task it logs a stream, a task id, a start
and an end: a span. The name is on the host, three steps away:

    span --(1) same id--> launch --(2) same thread, at that time--> node call --(3) hash--> name

1. This module finds each span's launch, the host's record of handing that stream and task id to the device.
2. The launch was recorded during a node call, the API call that launches one operator (`host/launches.py`).
3. The node call holds the hash of the operator's name, and the host's dictionary holds the text.

`naming.py` follows steps 2 and 3 for each span, and has their special cases: a subtask may be listed under a name of
its own, and a kernel launched outside any node takes the name of its graph's description or of its binary. A span
that gets no launch here still gets its rows: `kernels.name` is null, and `tasks.name` is the task type.

Step 1 is hard because ids are reused: task ids wrap, and streams are destroyed and made again. Host and device each
log that as a flip, and each side counts its own flips to give its records a batch (`flips.py`). A graph also runs one
launch many times. So the match is an as-of join: **the latest launch, at or before the span's start, that has the same
stream, task id and batch.** On one stream, with times in ms:

    host                                    device
    launch  time  task  batch  node         span  start  task  batch  launch  name
    0       100   7     0      MatMul       0     150    7     0      0       MatMul
    1       110   8     0      Relu         1     320    8     0      1       Relu     (a)
    flip    200                             flip  330
    2       300   8     1      Add          2     340    8     1      2       Add
                                            3     500    8     1      2       Add      (b)
    3       600.5 9     1      Cast         4     600    9     1      3       Cast     (c)
                                            5     700    4     1      none    null     (d)

    (a) The device lags. Time alone would choose Add, launched at 300; the batch rules that out.
    (b) A graph was replayed, so a launch has a second span.
    (c) The two clocks disagree, and the span seems to start before its launch. No earlier launch has its id and batch.
    (d) It was launched before the profiler started.

Batches are used only on a *trusted* stream: host and device logged equally many flips for it, and none on the device
before the host's. If the host's log, or the device's file of flips, is incomplete, no stream is trusted. On an
untrusted stream, id and time alone decide. If a task id was launched at 100 and at 900, a span at 150 then gets
the first launch, and one at 899.9 gets none: it may be the second, on a clock that is 0.1 ms behind.

Three rules apply in order. Each can leave a span without a launch, since a missing name is better than a wrong one.

`_by_time`     takes the launch before the span; failing that, one just after it; neither, if both fit on an untrusted
               stream.
`_is_sole`     keeps the match of a span that has no usable time only if there is one candidate.
`_is_certain`  keeps a match on an untrusted stream if the id cannot have been launched again before the span, or if
               this is the launch's first span and there is at most one sign of doubt.

Words used below:

key        the stream and the task id in one integer
anchor     the instant at which the host's and the device's clock were read together
slack      how far the two clocks may disagree at a given time: 1 ms at the anchor, and growing with the distance
unstamped  a span whose start the device did not record
gaps       the stretches of time in which a log lost records; an *incomplete* log lost some, at known times or not
late flip  one that was logged only after some tasks of the new batch, which their low ids give away (`flips.py`)
"""

from typing import NamedTuple

import numpy as np

from profetl.columns.arrays import NO_ROW, Column, Ints, Mask, Positions, row_slices
from profetl.columns.asof import AsOfIndex
from profetl.columns.index import KeyIndex
from profetl.columns.joins import gather
from profetl.columns.keys import pair, repeats
from profetl.readers.raw.device import ts_track
from profetl.readers.raw.device.spans import TaskLog
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.flips import Flips
from profetl.readers.raw.host.launches import LaunchLog
from profetl.readers.raw.task_ids import STREAMS, stream_of, task_of

_SKEW_NS = 1_000_000  # how far the two clocks may disagree at their anchor
_DRIFT = 10_000  # and they may drift apart by one part in this many


class Matches(NamedTuple):
    """One row for each span."""

    launch: Positions  # its row in `LaunchLog.launches`, or NO_ROW
    batch: Positions  # by the device's flips


def match(prof: ProfDirectory, host: LaunchLog, device: TaskLog) -> Matches:
    return _Matcher(prof, host, device).match()


class _Matcher:
    def __init__(self, prof: ProfDirectory, host: LaunchLog, device: TaskLog) -> None:
        assert device.folder.device is not None
        self._cards, self._host, self._launches = prof.cards, host, host.launches
        self._device, self._spans = device, device.spans
        self._host_flips = host.flips(device.folder.device)
        # The last row of `launches` is a sentinel, which NO_ROW selects.
        self._launches_on_device = np.flatnonzero(host.launches.device[:-1] == device.folder.device).astype(np.int32)
        clocks = prof.clocks(device.folder)
        self._anchor_ns = clocks.device.anchor_ns
        self._has_clocks = clocks.is_anchored and prof.clocks(prof.host).is_anchored  # else times do not compare
        self._has_batches = not prof.chip.is_v6  # the Ascend 950's ids have 32 bits, and do not wrap
        self._trusted = self._trusted_streams(ts_track.integrity(prof, device.folder).is_incomplete)

    def match(self) -> Matches:
        spans = self._spans
        time = spans.start
        if spans.is_unstamped.any():
            time = np.where(spans.is_unstamped, spans.end, spans.start)
        batch = self._batches(self._device.flips, spans.key, time)
        previous, following = self._candidates(batch, time)

        launch = self._by_time(previous, following, time)

        if len(timeless := self._timeless_spans()):
            either = np.maximum(previous[timeless], following[timeless])
            launch[timeless] = np.where(self._is_sole(timeless, batch[timeless]), either, NO_ROW)
        del previous, following

        if self._has_clocks:
            doubtful = np.flatnonzero(~self._is_trusted(spans.key) & (launch != NO_ROW)).astype(np.int32)
            is_first_span = repeats(launch[doubtful], spans.context[doubtful])[0] == 0
            for part in row_slices(len(doubtful)):
                rows = doubtful[part]
                launch[rows[~self._is_certain(rows, launch[rows], time[rows], is_first_span[part])]] = NO_ROW
        return Matches(launch, batch)

    def _candidates(self, batch: Positions, time: Ints) -> tuple[Positions, Positions]:
        """The as-of join: of the launches with a span's id, the last at or before its time, and the first after."""
        index = AsOfIndex(self._launch_ids(), self._launches.time[self._launches_on_device])
        self._cards.end_stage()
        previous, following = np.empty((2, len(time)), np.int32)
        for part in row_slices(len(time)):
            before, after = index.around(self._ids(self._spans.key[part], batch[part]), time[part])
            previous[part], following[part] = (gather(self._launches_on_device, at) for at in (before, after))
        return previous, following

    def _by_time(self, previous: Positions, following: Positions, time: Ints) -> Positions:
        is_taken = np.zeros(len(self._launches), np.bool_)  # by a span that started after it
        is_taken[previous] = True
        launch = np.empty(len(time), np.int32)
        for part in row_slices(len(time)):
            before, after, start = previous[part], following[part], time[part]
            is_trusted = self._is_trusted(self._spans.key[part])
            was_launched_before = before != NO_ROW
            is_launched_soon_after = (after != NO_ROW) & (self._launches.time[after] - start <= self._slack(start))

            # The id was launched on both sides of the start. No batch says which is meant, and the clocks cannot.
            is_ambiguous = was_launched_before & is_launched_soon_after & ~is_trusted
            # Case (c): within the clocks' slack, or by any margin if the batch agrees and the launch has no other span.
            is_stamped_early = ~was_launched_before & (is_launched_soon_after | (is_trusted & ~is_taken[after]))
            launch[part] = np.select(
                [was_launched_before & ~is_ambiguous, is_stamped_early],
                [before, after],
                default=NO_ROW,
            )
        return launch

    def _timeless_spans(self) -> Ints:
        """The spans with neither edge stamped; or all, if a clock file is lost."""
        spans = self._spans
        if not self._has_clocks:
            return np.arange(len(spans))
        return np.flatnonzero(spans.is_unstamped & (spans.end == spans.start))

    def _is_sole(self, rows: Ints, batch: Positions) -> Mask:
        """Whether these spans have one possible launch, so that time is not needed."""
        spans, key = self._spans, self._spans.key[rows]
        is_trusted = self._is_trusted(key)
        knows_its_batch = is_trusted & ~spans.is_unstamped[rows]
        launched_once_in_batch = KeyIndex(self._launch_ids()).count(self._ids(key, batch)) == 1
        launched_once = KeyIndex(self._launches.key[self._launches_on_device]).count(key) == 1
        # The host may have lost a second launch, but then a complete device log would show a second run.
        ran_once = (repeats(spans.key, spans.context)[1][rows] == 1) & (not self._device.gaps)
        is_sole: Mask = np.where(knows_its_batch, launched_once_in_batch, launched_once & (is_trusted | ran_once))
        return is_sole

    def _is_certain(self, rows: Positions, launch: Positions, start_ns: Ints, is_first_span: Mask) -> Mask:
        """Whether the id cannot have been launched again between these launches and their spans."""
        launches, launch_ns = self._launches, self._launches.time[launch]
        stream = stream_of(self._spans.key[rows])
        has_flipped = np.zeros(len(rows), np.bool_)
        for flips in (self._host_flips, self._device.flips):
            has_flipped |= flips.count_before(stream, start_ns) > flips.count_before(stream, launch_ns)
        host_lost_records = self._host.gaps.touch(launch_ns, start_ns + self._slack(start_ns))
        device_lost_records = self._device.gaps.touch(launch_ns, start_ns)

        # With no flip between the two, only a lost launch could have reused the id. A graph keeps its ids.
        is_in_graph = launches.is_static[launch] | (launches.model[launch] >= 0)
        is_not_reused = ~has_flipped & (is_in_graph | ~host_lost_records)
        # A launch's first span is another's only if several things happened: the id was reused (a flip), the launch
        # that reused it was lost (a host gap), and so was this launch's real span (a device gap). One is not enough.
        doubts = np.count_nonzero([has_flipped, host_lost_records, device_lost_records], axis=0)
        return np.asarray(is_not_reused | (is_first_span & (doubts <= 1)))

    def _trusted_streams(self, flip_file_is_incomplete: bool) -> Mask:
        """For each stream number, whether a batch means the same on the host and on the device."""
        host, device = self._host_flips, self._device.flips
        device_may_have_lost_flips = flip_file_is_incomplete and len(host.stream) > 0
        if self._host.is_incomplete or device_may_have_lost_flips:
            return np.zeros(STREAMS, np.bool_)
        if not self._has_batches:
            return np.ones(STREAMS, np.bool_)
        trusted: Mask = np.bincount(host.stream, minlength=STREAMS) == np.bincount(device.stream, minlength=STREAMS)
        if self._device.gaps:  # a late flip is placed by the ids before it, and some of those are lost
            trusted[device.late_streams] = False
        if self._has_clocks:  # the flips may be as many and yet not the same: the device cannot flip before the host
            sent, done = (np.lexsort((flips.time_ns, flips.stream)) for flips in (host, device))
            sent, done = sent[trusted[host.stream[sent]]], done[trusted[device.stream[done]]]
            done_ns = device.time_ns[done]
            is_done_before_sent = host.time_ns[sent] > done_ns + self._slack(done_ns)
            trusted[host.stream[sent[is_done_before_sent]]] = False
        return trusted

    def _is_trusted(self, key: Column) -> Mask:
        return self._trusted[stream_of(key)]

    def _ids(self, key: Column, batch: Positions) -> Ints:
        """What is joined on: stream and task id, and on a trusted stream the batch too."""
        return pair(np.where(self._is_trusted(key), batch, 0), key)

    def _launch_ids(self) -> Ints:
        key, time = self._launches.key[self._launches_on_device], self._launches.time[self._launches_on_device]
        return self._ids(key, self._batches(self._host_flips, key, time))

    def _batches(self, flips: Flips, key: Column, time_ns: Ints) -> Positions:
        if not self._has_batches:
            return np.zeros(len(key), np.int32)
        return flips.batches(stream_of(key), task_of(key), time_ns)

    def _slack(self, time_ns: Ints) -> Ints:
        """How far the two clocks may disagree at each time."""
        return np.asarray(_SKEW_NS + np.abs(time_ns - self._anchor_ns) // _DRIFT)
