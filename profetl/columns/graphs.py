"""Walks over graphs whose nodes are row numbers, in a logarithmic number of passes over the columns."""

import numpy as np

from profetl.columns.arrays import Ints


def components(nodes: int, one: Ints, other: Ints) -> Ints:
    """For each node of a graph with these edges, the lowest node that it is connected to."""
    label = np.arange(nodes)
    while (label[one] != label[other]).any():
        ends = label[one], label[other]
        np.minimum.at(label, np.maximum(*ends), np.minimum(*ends))
        while (label[label] != label).any():
            label = label[label]
    return label


def chain(successor: Ints) -> Ints:
    """Row 0, its successor, that row's successor, and so on. Each is a later row, or `len(successor)` for none.

    This is pointer doubling: each pass adds as many rows as are known, and makes every pointer jump twice as far.
    """
    count = len(successor)
    jump, rows = np.append(successor, count), np.zeros(1, np.int64)
    while rows[-1] < count:
        rows, jump = np.concatenate([rows, jump[rows]]), jump[jump]
    return rows[rows < count]
