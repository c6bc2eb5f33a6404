"""Wires the stages together: discover, read and derive, align, publish, write outputs."""
