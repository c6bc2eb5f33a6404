"""Communication groups and the names of collectives."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import combine_chunks

_NAME = r"^(?P<op_type>.*?)_(?P<digits>\d{1,3})_(?P<seq>-?\d{1,18})(?:_\d+)?$"
# The first that matches wins, so the vendor files a reduce-scatter under `reduce`.
_KINDS = "send|reduce|invalid|broadcast|allreduce|receive|allgather|scatter|alltoall|batchsendrecv"

TOTAL = "Total Op Info"  # the summaries' name for the sum over all collectives
TIME_PARTS = ("elapse", "transit", "wait", "synchronization", "idle")
LINKS = ("RDMA", "HCCS", "PCIE", "SDMA", "SIO")
LARGE_PACKET_BYTES = {"RDMA": 500_000, "HCCS": 32_000_000, "PCIE": 32_000_000, "SIO": 32_000_000}

DATA_TYPE_BYTES = {
    **dict.fromkeys(("INT8", "UINT8", "HIF8", "FP8E4M3", "FP8E5M2", "FP8E8M0"), 1),
    **dict.fromkeys(("INT16", "UINT16", "FP16", "BFP16"), 2),
    **dict.fromkeys(("INT32", "UINT32", "FP32"), 4),
    **dict.fromkeys(("INT64", "UINT64", "FP64"), 8),
    "INT128": 16,
}


def group_hash(name: str) -> str:
    """The decimal hash that the vendor gives a group's name."""

    def fold(prime: int) -> int:
        value = 0
        for byte in name.encode():
            value = (value * prime + byte) % 2**32
        return value

    return str(fold(29) << 32 | fold(131))


def hash_fits(group: str, collective: str) -> bool:
    """Whether a group's hash ends in the digits that a collective's name carries, if it carries any."""
    parts = re.match(_NAME, collective)
    return not parts or group[-3:].zfill(3) == parts["digits"].zfill(3)


def name_parts(names: pa.Array | pa.ChunkedArray) -> dict[str, pa.Array]:
    """The `op_type`, `seq` and `is_p2p` columns of collectives named like `hcom_allReduce__586_0_1`."""
    names = combine_chunks(names).cast(pa.string())
    parts = pc.extract_regex(names, _NAME)
    return {
        "op_type": pc.coalesce(pc.struct_field(parts, "op_type"), names),
        "seq": pc.struct_field(parts, "seq").cast(pa.int64()),
        "is_p2p": pc.match_substring_regex(names, "send|receive|recv", ignore_case=True),
    }


def op_kinds(names: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The kind that the communication matrix files a collective under: `allreduce` for `hcom_allReduce__586_0_1`."""
    names = combine_chunks(names).cast(pa.string())
    known = pc.struct_field(pc.extract_regex(pc.utf8_lower(names), f"(?P<kind>{_KINDS})"), "kind")
    return pc.coalesce(known, pc.replace_substring_regex(names, "(?s)__.*", ""))
