"""Coverage-guided fuzzing of profetl's parsers: `python -m fuzz --help`."""
