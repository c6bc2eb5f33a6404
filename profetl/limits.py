"""Limits that refuse absurd input. The sizes that bound memory are in `resources`."""

# Past this many instructions, a pipe's share comes from their totals, and not from a sweep over their times.
SUMMARY_SWEEP_ROWS = 2_000_000
# The report sums by range up to this many kernels, and by framework op up to this many of those.
HOST_SWEEP_ROWS = 4_000_000

JOINED_KERNELS = 400_000  # to their counters, at once

# The replay takes whole steps with this many ops at once, of which a collective counts as two. That bounds its memory.
CHUNK_OPS = 500_000
STEP_OPS = 4_000_000  # a step of several cards is cut only past this
# Past this many in one chunk, a host's gaps keep their lengths.
ANCHORS_PER_CARD = 25_000

# Refusals, set far above real data.
MAX_NESTING = 200
MAX_EVENT_BYTES = 64 << 20
MAX_FIELD_BYTES = 16 << 20
MAX_SMALL_FILE_BYTES = 64 << 20
MAX_SUMMARY_BYTES = 2 << 30
MAX_FOLDER_DEPTH = 64
MAX_EXPANSION = 300  # times an archive's own size
FREE_EXPANSION_BYTES = 256 << 20  # any archive may expand to this
MAX_ARCHIVE_NESTING = 3
MAX_ARCHIVE_MEMBERS = 5_000_000
MAX_YAML_NODES = 200_000
MAX_PIPELINE_BYTES = 4 << 20
MAX_DEVICES = 256  # of one process
MAX_RANKS = 1 << 20

# A kernel's time on a core is at most this many times its duration. A changing frequency has given 2.
CORE_TIME_FACTOR = 4

# A smaller transfer shows a link's latency, not its bandwidth.
BULK_TRANSFER_BYTES = 1 << 20
