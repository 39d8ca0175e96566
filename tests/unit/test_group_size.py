import pytest

from mage import InputError
from mage.algorithms.group_size import check_group_size
from mage.comparison.rows import make_rows
from mage.config.loading import load_recipe


def shape(row):
    training = row.recipe.training
    return training.groups, training.batch_size, training.groups_per_step


def test_a_method_that_needs_groups_gets_them_from_the_same_meta_episodes():
    rows = make_rows("mdp", {}, ["lamer", "grpo", "gigpo", "literal", "mage"], {})
    assert list(map(shape, rows)) == [(3, 8, 1)] * 3 + [(24, 1, 4)] * 2
    rows = make_rows("mdp", {"training.groups": 10}, None, {"credit.rule": ["running", "sum"]})
    assert list(map(shape, rows)) == [(10, 1, 4), (2, 5, 1)]


def test_a_group_size_that_was_asked_for_is_kept():
    assert shape(make_rows("mdp", {"lamer:training.batch_size": 1}, ["lamer"], {})[0]) == (24, 1, 4)


@pytest.mark.parametrize("rule", ["group", "sum", "episode", "anchor"])
def test_a_rule_that_compares_members_is_refused_a_group_of_one(rule):
    recipe = load_recipe("mdp", {"credit.rule": rule})
    with pytest.raises(InputError, match=r"Raise training\.batch_size"):
        check_group_size(recipe.credit, recipe.training)
