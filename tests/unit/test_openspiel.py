"""Any OpenSpiel game, and the checker on every built-in environment that needs no other package's game."""

from random import Random

import pyspiel
import pytest
from open_spiel.python import policy as spiel_policy
from open_spiel.python.algorithms import best_response
from stand_ins import runner_for

import mage
from mage.api.check import check_env
from mage.config.names import built_in
from mage.core.errors import InputError
from mage.envs.protocol import Ending, Task

GAMES = ["openspiel:leduc_poker", "openspiel:connect_four"]
TESTED_WITH_THEIR_GAMES = {"alfworld", "gymnasium", "openenv", "openspiel", "pettingzoo", "textarena"}


@pytest.mark.parametrize("name", [*sorted(set(built_in()) - TESTED_WITH_THEIR_GAMES), *GAMES])
def test_built_in_environments_pass_the_checker(name):
    if name == "webshop":
        for module in ("Stemmer", "rapidfuzz"):
            pytest.importorskip(module, reason="needs the webshop extra")
    assert check_env(name, {}) == []


def test_kuhn_passes_the_checker_in_chinese():
    assert check_env("kuhn", {"language": "zh"}) == []


@pytest.mark.parametrize("name", GAMES)
def test_payoffs_agree_with_openspiel(name):
    environment, rng = runner_for(name).environment, Random(0)
    for seed in range(40):
        seat = seed % 2
        episode = environment.start(Task(opponent=environment.opponents[0], seat=seat), seed)
        steps = [episode.opening]
        while not steps[-1].ending:
            steps.append(episode.step(rng.choice(steps[-1].actions)))
        state = environment.game.new_initial_state()
        for move in episode.state.history():
            state.apply_action(move)
        assert sum(step.reward for step in steps) == state.returns()[seat]
        assert (steps[-1].ending is Ending.WIN) == (state.returns()[seat] > 0)


def test_leduc_shows_only_the_agents_own_card():
    environment, openings = runner_for(GAMES[0]).environment, {}
    for seed in range(200):
        episode = environment.start(Task(opponent=environment.opponents[0]), seed)
        openings.setdefault(episode.state.history()[0], set()).add(episode.opening.observation)
    assert [len(texts) for texts in openings.values()] == [1] * 6


def test_leducs_oracle_is_openspiels_best_response():
    environment, game = runner_for(GAMES[0]).environment, pyspiel.load_game("leduc_poker")
    response = best_response.BestResponsePolicy(game, 0, spiel_policy.UniformRandomPolicy(game))
    values = environment.ceilings([(environment.opponents[0], 1.0)], 0, 1)
    assert values.oracle == pytest.approx(response.value(game.new_initial_state()))


def test_search_beats_random_play_at_connect_four():
    overrides = {"env.name": GAMES[1], "eval.samples": 12, "episodes": 1}
    summary = mage.evaluate("kuhn", overrides, agent="random")
    assert (set(summary["by_opponent"]), summary["ceiling"]) == ({"random", "mcts-100"}, None)
    assert summary["by_opponent"]["mcts-100"][0]["loss_rate"] == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.name": "openspiel:leduc"}, "Did you mean 'leduc_poker'"),
        ({"env.name": "openspiel:matrix_rps"}, "not a two-player turn-based game"),
        ({"env.name": "openspiel:leduc_poker(players=3)"}, "not a two-player turn-based game"),
        ({"env.name": "openspiel:connect_four(rowz=3)"}, "rowz"),
        ({"env.name": "openspiel"}, "'env.game' is required"),
        ({"env.name": GAMES[0], "language": "zh"}, "no language 'zh'"),
        ({"env.name": GAMES[0], "population.opponents.x.simulations": 9}, "hidden state"),
    ],
)
def test_a_game_that_cannot_be_played_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        mage.evaluate("kuhn", overrides, agent="random")
