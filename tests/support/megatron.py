"""One of the real traces in the captures' `megatron` folder, laid out as torch_npu text exports, a folder a rank.

The timings are real, from GPU clusters; the files around them are made here. A microbatch's forward or backward pass
is one kernel, and the traces hold one card of each tensor-parallel group. Their steps each start at zero, so they are
laid end to end. Sends and receives get a group for each pair of neighbours and direction.
"""

import csv
import json
from collections import Counter, defaultdict
from pathlib import Path

import pyarrow.parquet as pq

from fixtures.generator.raw.prof import text_hash

ORIGIN_NS = 1_760_000_000 * 10**9
KERNELS = {"forward-compute": "Forward", "backward-compute": "Backward", "optimizer": "ApplyAdamW"}
COLLECTIVES = {  # the operation, and the kind of its group
    "params-all-gather": ("allGather", "dp"),
    "grads-reduce-scatter": ("reduceScatter", "dp"),
    "embedding-grads-all-reduce": ("allReduce", "embd"),
    "optimizer-clip-main-grad": ("allReduce", "mp"),
}
TRANSFERS = {  # the operation, and where its peer is
    "forward-send": ("send", 1),
    "forward-recv": ("receive", -1),
    "backward-send": ("send", -1),
    "backward-recv": ("receive", 1),
}
HEADER = [
    "Step Id",
    "Device_id",
    "Task ID",
    "Stream ID",
    "Name",
    "Type",
    "Accelerator Core",
    "Start Time(us)",
    "Duration(us)",
]


def microseconds(ns: int) -> str:
    return f"{ns // 1000}.{ns % 1000:03}"


def write_job(trace: Path, out: Path) -> None:
    rows = pq.read_table(trace).to_pylist()
    replicas, stages = (1 + max(row[key] for row in rows) for key in ("dp_rank", "stage"))
    length: dict[int, float] = defaultdict(float)
    by_card = defaultdict(list)
    for row in rows:
        length[row["step"]] = max(length[row["step"]], row["start_ts"] + row["duration"])
        by_card[row["stage"], row["dp_rank"]].append(row)
    begins, now = {}, ORIGIN_NS
    for step in sorted(length):
        begins[step], now = now, now + round(length[step] * 1e9) + 100_000
    names: dict[tuple, str] = {}

    for (stage, replica), ops in sorted(by_card.items()):
        rank, pipeline = stage * replicas + replica, [s * replicas + replica for s in range(stages)]
        members = {"dp": [stage * replicas + r for r in range(replicas)], "pp": pipeline, "mp": pipeline}
        members |= {"embd": [pipeline[0], pipeline[-1]], "default_group": list(range(stages * replicas))}
        groups = {}

        def join(kind, ranks, direction="", groups=groups, rank=rank):
            name = names.setdefault((kind, direction, *ranks), f"group_name_{len(names)}")
            groups[name] = {"group_name": kind, "group_rank": ranks.index(rank), "global_ranks": ranks}
            return str(text_hash(name))

        join("default_group", members["default_group"])
        join("pp", pipeline)
        table, counts = [], Counter()
        summary: dict = defaultdict(lambda: {"p2p": {}, "collective": {}})
        for op in sorted(ops, key=lambda op: (op["step"], op["start_ts"], op["seq_id"])):
            kind, start, duration = (
                op["optype"],
                begins[op["step"]] + round(op["start_ts"] * 1e9),
                round(op["duration"] * 1e9),
            )
            times = [microseconds(start), microseconds(duration)]
            if kind in KERNELS:
                table.append([op["step"], rank % 8, len(table), 2, KERNELS[kind], KERNELS[kind], "AI_CORE", *times])
                continue
            if kind in COLLECTIVES:
                (operation, group_kind), section = COLLECTIVES[kind], "collective"
                group = join(group_kind, members[group_kind])
            elif kind in TRANSFERS:
                (operation, towards), section = TRANSFERS[kind], "p2p"
                group = join("p2p", sorted([rank, pipeline[stage + towards]]), kind.split("-")[0])
            else:
                continue
            name = f"hcom_{operation}__{group[-3:]}_{counts[group]}_1"
            counts[group] += 1
            table.append([op["step"], rank % 8, "N/A", "N/A", name, f"hcom_{operation}_", "COMMUNICATION", *times])
            info = {"Start Timestamp(us)": start / 1000, "Elapse Time(ms)": duration / 1e6}
            summary[f"step{op['step']}"][section][f"{name}@{group}"] = {"Communication Time Info": info}

        folder = out / f"rank{rank}_ascend_pt"
        (export := folder / "ASCEND_PROFILER_OUTPUT").mkdir(parents=True)
        layout = {
            "tensor_model_parallel_size": 1,
            "pipeline_model_parallel_size": stages,
            "data_parallel_size": replicas,
        }
        layout |= {"rank": rank, "world_size": stages * replicas}
        (folder / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": rank}))
        (folder / "profiler_metadata.json").write_text(
            json.dumps({"distributed_args": layout, "parallel_group_info": groups})
        )
        (export / "communication.json").write_text(json.dumps(summary))
        with (export / "kernel_details.csv").open("w", newline="") as file:
            csv.writer(file).writerows([HEADER, *table])
