"""What the folders around a process say about it. Nothing here opens a file."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from profetl.dataset.card_info import CardInfo
from profetl.inputs.process import Process
from profetl.readers.identity.worker_names import from_worker_name

_WINDOW = re.compile(r"(?:^|[/\\])rank_?\d+_(start\d+_stop\d+)(?=$|[/\\.~#])")
_RANK = r"rank[_-]?(?:id[_-]?)?(\d{1,6})(?!\d|-\d{1,6}$)"  # `rank0-7` is a range
_ROLE = (
    r"(prefill|decode|rollout(?:_generate)?|generate_sequences|(?:actor|critic)_update|update_(?:actor|critic)"
    r"|(?:actor_|ref_)?compute_(?:ref_)?log_prob|compute_(?:values|rm_score)|reward)(?![a-z])"
)
_STAMP = re.compile(r"(?<!\d)(20\d{12})\d{0,3}(?!\d)")
_STAMPED_WORKER = re.compile(r"(.+)_20\d{15}_ascend_(?:pt|ms)")
_FRAMEWORKS = {"_ascend_pt": "pytorch", "_ascend_ms": "mindspore"}


def window_in(path: str) -> str | None:
    """`start100_stop102` for a path through the dynamic profiler's folder `rank3_start100_stop102`."""
    found = _WINDOW.findall(path)
    return found[-1] if found else None


def worker_in(path: str) -> str | None:
    """`node7_991` for a framework's folder `node7_991_20260603141612661_ascend_pt`."""
    match = _STAMPED_WORKER.fullmatch(path.rpartition("/")[2])
    return match[1] if match else None


def start_in(path: str) -> float | None:
    """The time in the folder's name, in seconds, as if it were UTC. The name is there before any file."""
    with suppress(IndexError, ValueError):
        stamp = _STAMP.findall(path.rpartition("/")[2])[-1]
        return datetime.strptime(stamp, "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()
    return None


def from_folder_names(process: Process) -> CardInfo:
    """The innermost folder wins."""
    *outer, own = re.split(r"[/\\]", process.source.rstrip("/\\"))
    depth = process.name.count("/")
    inside = [own, *reversed(outer[len(outer) - depth :])]
    above = outer[-depth - 1] if len(outer) > depth else ""

    def named(pattern: str) -> str | None:
        # The folder above the cards is the user's own, so only the start of its name counts.
        matches = [re.search(rf"(?<![a-z]){pattern}", name.lower()) for name in inside]
        return next((match[1] for match in (*matches, re.match(pattern, above.lower())) if match), None)

    rank = named(_RANK)
    info = CardInfo(
        rank=None if rank is None else int(rank),
        label=named(_ROLE),
        profile_window=window_in(process.source),
        framework=next((name for suffix, name in _FRAMEWORKS.items() if own.endswith(suffix)), None),
    )
    worker, is_engines = from_worker_name(own)
    if is_engines:
        # Its own `rank1` may count within one engine. A role further out tells prefill's workers from decode's.
        role = None if info.label and info.label in (worker.label or "").lower() else info.label
        info.label = "-".join(filter(None, (role, worker.label))) or None
        info.rank, info.pid = worker.rank, worker.pid
    elif not re.fullmatch(_ROLE, (worker.host or "").lower()) and not re.search(_RANK, own.lower()):
        info.update(worker)  # a worker name that the user chose takes the host's place, and usually holds the rank
    return info
