"""What the host recorded: its calls, and what each task that it launched is."""
