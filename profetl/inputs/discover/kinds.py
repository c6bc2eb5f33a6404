"""What a file is: by its name where the vendor chose the name, else by its first bytes."""

import re
from collections.abc import Callable

from profetl.inputs.process import Form

HEAD_BYTES = 8192
UNKNOWN = "unknown"
SQLITE = b"SQLite format 3\0"

# A report's kind, and words that its header holds in every known release.
_REPORTS = {
    "kernel_details": ("acceleratorcore", "duration"),
    "op_summary": ("opname", "taskstarttime"),
    "task_time": ("kernel_name", "task_start"),
    "operator_details": ("hostselfduration",),
    "operator_memory": ("name", "allocationtime"),
    "memory_record": ("component", "totalallocated"),
    "npu_module_mem": ("component", "totalreserved"),
    "l2_cache": ("hitrate", "victimrate"),
    "step_trace_time": ("computing", "communication(notoverlapped)"),
    "step_trace": ("iterationid", "iterationend"),
    "fusion_op": ("fusionop", "originalops"),
    "op_statistic": ("optype", "coretype", "count"),
    "api_statistic": ("level", "apiname"),
}
_OPERATOR_REPORTS = "PipeUtilization|ArithmeticUtilization|L2Cache|Memory(L0|UB)?|ResourceConflictRatio"
_SUFFIX = r"(_slice)?(_\d+)*"

_FORMS: dict[Form | None, tuple[str, ...]] = {
    "raw": ("raw_slice", "raw_done", "framework"),
    "db": ("profile_db", "analysis_db", "db_wal"),
    "text": (*_REPORTS, "trace", "communication", "communication_matrix", "prof_rule", "other_report"),
    "operator": ("operator_info", "operator_csv", "instr_exe", "code_exe", "simulator_trace", "visualize_data"),
    "horizon": ("horizon_log", "horizon_csv", "horizon_console"),
}
FORM_OF = {kind: form for form, kinds in _FORMS.items() for kind in kinds}

# Searched in the path, in order. None: the vendor's logs and markers, which hold no data.
_NAMES: tuple[tuple[str, str | None], ...] = (
    (r"[^/]*\.slice_\d{1,9}\.done", "raw_done"),
    (r"\._[^/]*|\.DS_Store|Thumbs\.db|desktop\.ini|[^/]*(\.complete|\.done|\.db-shm|\.db-journal)", None),
    (r"README\.txt|incompatible_features\.json|mindstudio_insight_data\.db|cluster(_analysis)?\.db", None),
    (r"profiler_config\.json", None),
    (r"[^/]*\.slice_\d{1,9}", "raw_slice"),
    (r"FRAMEWORK/[^/]+", "framework"),
    (r"info\.json(\.\d+)?", "info"),
    (r"sample\.json", "sample"),
    (r"start_info(\.\d+)?", "start_info"),
    (r"end_info(\.\d+)?", "end_info"),
    (r"host_start\.log(\.\d+)?", "host_start"),
    (r"dev_start\.log(\.\d+)?", "dev_start"),
    (r"profiler_info(_\d+)?\.json", "profiler_info"),
    (r"profiler_metadata\.json", "profiler_metadata"),
    (r"(msprof|ascend_(pytorch|mindspore)_profiler)(_\d+)?\.db", "profile_db"),
    (r"(analysis|communication_analyzer)\.db", "analysis_db"),
    (r"[^/]*\.db-wal", "db_wal"),
    (rf"(trace_view|msprof|msprof_tx|step_trace|task_time|hccl){_SUFFIX}\.json", "trace"),
    (rf"communication{_SUFFIX}\.json", "communication"),
    (rf"communication_matrix{_SUFFIX}\.json", "communication_matrix"),
    (rf"prof_rule{_SUFFIX}\.json", "prof_rule"),
    (r"[^/]*_ascend_ms/parallel_strategy_\d+\.json", "other_report"),
    (rf"(npu_mem|msprof_tx|aicpu|aicpu_mi){_SUFFIX}\.csv", "other_report"),
    *((rf"{kind}{_SUFFIX}\.csv", kind) for kind in _REPORTS),
    (r"OpBasicInfo(_\d+)?\.csv", "operator_info"),
    (rf"({_OPERATOR_REPORTS})(_\d+)?\.csv", "operator_csv"),
    (r"[^/]*_instr_exe[^/]*\.csv", "instr_exe"),
    (r"[^/]*_code_exe[^/]*\.csv", "code_exe"),
    (r"visualize_data(_\d+)?\.bin", "visualize_data"),
    (r"(OPPROF_[^/]*|simulator|core\d+\.\w+)/trace\.json", "simulator_trace"),
    (r"profiler\.csv", "horizon_csv"),
)
_PATTERNS = [(re.compile(rf"(^|/)({pattern})(\.gz)?$"), kind) for pattern, kind in _NAMES]
_EXPORT_FOLDER = re.compile(r"(^|/)(ASCEND_PROFILER_OUTPUT|mindstudio_profiler_output|device_\d+/summary)/[^/]+$")
_WORTH_A_LOOK = re.compile(r"\.(json|csv|tsv|db|sqlite3?|log|txt|out)(\.gz)?$", re.IGNORECASE)


