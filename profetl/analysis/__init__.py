"""Answers from a dataset alone. `summary` and `diff` are lists of sections; the report is the summary in full."""
