"""The vendor's CSV reports: each table column's header, in the order and spelling of today's files.

A header's unit says how its column converts: `(us)` to nanoseconds, `(KB)` and `(MB)` to bytes.
"""

IDLE_TASK = "PLACE_HOLDER_SQE"  # a task that runs nothing. Releases of 2024 list it among the kernels
GRAPH_ENGINE, GRAPH_ENGINE_PREFIX = "GE", "cann::"  # an allocator, and how `operator_memory` marks its blocks' names
PLACEHOLDER = "(none)"  # names the one row of a memory file that has no data but must not be empty

KERNEL_DETAILS = {
    "step": "Step Id",
    "model": "Model ID",
    "task_number": "Task ID",
    "stream": "Stream ID",
    "name": "Name",
    "op_type": "Type",
    "op_state": "OP State",
    "core_type": "Accelerator Core",
    "start_ns": "Start Time(us)",
    "dur_ns": "Duration(us)",
    "gap_ns": "Wait Time(us)",
    "block_num": "Block Num",
    "mix_block_num": "Mix Block Num",
    "hf32_eligible": "HF32 Eligible",
    "input_shapes": "Input Shapes",
    "input_dtypes": "Input Data Types",
    "input_formats": "Input Formats",
    "output_shapes": "Output Shapes",
    "output_dtypes": "Output Data Types",
    "output_formats": "Output Formats",
    "context": "Context ID",
}
COLLECTIVE_CORES = ("COMMUNICATION", "HCCL")  # the `Accelerator Core` of a collective's row

MEMORY_RECORD = {
    "component": "Component",
    "ts_ns": "Timestamp(us)",
    "allocated_bytes": "Total Allocated(MB)",
    "reserved_bytes": "Total Reserved(MB)",
    "active_bytes": "Total Active(MB)",
    "stream_pointer": "Stream Ptr",
}
NPU_MODULE_MEM = {"component": "Component", "ts_ns": "Timestamp(us)", "reserved_bytes": "Total Reserved(MB)"}
STATIC_GRAPH = "static graph"  # the component of the rows of `static_op_mem`
OPERATOR_MEMORY = {
    "name": "Name",
    "bytes": "Size(KB)",
    "allocated_ns": "Allocation Time(us)",
    "released_ns": "Release Time(us)",
    "active_released_ns": "Active Release Time(us)",
    "held_ns": "Duration(us)",
    "active_ns": "Active Duration(us)",
    "allocated_at_allocation_bytes": "Allocation Total Allocated(MB)",
    "reserved_at_allocation_bytes": "Allocation Total Reserved(MB)",
    "active_at_allocation_bytes": "Allocation Total Active(MB)",
    "allocated_at_release_bytes": "Release Total Allocated(MB)",
    "reserved_at_release_bytes": "Release Total Reserved(MB)",
    "active_at_release_bytes": "Release Total Active(MB)",
    "stream_pointer": "Stream Ptr",
}

# Its times are microseconds, though the headers do not say so.
STEP_TRACE_TIME = {
    "step": "Step",
    "computing_ns": "Computing",
    "exposed_communication_ns": "Communication(Not Overlapped)",
    "overlapped_ns": "Overlapped",
    "communication_ns": "Communication",
    "free_ns": "Free",
    "stage_ns": "Stage",
    "bubble_ns": "Bubble",
    "exposed_without_receive_ns": "Communication(Not Overlapped and Exclude Receive)",
    "preparing_ns": "Preparing",
}

FUSION_OP = {
    "model_name": "Model Name",
    "model": "Model ID",
    "name": "Fusion Op",
    "original_ops": "Original Ops",
    "input_bytes": "Memory Input(KB)",
    "output_bytes": "Memory Output(KB)",
    "weight_bytes": "Memory Weight(KB)",
    "workspace_bytes": "Memory Workspace(KB)",
    "total_bytes": "Memory Total(KB)",
}

# What op_summary and older releases call the same columns.
OTHER_HEADERS = {
    "Name": ("Op Name",),
    "Type": ("OP Type",),
    "Accelerator Core": ("Task Type",),
    "Start Time(us)": ("Task Start Time",),
    "Duration(us)": ("Task Duration",),
    "Wait Time(us)": ("Task Wait Time",),
    "Block Num": ("Block Dim",),
    "Mix Block Num": ("Mix Block Dim",),
    "Step Id": ("Infer ID",),
}
