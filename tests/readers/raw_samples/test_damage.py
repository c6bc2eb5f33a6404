"""Damage to a sampled kind costs only the samples that it touches."""

import random

import pytest

from fixtures.generator.raw import Prof, hardware, usage
from fixtures.generator.raw.hardware import TIMES
from fixtures.generator.raw.sampled import core_sampled, sampled
from tests.readers.raw_samples.series import series_of
from tests.support.converting import convert, findings, rows

CORE_KINDS = ("api_event", "compact", "_dic", "tensor_info", "stars_soc.", "hwts", "ts_track")
# A rate over a longer period is right too, but is not the same number.
SPANS_GAPS = {"HCCS", "CPU Usage", "Network Usage", "Host CPU", "Device CPU"}
COLUMNS = {
    "markers": ("start_ns", "dur_ns", "tid", "stream"),
    "memory_samples": ("component", "ts_ns", "reserved_bytes"),
    "events": ("name", "dur_ns"),
}


def sampled_files(root):
    return [path for path in sorted(root.glob("*/data/*")) if not any(kind in path.name for kind in CORE_KINDS)]


def cut(data, chance):
    """Inside a record, and inside a line."""
    size = chance.randrange(1, len(data)) | 1
    return data[: size - 2 * (data[size - 1 : size] == b"\n" or size == len(data))]


def zeroed(data, chance):
    at = chance.randrange(len(data))
    return data[:at] + bytes(len(data[at : at + 512])) + data[at + 512 :] if at + 512 < len(data) else cut(data, chance)


@pytest.mark.parametrize("damage", [cut, zeroed])
@pytest.mark.parametrize(("make", "chip"), [(sampled, 0), (sampled, 5), (sampled, 15), (core_sampled, 4)])
def test_what_comes_out_is_right_and_the_loss_is_named(tmp_path, make, chip, damage):
    root = make(chip).write(tmp_path)
    clean = convert(root, tmp_path / "clean")
    whole, originals = series_of(clean), {path: path.read_bytes() for path in sampled_files(root)}
    for seed in range(3):
        chance = random.Random(seed)
        for path, data in originals.items():
            path.write_bytes(damage(data, chance))
        store = convert(root, tmp_path / f"damaged{seed}")
        for key, samples in series_of(store).items():
            if key[0] not in SPANS_GAPS or damage is cut:
                assert samples.items() <= whole[key].items(), (key, seed)
        for table, columns in COLUMNS.items():
            known = {row for row in rows(store, table, *columns) if row[0] is not None}
            assert known <= set(rows(clean, table, *columns)), (table, seed)
        named = {file for level, file in rows(store, "diagnostics", "severity", "file") if level == "error"}
        assert named == {path.relative_to(root).as_posix() for path in originals}, seed
        assert rows(store, "cards", "status") == [("partial",)]


def test_a_rate_is_not_taken_across_lost_samples(tmp_path):
    prof = Prof()
    hardware.hbm(npu := prof.device(0))
    npu.data["hbm.data.0"][9 * 24 : 15 * 24] = bytes(6 * 24)  # with its neighbours, all of the second sample
    samples = series_of(convert(prof.write(tmp_path), tmp_path / "out"))["HBM", "read_bandwidth", "2"]
    assert list(samples) == [prof.start_ns + TIMES[3]]


def test_random_bytes_give_no_traceback(tmp_path):
    chance = random.Random(0)
    for index, prof in enumerate((sampled(0), sampled(5), sampled(15), core_sampled(1, is_old=True), core_sampled(15))):
        root = prof.write(tmp_path / str(index))
        for path in sampled_files(root):
            data = bytearray(path.read_bytes())
            for at in chance.sample(range(len(data)), len(data) // 12):
                data[at] = chance.randrange(256)
            path.write_bytes(data)
        errors = findings(convert(root, tmp_path / f"out{index}"), "error")
        assert errors.keys() - {"raw.impossible_values"} == {"raw.damaged"}


def test_empty_files_and_absent_settings(tmp_path):
    prof = sampled(5)
    for folder in (prof.host, prof.devices[1]):
        folder.sample |= {"qosEvents": "", "llc_profiling": "", "host_disk_freq": None}
        folder.info |= {"netCard": None, "sysClockFreq": "", "memoryTotal": 0}
    root = prof.write(tmp_path)
    store = convert(root, tmp_path / "unexplained")
    skipped = {file for code, file in rows(store, "diagnostics", "code", "file") if code == "raw.unknown_sample"}
    assert {file.split("/")[-1].split(".")[0] for file in skipped} == {
        "qos",
        "llc",
        "host_disk",
        "host_network",
        "host_cpu",
    }
    for made in (sampled(0), sampled(15), core_sampled(1, is_old=True), core_sampled(5)):
        root = made.write(tmp_path / f"{made.chip}")
        for path in sampled_files(root):
            path.write_bytes(b"")
        store = convert(root, tmp_path / f"empty{made.chip}")
        assert {name for (name,) in rows(store, "counters", "name")} <= {"frequency"}


def test_calls_after_a_lost_first_line_have_no_start(tmp_path):
    prof = Prof()
    usage.os_calls(prof)
    prof.host.data["host_syscall.data"][:8] = bytes(8)
    starts = dict(rows(convert(prof.write(tmp_path), tmp_path / "out"), "events", "name", "start_ns"))
    assert (starts["ioctl"], starts["pthread_mutex_lock"]) == (None, prof.start_ns)


@pytest.mark.parametrize("make", [sampled, core_sampled])
def test_rows_do_not_depend_on_batch_sizes(tmp_path, make, set_sizes):
    root = make(5).write(tmp_path)
    large = convert(root, tmp_path / "large")
    set_sizes(batch_rows=5)
    small = convert(root, tmp_path / "small")
    for table in ("counters", "markers", "memory_samples", "allocations", "events"):
        assert rows(small, table) == rows(large, table)
