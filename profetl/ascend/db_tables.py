"""The tables and enumerations of the vendor's SQLite files, as msprof 26.0 and torch_npu declare them."""

NOT_AVAILABLE = "N/A"
NO_NAME = (NOT_AVAILABLE, "INVALID_TYPE", "RESERVED")  # what an enumeration says for none
NO_NOTIFY = 2**63 - 1
NO_HOST_UID = "0"
INVALID_TYPE = 65535
SCHEMA_VERSION = (1, 2, 0)

_SYS_IO = (
    "deviceId timestampNs bandwidth rxPacketRate:N rxByteRate:N rxPackets rxBytes rxErrors rxDropped"
    " txPacketRate:N txByteRate:N txPackets txBytes txErrors txDropped funcId"
)
_PCIE_KINDS = ("txPost", "txNonpost", "txCpl", "txNonpostLatency", "rxPost", "rxNonpost", "rxCpl")
_STEP_FIGURES = (
    "computing:N communication_not_overlapped:N overlapped:N communication:N free:N stage:N bubble:N"
    " communication_not_overlapped_and_exclude_receive:N preparing:N"
)

# A column is INTEGER unless it is marked: K for the integer key, N for NUMERIC, R for REAL and T for TEXT.
PROFILE = {
    "META_DATA": "name:T value:T",
    "STRING_IDS": "id:K value:T",
    "SESSION_TIME_INFO": "startTimeNs endTimeNs",
    "HOST_INFO": "hostUid:T hostName:T",
    "NPU_INFO": "id name:T",
    "RANK_DEVICE_MAP": "rankId deviceId",
    "CANN_API": "startNs endNs type globalTid connectionId:K name",
    "TASK": "startNs endNs deviceId connectionId globalTaskId globalPid taskType contextId streamId taskId modelId",
    "COMPUTE_TASK_INFO": "name globalTaskId:K blockNum mixBlockNum taskType opType inputFormats inputDataTypes"
    " inputShapes outputFormats outputDataTypes outputShapes attrInfo opState hf32Eligible gridDim blockDim",
    "COMMUNICATION_SCHEDULE_TASK_INFO": "name globalTaskId:K taskType opType",
    "TASK_PMU_INFO": "globalTaskId name value:N",
    "MEMCPY_INFO": "globalTaskId:N size:N memcpyOperation:N",
    "COMMUNICATION_OP": "opName startNs endNs connectionId groupName opId:K relay retry dataType algType count:N"
    " opType deviceId rankSize",
    "COMMUNICATION_TASK_INFO": "name globalTaskId taskType planeId groupName notifyId rdmaType srcRank dstRank"
    " transportType size dataType linkType opId isMaster bandwidth:N",
    "OVERLAP_ANALYSIS": "id:K deviceId startNs:N endNs:N type",
    "MSTX_EVENTS": "startNs endNs eventType rangeId category message globalTid endGlobalTid domainId connectionId",
    "OSRT_API": "name:N globalTid:N startNs:N endNs:N",
    "CCU": "deviceId:N globalTaskId:N name:N startNs:N endNs:N args:N",
    "DPU_TASK": "dpuDeviceId globalTid:N startNs:N endNs:N globalTaskId:N streamId:N taskId:N opName:N args:N",
    "PYTORCH_API": "startNs:T endNs:T globalTid connectionId name sequenceNumber fwdThreadId inputDtypes inputShapes"
    " callchainId type",
    "CONNECTION_IDS": "id connectionId",
    "PYTORCH_CALLCHAINS": "id stack stackDepth",
    "GC_RECORD": "startNs endNs globalTid",
    "STEP_TIME": "id startNs endNs",
    "MEMORY_RECORD": "component timestamp totalAllocated totalReserved totalActive streamPtr deviceId",
    "OP_MEMORY": "name size allocationTime releaseTime activeReleaseTime duration activeDuration"
    " allocationTotalAllocated allocationTotalReserved allocationTotalActive"
    " releaseTotalAllocated releaseTotalReserved releaseTotalActive streamPtr deviceId",
    "NPU_OP_MEM": "operatorName addr type size timestampNs globalTid totalAllocate:N totalReserve:N component deviceId",
    "NPU_MODULE_MEM": "moduleId timestampNs totalReserved:N deviceId",
    "NPU_MEM": "type ddr:N hbm:N timestampNs deviceId",
    "AICORE_FREQ": "deviceId timestampNs:N freq dieId:N",
    "HBM": "deviceId timestampNs bandwidth:N hbmId type",
    "DDR": "deviceId timestampNs read:N write:N",
    "LLC": "deviceId llcId timestampNs hitRate:R throughput mode",
    "QOS": "deviceId eventName:N bandwidth:N timestampNs:N dieId:N",
    "ACC_PMU": "accId readBwLevel writeBwLevel readOstLevel writeOstLevel timestampNs:N deviceId",
    "SOC_BANDWIDTH_LEVEL": "l2BufferBwLevel mataBwLevel timestampNs:N deviceId",
    "HCCS": "deviceId timestampNs txThroughput:N rxThroughput:N",
    "PCIE": "deviceId timestampNs " + " ".join(f"{k}{part}:N" for k in _PCIE_KINDS for part in ("Min", "Max", "Avg")),
    "NIC": _SYS_IO,
    "ROCE": _SYS_IO,
    "NETDEV_STATS": "deviceId timestampNs macTxPfcPkt macRxPfcPkt macTxByte macTxBandwidth:N macRxByte"
    " macRxBandwidth:N macTxBadByte macRxBadByte roceTxPkt roceRxPkt roceTxErrPkt roceRxErrPkt roceTxCnpPkt"
    " roceRxCnpPkt roceNewPktRty nicTxByte nicTxBandwidth:N nicRxByte nicRxBandwidth:N",
    "SIO": "deviceId:N name:N timestampNs:N rxReq:N rxRsp:N rxSnp:N rxDat:N txReq:N txRsp:N txSnp:N txDat:N",
    "UB": "deviceId:N portId:N timestampNs:N rxUdmaBind:N txUdmaBind:N",
    "SAMPLE_PMU_TIMELINE": "deviceId timestampNs totalCycle usage:N freq:N coreId coreType",
    "SAMPLE_PMU_SUMMARY": "deviceId metric value:N coreId coreType",
    "CPU_USAGE": "timestampNs:N cpuId:N usage:N",
    "HOST_MEM_USAGE": "timestampNs:N usage:N",
    "HOST_DISK_USAGE": "timestampNs:N readRate:N writeRate:N usage:N",
    "HOST_NETWORK_USAGE": "timestampNs:N usage:N speed:N",
}
ANALYSIS = {
    "StepTraceTime": f"deviceId step:T {_STEP_FIGURES}",
    "CommAnalyzerTime": "hccl_op_name:T group_name:T start_timestamp:N elapse_time:N transit_time:N wait_time:N"
    " synchronization_time:N idle_time:N step:T type:T",
    "CommAnalyzerBandwidth": "hccl_op_name:T group_name:T transport_type:T transit_size:N transit_time:N bandwidth:N"
    " large_packet_ratio:N package_size:N count:N total_duration:N step:T type:T",
    "CommAnalyzerMatrix": "hccl_op_name:T group_name:T src_rank:T dst_rank:T transport_type:T transit_size:N"
    " transit_time:N bandwidth:N step:T type:T op_name:T",
}
CLUSTER = {
    "CommunicationGroupMapping": "type:T rank_set:T group_name:T group_id:T pg_name:T",
    "ClusterCommunicationTime": "step:T rank_id hccl_op_name:T group_name:T start_timestamp:R elapsed_time:R"
    " transit_time:R wait_time:R synchronization_time:R idle_time:R synchronization_time_ratio:R wait_time_ratio:R",
    "ClusterCommunicationBandwidth": "step:T rank_id hccl_op_name:T group_name:T band_type:T transit_size:R"
    " transit_time:R bandwidth:R large_packet_ratio:R package_size:R count total_duration:R",
    "ClusterCommunicationMatrix": "step:T hccl_op_name:T group_name:T src_rank:R dst_rank:R transport_type:T"
    " op_name:T transit_size:R transit_time:R bandwidth:R",
    "ClusterStepTraceTime": f"step:T type:T index:T {_STEP_FIGURES} dp_index pp_index tp_index",
    "ClusterBaseInfo": "key:T value:T",
    "HostInfo": "hostUid:T hostName:T",
    "RankDeviceMap": "rankId deviceId hostUid:T profilePath:T",
}

