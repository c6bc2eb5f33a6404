"""What a `PROF_*` directory says about its cards, and whether its collection ran to the end."""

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
UNKNOWN_CHIP = Code(
    "raw.unknown_chip",
    "warning",
    "The chip's device records are not known to profetl, so its tasks were not read.",
    "The host data was kept. Export the capture with the vendor's msprof, and convert that export.",
)


def add_facts(run: Run) -> None:
    if run.devices and not run.chip.scheduler:
        run.report(UNKNOWN_CHIP(f"platform_version {run.stated('platform_version')} is not a known chip"))
    window = run.clocks(run.folders[0])
    run.cards.facts |= {"chip": run.chip.name, "pid": run.pid, "clock": "unix"}
    run.cards.facts |= {"session_start_ns": window.start_ns, "session_end_ns": window.end_ns}
    for folder in run.folders:
        if run.clocks(folder).end_ns is None:
            run.report(UNFINISHED("end_info is absent or damaged: the collection was cut short", file=folder.path))
    for folder in run.devices:
        run.card(folder).facts |= _hardware(folder)


def _hardware(folder: Folder) -> dict[str, float | int]:
    keys = {"core_mhz": "aic_frequency", "cube_cores": "ai_core_num", "vector_cores": "aiv_num"}
    found = {column: folder.hardware("DeviceInfo", key) for column, key in keys.items()}
    return {column: value if column == "core_mhz" else int(value) for column, value in found.items() if value}
