"""The weights of the forecast's tokens, against hand-worked numbers."""

from collections import Counter
from math import log

import pytest

from mage.training.forecast import _by_rarity


def test_a_token_counts_by_its_rarity_and_a_constant_one_not_at_all():
    weights = _by_rarity(Counter({(1, 2, 3): 1, (1, 2): 1, (1,): 2}), dict)
    rare, common = log(4) ** 2, log(2) ** 2
    assert weights[1, 2, 3] == pytest.approx({2: common / (rare + common), 3: rare / (rare + common)})
    assert weights[1, 2] == {2: 1}
    assert weights[1,] == {}


def test_rarity_is_measured_over_all_ranks():
    others = Counter({"all": 3, "1": 3, "2": 1})
    whole = _by_rarity(Counter({(1, 2, 3): 1, (1, 2): 1, (1,): 2}), dict)
    assert _by_rarity(Counter({(1, 2, 3): 1}), lambda own: others + own) == {(1, 2, 3): whole[1, 2, 3]}
