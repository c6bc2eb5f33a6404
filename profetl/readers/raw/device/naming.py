"""From a task's launch, which `matching.py` found, to its operator and its name.

Mostly the launch says it all. But one launch can run as a wrapper and several subtasks, told apart by their context,
and the host then lists which context is which operator. Say that a node `part0` lists contexts 0 and 1:

    span        context  listed as  launch    name
    wrapper     none                kept      none: its subtasks are the kernels
    subtask     0        Split      kept      Split
    subtask     1        Add        kept      Add
    subtask     2                   dropped   none: the host has not said what it is

A task that computes takes the first of these names that it has: that of the communication call that launched it,
that of its operator's description, the one under which its context is listed, and that of its launch.
"""

from dataclasses import dataclass

import numpy as np

from profetl.columns.arrays import NO_ROW, Mask, Positions
from profetl.readers.raw.device.tasks import Device, Tasks
from profetl.readers.raw.dictionaries import NO_TEXT, Codes


@dataclass(frozen=True)
class Naming:
    """One row for each of the tasks that were asked about."""

    launch: Positions  # NO_ROW also where the task has a launch that does not describe it
    computes: Mask  # the host says that it runs an operator; only then has it the next two
    operator: Positions  # its row in `Operators.descriptions`
    name: Codes


def name_tasks(device: Device, tasks: Tasks) -> Naming:
    """`tasks` are some of the device's."""
    launches, operators = device.host.launches, device.host.operators
    launch = tasks.launch.copy()
    operator, name = launches.operator[launch], launches.name[launch]
    computes = launches.computes[launch] & ~tasks.is_wrapper
    is_subtask = tasks.context >= 0

    # Only operators and collectives have subtasks that the host describes.
    launch[is_subtask & ~computes & (launches.communication[launch] == NO_ROW)] = NO_ROW
    if len(subtasks := np.flatnonzero(computes & is_subtask)):
        node, context = launches.node[launch[subtasks]], tasks.context[subtasks]
        is_listed, listed_name = operators.of_contexts(node, context)
        operator[subtasks[is_listed]] = operators.named(node[is_listed], listed_name[is_listed])
        name[subtasks[is_listed]] = listed_name[is_listed]
        # A single kernel that runs as a subtask, as a mix kernel does, is context 0 and need not be listed.
        is_single_kernel = (context == 0) & (launches.type[launch[subtasks]] != device.prof.texts.code("FFTS_PLUS"))
        launch[subtasks[~is_listed & ~is_single_kernel]] = NO_ROW
    launch[tasks.is_wrapper & launches.is_bare[launch]] = NO_ROW  # as in the vendor's export
    computes &= launch != NO_ROW

    call = launches.communication[launch]
    name = np.select(
        [~computes, call != NO_ROW, operator != NO_ROW],
        [np.int32(NO_TEXT), device.host.calls.communication.name[call], operators.descriptions.name[operator]],
        default=name,
    )
    return Naming(launch, computes, np.where(computes, operator, NO_ROW), name)
