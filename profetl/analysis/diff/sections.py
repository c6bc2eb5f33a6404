"""The topics of a diff, in the order in which they are shown."""

from profetl.analysis.diff import benchmarks, host, memory, operators, ops, program, time_split

SECTIONS = (
    time_split.SECTION,
    program.MODULES,
    program.RANGES,
    program.FRAMEWORK_OPS,
    program.FRAMEWORK_OP_SHAPES,
    ops.TYPES,
    ops.SHAPES,
    ops.COLLECTIVES,
    host.IDLE,
    host.FRAMEWORK_OPS,
    host.CALLS,
    memory.SECTION,
    operators.SECTION,
    benchmarks.SECTION,
)
