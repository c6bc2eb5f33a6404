"""A published row of `cards`, as the writers and analyses see it."""

from typing import TypedDict


class CardRow(TypedDict):
    """One device in one profiling window. None is unknown, and `schemas/cards.toml` gives each field's meaning.

    A reader fills a `CardInfo`. This row adds what identifying and aligning the card found.
    """

    card: int  # the id that every table's `card` column holds
    rank: int | None
    name: str  # its folder, plus `#<device>` in a process with several devices
    label: str | None
    capture: str | None
    host: str | None
    host_uid: str | None
    device: int | None  # None for host-only data
    pid: int | None
    host_card: int | None  # the card that holds its process's host rows
    chip: str | None
    source: str | None
    form: str | None  # for people to read; code decides from what the tables hold
    clock: str | None  # `unix`, `monotonic` or `simulated`; None without timestamps
    status: str  # `ok`, `partial` or `failed`
    failure: str | None
    rank_source: str | None
    start_ns: int | None  # of its earliest timed row, on the aligned clock
    end_ns: int | None
    session_start_ns: int | None
    session_end_ns: int | None
    offset_ns: int | None  # published = recorded - offset_ns
    align_method: str | None
    align_anchors: int | None
    align_error_ns: int | None
    drift_ppm: float | None
    skew_min_ns: int | None  # bounds on host clock - device clock
    skew_max_ns: int | None
    profile_window: str | None
    framework: str | None
    framework_version: str | None
    cann_version: str | None
    profiler_level: str | None
    metric_group: str | None
    core_mhz: float | None
    cube_cores: int | None
    vector_cores: int | None
    peak_flops_per_s: float | None
    memory_bytes_per_s: float | None
    world_size: int | None
    tp_size: int | None
    pp_size: int | None
    dp_size: int | None
    cp_size: int | None
    ep_size: int | None
    settings: str | None  # JSON
    collect_with: str | None  # JSON
    metadata: str | None  # JSON
    extra: str | None  # JSON
