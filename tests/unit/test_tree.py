from random import Random

import numpy as np
import pytest

from mage.models.local.tree import Tree, cut_into_passes, plan_blocks


def random_sequences(seed):
    rng = Random(seed)
    return sorted(tuple(rng.choices(range(3), k=rng.randint(1, 12))) for _ in range(rng.randint(1, 60)))


def prefixes(sequences):
    return sorted({sequence[: n + 1] for sequence in sequences for n in range(len(sequence))})


@pytest.mark.parametrize("seed", range(20))
def test_each_distinct_prefix_is_one_node(seed):
    sequences = random_sequences(seed)
    tree, nodes = Tree.of(sequences), prefixes(sequences)
    assert tree.values.tolist() == [prefix[-1] for prefix in nodes]
    assert tree.depth.tolist() == [len(prefix) - 1 for prefix in nodes]
    for row, sequence in enumerate(sequences):
        assert [nodes[node] for node in tree.node_at[row, : len(sequence)]] == prefixes([sequence])


@pytest.mark.parametrize("seed", range(20))
def test_each_query_sees_exactly_its_ancestors(seed):
    sequences, rng = random_sequences(seed), Random(seed)
    nodes = prefixes(sequences)
    queries = np.array(sorted(rng.sample(range(len(nodes)), rng.randint(1, len(nodes)))))
    blocks = plan_blocks(Tree.of(sequences), queries)
    for number, query in enumerate(queries):
        block, place = divmod(number, blocks.visible.shape[1])
        seen = blocks.keys[block][blocks.visible[block, place]]
        assert [nodes[node] for node in seen] == prefixes([nodes[query]])


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("merged", [True, False])
def test_passes_cover_everything_within_the_budget(seed, merged):
    sequences = random_sequences(seed)
    runs = [sequences[run] for run in cut_into_passes(sequences, 10, merged)]
    assert [sequence for run in runs for sequence in run] == sequences
    for run in runs:
        tokens = len(prefixes(run)) if merged else len(run) * max(map(len, run))
        assert tokens <= 10 or len(run) == 1
