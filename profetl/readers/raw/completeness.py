"""Reports the files that a `PROF_*` directory should hold and does not, and a collection that was cut short."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from profetl.diagnostics import Code
from profetl.readers.raw.directory import ProfDirectory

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


def report_small_files(prof: ProfDirectory) -> None:
    """Say what an absent or unknown value in `info.json`, `end_info` or `sample.json` costs."""
    if prof.devices and not prof.chip.scheduler:
        stated = f"platform_version {prof.chip.number} is not a known chip"
        prof.report(UNKNOWN_CHIP(stated if prof.chip.number >= 0 else "no info.json says which chip this is"))
    for folder in prof.folders:
        if prof.clocks(folder).end_ns is None:
            prof.report(UNFINISHED("end_info is absent or damaged: the collection was cut short", file=folder.path))
    for folder in prof.devices:
        if not folder.sample and any(folder.file(kind) for kind in ("ffts_profile", "aicore", "l2_cache")):
            prof.report(SETTINGS_MISSING("sample.json is absent or damaged", file=folder.path))


def report_unknown_hashes(prof: ProfDirectory) -> None:
    if "texts" in vars(prof) and not prof.host.file("hash_dic").has_reported_loss:  # that report has the cause
        prof.report(prof.texts.unknown_hashes())


def report_missing(prof: ProfDirectory, launched_on: NDArray[Any], *, has_nodes: bool) -> None:
    """Name the files that the rest of the capture shows to be absent. `launched_on` is each launch's device."""
    host = prof.host
    if host.file("api_event") or host.either_version("task_track"):
        wanted = ["type_info_dic", "api_event"]
        if has_nodes:
            wanted += ["hash_dic", "task_track"]
        if absent := [kind for kind in wanted if not host.either_version(kind)]:
            prof.report(HOST_DATA_MISSING(f"absent: {', '.join(absent)}", file=host.path))
    if not prof.chip.scheduler:
        return
    logged = {folder.device for folder in prof.devices if folder.file(prof.chip.log_kind)}
    counts = np.bincount(launched_on[(launched_on >= 0) & (launched_on < _DPU)])
    for device in set(np.flatnonzero(counts).tolist()) - logged:
        message = f"the device data is missing: device {device} has no task log for the host's launches"
        prof.report(DEVICE_DATA_MISSING(message, count=counts[device]))
