"""The record kinds that take no part in the task join: marks, memory, and samples of the hardware and the host."""
