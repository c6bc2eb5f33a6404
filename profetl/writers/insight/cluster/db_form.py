"""A card's `analysis.db`, and the cluster's `cluster_analysis.db`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.writers.insight.card_folders import Placed
from profetl.writers.insight.cluster.cluster import FOLDER, Cluster, parallel_indexes
from profetl.writers.insight.cluster.figures import Figures, traffic
from profetl.writers.insight.vendor_db import vendor_db


def write_analysis_db(store: Store, placed: Placed, selection: Selection, folder: Path) -> None:
    figures = Figures(store, placed.card, selection)
    with vendor_db(folder / "analysis.db") as db:
        db.insert_rows("StepTraceTime", [{"deviceId": placed.device} | row for row in figures.steps])
        db.insert("CommAnalyzerTime", figures.operations.time_rows())
        db.insert("CommAnalyzerBandwidth", figures.operations.bandwidth_rows())
        db.insert("CommAnalyzerMatrix", _matrix_rows(figures.links))


def write_cluster_db(store: Store, cards: Sequence[Placed], selection: Selection, root: Path) -> None:
    cluster = Cluster(store, cards, selection)
    layout = cluster.layout
    with vendor_db(root / FOLDER / "cluster_analysis.db") as db:
        for placed, figures in cluster.cards():
            shared = {"type": "rank", "index": str(placed.rank)} | parallel_indexes(layout, placed.rank)
            db.insert_rows("ClusterStepTraceTime", [row | shared for row in figures.steps])
            for operations in (figures.operations, figures.operations.totals("step", "group_name")):
                times, bandwidths = operations.time_rows(), operations.bandwidth_rows()
                times |= {"rank_id": placed.rank, "elapsed_time": times["elapse_time"]}
                db.insert("ClusterCommunicationTime", times)
                bandwidths |= {"rank_id": placed.rank, "band_type": bandwidths["transport_type"]}
                db.insert("ClusterCommunicationBandwidth", bandwidths)
        db.insert("ClusterCommunicationMatrix", _matrix_rows(cluster.matrix()))
        groups = [row | {"rank_set": f"({','.join(map(str, row['rank_set']))})"} for row in cluster.groups()]
        db.insert_rows("CommunicationGroupMapping", groups)
        db.insert_rows("ClusterBaseInfo", [{"key": "distributed_args", "value": json.dumps(layout)}] if layout else [])
        hosts = [host for placed in cards if (host := placed.host)]
        db.insert_rows("HostInfo", list({tuple(host.values()): host for host in hosts}.values()))
        for placed in cards:
            where = {"rankId": placed.rank, "deviceId": placed.device, "profilePath": placed.name}
            db.insert("RankDeviceMap", where | {"hostUid": placed.host.get("hostUid")})


def _matrix_rows(links: pa.Table) -> dict[str, Any]:
    keys = {name: links[name] for name in ("hccl_op_name", "group_name", "step", "type", "src_rank", "dst_rank")}
    return keys | traffic(links) | {"op_name": links["op_name"].fill_null("")}
