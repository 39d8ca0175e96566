"""Lay token sequences out as prefix trees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, pairwise

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

_PAD = -1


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


def leaves(sequences: Sequence[Sequence[int]]) -> tuple[list[Sequence[int]], Indices]:
    """Of sorted sequences, those that do not begin the next, and for each sequence the one of those that it begins."""
    is_leaf = [*(later[: len(own)] != own for own, later in pairwise(sequences)), True]
    return list(compress(sequences, is_leaf)), np.cumsum(is_leaf) - is_leaf


def _shared(first: Sequence[int], second: Sequence[int]) -> int:
    if second[: len(first)] == first:  # as a turn's prompt mostly begins the next one's
        return len(first)
    low, high = 0, min(len(first), len(second))
    while low < high:  # comparing slices runs in C
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


def cut_into_passes(sequences: Sequence[Sequence[int]], budget: int, merged: bool = True) -> Iterator[slice]:
    """Runs of sorted sequences whose tree, or else whose padded batch, holds at most `budget` tokens.

    A tree may always pass its longest sequence by half the budget. Otherwise the calls that share a long prefix would
    each get a pass, and compute it again.
    """
    start = tokens = longest = 0
    for index, sequence in enumerate(sequences):
        longest = max(longest, len(sequence))
        if merged:
            tokens += len(sequence) - (_shared(sequences[index - 1], sequence) if index > start else 0)
        else:
            tokens = longest * (index - start + 1)
        room = max(budget, longest + budget // 2) if merged else budget
        if tokens > room and index > start:
            yield slice(start, index)
            start, tokens, longest = index, len(sequence), len(sequence)
    if sequences:
        yield slice(start, len(sequences))
