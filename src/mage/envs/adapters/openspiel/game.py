"""A two-player OpenSpiel game in text. Kuhn poker and Tic-Tac-Toe refine its words and opponents."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import version
from random import Random
from typing import Any, ClassVar

import pyspiel
from pydantic import NonNegativeInt

from mage.config.agent import Language
from mage.config.base import Settings, validate
from mage.core.errors import InputError, suggest
from mage.envs.adapters.openspiel.solver import solve
from mage.envs.protocol import Ceilings, Ending, Environment, Episode, Opponent, Options, Pick, Step, Task

State = Any  # pyspiel.State, which has no type stubs

_UCT_CONSTANT, _SEARCH_MEMORY_MB = 1.4, 100
_SPARE_TURNS = 3  # room for invalid actions
_SOLVABLE_LENGTH = 9


class SpielOptions(Options):
    game: str
    """An OpenSpiel game, with any parameters: `leduc_poker`, `connect_four(rows=5)`."""


class SearchParams(Settings):
    simulations: NonNegativeInt
    """MCTS simulations a move; 0 plays at random."""


RANDOM = Opponent("random", {"simulations": 0})
SEARCHERS = (
    Opponent("mcts-100", {"simulations": 100}),
    Opponent("mcts-1000", {"simulations": 1000}, held_out=True),
)


def _load(name: str) -> Any:
    short_name = name.partition("(")[0]
    if short_name not in pyspiel.registered_names():
        raise InputError(f"OpenSpiel has no game {short_name!r}. {suggest(short_name, pyspiel.registered_names())}")
    game = pyspiel.load_game(name)
    kind = game.get_type()
    if game.num_players() != 2 or kind.dynamics != pyspiel.GameType.Dynamics.SEQUENTIAL:
        raise InputError(f"{name} is not a two-player turn-based game.")
    if not (kind.provides_information_state_string or kind.provides_observation_string):
        raise InputError(f"{name} has no text that shows a player only what that player may see.")
    return game


def _draw(rng: Random, probabilities: Sequence[float]) -> int:
    point = rng.random()
    for index, probability in enumerate(probabilities):
        if (point := point - probability) < 0:
            return index
    return len(probabilities) - 1


class SpielEpisode(Episode):
    def __init__(self, env: "SpielGame", task: Task, pick: Pick, seed: int) -> None:
        self.env, self.seat, self.opponent = env, task.seat, task.opponent or RANDOM
        self._pick, self._seed = pick, seed
        self.state: State = env.game.new_initial_state()
        self.opening = self._advance()

    def _advance(self) -> Step:
        """Play chance and the scripted opponent until a player must choose."""
        state, env = self.state, self.env
        while (mover := state.current_player()) not in (self.seat, pyspiel.PlayerId.TERMINAL):
            if mover == pyspiel.PlayerId.CHANCE:
                moves = state.chance_outcomes()
            elif not self.opponent.scripted:
                return Step(env.describe(state, mover), tuple(env.moves(state)), for_opponent=True)
            else:
                moves = env.strategy(self.opponent, state) or [(self._search(), 1.0)]
            state.apply_action(moves[self._pick([p for _, p in moves]) if len(moves) > 1 else 0][0])
        return env.view(state, self.seat)

    def _search(self) -> int:
        seed = (self._seed + self.state.move_number()) % 2**31
        evaluator, simulations = pyspiel.RandomRolloutEvaluator(1, seed), self.opponent.params["simulations"]
        game = self.env.game
        bot = pyspiel.MCTSBot(game, evaluator, _UCT_CONSTANT, simulations, _SEARCH_MEMORY_MB, True, seed, False)
        return int(bot.step(self.state))

    def step(self, action: str) -> Step:
        move = self.env.read_move(self.state, action)
        if move is None and self.state.current_player() == self.seat:
            unchanged = self.env.view(self.state, self.seat)
            return Step(unchanged.observation, unchanged.actions, valid=False)
        if move is None:  # an opponent's blunder of form must not pay the agent
            legal = self.state.legal_actions()
            move = legal[self._pick([1 / len(legal)] * len(legal))]
        self.state.apply_action(move)
        return self._advance()

    def reflect(self) -> str | None:
        return self.env.reflection(self.state, self.seat)

    def expert(self) -> str | None:
        return self.env.best_move(self.state)

    def opponent_ending(self) -> Step | None:
        return self.env.view(self.state, 1 - self.seat) if self.state.is_terminal() else None


class SpielGame(Environment):
    Options: ClassVar[type[Settings]] = SpielOptions
    game_name: ClassVar[str | None] = None
    always_answers = True
    """Its episodes run no user's code, so the millions of calls in a run are spared a time limit."""
    seats = 2
    hosts_players = True

    def __init__(self, options: Any = None, language: Language = "en") -> None:
        super().__init__(options, language)
        self.game = _load(self.game_name or self.options.game)
        self._kind = self.game.get_type()
        self._open = self._kind.information == pyspiel.GameType.Information.PERFECT_INFORMATION
        self.rules = f"You are playing {self._kind.long_name} against one opponent."
        # Search would see the hidden cards of any other game.
        self.opponents = (RANDOM, *SEARCHERS) if self._open else (RANDOM,)
        self.max_turns = self.game.max_game_length() + _SPARE_TURNS
        self.forfeit = self.game.min_utility()
        self.deterministic = self._kind.chance_mode != pyspiel.GameType.ChanceMode.SAMPLED_STOCHASTIC
        self.data_version = f"open_spiel {version('open_spiel')}"

    def describe(self, state: State, seat: int) -> str:
        """What the player in `seat` may know."""
        if self._kind.provides_observation_string and (self._open or not self._kind.provides_information_state_string):
            return f"You are player {seat}.\n{state.observation_string(seat).strip()}"
        return str(state.information_state_string(seat))

    def moves(self, state: State) -> Mapping[str, int]:
        return {state.action_to_string(move).strip(): move for move in state.legal_actions()}

    def read_move(self, state: State, text: str) -> int | None:
        return self.moves(state).get(text)

    def view(self, state: State, seat: int) -> Step:
        if not state.is_terminal():
            return Step(self.describe(state, seat), tuple(self.moves(state)))
        returns = state.returns()
        lead = returns[seat] - returns[1 - seat]
        ending = Ending.WIN if lead > 0 else Ending.LOSS if lead < 0 else Ending.DRAW
        return Step(self.describe(state, seat), (), returns[seat], ending)

    def strategy(self, opponent: Opponent, state: State) -> Sequence[tuple[int, float]] | None:
        """A scripted opponent's moves with their probabilities, or None if it searches."""
        if opponent.params["simulations"]:
            return None
        legal = state.legal_actions()
        return [(move, 1 / len(legal)) for move in legal]

    def reflection(self, state: State, seat: int) -> str | None:
        return None

    def best_move(self, state: State) -> str | None:
        return None

    def start(self, task: Task, seed: int) -> Episode:
        return SpielEpisode(self, task, partial(_draw, Random(seed)), seed)

    def opponent_params(self, params: Mapping[str, Any], where: str) -> Mapping[str, Any]:
        checked = validate(SearchParams, params, f"{where}.")
        if checked.simulations and not self._open:
            raise InputError(f"{where}: search would see this game's hidden state.")
        return checked.model_dump()

    def mutate(self, opponent: Opponent, rng: Random) -> Mapping[str, Any]:
        # Capped well below the held-out searcher's 1,000.
        simulations = opponent.params["simulations"]
        return {"simulations": simulations and min(400, max(10, round(simulations * rng.uniform(0.7, 1.4))))}

    def ceilings(self, mix: Sequence[tuple[Opponent, float]], seat: int, episodes: int) -> Ceilings | None:
        searches = any(opponent.params.get("simulations") for opponent, _ in mix)
        if searches or not self.deterministic or self.game.max_game_length() > _SOLVABLE_LENGTH:
            return None
        strategies = [partial(self.strategy, opponent) for opponent, _ in mix]
        weights = [weight for _, weight in mix]
        return solve(self.game.new_initial_state(), seat, self.describe, strategies, weights, episodes)
