"""The name that a profiler gives one worker's folder or trace.

    node7_991_20260603141612661_ascend_pt                           torch_npu's default: host and pid
    node7_991.1780496172661000000.pt.trace.json                     torch.profiler's
    warmup_dp0_pp0_tp3_dcp0_ep3_rank3_991_20260603141612661_ascend_pt    vLLM: a prefix, and the parallel position
    warmup-1780496172.66-TP-3-DP-1-DECODE.trace.json                SGLang: a prefix, an id, the position and the stage

A serving engine's name stands where the host's would, and is never one.
"""

import re

from profetl.dataset.card_info import CardInfo

_TORCH_NPU = re.compile(r"(?P<worker>.+?)(?:_(?P<pid>\d{1,8}))?_\d{14,17}_ascend_(?:pt|ms)")
_TRACE = re.compile(r"(?P<worker>.+?)(?:\.async_llm)?(?P<time>\.\d{13,19})?(?:\.pt)?\.trace\.json(?:\.\w+)?")
_HOST_AND_PID = re.compile(r"(?P<worker>.+)_(?P<pid>\d{1,8})")
# One part of a position, as in `tp3`, `TP-3` and `TP03`.
_PART = r"(dp|pp|tp|ep|[dp]?cp|rank)[-_]?(\d{1,6})"
_POSITION = re.compile(rf"(?:^|[-_.])(?P<position>{_PART}(?:[-_]{_PART})*)(?=$|[-_])", re.IGNORECASE)
_PROFILE_ID = re.compile(r"(?:^|[-_])\d{10}(?:\.\d+)?$")  # SGLang's is the time, unless the request names one
_STAGES = {"extend": "prefill"}  # SGLang's word for it


def from_worker_name(name: str) -> tuple[CardInfo, bool]:
    """What the name says, and whether it is a serving engine's. If not, `host` may be any name that a user chose."""
    if folder := _TORCH_NPU.fullmatch(name):
        worker, pid = folder["worker"], folder["pid"]
    elif trace := _TRACE.fullmatch(name):
        default = _HOST_AND_PID.fullmatch(trace["worker"]) if trace["time"] else None
        worker, pid = (default["worker"], default["pid"]) if default else (trace["worker"], None)
    else:
        return CardInfo(), False
    for found in _POSITION.finditer(worker):
        position = position_in(found["position"])
        # A host may be called `node-tp2`, so one part alone counts only in capitals, or as the whole name.
        is_plain = len(position) > 1 or found["position"].isupper() or found["position"] == worker
        if "tp" in position and is_plain:
            prefix = _PROFILE_ID.sub("", worker[: found.start()])
            stage = worker[found.end() + 1 :].lower()
            label = "-".join(filter(None, (prefix, _STAGES.get(stage, stage))))
            rank = _rank(position, is_sglang=found["position"].startswith("TP"))
            return CardInfo(rank=rank, label=label or None, pid=int(pid) if folder and pid else None), True
    return (CardInfo(host=worker, pid=int(pid)) if pid else CardInfo()), False


def position_in(text: str) -> dict[str, int]:
    """`{"tp": 3, "dp": 1}` for `TP-3-DP-1`."""
    return {axis: int(number) for axis, number in re.findall(_PART, text.lower())}


def _rank(position: dict[str, int], *, is_sglang: bool) -> int | None:
    """Ranks count through TP first, then PP, then DP. A name gives no sizes, so only the first stage's follow.

    vLLM's `rank` counts within one DP engine. SGLang's DP adds nothing: it is a part of TP, or a job of its own.
    """
    if position.get("dp") and not is_sglang:
        return None
    if "rank" in position:
        return position["rank"]
    return None if position.get("pp") or position.get("pcp") else position["tp"]
