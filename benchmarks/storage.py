"""The S3 requests that each further card costs besides reading its files, counted against a server on loopback."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

from aiobotocore.client import AioBaseClient

import profetl
from benchmarks import inputs
from benchmarks.measure import report
from profetl import resources
from tests.support.converting import DEMO
from tests.support.servers import S3Server, s3_server


def run(folder: Path) -> None:
    cards = {f"{card['forms'][0]} card of the demo": Path(card["source"]) for card in profetl.inspect(DEMO)}
    cards |= {
        f"card of {it.name}": it.path for it in (inputs.raw(folder / "raw", 20), inputs.text(folder / "text", 20))
    }
    with s3_server(folder) as server:
        for name, card in cards.items():
            (few, _), (many, again) = (requests(server, card, count) for count in (2, 4))
            kinds = ", ".join(f"{count / 2:.3g} {kind}" for kind, count in (many - few).most_common())
            job = f"S3 to S3, requests for each further {name}, besides reading its files"
            against = f"a rerun of 4 unchanged cards: {again.total()} in all"
            report(job, kinds, against, f"{(many.total() - few.total()) / 2:.0f} a card", "10")


def requests(server: S3Server, card: Path, cards: int) -> list[Counter[str]]:
    """Those of a first run and of a second, by kind. The lock's are left out, as their number depends on the time."""
    bucket = server.bucket(**{f"in/{n}/{card.name}": card for n in range(cards)})
    counts, call = [], AioBaseClient._make_api_call

    def counted(client: AioBaseClient, operation: str, parameters: dict[str, str]) -> object:
        key = parameters.get("Key", "")
        if not key.endswith(".lock") and not (key.startswith("in/") and operation == "GetObject"):
            counts[-1][operation] += 1
        return call(client, operation, parameters)

    no_workers = replace(resources.current(), pool_bytes=1 << 60)  # so every request passes through this process
    with mock.patch.object(AioBaseClient, "_make_api_call", counted), resources.using(no_workers):
        for _ in range(2):
            counts.append(Counter())
            profetl.convert(f"{bucket}/in", f"{bucket}/out", to="parquet", storage_options=server.options)
    return counts
