"""CSV reports, read a batch at a time with the units in their headers."""
