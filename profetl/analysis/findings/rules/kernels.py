"""The rules about kernels. They read the tables of `kernel_groups`."""

from profetl.analysis.findings.rules.kernel_groups import LONG_KERNEL_NS
from profetl.analysis.findings.rules.rows import RowRule
from profetl.analysis.findings.rules.runs import FEWEST_KERNELS, FEWEST_RUNS, MOST_KERNELS

_RUN = "{who} runs these {kernels} kernels {times}, for {total_ns:ns}: {share:fraction} of its kernel time."
_TYPE = "{who} runs {kernel_type} {times}, for {total_ns:ns}: {share:fraction} of its kernel time."
_FUSED = "Of that, {type_fused_ns:ns} is in runs that fusible_sequence counts."
_MOST = "The costliest are on tensors of {input_shapes}."
_SHAPED = "kernel_type || coalesce(' (' || nullif(array_to_string(split(input_shapes, ';')[:2], ';'), '') || ')', '')"
_SHARE_OF_PEAK = "It reaches {peak_share:fraction} of the peak."
_SHARE_OF_OTHERS = "The aligned ones reach {aligned_share:fraction}."
_LIKE_ALIGNED = "device_ns * (1 - peak_share / aligned_share)"

RUNS = (
    RowRule(
        code="fusible_sequence",
        where="call NOTNULL",
        saving="spare_ns",
        subject="what",
        topic="what",
        fires="A [known run of kernels](#fused-calls) recurs.",
        estimate="The runs with their gaps, less their matrix products or else their longest kernel.",
        message="{what} is not fused",
        evidence=(_RUN,),
        action="Call torch_npu.{call} instead.",
    ),
    RowRule(
        code="fusible_sequence",
        limits={"fewest": FEWEST_KERNELS, "most": MOST_KERNELS, "runs": FEWEST_RUNS},
        where="call ISNULL",
        saving="spare_ns",
        subject="what",
        topic="what",
        fires="Another run of {fewest} to {most} elementwise, reducing or copying kernels comes {runs} times or more.",
        estimate="Half of the same.",
        message="The run {what} could be fused",
        evidence=(_RUN,),
        action="Compile that code or write it as one kernel, and compute once what does not change.",
    ),
)

