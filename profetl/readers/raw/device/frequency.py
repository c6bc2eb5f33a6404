"""The AI Core's frequency and voltages, which the device reports when they change."""

import numpy as np

from profetl.columns.arrays import Column, Ints
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.layouts import layout

_ENTRY = np.dtype({"names": ["ticks", "value"], "formats": ["<i8", "<u4"], "itemsize": 16})
CHANGES = layout(888, count=(0, "<u4"), quantity=(4, "<u4"), entries=(8, (_ENTRY, 55)))
_FREQUENCY = 0
_VOLTAGES = {1: "core_voltage", 2: "bus_voltage"}


def _changes(prof: ProfDirectory, folder: Folder, kind: str, quantity: int | None) -> tuple[Ints, Column]:
    file, clock = folder.file(kind), prof.clocks(folder).device
    records = file.gather(CHANGES)
    file.report_damage(int((records["count"] > 55).sum()), "records hold an impossible count")
    chosen = (records["count"] <= 55) & ((records["quantity"] == quantity) | (quantity is None))
    entries = records["entries"][np.arange(55) < np.where(chosen, records["count"], 0)[:, None]]
    entries = entries[clock.is_plausible(entries["ticks"])]
    entries = entries[np.argsort(entries["ticks"], kind="stable")]
    times, values = clock.ns(entries["ticks"]), entries["value"].astype(np.float64)
    if quantity is not None and (early := int(np.searchsorted(times, clock.anchor_ns))):
        # Of the changes from before the clock's anchor, only the last is still in force.
        times, values = np.maximum(times[early - 1 :], clock.anchor_ns), values[early - 1 :]
    return times, values


class Frequency:
    def __init__(self, prof: ProfDirectory, folder: Folder) -> None:
        self._prof, self._folder = prof, folder
        self.nominal_mhz = folder.hardware("DeviceInfo", "aic_frequency") or 0
        source = ("lpmFreqConv", None) if folder.file("lpmFreqConv") else ("lpmInfoConv", _FREQUENCY)
        self._times, self._mhz = _changes(prof, folder, *source)

    def at(self, time_ns: Ints) -> Column:
        """The MHz in force. If any reported frequency is zero, the nominal one is used throughout."""
        if not self._mhz.all():
            return np.full(len(time_ns), self.nominal_mhz)
        return np.append(self.nominal_mhz, self._mhz)[np.searchsorted(self._times, time_ns, "right")]

    def add_counters(self) -> None:
        prof, folder = self._prof, self._folder
        if self.nominal_mhz and (len(self._times) or (prof.chip.scales_frequency and folder.kinds)):
            self._add("AI Core Freq", "frequency", "MHz", self._times, self._mhz, self.nominal_mhz)
        for quantity, name in _VOLTAGES.items():
            self._add("Voltage Info", name, "mV", *_changes(prof, folder, "lpmInfoConv", quantity), None)

    def _add(self, layer: str, name: str, unit: str, times: Ints, values: Column, initial: float | None) -> None:
        """The changes, with the value in force when collection began and when it ended."""
        clocks = self._prof.clocks(self._folder)
        if clocks.start_ns:
            early = int(np.searchsorted(times, clocks.start_ns))
            if early:
                initial = values[early - 1]
            times, values = times[early:], values[early:]
            if initial is not None:
                times, values = np.append(clocks.start_ns, times), np.append(initial, values)
        if clocks.end_ns and (last := int(np.searchsorted(times, clocks.end_ns))):
            times, values = np.insert(times, last, clocks.end_ns), np.insert(values, last, values[last - 1])
        columns = {"layer": layer, "name": name, "unit": unit, "ts_ns": times, "value": values}
        self._prof.card(self._folder).append("counters", columns)
