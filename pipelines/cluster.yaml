# A synthetic four-card cluster, with raw, db and text cards mixed. `make demo` runs this.
# yaml-language-server: $schema=../schemas/pipeline.schema.json
inputs:
  - ../fixtures/cluster
output: ../out/cluster
to: [parquet, sqlite, perfetto, insight, report]
align:
  method: auto
  # offsets_ns: {1: -8000}   # by hand: positive moves a card left
