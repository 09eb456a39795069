"""A 4-ary min-heap of nodes. Decrease-key pushes a duplicate; callers skip stale entries."""

import numpy as np

from graphs.jit import Floats, Indices, kernel, unsigned

SPARE_SLOTS = 5
"""Slots past the last entry, which hold infinity so that all four children can always be read."""


@kernel(inline=True)
def push_entry(keys: Floats, nodes: Indices, size: int, key: float, node: int) -> None:
    """Insert `node` with priority `key` into a heap of `size` entries."""
    keys[unsigned(size + 4)] = np.inf
    slot = unsigned(size)
    while slot > 0:
        parent = unsigned((slot - 1) >> 2)
        if keys[parent] <= key:
            break
        keys[slot], nodes[slot] = keys[parent], nodes[parent]
        slot = parent
    keys[slot] = key
    nodes[slot] = node


@kernel(inline=True)
def drop_first(keys: Floats, nodes: Indices, size: int) -> None:
    """Remove the smallest entry, `keys[0]` and `nodes[0]`, from a heap of `size` entries."""
    last = unsigned(size - 1)
    key = keys[last]
    node = nodes[last]
    keys[last] = np.inf
    slot = unsigned(0)
    while 4 * slot + 1 < last:
        a = unsigned(4 * slot + 1)
        b = unsigned(a + 1)
        c = unsigned(a + 2)
        d = unsigned(a + 3)
        # A branch-free tournament, because the smallest child is unpredictable.
        left = a + (keys[b] < keys[a])
        right = c + (keys[d] < keys[c])
        left_key = min(keys[a], keys[b])
        right_key = min(keys[c], keys[d])
        child = unsigned(left + (right - left) * (right_key < left_key))
        child_key = min(left_key, right_key)
        if key <= child_key:
            break
        keys[slot], nodes[slot] = child_key, nodes[child]
        slot = child
    if last > 0:
        keys[slot] = key
        nodes[slot] = node


@kernel(inline=True)
def initialise_heap(keys: Floats, nodes: Indices, key: float, node: int) -> None:
    """Reset the heap to the single entry (`key`, `node`)."""
    keys[0] = key
    nodes[0] = node
    for slot in range(1, SPARE_SLOTS):
        keys[slot] = np.inf


@kernel
def list_least(values: Floats, keys: Floats, nodes: Indices, out: Indices) -> int:
    """Write the indices of the smallest finite `values` to `out`, ascending; return the count."""
    size = 0
    initialise_heap(keys, nodes, np.inf, 0)
    for index in range(len(values)):
        if values[index] < np.inf:
            push_entry(keys, nodes, size, values[index], index)
            size += 1
    count = min(size, len(out))
    for rank in range(count):
        out[rank] = nodes[0]
        drop_first(keys, nodes, size - rank)
    return count
