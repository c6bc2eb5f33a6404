"""The S3 requests that each further card costs, counted against a server on loopback."""

from collections import Counter
from pathlib import Path
from unittest import mock

from aiobotocore.client import AioBaseClient

import profetl
from benchmarks.measure import report
from tests.support.converting import DEMO
from tests.support.servers import S3Server, s3_server


def run(folder: Path) -> None:
    with s3_server(folder) as server:
        for card in {card["forms"][0]: card for card in profetl.inspect(DEMO)}.values():
            (few, _), (many, again) = (_requests(server, Path(card["source"]), cards) for cards in (4, 12))
            kinds = ", ".join(f"{count / 8:.3g} {kind}" for kind, count in (many - few).most_common())
            job = f"S3 to S3, requests for each further {card['forms'][0]} card of {card['files']} files"
            against = f"a rerun of 12 unchanged cards: {again.total()} in all"
            report(job, kinds, against, f"{(many.total() - few.total()) / 8:.0f} a card")


def _requests(server: S3Server, card: Path, cards: int) -> list[Counter[str]]:
    """Those of a first run and of a second. With no worker processes, all of them pass through this one."""
    bucket, counts, call = (
        server.bucket(**{f"in/{n}/{card.name}": card for n in range(cards)}),
        [],
        AioBaseClient._make_api_call,
    )

    def counted(client: AioBaseClient, operation: str, parameters: object) -> object:
        counts[-1][operation] += 1
        return call(client, operation, parameters)

    with mock.patch.object(AioBaseClient, "_make_api_call", counted):
        for _ in range(2):
            counts.append(Counter())
            profetl.convert(f"{bucket}/in", f"{bucket}/out", to="parquet", workers=1, storage_options=server.options)
    return counts
