"""The rules about communication. They read the table of `collective_groups`."""

from profetl.analysis.findings.rules.collective_groups import ALIGNMENT_BYTES, LEAST_SHARE, RETRANSMISSION_NS
from profetl.analysis.findings.rules.rows import RowRule
from profetl.limits import BULK_TRANSFER_BYTES

_EXPOSED = (
    "NOT is_small AND hidden_share < 0.1 AND lower(op_type) SIMILAR TO '(all_?reduce|reduce_?scatter|all_?gather).*'"
)
_EXPOSES = "{who} exposes {subjects}."

COLLECTIVES = (
    RowRule(
        code="retransmission",
        limits={"stall": RETRANSMISSION_NS, "slower": 0.1},
        least=LEAST_SHARE,
        where="is_stalled AND rate < {slower} * coalesce(best_rate, 12.5e9)",
        saving="least(path_ns, total_ns * (1 - rate / coalesce(best_rate, 12.5e9)))",
        subject="op_type",
        fires="An RDMA transfer takes over {stall:ns}, at under {slower:fraction} of the card's best rate, or else of"
        " 12.5 GB/s.",
        estimate="Its time beyond that at this rate.",
        message="RDMA transfers stall for as long as a retransmission takes",
        evidence=("{who} stalls {times}, in {subject} for {rdma_ns:ns}.",),
        action="Look for lost packets: check that HCCL_RDMA_TC and HCCL_RDMA_SL match the switch's flow control.",
        explains="slow_link",
    ),
    RowRule(
        code="bandwidth_contention",
        limits={"slower": 0.8},
        least=LEAST_SHARE,
        where="is_hidden AND NOT is_small AND rate < {slower} * best_rate",
        saving="least(path_ns, total_ns * (1 - rate / best_rate))",
        subject="op_type",
        fires="Transfers beside kernels have under {slower:fraction} of the rate of those that run alone.",
        estimate="Their time beyond that at this rate.",
        message="Transfers slow down beside kernels, and outlast them",
        evidence=("{who} moves {subject} at {rate:bytes/s} beside kernels, and other data at {best_rate:bytes/s}.",),
        action="Start them earlier, or beside kernels that read less memory.",
    ),
    RowRule(
        code="unaligned_transfer",
        limits={"unit": ALIGNMENT_BYTES, "loss": 0.2},
        least=LEAST_SHARE,
        where="is_unaligned AND NOT is_small AND odd_loss > {loss}",
        saving="path_ns * odd_loss",
        subject="op_type",
        fires="An SDMA copy between cards is no multiple of {unit} bytes, and {loss:fraction} slower than the aligned"
        " ones of its size.",
        estimate="That share of its collective.",
        message="Collectives send pieces that are no multiple of 512 bytes",
        evidence=(
            "{who} does so {times}, as in {subject} with {odd_bytes:count} bytes.",
            "They are {odd_loss:fraction} slower than aligned ones.",
        ),
        yields_to="slow_link",
        action="Pad those tensors, so that each member's part is a multiple of 512 bytes.",
    ),
    RowRule(
        code="small_packets",
        limits={"small": BULK_TRANSFER_BYTES, "many": 20, "rate": 1e10},
        least=LEAST_SHARE,
        where="is_small AND NOT is_p2p AND sized_count >= {many}",
        saving="path_ns * greatest(0, 1 - count * mean_bytes * 1e9 / {rate} / total_ns)",
        subject="op_type",
        fires="A step has {many} collectives or more of under {small:bytes}.",
        estimate="Their time beyond that at {rate:bytes/s}.",
        message="Many collectives are so small that their latency decides",
        evidence=("{who} sends under 1 MiB {times}: {subjects}.", "The mean {subject} is {mean_bytes:bytes}."),
        action="Join them in buckets. Where each waits for the layer before, raise the batch size.",
    ),
    RowRule(
        code="exposed_communication",
        limits={"share": 0.25},
        least=LEAST_SHARE,
        where=f"{_EXPOSED} AND kind LIKE '%dp%' AND (bulk_count >= 2 OR step_share >= {{share}})",
        saving="path_ns / 2",
        subject="op_type",
        fires="Nothing computes beside a data-parallel group's large collectives, and a step has several, or one that"
        " takes {share:fraction} of it.",
        estimate="Half of their transit, since the last gradients and the first parameters cannot be hidden.",
        message="Gradients and parameters move while nothing computes",
        evidence=(_EXPOSES,),
        yields_to="slow_link",
        action="Overlap them with the passes, in buckets: in Megatron, --overlap-grad-reduce --overlap-param-gather.",
    ),
    RowRule(
        code="exposed_communication",
        limits={"share": 0.25},
        least=LEAST_SHARE,
        where=f"{_EXPOSED} AND kind = 'tp' AND step_share >= {{share}}",
        saving="path_ns / 2",
        subject="op_type",
        fires="The same for a tensor-parallel group, whose collectives take {share:fraction} of the step.",
        estimate="Half of their transit.",
        message="Tensor-parallel collectives run while nothing computes",
        evidence=(_EXPOSES,),
        yields_to="slow_link",
        action="Fuse them with their matrix products: torch_npu.npu_mm_all_reduce_base, npu_all_gather_base_mm and"
        " npu_mm_reduce_scatter_base.",
    ),
    RowRule(
        code="exposed_communication",
        limits={"share": 0.25},
        least=LEAST_SHARE,
        where=f"{_EXPOSED} AND step_share >= {{share}}",
        saving="path_ns / 2",
        subject="op_type",
        fires="The same for any other group.",
        estimate="Half of their transit.",
        message="Large collectives run while nothing computes",
        evidence=(_EXPOSES,),
        yields_to="slow_link",
        action="If they carry gradients or parameters, start them with async_op=True while other layers compute.",
    ),
)
