"""One projection of the tables onto lanes, slices, flows and counters, which every trace format encodes.

`sources` says how each table is drawn and `scope` what of it is wanted. `projection` turns the two into chunks of
columns, and `files` writes those through a format's encoder.
"""
