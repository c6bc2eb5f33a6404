"""The raw form: the binary records in `PROF_*`, decoded with no CANN."""
