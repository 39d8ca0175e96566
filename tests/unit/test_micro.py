from random import Random

import pytest

from mage.config.loading import load_recipe
from mage.core.errors import InputError
from mage.envs.builtin.micro.battle import Battle
from mage.envs.builtin.micro.environment import Micro, MicroOptions
from mage.envs.builtin.micro.episode import ACTIONS
from mage.envs.builtin.micro.tactics import ORDERS, STYLES, Tactic
from mage.envs.builtin.micro.units import HYDRALISK, MARAUDER, MARINE, STALKER, ZEALOT, ZERGLING, Unit
from mage.envs.protocol import Ending, Task
from mage.envs.registry import make_environment

MICRO = Micro()
ENEMIES = {opponent.name: opponent for opponent in MICRO.opponents}
COUNTERS = {"rusher": "hold", "sniper": "hold", "kiter": "charge", "turtle": "flank", "flanker": "charge"}


def play(style, choose, seed=0, environment=MICRO):
    episode = environment.start(Task(seed, opponent=ENEMIES[style]), seed)
    steps = [episode.opening]
    while not steps[-1].ending:
        steps.append(episode.step(choose(episode)))
    return episode, steps


def win_rate(style, order):
    return sum(play(style, lambda _: order, seed)[1][-1].ending is Ending.WIN for seed in range(10)) / 10


@pytest.mark.parametrize(
    ("attacker", "target", "shield", "left"),
    [
        (MARINE, MARAUDER, 0, (120, 0)),
        (MARAUDER, MARINE, 0, (35, 0)),
        (MARAUDER, STALKER, 80, (80, 60)),
        (MARAUDER, STALKER, 5, (66, 0)),
        (STALKER, MARAUDER, 0, (108, 0)),
        (ZEALOT, MARAUDER, 0, (111, 0)),
        (ZEALOT, ZEALOT, 10, (95, 0)),
    ],
)
def test_shields_then_armour(attacker, target, shield, left):
    unit = Unit(target, 0j, 0j, target.health, shield)
    unit.suffer(attacker, 1.0, now=0)
    assert (unit.health, unit.shield) == left


def test_shields_return_after_ten_quiet_seconds_and_zerg_heal():
    stalker, zergling = Unit.at(STALKER, 0j), Unit.at(ZERGLING, 0j)
    for unit in (stalker, zergling):
        unit.suffer(HYDRALISK, 1.0, now=1)
        unit.recover(1, now=11)
    assert (stalker.shield, zergling.health) == (68, pytest.approx(23.38))
    stalker.recover(1, now=12)
    assert stalker.shield == 70


def test_a_unit_fires_at_its_true_rate_and_only_in_range():
    battle = Battle("terran", "terran", Random(0))
    battle.ours, battle.theirs = [Unit.at(MARAUDER, 0j)], [Unit.at(MARINE, 4 + 0j)]
    battle.fight(None, Tactic(), until=10)
    assert battle.ours[0].health == 125 - 16 * 5  # at 0, 0.61, ... 9.15; the next falls after the last tick
    battle.ours, battle.theirs = [Unit.at(MARAUDER, 0j)], [Unit.at(MARINE, 12 + 0j)]
    battle.fight(None, Tactic(pace=0), until=20)
    assert battle.ours[0].health == 125


@pytest.mark.parametrize("order", ACTIONS)
def test_neither_side_has_an_edge(order):
    battle = Battle("protoss", "protoss", Random(0))
    battle.theirs = [Unit.at(unit.type, -unit.post.conjugate()) for unit in battle.ours]
    battle.fight(ORDERS[order], ORDERS[order], until=25)
    assert battle.strengths[0] == pytest.approx(battle.strengths[1])


def test_each_style_has_a_counter_and_no_order_beats_all():
    rates = {order: {style: win_rate(style, order) for style in STYLES} for order in ACTIONS}
    assert all(rates[order][style] >= 0.9 for style, order in COUNTERS.items())
    assert all(min(by_style.values()) == 0 for by_style in rates.values())
    assert max(sum(by_style.values()) / len(STYLES) for by_style in rates.values()) < 0.7


def test_the_style_is_hidden_at_the_opening_and_plain_afterwards():
    words = {"rusher": "ran in", "sniper": "walked in", "turtle": "took cover", "flanker": "circled round"}
    rng, openings = Random(0), set()
    for style, seen in {**words, "kiter": "backed away"}.items():
        for _ in range(8):
            episode, steps = play(style, lambda _: rng.choice(ACTIONS))
            openings.add(steps[0].observation)
            assert steps[-1].observation.endswith(seen)
            assert episode.reflect() == f"I should plan ahead because they {seen}."
            assert len(steps) - 1 <= MICRO.max_turns == 9
            assert style not in MICRO.rules + "".join(step.observation for step in steps)
    assert len(openings) == 1


@pytest.mark.parametrize("style", STYLES)
def test_the_expert_wins_and_leaves_the_battle_untouched(style):
    environment, orders = make_environment(load_recipe("micro").env), []
    _, steps = play(style, lambda episode: orders.append(episode.expert()) or orders[-1], 1, environment)
    assert steps[-1].ending is Ending.WIN
    assert play(style, lambda _: orders.pop(0), 1, environment)[1] == steps


def test_invalid_orders_waste_the_time_and_that_is_a_loss():
    _, steps = play("turtle", lambda _: "dance")
    assert not any(step.valid for step in steps[1:])
    assert (steps[-1].ending, steps[-1].reward) == (Ending.OUT_OF_TURNS, -1)


def test_zerg_appear_only_when_named():
    assert {race for seed in range(50) for race in MICRO.matchup(Task(seed))} == {"terran", "protoss"}
    held_out = Micro(MicroOptions(enemy_races="Zerg"))
    assert held_out.category(Task(opponent=ENEMIES["kiter"])) == "zerg kiter"


def test_mutants_stay_valid_and_keep_their_style():
    rng = Random(0)
    for style in STYLES.values():
        mutant = style
        for _ in range(50):
            mutant = mutant.mutated(rng)
        assert mutant != style
        assert (mutant.pace > 1) == (style.pace > 1)
        assert [bool(value) for _, value in mutant] == [bool(value) for _, value in style]
    assert {MICRO.invent(rng).type for _ in range(100)} > set(STYLES)


def test_a_bad_parameter_is_named():
    with pytest.raises(InputError, match=r"population\.opponents\.mine\.pace"):
        MICRO.opponent_params({"pace": 9}, "population.opponents.mine")


def test_against_burrowers_every_known_counter_fails_and_another_works():
    burrowers = Micro(MicroOptions(enemy_races="burrower"))

    def wins(style, order):
        return sum(play(style, lambda _: order, seed, burrowers)[1][-1].ending is Ending.WIN for seed in range(10))

    assert not any(wins(style, order) for style, order in COUNTERS.items())
    others = {"rusher": "kite", "sniper": "kite", "kiter": "focus", "turtle": "charge", "flanker": "flank"}
    assert all(wins(style, order) >= 7 for style, order in others.items())
