import json
import logging
import random
import subprocess
import sys
from itertools import zip_longest

import numpy as np
import pytest

from mage import Ending, InputError, Opponent, Task
from mage.config.rollout import EnvSettings
from mage.envs.adapters.isolation import Isolation
from mage.envs.check.checker import check_environment
from mage.envs.registry import make_environment

GUESS = "gymnasium:gem:game:GuessTheNumber-v0-easy"
GUEST = Opponent("guest", scripted=False)
TICTACTOE = ["pettingzoo:classic/tictactoe_v3", "textarena:TicTacToe-v0"]


def make(name, **options):
    package = "gem" if ":gem:" in name else name.partition(":")[0]
    pytest.importorskip(package, reason=f"needs the {package} extra")
    return make_environment(EnvSettings(name=name, **options))


def play(env, actions, task=None, seed=0):
    episode = env.start(task or Task(), seed)
    return episode, [episode.step(str(action)) for action in actions]


def test_isolation_carries_its_own_stream_and_restores_the_global_ones(capsys):
    random.seed(1)
    np.random.seed(1)
    isolation, inside = Isolation(7), []
    for _ in range(2):
        with pytest.raises(KeyError), isolation.active():
            inside.append((random.random(), np.random.rand()))
            print("noise")
            raise KeyError
    python, numpy = random.Random(7), np.random.RandomState(7)
    assert inside == [(python.random(), numpy.rand()) for _ in range(2)]
    assert (random.random(), np.random.rand()) == (random.Random(1).random(), np.random.RandomState(1).rand())
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("name", ["gymnasium:FrozenLake-v1", GUESS, *TICTACTOE, "textarena:GuessTheNumber-v0"])
def test_an_adapted_game_passes_the_checker_and_leaves_the_global_generators_alone(name):
    env = make(name)
    before = random.getstate(), np.random.get_state()[1].tolist()
    assert check_environment(env) == []
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_frozen_lake_shows_the_player_and_ends_three_ways():
    env = make("gymnasium:frozenlake-V1", kwargs={"is_slippery": False}, rules="Reach G.")
    episode, steps = play(env, [1, 1, 2, 2, 1, 2])
    assert env.rules == "Reach G."
    assert episode.opening.observation == "[red:S]FFF\nFHFH\nFFFH\nHFFG\nState: 0"
    assert [(step.reward, step.ending) for step in steps] == [(0, None)] * 5 + [(1, Ending.WIN)]
    assert play(env, [1, 2])[1][-1].ending is Ending.LOSS
    assert play(env, [0] * 100)[1][-1].ending is Ending.OUT_OF_TURNS


def test_gymnasium_follows_the_library_step_for_step():
    env = make("gymnasium:CartPole-v1")
    reference = sys.modules["gymnasium"].make("CartPole-v1")
    reference.reset(seed=5)
    episode, terminated = env.start(Task(), 5), False
    while not terminated:
        observation, reward, terminated, _, _ = reference.step(1)
        step = episode.step("1")
        shown = [float(number) for number in step.observation.strip("[]").split(",")]
        assert shown == pytest.approx(observation.tolist(), abs=1e-3)
        assert step.reward == reward
    assert step.ending is Ending.LOSS  # the pole fell, though its last step paid 1


def test_an_illegal_action_does_not_dodge_the_cost_of_a_step():
    [step] = play(make("gymnasium:CliffWalking-v1"), ["fly"])[1]
    assert not step.valid
    assert step.reward in (-1, -100)
    assert "was played for you" in step.observation


def test_gem_hides_the_number_that_the_task_gives():
    env = make(GUESS)
    for seed in range(5):
        episode = env.start(Task(seed), 99)
        assert episode.opening.actions == ("\\boxed{...}",)
        assert episode.demonstrate((), random.Random(0)).startswith("\\boxed{")
        step = episode.step(f"\\boxed{{{random.Random(seed).randint(1, 10)}}}")
        assert (step.reward, step.ending) == (1, Ending.WIN)
    [step] = play(env, ["five"])[1]
    assert (step.valid, step.reward, step.ending) == (False, -0.1, Ending.LOSS)


def bare(episode):
    """The library's own game."""
    game = episode.inner._game
    return game._bare if hasattr(game, "_bare") else game.env.unwrapped


def mines(episode, move):
    episode.step(move)
    return bare(episode).grid


