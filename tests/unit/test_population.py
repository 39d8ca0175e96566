import json
from collections import Counter

import pytest
from pytest import approx
from stand_ins import recipe_for, runner_for

import mage
from mage.config.rollout import EvolutionSettings
from mage.core.errors import InputError
from mage.envs.builtin.kuhn.game import Kuhn
from mage.rollout.mix import resolve_mix
from mage.rollout.pool import Pool

KUHN = Kuhn()
NEVER_BETS = dict.fromkeys(["opens", "calls_after_check", "bets_after_check", "calls"], (0, 0, 0))
PLAYERS = """
class Fixed:
    def __init__(self, move):
        self.move = move

    def act(self, observation, actions, rng):
        return actions[self.move]

class Mute:
    pass
"""


def mix_of(**population):
    return resolve_mix(KUHN, recipe_for("kuhn", {"population": population}).population)


def weights(**population):
    return {opponent.name: weight for opponent, weight in mix_of(**population)}


def pool_of(size, mix=None, **settings):
    return Pool(KUHN, mix_of(mix=mix), EvolutionSettings(enabled=True, size=size, **settings))


def observe(pool, reward):
    for member, _ in pool.mix:
        pool.observe(Pool.tally(member, [reward(member)]))


def number(member):
    return int(member.name.partition("#")[2])


def types(pool):
    return Counter(member.type for member, _ in pool.mix)


def test_a_mix_names_opponents_or_types():
    assert weights() == approx({"conservative": 0.3, "aggressive": 0.5, "equilibrium": 0.2})
    assert weights(mix={"CFR": 1, "table-3": 3, "aggressive": 0}) == approx({"cfr": 0.25, "table-3": 0.75})
    assert list(weights(mix={"random-table": 1}).values()) == approx([0.05] * 20)


def test_own_opponents_join_the_types_that_are_not_held_out():
    opponents = {"mouse": NEVER_BETS, "rock": NEVER_BETS | {"type": "conservative"}}
    expected = {"conservative": 0.125, "rock": 0.125, "aggressive": 0.25, "equilibrium": 0.25, "mouse": 0.25}
    assert weights(opponents=opponents) == approx(expected)


@pytest.mark.parametrize(
    ("population", "message"),
    [
        ({"mix": {"agressive": 1}}, "population.mix: unknown opponent 'agressive'. Did you mean 'aggressive'"),
        ({"mix": {"cfr": 0}}, "weight above 0"),
        ({"opponents": {"x": NEVER_BETS | {"opens": [0, 2, 0]}}}, "population.opponents.x.opens.1"),
        ({"opponents": {"x": NEVER_BETS | {"open": [0, 0, 0]}}}, "Did you mean 'population.opponents.x.opens'"),
        ({"opponents": {"x": {"opens": [0, 0, 0]}}}, "'population.opponents.x.calls' is required"),
    ],
)
def test_a_bad_population_is_named(population, message):
    with pytest.raises(InputError, match=message):
        mix_of(**population)


@pytest.mark.parametrize(("size", "counts"), [(3, (1, 1, 1)), (4, (1, 2, 1)), (10, (3, 5, 2)), (100, (30, 50, 20))])
def test_founders_follow_the_mix(size, counts):
    assert tuple(types(pool_of(size)).values()) == counts


def test_a_pool_needs_room_for_every_type():
    with pytest.raises(InputError, match=r"population\.evolution\.size"):
        pool_of(2)


@pytest.mark.parametrize(
    ("size", "removed", "mutants", "newcomers", "copies"),
    [(3, 0, 1, 0, 0), (4, 1, 1, 0, 1), (5, 1, 1, 1, 0), (10, 2, 2, 1, 1), (20, 4, 5, 2, 2), (100, 20, 24, 10, 10)],
)
def test_the_counts_of_a_generation(size, removed, mutants, newcomers, copies):
    pool = pool_of(size)
    observe(pool, number)
    account = pool.evolve(key=0)
    counts = [len(account[part]) for part in ("removed", "mutants", "newcomers", "copies", "members")]
    assert counts == [removed, mutants, newcomers, copies, size]


