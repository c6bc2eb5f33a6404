"""What a `PROF_*` directory says about its cards, and whether its collection ran to the end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from profetl.diagnostics import Code
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.run import Run

UNFINISHED = Code(
    "raw.unfinished",
    "error",
    "A folder has no readable `end_info`, so the process ended before the profiler stopped and the last records may "
    "never have been written.",
    "What was written was kept. Let the program stop the profiler before it exits.",
)
DEVICE_DATA_MISSING = Code(
    "raw.device_data_missing",
    "error",
    "The host launched tasks on a device, but that device's task log is absent.",
    "The host data was kept. Copy the `device_N/data` folder too, or profile again and let the program finish.",
)
HOST_DATA_MISSING = Code(
    "raw.host_data_missing",
    "error",
    "A dictionary, the log of calls or the log of launches is absent from `host/data`, so names are null.",
    "Times were kept. Copy the folder again. The dictionaries are written when the profiler stops.",
)
SETTINGS_MISSING = Code(
    "raw.settings_missing",
    "error",
    "A device's `sample.json` is absent or damaged. Only it says what the counters count, so they give no ratios.",
    "Times were kept. Copy the folder again, with its small files.",
)
UNKNOWN_CHIP = Code(
    "raw.unknown_chip",
    "warning",
    "The chip's device records are not known to profetl, so its tasks were not read.",
    "The host data was kept. Export the capture with the vendor's msprof, and convert that export.",
)

_DPU = 1 << 12  # added to the number of a device that is no NPU


def add_facts(run: Run) -> None:
    if run.devices and not run.chip.scheduler:
        stated = f"platform_version {run.chip.number} is not a known chip"
        run.report(UNKNOWN_CHIP(stated if run.chip.number >= 0 else "no info.json says which chip this is"))
    window = run.clocks(run.folders[0])
    run.cards.facts |= {"chip": run.chip.name, "pid": run.pid, "clock": "unix"}
    run.cards.facts |= {"session_start_ns": window.start_ns, "session_end_ns": window.end_ns}
    for folder in run.folders:
        if run.clocks(folder).end_ns is None:
            run.report(UNFINISHED("end_info is absent or damaged: the collection was cut short", file=folder.path))
    for folder in run.devices:
        if not folder.sample and any(folder.series(kind) for kind in ("ffts_profile", "aicore", "l2_cache")):
            run.report(SETTINGS_MISSING("sample.json is absent or damaged", file=folder.path))
        run.card(folder).facts |= _hardware(folder)


def report_missing(run: Run, launched_on: NDArray[Any], *, has_nodes: bool) -> None:
    """Name the files that the rest of the capture shows to be absent. `launched_on` is each launch's device."""
    host = run.host
    if host.series("api_event") or host.series("task_track"):
        wanted = ["type_info_dic", "api_event", *("hash_dic", "task_track") * has_nodes]
        if absent := [kind for kind in wanted if not host.series(kind)]:
            run.report(HOST_DATA_MISSING(f"absent: {', '.join(absent)}", file=host.path))
    logged = {folder.device for folder in run.devices if folder.series(run.chip.log_kind)}
    counts = np.bincount(launched_on[(launched_on >= 0) & (launched_on < _DPU)])
    for device in set(np.flatnonzero(counts).tolist()) - logged if run.chip.scheduler else ():
        message = f"the device data is missing: device {device} has no task log for the host's launches"
        run.report(DEVICE_DATA_MISSING(message, count=counts[device]))


def _hardware(folder: Folder) -> dict[str, float | int]:
    keys = {"core_mhz": "aic_frequency", "cube_cores": "ai_core_num", "vector_cores": "aiv_num"}
    found = {column: folder.hardware("DeviceInfo", key) for column, key in keys.items()}
    return {column: value if column == "core_mhz" else int(value) for column, value in found.items() if value}
