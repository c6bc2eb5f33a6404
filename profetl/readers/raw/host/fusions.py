"""The operators that the graph compiler fused, as it reports them while a model is loaded."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import nullable
from profetl.columns.joins import gather, lookup
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.host.calls import Calls
from profetl.readers.raw.layouts import Within, host_layout

FUSION = host_layout(
    256, name=(24, "<u8"), count=(32, "<u4", Within(0, 8)), sizes=(36, ("<i8", 5)), parts=(76, ("<u8", 8))
)
MODEL_NAME = host_layout(256, name=(24, "<u8"), model=(36, "<u4"))
_SIZES = ("input_bytes", "output_bytes", "weight_bytes", "workspace_bytes", "total_bytes")


def add_fusions(prof: ProfDirectory, calls: Calls) -> None:
    fusions = prof.host.file("fusion_op_info").gather(FUSION)
    names = prof.host.file("graph_id_map").gather(MODEL_NAME)
    if not len(fusions["name"]):
        return
    model = calls.model_at(fusions["thread"], fusions["time"])
    counts = fusions["count"]
    parts = prof.texts.named(fusions["parts"][np.arange(8) < counts[:, None]]).cast(pa.string())
    columns = {
        "name": prof.texts.named(fusions["name"]),
        "original_ops": pc.binary_join(
            pa.ListArray.from_arrays(np.append(0, counts.cumsum(dtype=np.int64)).astype(np.int32), parts), ";"
        ),
        "model": nullable(model),
        "model_name": prof.texts.named(gather(names["name"], lookup(model, names["model"]), missing=0)),
    }
    prof.cards.host.append("fusions", columns | dict(zip(_SIZES, fusions["sizes"].T, strict=True)))
