"""JSON: small documents read whole, and traces read a batch of events at a time."""