SECRETS = {
    GUESS: lambda episode: bare(episode).game_number,
    "gymnasium:gem:game:Minesweeper-v0-easy": lambda episode: mines(episode, "\\boxed{reveal 0 0}"),
    "textarena:Minesweeper-v0": lambda episode: mines(episode, "[0 0]"),
    "textarena:Mastermind-v0": lambda episode: bare(episode).state.game_state["secret_code"],
    "textarena:Bandit-v0": lambda episode: bare(episode).state.game_state["ground_truth"],
}


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_follows_the_task_unless_told_otherwise(name, caplog):
    def count(env, plays):
        return len({str(SECRETS[name](env.start(Task(task), seed))) for task, seed in plays})

    one_task, one_seed = [(1, n) for n in range(5)], [(n, 1) for n in range(5)]
    redrawn = make(name, keep_task=False)
    assert count(redrawn, one_task) > count(redrawn, one_seed) == 1
    assert "keep_task" not in caplog.text
    kept = make(name)
    assert count(kept, one_seed) > count(kept, one_task) == 1
    assert "keeps its hidden task" in caplog.text
    assert kept.data_version != redrawn.data_version


@pytest.mark.parametrize("name", ["gymnasium:Blackjack-v1", "textarena:Blackjack-v0", "textarena:LiarsDice-v0-small"])
def test_a_deal_is_not_a_secret_to_keep(name, caplog):
    def openings(env):
        task = Task(1, opponent=GUEST if env.seats == 2 else None)
        return len({env.start(task, seed).opening.observation for seed in range(5)})

    assert openings(make(name)) > 1 == openings(make(name, keep_task=True))
    assert "dealt afresh" in caplog.text


def test_a_kept_task_has_fresh_dice():
    for env, actions in (
        (make("textarena:Bandit-v0"), ["[red]"] * 15),
        (make("gymnasium:CliffWalkingSlippery-v1", keep_task=True), [0] * 15),
    ):
        first, again, other = (play(env, actions, Task(1), seed)[1] for seed in (0, 0, 1))
        assert first == again != other


def test_the_bandit_pays_most_for_its_best_button():
    def final(button, **options):
        episode, steps = play(make("textarena:Bandit-v0", **options), [f"[{button}]"] * 21)
        return steps[-1], bare(episode).state.game_state["ground_truth"]

    means = final("red")[1]
    for button, mean in means.items():
        step, regret = final(button)[0], max(means.values()) - mean
        assert (step.reward, step.ending) == ((-regret, Ending.LOSS) if regret else (1, Ending.WIN))
        assert ("incorrect" in step.observation) == bool(regret)
        assert final(button, scored_as_stored=True)[0].reward == regret


@pytest.mark.parametrize("game", ["Countdown", "Cryptarithm", "Slitherlink", "ThreeCardMonte"])
def test_forfeiting_a_textarena_puzzle_is_a_loss_and_no_failure(game):
    steps = play(make(f"textarena:{game}-v0"), ["junk", "junk"])[1]
    assert [(step.valid, step.ending) for step in steps] == [(False, None), (False, Ending.LOSS)]


def test_solving_the_fifteen_puzzle_is_a_win():
    episode = make("textarena:FifteenPuzzle-v0").start(Task(), 0)
    bare(episode).board[:] = [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12], [13, 14, None, 15]]
    step = episode.step("[left]")
    assert (step.reward, step.ending) == (1, Ending.WIN)


def shortest_path(game):
    paths = {game.s: []}
    for state in (queue := [game.s]):
        for move, [(_, following, _, finished)] in game.P[state].items():
            if finished:
                return [*paths[state], move]
            if following not in paths:
                paths[following] = [*paths[state], move]
                queue.append(following)
    raise AssertionError("no path")


@pytest.mark.parametrize("name", ["gymnasium:CliffWalking-v1", "gymnasium:Taxi-v4"])
def test_reaching_the_goal_wins_whatever_it_cost(name):
    env = make(name)
    seed = max(range(10), key=lambda seed: len(shortest_path(bare(env.start(Task(), seed)))))
    moves = shortest_path(bare(env.start(Task(), seed)))
    assert play(env, moves, seed=seed)[1][-1].ending is Ending.WIN
    for options in ({"scored_as_stored": True}, {"win_reward": 20}):
        assert play(make(name, **options), moves, seed=seed)[1][-1].ending is Ending.LOSS


LAKE = {"is_slippery": False, "reward_schedule": [0, 5, -1]}


