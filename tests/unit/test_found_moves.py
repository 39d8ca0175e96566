"""Games that list no moves: what the adapters find, and what draws on it. Also the Mastermind recipe."""

import runpy
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

import mage
from mage import Opponent, Step, Task
from mage.config.loading import load_recipe
from mage.config.rollout import EnvSettings
from mage.envs.adapters.probing import probe
from mage.envs.registry import make_environment
from mage.launch.assembly import open_runner
from mage.rollout.mix import resolve_mix
from mage.rollout.schedule import TrainingTasks
from mage.rollout.scripted import Script, random_action

MASTERMIND = Path(__file__).parents[2] / "benchmarks" / "mastermind.py"


def needs(extra):
    pytest.importorskip(extra, reason=f"needs the {extra} extra")


def make(game):
    needs("textarena")
    return make_environment(EnvSettings(name=f"textarena:{game}-v0"))


class Levers:
    """Only its refusals show the format, and a word in the lever's place crashes it."""

    def __init__(self, seed):
        self.mover, self.totals, self.pulled = 0, [0.0], set()

    def look(self, player):
        return Step("There are 12 levers.")

    def attempt(self, action):
        if not action.startswith("[pull "):
            return "Write [pull <lever>]."
        if not 1 <= (lever := int(action[6:-1])) <= 12 or lever in self.pulled:
            return "Not that one."
        self.pulled.add(lever)
        self.mover = 0 if len(self.pulled) < 5 else None
        return None


def test_a_format_is_learnt_from_a_refusal():
    found = probe(Levers)
    assert set(found.after({"[pull 1]"})) == {f"[pull {lever}]" for lever in range(2, 13)}


def test_nothing_is_learnt_from_a_game_that_takes_any_text():
    class Chat(Levers):
        def attempt(self, action):
            self.mover = None

    assert probe(Chat).moves == ()


def test_the_bandits_buttons_are_found_and_not_shown():
    episode = make("Bandit").start(Task(), 0)
    step = episode.step("[red]")
    assert set(step.examples) == {"[red]", "[blue]", "[green]", "[yellow]", "[purple]"}
    assert step.actions == ()  # which would change the prompts of stored runs
    assert episode.demonstrate((), Random(0)) in step.examples


def test_a_game_that_asks_a_model_is_not_probed(monkeypatch):
    needs("textarena")
    monkeypatch.setattr("inspect.getsource", lambda module: "judge = ta.agents.OpenRouterAgent()")
    assert make("Bandit").repertoire.moves == ()


def test_random_play_and_replays_use_the_moves_that_were_found():
    needs("textarena")
    with open_runner(load_recipe("textarena:GuessTheNumber-v0", {"episodes": 1})) as runner:
        [assignment] = TrainingTasks(runner.environment, runner.settings).groups(0, [0], 1, [])
        [meta] = runner.play([replace(assignment, replays=400)], Script(runner.prompter, random_action))
    [episode] = meta.episodes
    assert episode.reward == 1 and all(call.valid for call in episode.actions)
    winner = episode.transcript.turns[-1].action
    assert set(episode.offers[0].examples) == {f"[{number}]" for number in range(1, 21)}
    assert all(turn[0].action == winner and turn[0].reward == 1 and len(turn) == 2 for turn in episode.outcomes)


def test_the_opponent_never_forfeits_and_its_refused_tries_go_unseen():
    env = make("Nim")
    for seed in range(6):
        episode, rng = env.start(Task(opponent=env.opponents[0], seat=1), seed), Random(seed)
        step = episode.opening
        while not step.ending:
            assert "invalid" not in step.observation.lower()
            piles = episode.inner._game._env.state.game_state["piles"]
            step = episode.step(f"[{rng.choice([index for index, pile in enumerate(piles) if pile])} 1]")
        state = episode.inner._game._env.state
        assert not state.game_info[0]["invalid_move"]
        # Each player's action was a move.
        assert sum(sender >= 0 for sender, _ in state.logs) == state.turn


def test_the_new_opponent_stays_out_of_a_recipe_with_its_own():
    env = make("ConnectFour")

    def names(**population):
        recipe = load_recipe("textarena:ConnectFour-v0", {"population": population})
        return [opponent.name for opponent, _ in resolve_mix(env, recipe.population)]

    own = {"mine": {"player": f"{__file__}:Levers"}}
    assert names() == ["random"]
    assert names(opponents=own) == ["mine"]
    assert names(opponents=own, mix={"mine": 1, "random": 1}) == ["random", "mine"]


def test_examples_hide_the_other_players_moves():
    episode = make("GameOfPureStrategy").start(Task(opponent=Opponent("guest", scripted=False)), 0)
    first = episode.opening.examples[0]
    assert first in episode.step(first).examples


def test_mastermind_keeps_one_of_120_codes_for_three_guesses():
    needs("gem")
    env, reference = make_environment(load_recipe("mastermind").env), runpy.run_path(MASTERMIND)
    assert len(env.repertoire.moves) == 120
    games = [env.start(Task(3), seed) for seed in range(2)]
    [code] = {tuple(game.inner._game.env.unwrapped.game_code) for game in games}
    assert code in reference["CODES"]
    steps = [games[0].step(f"\\boxed{{{digit} {digit} 1}}") for digit in (2, 3, 4)]
    assert [bool(step.ending) for step in steps] == [False, False, True]
    assert "{} black peg(s) and {} white".format(*reference["pegs"]((2, 2, 1), code)) in steps[0].observation


def test_mastermind_needs_memory():
    needs("gem")
    assert runpy.run_path(MASTERMIND)["most_wins"]() == 45
    settings = {"eval.samples": 12, "eval.controls": False}
    result = mage.evaluate("mastermind", settings, agent=f"{MASTERMIND}:Remembering")
    assert result["episodes"][0]["success_rate"] < result["episodes"][2]["success_rate"] == 1
