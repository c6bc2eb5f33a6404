"""The words of the vendor's traces: each table column's key in an event's `args`, and the names of layers."""

HARDWARE = "Ascend Hardware"
CANN = "CANN"
AI_CPU = "AI CPU"
DATA_QUEUE = "Data Queue"
OVERLAP = "Overlap Analysis"
COMMUNICATION_LAYERS = ("Communication", "HCCL")
FRAMEWORK_LAYERS = ("Python", "Python GC", "MindSpore")

FRAMEWORK_CATEGORIES = ("cpu_op", "enqueue", "dequeue", "python_function", "GC")
# The tracks of the Overlap Analysis layer.
COMPUTING = "Computing"
COMMUNICATION = "Communication"
NOT_OVERLAPPED = "Communication(Not Overlapped)"
FREE = "Free"
OVERLAP_NAMES = (COMPUTING, COMMUNICATION, NOT_OVERLAPPED, FREE)  # by a db's `type`
STEP_TRACE = "Step Trace"
ITERATION = "Iteration Time"
STEP_TRACE_CATEGORIES = (ITERATION, "FP_BP Time", "Iteration Refresh", "Reduce", "GetNext Time")
DATA_WAIT = "Data_aug Bound"  # a flow that links nothing: its length is `steps.data_wait_ns`

# A call's slice is named `<prefix>@<name>`.
LEVEL_PREFIXES = {"acl": "AscendCL", "model": "Model", "node": "Node", "communication": "Hccl", "runtime": "Runtime"}

# Lists in these values have `;\r\n` between their parts.
FRAMEWORK_ARGS = {
    "sequence_number": "Sequence number",
    "forward_tid": "Fwd thread id",
    "input_shapes": "Input Dims",
    "input_dtypes": "Input type",
    "call_stack": "Call stack",
    "module_hierarchy": "Module Hierarchy",
    "flops": "flops",
}
API_ARGS = {"level": "level", "family": "Mode", "item": "item_id"}
TASK_ARGS = {
    "model": "Model Id",
    "task_type": "Task Type",
    "stream": "Physic Stream Id",
    "task_number": "Task Id",
    "task_batch": "Batch Id",
    "context": "Subtask Id",
    "bytes": "size(B)",
    "direction": "operation",
}
COLLECTIVE_ARGS = {
    "model": "model id",
    "data_type": "data_type",
    "algorithm": "alg_type",
    "element_count": "count",
    "is_relayed": "relay",
    "is_retried": "retry",
}
COMM_TASK_ARGS = {
    "notify_number": "notify_id",
    "estimated_ns": "duration estimated(us)",
    "src_group_rank": "src rank",
    "dst_group_rank": "dst rank",
    "transport": "transport type",
    "bytes": "size(Byte)",
    "data_type": "data type",
    "link": "link type",
}
# The `tasks` columns that a communication task's slice repeats.
COMM_TASK_KEYS = {"stream": "stream id", "task_number": "task id", "context": "context id", "model": "model id"}
MARKER_ARGS = {"kind": "event_type", "domain": "domain", "stream": "Physic Stream Id"}