# Columns that are ours under another name, by the vendor's.
STEP_FIGURES = {
    "computing": "computing_ns",
    "communication_not_overlapped": "exposed_communication_ns",
    "overlapped": "overlapped_ns",
    "communication": "communication_ns",
    "free": "free_ns",
    "stage": "stage_ns",
    "bubble": "bubble_ns",
    "communication_not_overlapped_and_exclude_receive": "exposed_without_receive_ns",
    "preparing": "preparing_ns",
}
KERNEL_TEXTS = {
    "name": "name",
    "taskType": "core_type",
    "opType": "op_type",
    "inputFormats": "input_formats",
    "inputDataTypes": "input_dtypes",
    "inputShapes": "input_shapes",
    "outputFormats": "output_formats",
    "outputDataTypes": "output_dtypes",
    "outputShapes": "output_shapes",
    "attrInfo": "attributes",
    "opState": "op_state",
}
ALLOCATION_NUMBERS = {
    "size": "bytes",
    "allocationTime": "allocated_ns",
    "releaseTime": "released_ns",
    "activeReleaseTime": "active_released_ns",
    "duration": "held_ns",
    "activeDuration": "active_ns",
    **{
        f"{moment}Total{total}": f"{total.lower()}_at_{moment}_bytes"
        for moment in ("allocation", "release")
        for total in ("Allocated", "Reserved", "Active")
    },
    "streamPtr": "stream_pointer",
}
MEMORY_NUMBERS = {
    "timestamp": "ts_ns",
    "totalAllocated": "allocated_bytes",
    "totalReserved": "reserved_bytes",
    "totalActive": "active_bytes",
    "streamPtr": "stream_pointer",
}

