"""Lay token sequences out as a prefix tree, and plan attention over it in blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

_PAD = -1
_BLOCK_SIZES = (8, 32, 128, 512, 2048)
_GATHER_COST = 32  # copying a key into a block costs about as much as this many queries reading it
_MAX_KEY_COPIES = 8  # bounds the memory that blocks keep for the backward pass


def pad(sequences: Sequence[Sequence[int]]) -> Indices:
    lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
    matrix = np.full((len(sequences), lengths.max()), _PAD, np.int64)
    if isinstance(sequences[0], tuple | list):
        values = np.fromiter(chain.from_iterable(sequences), np.int64, lengths.sum())
    else:
        values = np.frombuffer(b"".join(sequences), np.int64)  # type: ignore[arg-type]
    matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = values
    return matrix


@dataclass(frozen=True)
class Tree:
    """Nodes in depth-first order, so node `a` is an ancestor of `b`, or `b` itself, when a <= b < end[a]."""

    values: Indices
    depth: Indices
    end: Indices
    node_at: Indices
    """The node of each (sequence, position)."""
    row: Indices
    """The first sequence that holds each node."""

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> "Tree":
        """Neighbouring sequences share their common prefix, so sort them first."""
        matrix = pad(sequences)
        count = len(matrix)
        parted = np.ones((count + 1, matrix.shape[1]), bool)
        parted[1:count] = np.logical_or.accumulate(matrix[1:] != matrix[:-1], axis=1)
        is_new = parted[:count] & (matrix != _PAD)
        row, depth = np.nonzero(is_new)
        node_at = np.zeros_like(matrix)
        node_at[row, depth] = np.arange(len(row))
        first_of_row = np.searchsorted(row, np.arange(count + 1))
        subtree_end = np.minimum.accumulate(np.where(parted, first_of_row[:, None], len(row))[::-1])[::-1]
        return cls(matrix[row, depth], depth, subtree_end[row + 1, depth], np.maximum.accumulate(node_at), row)


@dataclass(frozen=True)
class Blocks:
    """Equal runs of queries, each with just the keys that one of them may see."""

    keys: Indices
    """(block, key): nodes."""
    visible: NDArray[np.bool_]
    """(block, query, key)."""


def plan_blocks(tree: Tree, queries: Indices) -> Blocks:
    """Choose the block size that does least work. One dense mask would cost the square of the tree."""
    # The queries that see a node are one run, `first` to `last`, because both are in depth-first order.
    first = np.searchsorted(queries, np.arange(len(tree.end)))
    last = np.searchsorted(queries, tree.end) - 1
    nodes = np.flatnonzero(first <= last)
    first, last = first[nodes], last[nodes]

    def cost(size: int) -> float:
        count = -(-len(queries) // size)
        opened = np.bincount(first // size, minlength=count + 1)
        closed = np.bincount(last // size + 1, minlength=count + 1)
        copies = count * int(np.cumsum(opened - closed).max())
        return copies * (size + _GATHER_COST) if copies <= _MAX_KEY_COPIES * len(nodes) else np.inf

    size = min([size for size in _BLOCK_SIZES if size < len(queries)] + [len(queries)], key=cost)
    count = -(-len(queries) // size)
    spans = last // size - first // size + 1
    entry = np.repeat(np.arange(len(nodes)), spans)
    block = first[entry] // size + np.arange(len(entry)) - np.repeat(np.cumsum(spans) - spans, spans)
    widths = np.bincount(block, minlength=count)
    used = np.arange(widths.max()) < widths[:, None]
    table = np.zeros(used.shape, np.int64)
    table[used] = entry[np.argsort(block, kind="stable")]
    query = np.minimum(np.arange(count * size), len(queries) - 1).reshape(count, size, 1)
    visible = (first[table][:, None] <= query) & (query <= np.where(used, last[table], -1)[:, None])
    return Blocks(nodes[table], visible)


def _shared(first: Sequence[int], second: Sequence[int]) -> int:
    low, high = 0, min(len(first), len(second))
    while low < high:  # comparing slices runs in C
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


def cut_into_passes(sequences: Sequence[Sequence[int]], budget: int, merged: bool = True) -> Iterator[slice]:
    """Runs of sorted sequences whose tree, or else whose padded batch, holds at most `budget` tokens."""
    start = tokens = longest = 0
    for index, sequence in enumerate(sequences):
        longest = max(longest, len(sequence))
        if merged:
            tokens += len(sequence) - (_shared(sequences[index - 1], sequence) if index > start else 0)
        else:
            tokens = longest * (index - start + 1)
        if tokens > budget and index > start:
            yield slice(start, index)
            start, tokens, longest = index, len(sequence), len(sequence)
    if sequences:
        yield slice(start, len(sequences))
