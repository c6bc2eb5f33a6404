"""Where MindStudio Insight looks for each card, in either of its forms: a folder per rank, and a level per capture."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from profetl.ascend.db_tables import NO_HOST_UID
from profetl.dataset.card_row import CardRow
from profetl.diagnostics import Code, Diagnostic
from profetl.formats.file_names import distinct_stems

RANK_GIVEN = Code(
    "insight.rank_given",
    "info",
    "MindStudio Insight tells cards apart by rank, and a card has none, or shares its rank with another.",
    "It is written under a free rank: its device number where possible. Give `rank` in the pipeline file to choose.",
)
EXPORT_FOLDER = "ASCEND_PROFILER_OUTPUT"
_MAX_RANK = 99_999  # Insight reads five digits


@dataclass(frozen=True)
class Placed:
    card: CardRow
    rank: int
    root: str  # its capture's folder, which is empty if there is only one

    @property
    def device(self) -> int:
        return self.card["device"] or 0

    @property
    def name(self) -> str:
        return f"rank{self.rank}_ascend_pt"

    @property
    def folder(self) -> Path:
        return Path(self.root, self.name)

    @property
    def host(self) -> dict[str, str]:
        """The row of `HOST_INFO`, or nothing for an unknown host."""
        name, uid = self.card["host"], self.card["host_uid"]
        return {"hostUid": uid or NO_HOST_UID, "hostName": name or ""} if name or uid else {}

    @property
    def metadata(self) -> dict[str, Any]:
        """The content of `profiler_metadata.json`, with the parallel layout wherever it came from."""
        metadata: dict[str, Any] = json.loads(self.card["metadata"] or "{}")
        known = {
            "tensor_model_parallel_size": self.card["tp_size"],
            "pipeline_model_parallel_size": self.card["pp_size"],
            "data_parallel_size": self.card["dp_size"],
            "context_parallel_size": self.card["cp_size"],
            "expert_model_parallel_size": self.card["ep_size"],
        }
        if self.card["world_size"] and any(known.values()):
            sizes = {name: size or 1 for name, size in known.items()}
            metadata.setdefault("distributed_args", sizes | {"rank": self.rank, "world_size": self.card["world_size"]})
        return metadata

    def write_identity(self, folder: Path) -> None:
        """The two files beside the export, in the card's own folder."""
        folder.mkdir(parents=True, exist_ok=True)
        info = {"rank_id": self.rank, "cann_version": self.card["cann_version"]}
        if self.card["framework"] == "pytorch":  # another's settings would pass for torch_npu's
            info |= {
                "config": json.loads(self.card["settings"] or "{}"),
                "torch_npu_version": self.card["framework_version"],
            }
        info = {name: value for name, value in info.items() if value is not None}
        (folder / f"profiler_info_{self.rank}.json").write_text(json.dumps(info), encoding="utf-8")
        if metadata := self.metadata:
            (folder / "profiler_metadata.json").write_text(json.dumps(metadata), encoding="utf-8")


def place(cards: Sequence[CardRow]) -> tuple[list[list[Placed]], list[Diagnostic]]:
    """The cards by capture, each with a rank of its own, and a finding for each rank that had to be chosen."""
    roots = distinct_stems(card["capture"] for card in cards)
    captures, findings = [], []
    for capture, root in roots.items():
        members = [card for card in cards if card["capture"] == capture]
        ranks: dict[int, CardRow] = {}
        waiting = members
        for choice in ("rank", "device"):
            for card in waiting:
                if (number := card[choice]) is not None and 0 <= number <= _MAX_RANK:
                    ranks.setdefault(number, card)
            taken = {card["card"] for card in ranks.values()}
            waiting = [card for card in waiting if card["card"] not in taken]
        ranks |= dict(zip((rank for rank in count() if rank not in ranks), waiting, strict=False))
        captures.append([Placed(ranks[rank], rank, root if len(roots) > 1 else "") for rank in sorted(ranks)])
        findings += [
            RANK_GIVEN(f"{card['name']} is written as rank {rank}", card=card["card"])
            for rank, card in ranks.items()
            if rank != card["rank"]
        ]
    return captures, findings
