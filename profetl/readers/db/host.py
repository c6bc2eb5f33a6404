"""CANN's calls, the user's markers, and the slices of the smaller layers."""

import json
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.db_tables import OS_RUNTIME
from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import Ints
from profetl.dataset.card_info import CardInfo
from profetl.dataset.process_tables import ProcessTables
from profetl.formats.printing import object_of
from profetl.readers.db.conversions import known, span, thread
from profetl.readers.db.database import Database
from profetl.readers.db.links import Connected, Targets


class Markers(NamedTuple):
    rows: Connected
    message: Ints  # string ids
    domain: Ints
    kind: Ints


def read_calls(db: Database, cards: ProcessTables, launched: Targets) -> None:
    for rows in db.batches("CANN_API", "startNs endNs type globalTid connectionId name"):
        level = db.enum("ENUM_API_TYPE", rows["type"], _current_level)
        columns = span(rows["startNs"], rows["endNs"]) | thread(rows["globalTid"])
        ids = cards.host.append("api_calls", columns | {"name": db.text(rows["name"]), "level": level})
        launched.link(cards, "HostToDevice", Connected(ids, rows["connectionId"]))
        if rows["globalTid"][0] >> 32 > 0:
            cards.info = cards.info.filled_from(CardInfo(pid=int(rows["globalTid"][0] >> 32)))


def read_markers(db: Database, cards: ProcessTables) -> Markers:
    rows = db.read("MSTX_EVENTS", "startNs endNs eventType category message globalTid domainId connectionId")
    columns = span(rows["startNs"], np.maximum(rows["endNs"], rows["startNs"])) | thread(rows["globalTid"])
    columns |= {
        "name": db.text(rows["message"]),
        "domain": db.text(rows["domainId"]),
        "kind": db.enum("ENUM_MSTX_EVENT_TYPE", rows["eventType"]),
        "extra": object_of({"category": known(rows["category"])}),
    }
    connected = Connected(cards.host.append("markers", columns), rows["connectionId"])
    return Markers(connected, rows["message"], rows["domainId"], rows["eventType"])


def read_events(db: Database, cards: ProcessTables) -> None:
    for rows in db.batches("OSRT_API", "name globalTid startNs endNs"):
        lane = _lane("Thread ", rows["globalTid"] & NO_ID)
        columns = {"layer": OS_RUNTIME, "lane": lane, "name": db.text(rows["name"])}
        cards.host.append("events", span(rows["startNs"], rows["endNs"]) | columns)
    for table, layer in (("CCU", "CCU"), ("DPU_TASK", "DPU")):
        for rows in db.batches(table, "deviceId streamId name|opName startNs endNs args"):
            lane = pc.coalesce(_lane("Stream ", rows["streamId"]), "Communication")
            columns = {"layer": layer, "lane": lane, "name": db.text(rows["name"])}
            columns["extra"] = db.text(rows["args"], _objects)
            cards.append_by_device("events", rows["deviceId"], span(rows["startNs"], rows["endNs"]) | columns)


def _lane(prefix: str, numbers: Ints) -> pa.Array:
    return pc.binary_join_element_wise(prefix, known(numbers).cast(pa.string()), "")


def _current_level(levels: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(levels, "hccl"), "communication", levels)


def _objects(texts: pa.Array) -> pa.Array:
    """The vendor's `args` are JSON objects. Anything else is wrapped into one."""

    def as_object(text: str | None) -> str | None:
        try:
            return text if not text or isinstance(msgspec.json.decode(text), dict) else json.dumps({"args": text})
        except (msgspec.DecodeError, RecursionError):
            return json.dumps({"args": text})

    return pa.array(map(as_object, texts.to_pylist()), pa.string())
