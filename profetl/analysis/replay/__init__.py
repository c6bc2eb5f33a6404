"""One model of what waits for what, built from the tables alone. `docs/findings.md` explains the method.

chunks       the runs of steps in which a large capture is replayed
ops          every card's kernels and collectives as columns
launches     when the host had launched each
collectives  their matches on other cards, and their waits
spans        copies and the host's calls, beside the ops
timeline     each card's time, cut into pieces of one kind: computing, transfer, waiting for the host and so on
pacing       when the host launches each op, and where it waits for the device
graph        the timelines, tied together at the matched collectives; it replays them with other durations
path         the critical path through the recorded run
peers        which cards do the same work, and which of them stand out
totals       each card's time in each step, by which they are compared
model        all of these for one scope or chunk
evening      the durations if the computing were spread more evenly
"""
