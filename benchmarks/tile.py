#!/usr/bin/env python3
"""Make a large benchmark input by repeating a real capture in time.

    tile.py raw  PROF_DIR       OUT_DIR COPIES    a single-device 910B PROF_* directory
    tile.py text ASCEND_PT_DIR  OUT_DIR COPIES    trace_view.json and kernel_details.csv

Raw copies reuse their stream and task ids. A stream-destroyed flip on host and device separates
one copy from the next, so a reader must get batch ids right to find COPIES times the kernels.
Needs NumPy.
"""

import csv
import json
import shutil
import struct
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np

EXPORTS = shutil.ignore_patterns("mindstudio*", "sqlite", "*.complete", "*.db", "*.done")
FLIP_TASK, FLIP_TAG, STREAM_DESTROYED = 98, 14, 0xFFFF
GAP_US = 1000
ID_STRIDE = 10**7


def take(folder: Path, kind: str, size: int) -> np.ndarray:
    """Remove a kind's slices from the folder and return its records, one per row."""
    slices = sorted(folder.glob(f"{kind}.slice_*"), key=lambda p: int(p.name.rpartition("_")[2]))
    data = b"".join(p.read_bytes() for p in slices)
    for p in slices:
        p.unlink()
    return np.frombuffer(data, "u1").reshape(-1, size)


def shifted(records: np.ndarray, words: tuple[int, ...], ticks: int) -> bytes:
    """The records with `ticks` added to the given 64-bit words; all ones means no time."""
    copy = records.copy()
    for word in words:
        column = copy.view("<u8")[:, word]
        column[column != np.uint64(2**64 - 1)] += np.uint64(ticks)
    return copy.tobytes()


def recounted(records: np.ndarray, first: int) -> np.ndarray:
    """The device's records with their 4-bit counter running on from `first`. A gap in it would read as lost records."""
    copy = records.copy()
    header = copy.view("<u2")[:, 0]
    header[:] = header & 0xFC3F | (first + np.arange(len(copy))) % 16 << 6
    return copy


def tile_raw(source: Path, out: Path, copies: int) -> None:
    shutil.copytree(source, out, ignore=EXPORTS, copy_function=shutil.copyfile)
    (device_dir,) = out.glob("device_*")
    n = device_dir.name.removeprefix("device_")
    host, device = out / "host/data", device_dir / "data"
    info = json.loads((device_dir / f"info.json.{n}").read_text())
    host_mhz = float(info["CPU"][0]["Frequency"])
    device_mhz = float(info["DeviceInfo"][0]["hwts_frequency"])
    begin = int(json.loads((out / "host/start_info").read_text())["collectionTimeBegin"])
    end = int(json.loads((out / "host/end_info").read_text())["collectionTimeEnd"])
    period_us = end - begin + GAP_US

    tracks = take(host, "aging.compact.task_track", 64)
    logs = take(device, f"stars_soc.data.{n}", 64)
    take(device, f"ts_track.data.{n}", 40)
    streams = np.unique(tracks.view("<u2")[:, 13]).tolist()
    host_last, device_last = (int(r.view("<u8")[:, w].max()) for r, w in ((tracks, 2), (logs, 1)))
    host_flips = b"".join(
        bytes(tracks[0, :16]) + struct.pack("<Q4HQ24x", host_last + 1000, int(n), s, 0, STREAM_DESTROYED, FLIP_TASK)
        for s in streams
    )
    device_flips = b"".join(
        struct.pack("<BBH4xQHH2xH16x", 1, FLIP_TAG, 40, device_last + 1000, s, STREAM_DESTROYED, 0) for s in streams
    )
    tracks = np.vstack([tracks, np.frombuffer(host_flips, "u1").reshape(-1, 64)])

    series = [
        (host, "aging.compact.task_track", tracks, (2,)),
        (device, f"stars_soc.data.{n}", logs, (1,)),
        (device, f"ts_track.data.{n}", np.frombuffer(device_flips, "u1").reshape(-1, 40), (1,)),
    ] + [
        (folder, kind, take(folder, kind, size), words)
        for folder, kind, size, words in (
            (host, "aging.api_event.data", 40, (2, 3)),
            (host, "aging.compact.node_basic_info", 64, (2,)),
            (host, "aging.additional.tensor_info", 256, (2,)),
            (host, "aging.additional.context_id_info", 256, (2,)),
            (device, f"ffts_profile.data.{n}", 128, (14, 15)),
        )
    ]
    for folder, kind, records, words in series:
        if len(records):
            mhz = host_mhz if folder is host else device_mhz
            with (folder / f"{kind}.slice_0").open("wb") as f:
                for k in range(copies):
                    is_counted = kind.startswith(("stars_soc", "ffts_profile"))
                    copy = recounted(records, k * len(records)) if is_counted else records
                    f.write(shifted(copy, words, round(k * period_us * mhz)))
    for path in out.glob("*/end_info*"):
        stop = json.loads(path.read_text())
        for key, per_us in (("collectionTimeEnd", 1), ("clockMonotonicRaw", 1000)):
            stop[key] = str(int(stop[key]) + (copies - 1) * period_us * per_us)
        path.write_text(json.dumps(stop))


def moved(event: dict, k: int, period_us: int) -> dict:
    event = {**event, "ts": str(Decimal(event["ts"]) + k * period_us)}
    if "id" in event:
        event["id"] = type(event["id"])(int(event["id"]) + k * (period_us * 1000 + ID_STRIDE))
    if args := event.get("args"):
        steps = {"connection_id": ID_STRIDE, "correlation_id": ID_STRIDE, "Batch Id": 1}
        event["args"] = args | {a: args[a] + k * s for a, s in steps.items() if a in args}
    return event


def tile_text(source: Path, out: Path, copies: int) -> None:
    old, new = source / "ASCEND_PROFILER_OUTPUT", out / "ASCEND_PROFILER_OUTPUT"
    new.mkdir(parents=True)
    for path in source.glob("profiler_*.json"):
        shutil.copyfile(path, out / path.name)
    events = json.loads((old / "trace_view.json").read_text())
    timed = [e for e in events if "ts" in e]
    starts = [Decimal(e["ts"]) for e in timed]
    period_us = 2 * int(max(starts) - min(starts)) + GAP_US
    with (new / "trace_view.json").open("w") as f:
        f.write(json.dumps([e for e in events if "ts" not in e])[:-1])
        for k in range(copies):
            f.write(", " + json.dumps([moved(e, k, period_us) for e in timed])[1:-1])
        f.write("]")
    with (old / "kernel_details.csv").open(newline="") as f:
        header, *rows = csv.reader(f)
    at = header.index("Start Time(us)")
    with (new / "kernel_details.csv").open("w", newline="") as f:
        writer = csv.writer(f)
        writer.writerow(header)
        for k in range(copies):
            for row in rows:
                start = Decimal(row[at].strip()) + k * period_us
                writer.writerow([*row[:at], f"{start}\t", *row[at + 1 :]])


if __name__ == "__main__":
    if len(sys.argv) != 5 or sys.argv[1] not in ("raw", "text"):
        sys.exit(__doc__)
    tile = tile_raw if sys.argv[1] == "raw" else tile_text
    tile(Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
