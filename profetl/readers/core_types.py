"""At level 0 nothing describes a kernel, but the type of its task says which kind of core it ran on."""

import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import combine_chunks, ints, nullable
from profetl.columns.joins import lookup
from profetl.dataset.process_tables import CardTables

# The runtime's words, which the raw data and the dbs have, and then those of the traces.
_CORE_OF_TASK = {
    "KERNEL_AICORE": "AI_CORE",
    "KERNEL_AIVEC": "AI_VECTOR_CORE",
    "KERNEL_SIMT": "AI_VECTOR_CORE",
    "KERNEL_AICPU": "AI_CPU",
    "KERNEL_MIX_AIC": "MIX_AIC",
    "KERNEL_MIX_AIV": "MIX_AIV",
    **{core: core for core in ("AI_CORE", "AI_VECTOR_CORE", "AI_CPU", "MIX_AIC", "MIX_AIV", "DSA_SQE", "DVPP")},
}


def fill_core_types(card: CardTables, *, is_of_2023: bool) -> None:
    if not card.read("kernels", ["core_type"])["core_type"].null_count:
        return
    kernels, tasks = card.read("kernels", ["id", "context"]), card.read("tasks", ["id", "task_type"])
    types = combine_chunks(tasks["task_type"].cast(pa.string())).dictionary_encode()
    names = types.dictionary.to_pylist()
    cores = dict(_CORE_OF_TASK)
    if "AI_VECTOR_CORE" not in names and not is_of_2023:
        del cores["AI_CORE"]  # traces of 2024 and 2025 call both kinds of core so
    of_task = types.indices.take(nullable(lookup(ints(kernels["id"]), ints(tasks["id"]))))
    core = pa.array([cores.get(name) for name in names], pa.string()).take(of_task)
    # Some runtimes launch a mix kernel as a cube kernel. Its context gives it away, but not its main core.
    is_mix = pc.and_(pc.equal(core, "AI_CORE"), combine_chunks(kernels["context"]).is_valid())
    card.fill("kernels", core_type=pc.if_else(is_mix, None, core))
