"""What the collector's `info.json` says of a device, for the forms that do not hold it themselves."""

from typing import Any

from profetl.dataset.card_info import CardInfo
from profetl.readers.raw.chips import CHIPS


def hardware_in(info: dict[str, Any], device: int | None) -> CardInfo:
    listed = info.get("DeviceInfo")
    devices = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    own = next((entry for entry in devices if entry.get("id") == device), devices[0] if devices else {})
    mhz, cubes, vectors = (_amount(own.get(key)) for key in ("aic_frequency", "ai_core_num", "aiv_num"))
    chip = next((chip for number, chip in CHIPS.items() if str(number) == str(info.get("platform_version"))), None)
    return CardInfo(
        chip=chip.name if chip else None,
        core_mhz=mhz,
        cube_cores=int(cubes) if cubes else None,
        vector_cores=int(vectors) if vectors else None,
    )


def _amount(value: Any) -> float | None:
    try:
        return float(value) if 1 <= float(value) < 1e6 else None
    except (OverflowError, TypeError, ValueError):
        return None
