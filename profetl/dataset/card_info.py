"""What reading finds out about a card. It becomes the card's row of `cards`."""

from typing import Any, Literal

import msgspec


class CardInfo(msgspec.Struct, kw_only=True):
    """Each field is the column of that name in `schemas/cards.toml`. None is unknown.

    The other columns are not a reader's to give: the card's name and span are worked out when its parts are written,
    and its offset when the cards are aligned.
    """

    # Who it is.
    rank: int | None = None
    rank_source: str | None = None  # the file or table that gave the rank
    label: str | None = None  # a role or stage, such as `prefill`
    capture: str | None = None  # given by the user; alignment groups the cards that have none
    profile_window: str | None = None  # the dynamic profiler's, such as `start100_stop102`
    host: str | None = None
    host_uid: str | None = None  # the vendor's host id, in decimal
    device: int | None = None  # for a card whose rows do not name their device
    pid: int | None = None

    # How reading went.
    form: str | None = None  # the name of the reader that gave the linked rows
    status: Literal["ok", "partial", "failed"] | None = None  # if None, the diagnostics decide
    failure: str | None = None

    # Its times, as recorded.
    clock: Literal["unix", "monotonic", "simulated"] | None = None  # if None, timed rows are taken to be `unix`
    start_ns: int | None = None  # where its timeline begins, if not at its earliest row
    session_start_ns: int | None = None  # when the profiler started collecting
    session_end_ns: int | None = None
    skew_min_ns: int | None = None  # bounds on host clock - device clock, which `derive` sets
    skew_max_ns: int | None = None

    # Hardware and software.
    chip: str | None = None
    core_mhz: float | None = None
    cube_cores: int | None = None
    vector_cores: int | None = None
    peak_flops_per_s: float | None = None  # given by the user, as is the next
    memory_bytes_per_s: float | None = None
    framework: str | None = None
    framework_version: str | None = None
    cann_version: str | None = None

    # The job's parallel layout.
    world_size: int | None = None
    tp_size: int | None = None
    pp_size: int | None = None
    dp_size: int | None = None
    cp_size: int | None = None
    ep_size: int | None = None

    # What was collected. A JSON column takes an object, or its text.
    profiler_level: str | None = None
    metric_group: str | None = None
    settings: dict[str, Any] | str | None = None
    # The profiler's option for each kind of data that it can collect, such as `memory`. None is for Ascend's.
    collect_with: dict[str, str] | str | None = None
    metadata: dict[str, Any] | str | None = None
    extra: dict[str, Any] | str | None = None

    def known(self) -> dict[str, Any]:
        """The fields that have a value, by name."""
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}

    def update(self, other: "CardInfo") -> None:
        """Take every value that `other` knows."""
        for name, value in other.known().items():
            setattr(self, name, value)

    def filled_from(self, *others: "CardInfo") -> "CardInfo":
        """A copy in which each unknown field has its value in the first of `others` that knows it."""
        merged = CardInfo()
        for info in reversed((self, *others)):
            merged.update(info)
        return merged
