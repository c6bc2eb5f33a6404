"""The Parquet dataset: its manifest, how it is published, and how it is read."""
