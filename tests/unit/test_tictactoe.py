from random import Random

import pytest

import mage
from mage.config.loading import load_recipe
from mage.core.errors import InputError
from mage.envs.builtin.tictactoe import patterns
from mage.envs.builtin.tictactoe.game import TicTacToe
from mage.envs.protocol import Ending, Opponent, Task

HALF = {"order": "012345678", "takes_wins": 0.5, "blocks": 0.8}


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([4], {0: 1}),
        ([4, 0, 3], {5: 0.8, 1: 0.2}),  # block 3-4-5
        ([0, 8, 2, 7, 3], {6: 0.5, 1: 0.5}),  # win at 6; its first block and its first free cell are both 1
    ],
)
def test_a_pattern_wins_then_blocks_then_follows_its_order(history, expected):
    assert dict(patterns.strategy(HALF, history)) == pytest.approx(expected)


def test_every_payoff_follows_the_board_and_reflections_are_true():
    game, rng = TicTacToe(), Random(0)
    lines = [set(map(int, line)) for line in ("012", "345", "678", "036", "147", "258", "048", "246")]
    for seed in range(200):
        episode = game.start(Task(opponent=Opponent("random", {"simulations": 0}), seat=seed % 2), seed)
        step, mine = episode.opening, set()
        while not step.ending:
            mine.add(int(action := rng.choice(step.actions)))
            step = episode.step(action)
        theirs = set(episode.state.history()) - mine
        result = any(line <= mine for line in lines) - any(line <= theirs for line in lines)
        assert (step.reward, step.ending) == (result, [Ending.DRAW, Ending.WIN, Ending.LOSS][result])
        assert episode.reflect().startswith(["I drew", "I won", "I lost"][result])


def test_the_expert_never_loses_to_search():
    scores = mage.evaluate("tictactoe", {"eval.mix": {"mcts-1000": 1}, "eval.samples": 20}, agent="expert")
    assert [row["loss_rate"] for row in scores["episodes"]] == [0, 0, 0]


def test_random_play_mostly_loses_to_search():
    scores = mage.evaluate("tictactoe", {"eval.mix": {"mcts-100": 1}, "eval.samples": 40}, agent="random")
    assert scores["episodes"][0]["loss_rate"] > 0.7


def test_the_pattern_pool_leaves_something_to_adapt_to_and_the_bare_orders_do_not():
    few = {"eval.samples": 2, "episodes": 1}
    pool = mage.evaluate("tictactoe", few, agent="random")["ceiling"]
    bare = mage.evaluate("tictactoe", few | {"eval.mix": {"bare-pattern": 1}}, agent="random")["ceiling"]
    assert (pool["static"], pool["oracle"]) == pytest.approx((0.595, 1))
    assert (bare["static"], bare["oracle"]) == pytest.approx((1, 1))


def test_running_out_of_turns_is_a_loss():
    scores = mage.evaluate("tictactoe", {"eval.samples": 2, "eval.mix": {"random": 1}}, agent="always:nowhere")
    assert scores["episodes"][0]["mean_reward"] == -1


def test_an_order_keeps_its_leading_zero_and_must_be_whole(tmp_path):
    path = tmp_path / "own.yaml"
    path.write_text("extends: tictactoe\npopulation:\n  opponents:\n    mine: {order: 026841357}\n")
    given = load_recipe(path).population.opponents["mine"].model_extra
    assert TicTacToe().opponent_params(given, "mine")["order"] == "026841357"
    with pytest.raises(InputError, match="each of the cells"):
        TicTacToe().opponent_params({"order": "0123"}, "mine")


def test_chinese_moves_and_full_width_digits_are_read():
    for text in ("中心", "４"):
        episode = TicTacToe(language="zh").start(Task(opponent=Opponent("p", HALF)), 0)
        assert episode.step(text).valid and episode.state.history() == [4, 0]