KERNELS = (
    RowRule(
        code="ai_cpu_kernel",
        limits={"long": LONG_KERNEL_NS},
        # GetNext waits for data, and a kernel that mostly runs beside others drives them or is hidden by them.
        where="core_type = 'AI_CPU' AND mean_ns > {long} AND kernel_type <> 'GetNext' AND 2 * device_ns > path_ns",
        saving="device_ns",
        subject="kernel_type",
        fires="A kernel on the AI CPU takes over {long:ns}, mostly with no other beside it.",
        estimate="Its time.",
        message="{kernel_type} runs on the AI CPU, which is far slower than the AI Cores",
        evidence=("{who} runs such kernels {times}: {subjects}.", "The inputs of {subject} are {input_dtypes}."),
        action="Give it a data type that the AI Cores have a kernel for, or express it with other ops.",
    ),
    RowRule(
        code="unaligned_matmul",
        limits={"slower": 0.8},
        where="odd_axis NOTNULL AND is_heavy AND coalesce(peak_share < {slower} * aligned_share, peak_share < 0.5)",
        saving=_LIKE_ALIGNED,
        subject=_SHAPED,
        fires="A large matrix product has an inner axis that 256 does not divide (128 at 32 bits), and under"
        " {slower:fraction} of the aligned ones' rate; if there are none, under half of the peak.",
        estimate="Its time beyond that at their rate.",
        message="A matrix product is slow, and 256 does not divide its inner axis of {odd_axis:count}",
        evidence=(
            "{who} spends {total_ns:ns} in such products, above all {subject}.",
            _SHARE_OF_PEAK,
            _SHARE_OF_OTHERS,
        ),
        action="Pad that axis to a multiple of 256.",
    ),
    RowRule(
        code="unaligned_attention",
        limits={"slower": 0.8},
        where="family = 'attention' AND is_unaligned AND is_heavy"
        " AND coalesce(peak_share < {slower} * aligned_share, peak_share < 0.25)",
        saving=_LIKE_ALIGNED,
        subject=_SHAPED,
        fires="The same for attention whose head size or sequence 128 does not divide; with no aligned one, under a"
        " quarter of the peak.",
        estimate="The same.",
        message="Attention is slow, and its sizes do not fill tiles of 128",
        evidence=(
            "{who} spends {total_ns:ns} in such kernels, above all {subject}.",
            "Its head size is {head_size:count} and its sequence {tokens:count}.",
            _SHARE_OF_PEAK,
            _SHARE_OF_OTHERS,
        ),
        action="Make both multiples of 128.",
    ),
    RowRule(
        code="layout_kernel",
        limits={"share": 0.05},
        where="kernel_type IN ('Transpose', 'TransposeD') AND type_share >= {share}",
        saving="path_ns / 2",
        subject="name",
        fires="Transposes take {share:fraction} of a card's kernel time.",
        estimate="Half of them.",
        message="Transposes copy tensors into another order",
        evidence=(_TYPE, _FUSED, "The most to gain is in {subject}."),
        action="An op copies a transposed view each time it reads it: keep one layout, or call contiguous() once.",
    ),
    RowRule(
        code="layout_kernel",
        limits={"share": 0.05},
        where="kernel_type = 'TransData' AND type_share >= {share}",
        saving="path_ns / 2",
        subject="kernel_type",
        fires="So do conversions to and from the chip's own formats.",
        estimate="Half of them.",
        message="Tensors are converted to and from the chip's own formats",
        evidence=(_TYPE, _FUSED, _MOST),
        action="Convert weights once (torch_npu.npu_format_cast), and keep ops that need plain formats together.",
    ),
    RowRule(
        code="cast_kernel",
        limits={"share": 0.05},
        where="kernel_type = 'Cast' AND type_share >= {share}",
        saving="path_ns / 2",
        subject="kernel_type",
        fires="So do casts.",
        estimate="Half of them.",
        message="Tensors are cast between data types",
        evidence=(_TYPE, _FUSED, _MOST),
        action="Keep those tensors in one data type where precision allows, and cast weights once.",
    ),
    RowRule(
        code="idle_cores",
        limits={"long": LONG_KERNEL_NS, "used": 2 / 3},
        where="mean_ns > {long} AND core_share < {used} AND coalesce(memory_share < 0.5, true)",
        saving="device_ns * (1 - core_share)",
        subject=_SHAPED,
        fires="A kernel of over {long:ns} has blocks for under {used:fraction} of the cores, over all its waves,"
        " and does not use half of the memory's bandwidth.",
        estimate="Its time beyond that on all cores.",
        message="{kernel_type} leaves cores idle",
        evidence=("{subject} has {block_num} blocks for {cores} cores.", "{who} spends {total_ns:ns} in such kernels."),
        action="Give it a longer outer axis, such as a larger batch. In a kernel of your own, launch a block per core.",
    ),
    RowRule(
        code="stalled_kernel",
        limits={"long": LONG_KERNEL_NS, "busy": 0.4, "usual": 0.8},
        least=0.01,
        where="mean_ns > {long} AND busy_share < {busy}",
        saving="device_ns * (1 - busy_share / {usual})",
        subject=_SHAPED,
        fires="A kernel of over {long:ns} keeps no cube, vector or transfer pipe busy for {busy:fraction} of its time.",
        estimate="Its time beyond that with a pipe {usual:fraction} busy.",
        message="{kernel_type} neither computes nor moves data for most of its time",
        evidence=(
            "The busiest pipe of {subject} works for {busy_share:fraction} of it.",
            "{who} spends {total_ns:ns} in such kernels.",
        ),
        action="See what it waits for with msprof op. In a kernel of your own, overlap its copies with its computing.",
    ),
)