@pytest.mark.parametrize(
    ("name", "kwargs", "moves", "ending"),
    [
        ("FrozenLake-v1", LAKE, [1, 1, 2, 2, 1, 2], Ending.WIN),
        ("FrozenLake-v1", LAKE, [1, 2], Ending.LOSS),
        ("CartPole-v1", {"max_episode_steps": 4}, [0, 1, 0, 1], Ending.WIN),
        ("MountainCar-v0", {"max_episode_steps": 4}, [1] * 4, Ending.OUT_OF_TURNS),
    ],
)
def test_a_gymnasium_game_is_judged_by_its_goal(name, kwargs, moves, ending):
    assert play(make(f"gymnasium:{name}", kwargs=kwargs), moves)[1][-1].ending is ending


def test_a_tie_at_blackjack_is_a_draw():
    env = make("gymnasium:Blackjack-v1")
    lasts = [play(env, [0], seed=seed)[1][-1] for seed in range(60)]
    assert {(step.reward, step.ending) for step in lasts} == {(1, Ending.WIN), (0, Ending.DRAW), (-1, Ending.LOSS)}


def test_a_wrong_answer_in_gem_is_a_loss():
    assert play(make("gymnasium:gem:rg:basic_arithmetic"), ["\\boxed{no}"])[1][-1].ending is Ending.LOSS


def test_your_own_gymnasium_game_keeps_its_secret_and_says_when_it_is_won(command, tmp_path, monkeypatch):
    pytest.importorskip("gymnasium", reason="needs the gymnasium extra")
    (tmp_path / "coin_game.py").write_text(
        "import gymnasium as gym\n"
        "class Coin(gym.Env):\n"
        "    action_space = observation_space = gym.spaces.Discrete(2)\n"
        "    def reset(self, seed=None, options=None):\n"
        "        super().reset(seed=seed)\n"
        "        self.side = self.np_random.integers(2)\n"
        "        return 0, {}\n"
        "    def step(self, action):\n"
        "        return 0, -1.0, True, False, {'is_success': action == self.side}\n"
        "gym.register('Coin-v0', Coin)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    _, out, err = command("eval", "gymnasium:coin_game:Coin-v0", "eval.samples=40", "--agent", "always:0", "--json")
    first, _, last = json.loads(out)["episodes"]
    assert 0 < first["success_rate"] == last["pass_at_k"] < 1  # the same call never does better on a later try
    assert "keeps its hidden task" in err


def test_importing_gem_leaves_logging_alone(monkeypatch, tmp_path):
    # A stand-in that does what GEM does on import, since the real one can be imported only once.
    (tmp_path / "gem.py").write_text("import logging\nlogging.basicConfig(level=10)\nraise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "gem", raising=False)
    monkeypatch.setattr(logging.root, "handlers", [])
    with pytest.raises(InputError, match="gem extra"):
        make_environment(EnvSettings(name=GUESS))
    assert logging.root.handlers == []


@pytest.mark.parametrize("name", TICTACTOE)
@pytest.mark.parametrize("seat", [0, 1])
def test_a_hosted_game_pays_the_agent_whoever_moves_last(name, seat):
    env = make(name)
    episode, steps = play(env, [0, 3, 1, 4, 2], Task(opponent=GUEST, seat=seat))
    handed_over = [step.for_opponent for step in [episode.opening, *steps]]
    assert handed_over == [turn % 2 != seat for turn in range(5)] + [False]
    assert [action.strip("[]") for action in steps[1].actions] == list("1245678")
    outcomes = [(1, Ending.WIN), (-1, Ending.LOSS)]
    assert (sum(step.reward for step in steps), steps[-1].ending) == outcomes[seat]
    theirs = episode.opponent_ending()
    assert (theirs.reward, theirs.ending) == outcomes[1 - seat]
    assert play(env, [0], Task(opponent=GUEST, seat=seat))[0].opponent_ending() is None
    drawn = play(env, [0, 1, 2, 4, 3, 5, 7, 6, 8], Task(opponent=GUEST, seat=seat))[1][-1]
    assert (drawn.reward, drawn.ending) == (0, Ending.DRAW)


@pytest.mark.parametrize("name", TICTACTOE)
def test_the_random_opponent_opens_anywhere(name):
    env = make(name)
    openings = [env.start(Task(opponent=env.opponents[0], seat=1), seed).opening for seed in range(60)]
    assert {len(step.actions) for step in openings} == {8}
    assert len({step.actions for step in openings}) == 9


def test_rewards_from_the_other_players_turn_are_counted_once():
    env = make("pettingzoo:classic/rps_v2", kwargs={"max_cycles": 3})
    rock, paper = 0, 1
    steps = play(env, [paper, rock, paper, rock, rock, paper], Task(opponent=GUEST))[1]
    assert [step.reward for step in steps] == [0, 1, 0, 1, 0, -1]
    assert steps[-1].ending is Ending.WIN


def test_textarena_does_not_take_the_first_move_that_a_text_mentions():
    [step] = play(make("textarena:TicTacToe-v0"), ["not [0] but [8]"], Task(opponent=GUEST))[1]
    assert not step.valid


def test_the_random_opponent_passes_when_it_has_no_move():
    env = make("textarena:Othello-v0-tiny")
    seen = ""
    for seed in range(10):
        episode = env.start(Task(opponent=env.opponents[0]), seed)
        step = episode.opening
        while step.ending is None:
            step = episode.step((step.actions or ["pass"])[0])
            seen += step.observation
    assert "Player 1 (W) has no valid moves" in seen


def test_two_interleaved_textarena_games_go_as_they_do_alone():
    env = make("textarena:PigDice-v0")

    def adapted(seed):
        episode = env.start(Task(opponent=GUEST), seed)
        return (episode.step("[roll]") for _ in range(12))

    def unadapted(seed):
        game = sys.modules["textarena"].make("PigDice-v0")
        game.reset(num_players=2, seed=seed)
        return (game.step("[roll]") and game.get_observation() for _ in range(12))

    for start, isolated in ((adapted, True), (unadapted, False)):
        alone = list(zip_longest(list(start(1)), list(start(2))))
        assert (list(zip_longest(start(1), start(2))) == alone) is isolated


def test_a_game_whose_moves_are_not_found_asks_for_an_opponent():
    env = make("textarena:Breakthrough-v0")
    assert (env.opponents, env.hosts_players) == ((), True)
    with pytest.raises(InputError, match=r"population\.opponents"):
        env.start(Task(), 0)
    steps = play(env, ["[col 99]", "[col 99]"], Task(opponent=GUEST))[1]
    assert [(step.valid, step.ending) for step in steps] == [(False, None), (False, Ending.LOSS)]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gymnasium", {}, "env.name=gymnasium:FrozenLake-v1"),
        ("gymnasium:FrozenLak-v1", {}, "Did you mean 'frozenlake-v1'"),
        ("gymnasium:FrozenLake-v1", {"kwargs": {"slippy": 1}}, "slippy"),
        ("gymnasium:Pendulum-v1", {}, "needs Discrete"),
        ("pettingzoo:tictactoe", {}, "classic/tictactoe-v3"),
        ("textarena:SecretMafia-v0", {}, "one or two players"),
        ("textarena:KuhnPoker-v0", {}, "env.name=kuhn"),
    ],
)
def test_a_game_that_cannot_be_played_is_refused_at_start_up(name, options, message):
    with pytest.raises(InputError, match=message):
        make(name, **options)


