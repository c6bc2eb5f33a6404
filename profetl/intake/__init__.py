"""What the per-process stages share: a process's input files, and the tables being filled for its cards."""
