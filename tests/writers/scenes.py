"""Small datasets that hold what is hard to draw."""

import random

from tests.support.datasets import T0, dataset, row_id

AWKWARD = ('say "hi"', "two\nlines", "矩阵乘法", "=SUM(A1)", "back\\slash,}", "ph", "traceEvents", "tab\there\x01")


def timed(start, dur, **columns):
    return {"start_ns": T0 + start, "dur_ns": dur} | columns


def flow(kind, source, target, card=1, to_card=None):
    ids = {"from_id": row_id(*source), "to_id": row_id(*target)}
    return {"card": card, "kind": kind, "to_card": to_card or card} | ids


def tangle(folder, seed=0, count=300, cards=({}, {})):
    """On each card, random slices on a coarse grid, so that they cross, nest, touch and start together, with flows."""
    pick = random.Random(seed)
    tables = {"api_calls": [], "tasks": [], "kernels": [], "flows": [], "counters": []}
    for card in range(1, len(cards) + 1):
        for number in range(count):
            for table, lane in (("api_calls", "tid"), ("tasks", "stream")):
                row = timed(
                    pick.randrange(count * 3), pick.choice((0, 1, 2, 5, 9, 40)), name=f"{table} {card}.{number}"
                )
                tables[table].append(row | {"card": card, "id": row_id(table, number), lane: pick.randrange(2)})
            if number % 3:
                tables["kernels"].append(tables["tasks"][-1] | {"input_shapes": f"{number},8"})
            if number % 2:
                source = (pick.choice(("api_calls", "api_calls", "tasks")), pick.randrange(0, count, 2))
                tables["flows"].append(flow("HostToDevice", source, ("tasks", number), card))
            sample = {"layer": "HBM", "name": "read_bandwidth", "instance": str(number % 2), "unit": "bytes/s"}
            tables["counters"].append(sample | {"card": card, "ts_ns": T0 + 3 * number, "value": number / 4})
    pick.shuffle(tables["kernels"])
    return dataset(folder, cards, **tables)


def training_step(folder, cards=({}, {})):
    """One row of every timed table on each card, with all four kinds of flow. Card 2 is 100 ns late."""
    one = {
        "steps": [timed(0, 9000, step=3), timed(10_000, 5000, step=4)],
        "framework_ops": [
            timed(100, 800, name="aten::mm", category="cpu_op", pid=7, tid=7, call_stack="a.py(1): f\nb.py(2): g"),
            timed(200, 100, name="Enqueue@aclnnMm", category="enqueue", pid=7, tid=7),
            timed(400, 700, name="Dequeue@aclnnMm", category="dequeue", pid=7, tid=10),
            timed(50, 500, name="a.py(1): f", category="python_function", pid=7, tid=7),
            timed(10_100, 800, name="MmBackward", category="cpu_op", pid=7, tid=9),
        ],
        "markers": [timed(20, 0, name="mark", pid=7, tid=7), timed(2000, 900, name="range", stream=2, domain="d")],
        "api_calls": [timed(500, 200, name="launch", level="node", pid=7, tid=10, item="MatMul")],
        "tasks": [
            timed(2000, 1001, name="MatMul", task_type="KERNEL_AICORE", stream=2, extra={"note": [1, "x"]}),
            timed(1990, 1100, name="MatMul", stream=2, is_wrapper=True),
            timed(4000, 500, name="Memcpy", task_type="SDMA", stream=10),
        ],
        "kernels": [timed(2000, 1001, name="MatMul", op_type="MatMul", core_type="AI_CORE", input_shapes="2,3;3,4")],
        "kernel_metrics": [{"aic_mac_ratio": 0.75, "aic_total_cycles": 1800}],
        "collectives": [timed(4000, 600, name="hcom_allReduce__1_0_1", comm_group="9001", bytes=4096)],
        "comm_tasks": [timed(4000, 500, name="Memcpy", comm_group="9001", plane=0, bytes=4096, id=row_id("tasks", 2))],
        "comm_groups": [{"comm_group": "9001", "name": "world"}],
        "collective_arrivals": [{"collective_id": row_id("collectives", 0), "match": 0, "arrival_ns": T0 + 4000}],
        "overlap": [timed(3001, 999, name="Free"), timed(2000, 1001, name="Computing")],
        "events": [timed(30, 40, name="futex", layer="OS Runtime API", lane="Thread 7")],
        "counters": [
            {"layer": "HBM", "name": "read_bandwidth", "instance": "0", "unit": "bytes/s", "ts_ns": T0, "value": 2.5},
            {"layer": "AI Core Freq", "name": "frequency", "unit": "MHz", "ts_ns": T0 + 9, "value": 1800.0},
        ],
        "memory_samples": [{"kind": "allocator", "component": "PTA", "ts_ns": T0 + 150, "allocated_bytes": 512}],
        "flows": [
            flow("async_task_queue", ("framework_ops", 1), ("framework_ops", 2)),
            flow("fwdbwd", ("framework_ops", 0), ("framework_ops", 4)),
            flow("async_npu", ("framework_ops", 0), ("tasks", 0)),
            flow("HostToDevice", ("api_calls", 0), ("tasks", 0)),
        ],
    }

    def on_card(table, number, row, card):
        moved = {
            key: value + 100 * (card - 1) for key, value in row.items() if key in ("start_ns", "ts_ns", "arrival_ns")
        }
        own = {"id": row_id(table, number)} if "start_ns" in row or table == "kernel_metrics" else {}
        return own | row | moved | {"card": card} | ({"to_card": card} if table == "flows" else {})

    numbers = range(1, len(cards) + 1)
    tables = {
        t: [on_card(t, n, row, card) for card in numbers for n, row in enumerate(rows)] for t, rows in one.items()
    }
    return dataset(folder, cards, **tables)
