"""File formats that know nothing of profilers, read and written a column at a time."""