def test_the_weakest_go_the_strongest_are_copied_and_each_type_lives():
    pool = pool_of(10)
    before = {member.name: member for member, _ in pool.mix}
    observe(pool, number)  # the agent does best against the last two, the only equilibria
    account = pool.evolve(key=0)
    after = {member.name: member for member, _ in pool.mix}
    assert account["removed"] == ["equilibrium#10", "aggressive#8"]
    assert after[account["copies"][0]].parent == "conservative#1"
    for child in (after[name] for name in account["mutants"] + account["copies"]):
        assert child.type == before[child.parent].type and child.params != before[child.parent].params
    assert after[account["newcomers"][0]].type not in ("conservative", "aggressive", "equilibrium")


def test_an_opponent_that_has_not_played_is_never_removed():
    assert pool_of(10).evolve(key=0)["removed"] == []


@pytest.mark.parametrize(("fitness", "weakest"), [("strength", "aggressive"), ("regret", "equilibrium")])
def test_the_two_kinds_of_fitness_disagree(fitness, weakest):
    # The agent takes 0.2 of the aggressive type's 1/3, and all that an equilibrium gives, which is 0.
    pool = pool_of(4, {"aggressive": 1, "equilibrium": 1}, fitness=fitness)
    observe(pool, lambda member: 0.2 * (member.type == "aggressive"))
    account = pool.evolve(key=0)
    expected = {"strength": [-0.2, -0.2, 0, 0], "regret": [1 / 3 - 0.2] * 2 + [0, 0]}[fitness]
    assert list(account["fitness"].values()) == approx(expected)
    assert [name.partition("#")[0] for name in account["removed"]] == [weakest]


def test_without_an_oracle_regret_is_against_the_groups_best_member():
    runner = runner_for("openspiel:connect_four")
    mix = resolve_mix(runner.environment, runner.recipe.population)
    pool = Pool(runner.environment, mix, EvolutionSettings(enabled=True, fitness="regret"))
    member = pool.mix[0][0]
    pool.observe(Pool.tally(member, [1, -1, -1, -1]))
    pool.observe(Pool.tally(member, [0, 0]))
    assert pool.fitness(member) == approx(0.75)


def test_many_generations_keep_size_types_and_names_and_resume_from_json():
    pool, born = pool_of(10), Counter()
    for generation in range(40):
        observe(pool, lambda member: number(member) * 7 % 5)
        restored, before = pool_of(10), types(pool)
        restored.load(json.loads(json.dumps(pool.state())))
        account = pool.evolve(generation)
        assert restored.evolve(generation) == account
        assert types(pool).total() == 10 and types(pool).keys() >= before.keys()
        born.update(account["mutants"] + account["newcomers"] + account["copies"])
    assert set(born.values()) == {1}


def test_a_generation_is_due_every_so_many_epochs():
    assert list(filter(pool_of(10, every=10, updates_per_epoch=3).is_due, range(1, 70))) == [30, 60]
    assert not Pool(KUHN, mix_of(), EvolutionSettings()).is_due(10)


def against(opponent, agent="always:bet", **more):
    overrides = {"population": {"opponents": {"own": opponent}, "mix": {"own": 1}}, "eval.samples": 40}
    return mage.evaluate("kuhn", overrides | more, agent=agent)


def test_a_table_in_the_recipe_plays_and_has_ceilings():
    summary = against(NEVER_BETS)
    assert (summary["episodes"][-1]["mean_reward"], summary["ceiling"]["oracle"]) == approx((1, 1))


@pytest.mark.parametrize("actions", ["choice", "free"])
def test_a_class_plays_as_its_table_does(actions, tmp_path):
    (tmp_path / "players.py").write_text(PLAYERS)
    settings = {"eval.exact": False, "actions.mode": actions}
    by_class = against({"player": f"{tmp_path}/players.py:Fixed", "move": 0}, "random", **settings)
    assert by_class["episodes"] == against(NEVER_BETS, "random", **settings)["episodes"]
    assert by_class["ceiling"] is None


@pytest.mark.parametrize(
    ("name", "parameters", "error", "message"),
    [
        ("Fixd", {}, InputError, "Did you mean 'Fixed'"),
        ("Fixed", {}, InputError, "population.opponents.own: TypeError"),
        ("Mute", {}, InputError, "needs a method act"),
        ("Fixed", {"move": 7}, mage.RunError, r"IndexError.*players\.py, line 7"),
    ],
)
def test_a_bad_class_is_named(name, parameters, error, message, tmp_path):
    (tmp_path / "players.py").write_text(PLAYERS)
    with pytest.raises(error, match=message):
        against({"player": f"{tmp_path}/players.py:{name}", **parameters})
