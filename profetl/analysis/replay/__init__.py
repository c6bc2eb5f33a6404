"""One model of what waits for what."""
