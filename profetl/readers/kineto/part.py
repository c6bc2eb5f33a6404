"""One process's events, out of a merged trace."""

import re
from collections.abc import Sequence

import numpy as np

from profetl.columns.arrays import Ints, Mask, ints
from profetl.errors import InputError
from profetl.readers.identity.worker_names import position_in
from profetl.readers.kineto.events import Events
from profetl.readers.kineto.merged import HOST_PREFIX, LABEL


class Part:
    """An event whose pid names no part, as a device's in a plain concatenation, goes with the host event before it."""

    def __init__(self, name: str, names: Sequence[str], file: str) -> None:
        self._name, self._names, self._file = name, names, file
        self._numbers = {name: number for number, name in enumerate(names)}
        self._sequence: list[int] = []  # the parts, in the order in which the file has turned to them

    @property
    def rank(self) -> int | None:
        """SGLang's ranks count through TP and then PP. The other labels give the size of TP."""
        if self._name.startswith(HOST_PREFIX) or "tp" not in (own := position_in(self._name)):
            return None
        tp_size = 1 + max(position_in(name).get("tp", 0) for name in self._names)
        return own.get("pp", 0) * tp_size + own["tp"]

    def owns(self, events: Events) -> Mask:
        """Call it with each batch, in order."""
        part = np.array([*map(self._part_of, events.pid.dictionary.to_pylist()), -1])[ints(events.pid.indices)]
        own = self._numbers[self._name]
        is_metadata = np.zeros(len(part), np.bool_)
        if "metadata" in events.batches:
            is_metadata[ints(events.batches["metadata"]["order"])] = True
        timed = self._carried_forward(np.where(is_metadata, -1, part))
        return np.asarray(np.where(is_metadata, np.isin(part, (own, -1)), timed == own))

    def _part_of(self, pid: str) -> int:
        label = re.match(LABEL, pid)
        return self._numbers.get(label[1] if label else HOST_PREFIX + pid, -1)

    def _carried_forward(self, part: Ints) -> Ints:
        part = np.append(self._sequence[-1:] or [0], part)
        named = part[1:][part[1:] >= 0]
        turns = named[np.diff(named, prepend=self._sequence[-1] if self._sequence else -1) != 0]
        self._sequence += turns.tolist()
        if not self._name.startswith(HOST_PREFIX):
            del self._sequence[:-1]  # labelled events may come in any order
        elif len(self._sequence) > len(set(self._sequence)):
            cause = "the events of several ranks are mixed in it, and nothing says whose each device is"
            raise InputError(self._file, cause, "Convert the ranks' own traces.")
        return part[np.maximum.accumulate(np.where(part >= 0, np.arange(len(part)), 0))][1:]
