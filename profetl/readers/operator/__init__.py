"""`msprof op` folders, from a board or from the simulator.

A folder holds much of its data twice: as files, and as blocks of `visualize_data.bin`. Each part is taken from the
files, and from a block only where they are absent or damaged.
"""
