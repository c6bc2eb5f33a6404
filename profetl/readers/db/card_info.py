"""What a profile's small tables say about its cards."""

import json
from typing import Any

import pyarrow as pa

from profetl.ascend.db_tables import NO_HOST_UID
from profetl.ascend.ids import NO_ID
from profetl.dataset.card_info import CardInfo
from profetl.dataset.process_tables import ProcessTables
from profetl.formats.json import document
from profetl.readers.db.database import Database

_NO_DEVICE = (-1, 65535, NO_ID)


def read_card_info(db: Database, cards: ProcessTables) -> None:
    for row in _rows(db, "NPU_INFO", "id", "name"):
        if row["id"] not in _NO_DEVICE:
            cards.device(row["id"]).info.update(CardInfo(chip=None if row["name"] == "UNKNOWN" else row["name"]))
    for row in _rows(db, "RANK_DEVICE_MAP", "rankId deviceId"):
        info = cards.info if row["deviceId"] in _NO_DEVICE else cards.device(row["deviceId"]).info
        if 0 <= row["rankId"] < NO_ID:
            info.rank, info.rank_source = row["rankId"], "RANK_DEVICE_MAP"
    found = CardInfo()
    for row in _rows(db, "HOST_INFO", "", "hostUid hostName"):
        found.host = row["hostName"] or None
        found.host_uid = None if row["hostUid"] in (NO_HOST_UID, "") else row["hostUid"]
    for row in _rows(db, "SESSION_TIME_INFO", "startTimeNs endTimeNs"):
        found.session_start_ns = row["startTimeNs"] if row["startTimeNs"] > 0 else None
        found.session_end_ns = row["endTimeNs"] if row["endTimeNs"] > 0 else None
    entries = {row["name"]: _parsed(row["value"]) for row in _rows(db, "META_DATA", "", "name value") if row["name"]}
    metadata = {name: value for name, value in entries.items() if not name.startswith("SCHEMA_VERSION")}
    found.metadata = json.dumps(metadata, ensure_ascii=False) if metadata else None
    if "mindspore" in db.file.rpartition("/")[2]:
        found.framework = "mindspore"
    elif db.has("PYTORCH_API"):
        found.framework = "pytorch"
    cards.info.update(found)


def _rows(db: Database, table: str, ints: str, texts: str = "") -> list[dict[str, Any]]:
    return list(pa.table(db.read(table, ints, texts=texts)).to_pylist())


def _parsed(text: str | None) -> Any:
    try:
        return document.loose(text) if text and text[0] in "{[" else text
    except ValueError:
        return text