def classify(path: str, head: Callable[[], bytes]) -> str | None:
    """The kind of the file at `path`, `UNKNOWN`, or None for litter. `head` is called only if the name says nothing."""
    tail = "/".join(path.rsplit("/", 3)[-3:])
    if tail.endswith((".JSON", ".CSV", ".DB")):
        tail = re.sub(r"[A-Z]+$", lambda extension: extension[0].lower(), tail)
    for pattern, kind in _PATTERNS:
        if pattern.search(tail):
            return kind
    if not _WORTH_A_LOOK.search(tail):
        return UNKNOWN
    if found := _by_content(start := head()):
        return found
    if tail.endswith("/profiler.log") and re.match(rb"\s*(\{\s*(\"[a-z_]*)?(\0|$)|ucp_v|\0|$)", start):
        return "horizon_log"  # cut off or zeroed before its first key
    return "other_report" if _EXPORT_FOLDER.search(tail) else UNKNOWN


def _by_content(head: bytes) -> str | None:
    if head.startswith(SQLITE):
        if re.search(rb"CREATE TABLE \W?(StepTraceTime|CommAnalyzer)", head):
            return "analysis_db"
        tables = rb"STRING_IDS|SESSION_TIME_INFO|NPU_INFO|CANN_API|ENUM_API_TYPE|RANK_DEVICE_MAP|COMPUTE_TASK_INFO"
        return "profile_db" if re.search(tables, head) else None
    # Dropping zero bytes is decoding enough for the ASCII words of a UTF-16 file.
    text = re.sub(r"[ \t\r\0]|^[^\0-\x7f]+", "", head.decode("latin-1")).lower().lstrip()
    if re.search(r'"(perf_result|running_condition|model_latency|chip_latency)":', text):
        return "horizon_log"
    if re.search(r'(?m)^"?running_condition"?[,;]*$', text):
        return "horizon_csv"
    if (
        re.search("hrt_model_execperf.*--model_file|loadmodeltoddr", text)
        or "threadaverage:" in text
        or "frametotallylatency" in text
    ):
        return "horizon_console"
    if text.startswith(("[", "{")):
        marks = {
            '"profilingtype":"op"': "simulator_trace",
            '"ph":': "trace",
            '"traceevents":': "trace",
            '"communicationtimeinfo"': "communication",
            '"transporttype"': "communication_matrix",
            '"ruletype"': "prof_rule",
        }
        return next((kind for mark, kind in marks.items() if mark in text), None)
    headers = _REPORTS | {
        "operator_info": ("opname", "optype", "taskduration", "block"),
        "operator_csv": ("block_id", "sub_block_id"),
        "instr_exe": ("instr", "pipe", "call_count"),
        "code_exe": ("code", "call_count"),
    }
    for line in text.split("\n")[:20]:
        for kind, words in headers.items():
            if all(word in line for word in words) and re.search("[,;]" if b"\t" not in head else "", line):
                return kind
    return None
