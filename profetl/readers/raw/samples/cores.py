"""Sample-based PMU: what each core counted in each period. The files are those of task-based PMU, in another layout."""

import numpy as np

from profetl.columns.arrays import Mask
from profetl.readers.raw.column_set import Fields, joined, taken
from profetl.readers.raw.device.formulas import Core, Metrics
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.layouts import layout
from profetl.readers.raw.samples.sampler import Sampler, fields_of, ratio, seconds_counted

SAMPLE = layout(96, counters=(8, ("<u8", 8)), cycles=(72, "<u8"), time=(80, "<u8"), core=(89, "u1"))
SAMPLE_V6 = layout(112, counters=(8, ("<u8", 10)), cycles=(88, "<u8"), time=(96, "<u8"), core=(105, "u1"))
LAST_CUBE_CORE = {5: 24, 15: 35, 16: 35}  # in `ffts_profile` the vector cores are numbered after it; elsewhere it is 0
LAYER = "AI Core Utilization"
UNITS = {"_ratio": "fraction", "_rate": "fraction", "_bytes_per_s": "bytes/s", "_bytes": "bytes", "": "count"}


def read_cube_cores(prof: ProfDirectory, folder: Folder) -> None:
    if folder.sample.get("ai_core_profiling_mode") == "sample-based":
        _read(prof, folder, "aicore", last_cube_core=255)


def read_vector_cores(prof: ProfDirectory, folder: Folder) -> None:
    if folder.sample.get("aiv_profiling_mode") == "sample-based":
        _read(prof, folder, "aiVectorCore", last_cube_core=-1)


def read_all_cores(prof: ProfDirectory, folder: Folder) -> None:
    if folder.sample.get("ai_core_profiling_mode") == "sample-based":
        _read(prof, folder, "ffts_profile", LAST_CUBE_CORE.get(prof.chip.number, 0))


def _read(prof: ProfDirectory, folder: Folder, kind: str, last_cube_core: int) -> None:
    """These files can be large, so only each core's latest sample is held from one chunk to the next."""
    sampler = Sampler(prof, folder, kind)
    form, clock = (SAMPLE_V6, sampler.device_ticks) if prof.chip.is_v6 else (SAMPLE, sampler.monotonic)
    latest: Fields = {}
    for chunk in sampler.file.chunks(form):
        held = len(latest.get("time", ()))
        fresh = sampler.stamped(fields_of(chunk), clock)
        samples = joined([latest, fresh]) if held else fresh
        seconds = seconds_counted(samples, samples["core"])
        _add(prof, folder, sampler, taken(samples | {"seconds": seconds}, slice(held, None)), last_cube_core)
        _, from_end = np.unique(samples["core"][::-1], return_index=True)
        latest = taken(samples, len(seconds) - 1 - from_end)


def _add(prof: ProfDirectory, folder: Folder, sampler: Sampler, samples: Fields, last_cube_core: int) -> None:
    """Utilization, and the metrics of each period under their `kernel_metrics` names."""
    is_vector = samples["core"].astype(np.int64) > last_cube_core
    counters, cycles = samples["counters"].astype(np.float64), samples["cycles"].astype(np.float64)
    values: Fields = {}
    units: dict[str, str] = {}
    cores: tuple[tuple[Core, str, Mask], ...] = (("aic", "", ~is_vector), ("aiv", "vector_", is_vector))
    for core, prefix, chosen in cores:
        mhz = folder.hardware("DeviceInfo", "aic_frequency") or 0
        metrics = {f"{core}_{name}": of for name, of in Metrics(folder, prof.chip, core).of(counters, cycles).items()}
        units |= {name: next(unit for end, unit in UNITS.items() if name.endswith(end)) for name in metrics}
        usage = {f"{prefix}cycles": cycles, f"{prefix}utilization": ratio(cycles, samples["seconds"] * mhz * 1e6)}
        values |= {name: np.where(chosen, value, np.nan) for name, value in (usage | metrics).items()}
    sampler.add(LAYER, samples["time"], samples["core"], values, units)