OP, QUEUE, FRAME, MSTX = 50001, 50002, 50003, 50004  # `PYTORCH_API.type`
DEVICE_MARKER = "MsTx"  # the task type of a marker on a stream
OS_RUNTIME = "OS Runtime API"  # the layer of `OSRT_API`


def _numbered(names: str, separator: str = " ") -> dict[int, str]:
    return {number: name for number, name in enumerate(names.split(separator)) if name != "-"}


_UNKNOWN = {255: "RESERVED", 65534: NOT_AVAILABLE, INVALID_TYPE: "INVALID_TYPE"}
ENUMS = {
    "ENUM_API_TYPE": {5000: "runtime", 5500: "communication", 10000: "node", 15000: "model", 20000: "acl"}
    | {OP: "op", QUEUE: "queue", FRAME: "trace", MSTX: "mstx"},
    "ENUM_MSTX_EVENT_TYPE": _numbered("marker push/pop start/end marker_ex"),
    "ENUM_OVERLAP_ANALYSIS_TYPE": _numbered("COMPUTE COMMUNICATION COMM_NOT_OVERLAP_COMP FREE") | {65535: "RESERVE"},
    "ENUM_HCCL_RDMA_TYPE": _numbered("RDMA_SEND_NOTIFY RDMA_SEND_PAYLOAD") | _UNKNOWN,
    "ENUM_HCCL_TRANSPORT_TYPE": _numbered("SDMA RDMA LOCAL UB ROCE") | _UNKNOWN,
    "ENUM_HCCL_LINK_TYPE": _numbered("ON_CHIP HCCS PCIE ROCE SIO HCCS_SW STANDARD_ROCE UB UBoE") | _UNKNOWN,
    "ENUM_HCCL_DATA_TYPE": _numbered(
        "INT8 INT16 INT32 FP16 FP32 INT64 UINT64 UINT8 UINT16 UINT32 FP64 BFP16 INT128 - HIF8 FP8E4M3 FP8E5M2 FP8E8M0"
    )
    | _UNKNOWN,
    "ENUM_MEMCPY_OPERATION": _numbered(
        "host to host,host to device,device to host,device to device,managed memory,addr device to device,"
        "host to device ex,device to host ex",
        ",",
    )
    | {65535: "other"},
    "ENUM_MODULE": _numbered(
        "SLOG IDEDD SCC HCCL FMK CCU DVPP RUNTIME CCE HDC DRV NET - - - - - - - - - - DEVMM KERNEL LIBMEDIA CCECPU -"
        " ROS HCCP ROCE TEFUSION PROFILING DP APP TS TSDUMP AICPU LP TDT FE MD MB ME IMU IMP GE - CAMERA ASCENDCL"
        " TEEOS ISP SIS HSM DSS PROCMGR BBOX AIVECTOR TBE FV - TUNE HSS FFTS OP UDF HICAID TSYNC AUDIO TPRT"
        " ASCENDCKERNEL ASYS ATRACE RTC SYSMONITOR AMP ADETECT MBUFF CUSTOM"
    ),
}

_TYPES = {"": "INTEGER", "K": "INTEGER PRIMARY KEY", "N": "NUMERIC", "R": "REAL", "T": "TEXT"}
TABLES = PROFILE | ANALYSIS | CLUSTER | dict.fromkeys(ENUMS, "id:K name:T")


def columns(table: str) -> dict[str, str]:
    """A table's columns, in order, with their SQL types."""
    return {name: _TYPES[mark] for name, _, mark in (column.partition(":") for column in TABLES[table].split())}
