"""One `PROF_*` directory while it is being read: what the function of every record kind is given."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Diagnostic
from profetl.inputs.staging import Inputs
from profetl.readers.raw.chips import CHIPS, Chip
from profetl.readers.raw.clocks import Clocks, clocks_of
from profetl.readers.raw.dictionaries import Texts
from profetl.readers.raw.folders import Folder, integer
from profetl.readers.raw.layouts import DEVICE_MAGIC, host_layout, layout
from profetl.readers.raw.task_ids import IdPacking

STREAM_SPEC = host_layout(64, is_wide=(24, "u1"))
IDS = layout(64, DEVICE_MAGIC, first=(4, "<u2"))


class ProfDirectory:
    def __init__(
        self, inputs: Inputs, cards: ProcessTables, folders: list[Folder], report: Callable[[Diagnostic], None]
    ) -> None:
        self.cards = cards
        self.report = report
        self.folders = folders
        self.devices = [folder for folder in folders if folder.device is not None]
        # With no `host/`, an empty folder stands in, so that every host kind reads as empty.
        self.host = folders[0] if folders[0].device is None else Folder(inputs, "host", [], report)
        self.pid = pid if (pid := integer(self.stated("pid"))) and 0 < pid < 2**31 else None
        self._clocks: dict[str, Clocks] = {}

    def stated(self, key: str) -> Any:
        """A value of info.json, from the first folder that has it."""
        return next((folder.info[key] for folder in self.folders if folder.info.get(key) not in (None, "")), None)

    def card(self, folder: Folder) -> CardTables:
        return self.cards.host if folder.device is None else self.cards.device(folder.device)

    def clocks(self, folder: Folder) -> Clocks:
        if folder.path not in self._clocks:
            report = self.report if folder.kinds else lambda _: None
            self._clocks[folder.path] = clocks_of(folder, self.folders, self.chip.counter_mhz, report)
        return self._clocks[folder.path]

    @cached_property
    def chip(self) -> Chip:
        number = integer(self.stated("platform_version"))
        number = -1 if number is None else number
        return CHIPS.get(number, Chip(number, None, None))

    @cached_property
    def is_level0(self) -> bool:
        """Whether the profiler was told not to describe operators."""
        levels = (folder.sample.get("prof_level") or folder.sample.get("profLevel") for folder in self.folders)
        return next(filter(None, levels), "l0") in ("level0", "l0")

    @cached_property
    def texts(self) -> Texts:
        return Texts(self.host.file("hash_dic"), self.host.file("type_info_dic"))

    @cached_property
    def packing(self) -> IdPacking:
        return IdPacking(self.chip, self._has_wide_streams())

    def _has_wide_streams(self) -> bool:
        """The host records this. If that record is absent, look in the task logs for a flag that only wide ids set."""
        if len(stated := self.host.file("expand_stream_spec").gather(STREAM_SPEC)["is_wide"]):
            return bool(np.any(stated == 1))
        logs = [folder.file("stars_soc") for folder in self.devices if self.chip.number == 5]
        return any(np.any(chunk.records["first"] & 0xB000 == 0x8000) for log in logs for chunk in log.chunks(IDS))
