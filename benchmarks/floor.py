"""The least that a conversion to Parquet must do: read the input's bytes, and write the finished tables.

python -m benchmarks.floor SOURCE PREPARED TARGET
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def prepare(dataset: Path, prepared: Path) -> None:
    """Off the clock: each Parquet file as Arrow, which costs nothing to load, with the encodings that it had."""
    prepared.mkdir()
    for number, path in enumerate(dataset.glob("parquet/*/*.parquet")):
        if not (facts := pq.read_metadata(path)).num_rows:
            continue
        columns = [facts.row_group(0).column(at) for at in range(facts.num_columns)]
        texts = [column.path_in_schema for column in columns if column.physical_type == "BYTE_ARRAY"]
        delta = "DELTA_BINARY_PACKED"
        options = {
            "compression": columns[0].compression,
            "use_dictionary": [column.path_in_schema for column in columns if column.has_dictionary_page],
            "column_encoding": {column.path_in_schema: delta for column in columns if delta in column.encodings},
        }
        table = pq.ParquetFile(path, read_dictionary=texts).read().unify_dictionaries()
        table = table.replace_schema_metadata({"options": json.dumps(options)})
        with pa.ipc.new_file(str(prepared / f"{number}.arrow"), table.schema) as file:
            file.write_table(table)


def _read(path: Path) -> None:
    block = bytearray(1 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(block):
            pass


def _write(path: Path, target: Path) -> None:
    table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    options = json.loads(table.schema.metadata[b"options"])
    pq.write_table(table, target / f"{path.stem}.parquet", write_statistics=False, **options)


def main(source: Path, prepared: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    largest_first = sorted(prepared.iterdir(), key=lambda path: -path.stat().st_size)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(_read, source.rglob("*.slice_*")))
        list(pool.map(lambda path: _write(path, target), largest_first))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