@pytest.mark.parametrize("library", ["gymnasium", "pettingzoo", "textarena"])
def test_a_missing_extra_is_named(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=f"{library} extra"):
        make_environment(EnvSettings(name=f"{library}:game"))


def test_listing_the_adapters_imports_no_library():
    code = (
        "import sys, mage.envs.adapters.gymnasium, mage.envs.adapters.pettingzoo, mage.envs.adapters.textarena\n"
        "print({'gymnasium', 'gem', 'pettingzoo', 'textarena'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_your_own_gymnasium_game_may_take_text(tmp_path, monkeypatch):
    (tmp_path / "echo_game.py").write_text(
        "import gymnasium as gym\n"
        "class Echo(gym.Env):\n"
        "    action_space = observation_space = gym.spaces.Text(9)\n"
        "    def reset(self, seed=None, options=None):\n"
        "        super().reset(seed=seed)\n"
        "        return 'say', {}\n"
        "    def step(self, action):\n"
        "        return action, len(action), True, False, {}\n"
        "gym.register('Echo-v0', Echo)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    [step] = play(make("gymnasium:echo_game:Echo-v0", win_reward=6), ["hello"])[1]
    assert (step.observation, step.reward, step.ending) == ("hello", 5, Ending.LOSS)


def test_isolation_breaks_neither_stream_of_normals():
    np.random.seed(2)
    isolation = Isolation(1)
    inside, outside = zip(*((isolation.call(np.random.normal), np.random.normal()) for _ in range(5)), strict=True)
    assert [list(inside), list(outside)] == [np.random.RandomState(seed).normal(size=5).tolist() for seed in (1, 2)]
