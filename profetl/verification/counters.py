"""Compare `counters`. The vendor passes their times through floats, and fills in samples that were never taken."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import NO_ROW, Column, Ints, Mask, ints, mask
from profetl.columns.asof import AsOfIndex
from profetl.columns.joins import gather, occurrence, shared_keys
from profetl.dataset.process_tables import CardTables
from profetl.verification.comparison import Comparison
from profetl.verification.tables import MAX_SHIFT_NS

SERIES = ("layer", "name", "instance")
RELATIVE_TOLERANCE = 1e-3  # a rate over a period whose ends the vendor has rounded
PRINTED = {"fraction": 6e-4, "bytes/s": 6e-4 * 2**20, "bytes": 1, "ns": 1}  # half of the vendor's last digit, and more


def compare_counters(our_card: CardTables, their_card: CardTables) -> Comparison:
    ours, theirs = (card.read("counters", [*SERIES, "unit", "ts_ns", "value"]) for card in (our_card, their_card))
    result = Comparison("", None, "counters", len(ours), len(theirs))
    theirs = theirs.sort_by("ts_ns")
    ours = pa.concat_tables([ours, _busiest_accelerator(ours)])
    our_key, key = shared_keys(ours, theirs, SERIES)
    our_time, time = ints(ours["ts_ns"]), ints(theirs["ts_ns"])
    our_value, value = (np.asarray(rows["value"].fill_null(np.nan)) for rows in (ours, theirs))

    samples = AsOfIndex(our_key, our_time)
    found = samples.nearest(key, time).astype(np.int64)
    found[np.abs(gather(our_time, found) - time) > MAX_SHIFT_NS] = NO_ROW
    is_step = _is(theirs, "AI Core Freq", "frequency")
    found[is_step] = _in_force(samples, our_value, key[is_step], time[is_step], value[is_step])

    # A listed series has a unit. Where nothing was sampled, the vendor writes a placeholder or the nominal frequency.
    is_listed = mask(theirs["unit"].is_valid()) & ~is_step
    is_placeholder = (found < 0) & ((value == 0) | ((occurrence(key) == 0) & np.isin(key, our_key)))
    is_compared = (found >= 0) & ~_is(theirs, "LLC Bandwidth", ".*throughput")  # its trace divides by the wrong period
    units = pc.index_in(theirs["unit"], pa.array(list(PRINTED)))
    tolerance = RELATIVE_TOLERANCE * np.abs(value) + np.array([*PRINTED.values(), 6e-4])[ints(units)]
    ours_there = gather(our_value, found)
    result.compared_rows = int(is_compared.sum())

    def sample(row: int) -> str:
        series = "/".join(filter(None, (theirs[name][row].as_py() for name in SERIES)))
        return f"{series} at {time[row]}"

    differs = is_compared & (np.abs(ours_there - value) > tolerance)
    # The vendor's Python exporter takes microseconds for nanoseconds here. Its C++ one agrees with the raw data.
    is_misscaled = differs & _is(theirs, "SIO", ".*") & (np.abs(ours_there * 1000 - value) <= tolerance)
    result.count(is_misscaled, "the export's rate is 1,000 times too high", sample, is_harmless=True)
    differs &= ~is_misscaled
    result.count(
        differs, "value differs", lambda row: f"{sample(row)} (raw {ours_there[row]:g}, export {value[row]:g})"
    )
    is_absent = (found < 0) & ~is_placeholder
    result.count(is_absent & is_listed, "the raw data lacks what the export has", sample)
    result.count(is_absent & ~is_listed, "the export has other series", sample, is_harmless=True)
    return result


def _in_force(samples: AsOfIndex, our_value: Column, key: Ints, time: Ints, value: Column) -> Ints:
    """The raw data has a frequency only when it changes, and the vendor repeats the one in force.

    The two clocks may be a little apart, so close to a change the value on either side of it is right.
    """
    before_change = samples.before(key, time - MAX_SHIFT_NS)
    latest, first = samples.around(key, time + MAX_SHIFT_NS)
    is_unchanged = gather(our_value, before_change) == value
    return np.select([is_unchanged, latest != NO_ROW], [before_change, latest], default=first).astype(np.int64)


def _busiest_accelerator(ours: pa.Table) -> pa.Table:
    """Recent traces show one series for all accelerators."""
    levels = ours.filter(_is(ours, "Acc PMU", ".*")).group_by(["layer", "name", "unit", "ts_ns"], use_threads=False)
    peaks = levels.aggregate([("value", "max")])
    columns = {name: peaks[name] for name in ("layer", "name", "unit", "ts_ns")} | {"value": peaks["value_max"]}
    return pa.table(columns | {"instance": pa.nulls(len(peaks), pa.string())}).select(ours.column_names)


def _is(rows: pa.Table, layer: str, name: str) -> Mask:
    return mask(pc.and_(pc.equal(rows["layer"], layer), pc.match_substring_regex(rows["name"], f"^{name}$")))
