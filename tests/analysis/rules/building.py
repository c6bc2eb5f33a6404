"""One card's work, written in order of time."""

from collections import defaultdict
from contextlib import contextmanager

from profetl.analysis.findings import verdict
from profetl.analysis.replay.model import model_of
from profetl.analysis.scope import opened
from profetl.dataset.selection import Selection
from tests.support.datasets import T0, dataset, row_id

US, MS, MIB = 1_000, 1_000_000, 1 << 20
PEAK = 20 * 1800e6 * 8192  # FLOP/s
_VECTOR = {"core_type": "AI_VECTOR_CORE", "block_num": 40}


class Card:
    """A 910B3. With `launches`, each kernel is launched 5 us before it starts, so a longer gap is the host's."""

    def __init__(self, *, launches=False, **card):
        self.card = {"cube_cores": 20, "vector_cores": 40, "core_mhz": 1800, "chip": "Ascend910B"} | card
        self.rows, self.now, self.launches = defaultdict(list), T0, launches

    def add(self, table, **row):
        row = {"id": row_id(table, sum(map(len, self.rows.values())))} | row
        self.rows[table].append(row)
        return row["id"]

    def kernel(self, op_type, dur, *, beside=False, pipes=None, **row):
        """One that runs `beside` the next does not hold it up."""
        row = {"name": op_type, "op_type": op_type, "start_ns": self.now, "dur_ns": dur} | _VECTOR | row
        kernel = self.add("kernels", **row)
        if pipes:
            self.add("kernel_metrics", id=kernel, **pipes)
        if self.launches:
            call = self.add("api_calls", name="launch", start_ns=self.now - 6 * US, dur_ns=US)
            self.rows["flows"].append({"kind": "HostToDevice", "from_id": call, "to_card": 1, "to_id": kernel})
        self.now += 0 if beside else dur
        return self

    def work(self, dur):
        """A kernel that no rule has anything to say about."""
        return self.kernel("Work", dur)

    def kernels(self, op_types, dur):
        for op_type in op_types.split():
            self.kernel(op_type, dur)
        return self

    def matmul(self, m, k, n, peak_share, dtype="FLOAT16"):
        shapes = {"input_shapes": f"{m},{k};{k},{n}", "output_shapes": f"{m},{n}", "input_formats": "ND;ND"}
        dtypes = {"input_dtypes": f"{dtype};{dtype}", "output_dtypes": dtype}
        dur = round(2 * m * k * n * 1e9 / (PEAK * peak_share))
        return self.kernel("MatMulV2", dur, core_type="AI_CORE", block_num=20, **shapes, **dtypes)

    def attention(self, tokens, head_size, peak_share):
        """16 heads, with no mask."""
        tensor, statistics = f"{tokens},1,{16 * head_size}", f"1,16,{tokens},8"
        shapes = {"input_shapes": ";".join([tensor] * 3), "output_shapes": f"{statistics};{statistics};;{tensor}"}
        dtypes = {"input_dtypes": "FLOAT16;FLOAT16;FLOAT16", "output_dtypes": "FLOAT;FLOAT;FLOAT16;FLOAT16"}
        dur = round(4 * 16 * tokens * tokens * head_size * 1e9 / (PEAK * peak_share))
        return self.kernel("FlashAttentionScore", dur, core_type="MIX_AIC", block_num=20, **shapes, **dtypes)

    def collective(self, op_type, dur, size, *, kind="dp", link="HCCS", copies=(), beside=False, transit=True):
        """It waits for no peer. `copies` are the bytes and the duration of each of its tasks."""
        group = {"comm_group": kind, "kind": kind, "size": 8}
        if group not in self.rows["comm_groups"]:
            self.rows["comm_groups"].append(group)
        name = f"hcom_{op_type}_"
        timed = {"start_ns": self.now, "dur_ns": dur, "transit_ns": dur if transit else None}
        own = self.add("collectives", name=name, op_type=name, comm_group=kind, bytes=size, is_p2p=False, **timed)
        if transit:
            self.rows["comm_transfers"].append({"collective_id": own, "link": link, "bytes": size, "transit_ns": dur})
        for count, ns in copies:
            copy = {"name": "Memcpy", "transport": "SDMA", "link": link, "bytes": count}
            self.add("comm_tasks", collective_id=own, start_ns=self.now, dur_ns=ns, **copy)
        self.now += 0 if beside else dur
        return self

    def idle(self, dur):
        self.now += dur
        return self

    def call(self, name, dur):
        """An API call that begins now. The device goes on."""
        self.add("api_calls", name=name, start_ns=self.now, dur_ns=dur)
        return self

    def op(self, name, dur, category="cpu_op"):
        self.add("framework_ops", name=name, start_ns=self.now, dur_ns=dur, category=category, tid=1)
        return self

    def frequency(self, mhz):
        self.rows["counters"].append({"layer": "AI Core Freq", "unit": "MHz", "ts_ns": self.now, "value": mhz})
        return self

    def repeat(self, times, once):
        for _ in range(times):
            once(self)
        return self

    def store(self, folder):
        return dataset(folder, [self.card | {"start_ns": T0, "end_ns": self.now}], **self.rows)


@contextmanager
def modelled(store):
    with opened(store, Selection(), 8) as scope:
        yield model_of(scope)


def findings_of(store, **selection):
    with opened(store, Selection(**selection), 8) as scope:
        return verdict(scope).findings
