"""Convert Huawei Ascend profiler data into Parquet, SQLite and traces, with no CANN."""

__version__ = "0.1.0"
