"""The rules about what the host does while the device waits, and about the device's frequency."""

from collections.abc import Callable

from profetl.analysis.findings.rules.spans import LONG_GAP_NS, WAITS_FOR_HOST, SpanRule, has_long_gaps
from profetl.analysis.replay.model import Model
from profetl.analysis.replay.timeline import COMPUTING, DISPATCH, TRANSFER

_CALLS = "{who} calls {subject} {times}, for {total_ns:ns}."
_MANY = "{who} makes such calls {times}: {subjects}."
_WHOLE_CARD = "SELECT card, 'all' AS name, start_ns, end_ns - start_ns AS dur_ns"


def _sets(variable: str, values: str) -> str:
    return f"""regexp_matches(metadata, '"{variable}": ?"?{values}\\b') AND end_ns > start_ns"""


def _has(table: str, condition: str) -> Callable[[Model], bool]:
    return lambda model: model.scope.has(table, condition)


_BLOCKING, _VERBOSE = _sets("ASCEND_LAUNCH_BLOCKING", "1"), _sets("ASCEND_GLOBAL_LOG_LEVEL", "[01]")

HOST = (
    SpanRule(
        code="slow_data_loader",
        calls=r"^enumerate\(DataLoader\)",
        limits={"slow": 2_000_000},  # handing over a batch that is ready takes less
        query="SELECT * FROM {calls} QUALIFY max(dur_ns) OVER (PARTITION BY card) >= {slow}",
        least=0.01,
        fires="Fetching a batch takes {slow:ns} or more, and the device waits.",
        estimate="That wait.",
        message="The device waits for the data loader",
        evidence=("{who} fetches a batch {times}, for {total_ns:ns}.",),
        action="Raise num_workers and prefetch_factor, set pin_memory, or keep the data on faster storage.",
        explains="host_bound",
    ),
    SpanRule(
        code="runtime_compilation",
        calls="^aclopCompile",
        fires="The device waits during `aclopCompileAndExecute`.",
        estimate="That wait.",
        message="Ops go through the compiler at run time",
        evidence=(_CALLS,),
        action="Call torch.npu.set_compile_mode(jit_compile=False), and set"
        " torch.npu.config.allow_internal_format = False.",
        explains="host_bound",
    ),
    SpanRule(
        code="allocator_calls",
        calls="^(aclrt(Malloc|Free)(Physical|Align32|Cached)?|aclrt(Map|Unmap)Mem|aclMallocMemInner)$",
        limits={"total": 10_000_000},
        query="SELECT * FROM {calls} QUALIFY sum(dur_ns) OVER (PARTITION BY card) >= {total}",
        fires="A card spends {total:ns} getting memory from the driver and giving it back.",
        estimate="The device's wait during those calls.",
        message="The device waits while memory is taken from the driver and given back",
        evidence=(_MANY,),
        action="Drop empty_cache(), set PYTORCH_NPU_ALLOC_CONF=expandable_segments:True, or use less memory.",
        explains="host_bound",
    ),
    SpanRule(
        code="dynamic_shapes",
        calls="(GetWorkspaceSize|_Tiling|_InferShape)$",
        limits={"first": 10_000_000},  # a longer call loads the op's binary, which happens once
        query="SELECT * FROM {calls} WHERE dur_ns < {first}",
        least=0.02,
        needs=_has("kernels", "op_state IS DISTINCT FROM 'static'"),
        fires="The device waits while the host works out tilings, which it skips for a shape in its cache. A call of"
        " {first:ns} or more is taken for an op's first use, and left out.",
        estimate="That wait.",
        message="The device waits while the host works out tilings for its shapes",
        evidence=(_MANY,),
        action="If shapes vary, pad them to a few sizes and raise ACLNN_CACHE_LIMIT. If they do not, capture a graph.",
        explains="host_bound",
    ),
    SpanRule(
        code="sync_batch_norm",
        calls="^SyncBatchNorm(Backward)?$",
        limits={"many": 20},
        query="SELECT * FROM {calls} QUALIFY count(*) OVER (PARTITION BY card) >= {many} * {steps}",
        kinds=(*WAITS_FOR_HOST, TRANSFER),
        fires="A step calls `SyncBatchNorm` or its gradient {many} times or more.",
        estimate="The device's waits and transfers during those calls.",
        message="SyncBatchNorm makes the cards meet at every such layer",
        evidence=(_MANY,),
        action="Use BatchNorm if each card's batch is large enough for its statistics, or else GroupNorm.",
        explains="host_bound",
    ),
    SpanRule(
        code="unfused_optimizer",
        calls=r"^Optimizer\.step#(SGD|Adam|AdamW|AdamP|Adadelta|BertAdam|Lamb|RMSprop|RMSpropTF)\.step$",
        query=r"SELECT * REPLACE (regexp_extract(name, '#(\w+)', 1) AS name) FROM {calls}",
        least=0.01,
        needs=_has("cards", "form IS DISTINCT FROM 'kineto'"),
        fires="The device waits during the step of an optimiser that torch_npu has a fused version of.",
        estimate="That wait.",
        message="The device waits while {subject} launches its updates",
        evidence=("{who} steps it {times}, for {total_ns:ns}.",),
        action="Use torch_npu.optim.NpuFused{subject}.",
        explains="host_bound",
    ),
    SpanRule(
        code="forced_synchronisation",
        query=f"{_WHOLE_CARD} FROM cards WHERE {_BLOCKING}",
        needs=_has("cards", _BLOCKING),
        kinds=(*WAITS_FOR_HOST, DISPATCH),
        fires="`ASCEND_LAUNCH_BLOCKING` is 1.",
        estimate="All the gaps between ops.",
        message="The host waits for each op before it launches the next",
        evidence=("{who} ran with ASCEND_LAUNCH_BLOCKING=1.",),
        action="Unset it: it is for debugging.",
        explains="host_bound",
    ),
    SpanRule(
        code="forced_synchronisation",
        calls=r"^(aclrtSynchronize|cuda\w+Synchronize$)",
        limits={"many": 10, "kernels": 50},
        least=0.01,
        # Had it not waited, the host would be ahead by as much, and hide that much of the gaps which follow.
        query="""
            SELECT *, start_ns + 2 * dur_ns AS until_ns
            FROM {calls} JOIN (SELECT card, count(*) AS kernels FROM kernels GROUP BY card) USING (card)
            QUALIFY count(*) OVER (PARTITION BY card) >= greatest({many} * {steps}, kernels / {kernels})""",
        fires="The host waits for the device {many} times a step or more, and once in every {kernels} kernels.",
        estimate="The gaps after each wait, up to its own length.",
        message="The host keeps waiting for the device, so it cannot launch ahead",
        evidence=(_MANY,),
        action="Take item(), cpu(), nonzero(), printed tensors and synchronize() out of the loop.",
        explains="host_bound",
    ),
    SpanRule(
        code="unexplained_pause",
        limits={"pause": LONG_GAP_NS, "filled": 0.01},
        query="SELECT * FROM {long_gaps} WHERE filled_ns < {filled} * dur_ns",
        needs=has_long_gaps,
        fires="The device waits for {pause:ns} or more, and calls or ops fill under {filled:fraction} of that.",
        estimate="That wait.",
        message="The host pauses, and runs no op and no call",
        evidence=("{who} does so {times}, for {total_ns:ns}.",),
        action="Unless it awaits input, suspect garbage collection: profile with gc_detect_threshold and with_stack.",
        explains="host_bound",
    ),
    SpanRule(
        code="verbose_logging",
        query=f"{_WHOLE_CARD}, NULL::DOUBLE AS gain FROM cards WHERE {_VERBOSE}",
        needs=_has("cards", _VERBOSE),
        fires="`ASCEND_GLOBAL_LOG_LEVEL` is 0 or 1, and the device waits for the host.",
        estimate="Unknown.",
        message="CANN writes a log of every launch",
        evidence=("{who} ran with ASCEND_GLOBAL_LOG_LEVEL at debug or info.",),
        action="Set it to 3, and profile again.",
        explains="host_bound",
    ),
    SpanRule(
        code="low_frequency",
        limits={"lower": 0.95},
        # A sample holds until the next. Where no file gives the nominal value, the card's highest is taken for it.
        query="""
            SELECT *, mhz::BIGINT || ' MHz' AS name, 1 - mhz / nominal_mhz AS gain FROM (
                SELECT card, value AS mhz, ts_ns AS start_ns, coalesce(core_mhz, max(value) OVER own) AS nominal_mhz,
                       coalesce(lead(ts_ns) OVER (own ORDER BY ts_ns), end_ns) - ts_ns AS dur_ns
                FROM counters JOIN cards USING (card) WHERE layer = 'AI Core Freq' AND value > 0
                WINDOW own AS (PARTITION BY card)
            ) WHERE mhz < {lower} * nominal_mhz AND dur_ns > 0""",
        needs=_has("counters", "layer = 'AI Core Freq'"),
        kinds=(COMPUTING,),
        fires="Kernels run at under {lower:fraction} of the chip's own nominal frequency.",
        estimate="Their time beyond that at the nominal frequency.",
        message="The AI Cores run below their nominal frequency",
        evidence=("{who} computes for {path_ns:ns} at less than {nominal_mhz:count} MHz, above all at {subject}.",),
        action="Check the card's temperature and power with npu-smi info.",
        explains="slow_card",
    ),
)
