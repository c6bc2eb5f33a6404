"""What a job reads: the processes found below its inputs, and their files as local paths."""
