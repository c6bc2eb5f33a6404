"""Column arithmetic that knows nothing of profilers: arrays, joins, intervals, exact decimals, text."""
