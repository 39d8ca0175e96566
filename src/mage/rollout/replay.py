"""Replay an episode with one action changed, to learn what each action would have earned.

A replay has the episode's own chance events, and calls no model: every other move, the opponent's too, is as it was
played. Where that will not do, it is what the group did on the same observation, or else random.
A replay that is *myopic* ends with the changed action.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from random import Random
from typing import NamedTuple

from mage.agent.memory import Transcript
from mage.core.keys import derive
from mage.envs.protocol import SLOT, Ending, Step
from mage.envs.slots import fill, fits
from mage.envs.supervised import SupervisedEnvironment, closing_episode
from mage.rollout.candidates import Try, candidates
from mage.rollout.driver import Process
from mage.rollout.trajectory import MetaEpisode, Outcome, PlayedEpisode

Habits = Mapping[str, Sequence[str]]
"""The actions that a group took, by observation."""


def _as_before(step: Step, moves: Sequence[str], rng: Random) -> str:
    """The first of `moves` that is legal."""
    for move in moves:
        if not step.actions or any(fits(move, action) for action in step.actions):
            return move
    if step.examples:
        return rng.choice(step.examples)
    return fill(rng.choice(step.actions or [SLOT]), lambda: rng.choice(step.observation.split() or ["?"]))


class _Unseeded:
    """Seeding costs as much as a short replay, and most draw nothing."""

    def __init__(self, *keys: int) -> None:
        self._keys = keys

    @cached_property
    def seeded(self) -> Random:
        return Random(derive(*self._keys))


class _Path(NamedTuple):
    """One way through an episode."""

    offers: Sequence[Step]
    actions: Sequence[str]
    reward: float
    won: bool = False

    def returns(self, turn: int) -> bool:
        """Whether it later comes back to something that it had seen by this turn."""
        seen = [offer.observation for offer in self.offers]
        return not set(seen[: turn + 1]).isdisjoint(seen[turn + 1 :])


def _without_detours(found: dict[Outcome, _Path], turn: int) -> dict[Outcome, _Path]:
    """A step back and forth earns what the direct way does, and would be taught as much."""
    paths = found.values()
    worst = min((path.reward for path in paths), default=0.0)

    def is_detour(path: _Path) -> bool:
        shorter = (other.reward for other in paths if len(other.offers) < len(path.offers))
        return path.reward > worst and path.returns(turn) and any(reward >= path.reward for reward in shorter)

    return {outcome: path for outcome, path in found.items() if not is_detour(path)}


@dataclass
class _Search:
    """The replays of one episode."""

    environment: SupervisedEnvironment
    played: PlayedEpisode
    seen: Sequence[Transcript]
    habits: Habits
    winners: list[str]
    """The moves that have won for the group, in play or in a replay, the latest first."""
    key: int
    left: int
    myopic: bool

    def _is_myopic(self, offer: Step) -> bool:
        """Among a game's many moves, those that were played later seldom suit the changed one."""
        return self.myopic or bool(offer.examples)

    def _branch(self, path: _Path, turn: int, action: str, attempt: int) -> Process[_Path | None]:
        """`path` up to `turn`, and then `action`. After the first attempt, the agent's later moves are random.

        None if the episode did not reach that turn as it had before, or could not be finished.
        """
        environment, played = self.environment, self.played
        assert played.restart
        rival, offers, actions = iter(played.opponent_moves), list[Step](), list[str]()
        rng = _Unseeded(self.key, turn, attempt)
        self.left -= 1
        myopic = self._is_myopic(path.offers[turn])
        with closing_episode((yield played.restart) if environment.is_slow else played.restart()) as episode:
            step = episode.opening
            reward = step.reward
            for _ in range(2 * environment.max_turns + len(played.opponent_moves)):
                now = len(actions)
                is_spent = now == environment.max_turns or (now > turn and myopic)
                if step.ending or (is_spent and not step.for_opponent):
                    break
                if step.for_opponent:
                    move = _as_before(step, list(islice(rival, 1)), rng.seeded)
                elif now > turn:
                    usual = rng.seeded.choices(habit) if (habit := self.habits.get(step.observation)) else []
                    move = _as_before(step, [] if attempt else [*path.actions[now : now + 1], *usual], rng.seeded)
                elif step.observation == path.offers[now].observation:
                    move = action if now == turn else path.actions[now]
                else:
                    return None
                if not step.for_opponent:
                    offers.append(step)
                    actions.append(move)
                step = (yield partial(episode.step, move)) if environment.is_slow else episode.step(move)
                reward += step.reward
        if len(actions) <= turn or step.ending in (Ending.ENVIRONMENT_ERROR, Ending.CONTEXT_OVERFLOW):
            return None
        forfeits = not step.ending and len(actions) == environment.max_turns
        return _Path(offers, actions, float(reward + forfeits * environment.forfeit), step.ending is Ending.WIN)

    def _branches(self, path: _Path, turn: int, tries: Iterable[Try], attempt: int) -> Process[dict[Outcome, _Path]]:
        """A search of examples ends at a win, once there is something to compare that with."""
        found, has_won = {}, False
        for action, typed in tries:
            if branch := (yield from self._branch(path, turn, action, attempt)):
                found[Outcome(action, branch.reward, typed)] = branch
                if branch.won and path.offers[turn].examples:
                    self.winners[:], has_won = dict.fromkeys([action, *self.winners]), True
                if has_won and len(found) > 1:
                    break
        return found

    def _compare(self, path: _Path, turn: int) -> Process[dict[Outcome, _Path]]:
        """The actions of one turn, within its share of the replays.

        They may tie only because a later move spoils them all, so a tie is tried again with other later moves.
        """
        offer, listed = path.offers[turn], path.offers[turn].actions
        every = len(listed) + len(offer.examples)  # a search for the winner that cannot end would starve later turns
        least = every if every <= self.left else len(listed)
        share = min(self.left, max(least, self.left // (len(self.played.offers) - turn)))
        ordered = islice(candidates(offer, self.winners, self.seen, Random(derive(self.key, turn))), share)
        if offer.examples:
            return (yield from self._branches(path, turn, ordered, 0))
        tries = list(ordered)
        if not tries or (turn and len(tries) < len(listed)):
            return {}
        found = yield from self._branches(path, turn, tries, 0)
        rewards = {outcome.reward for outcome in found}
        if len(rewards) == 1 and any(branch.actions[turn + 1 :] for branch in found.values()):
            for attempt in range(1, share // len(tries)):
                again = yield from self._branches(path, turn, tries, attempt)
                if any(outcome.reward > max(rewards) for outcome in again):
                    return _without_detours(again, turn)
        return _without_detours(found, turn)

    def run(self) -> Process[None]:
        """Compare the actions of each turn, both as it was played and after the best earlier moves."""
        played = self.played
        own = best = _Path(played.offers, [turn.action for turn in played.transcript.turns], played.reward)
        for turn in range(len(own.offers)):
            if not (found := (yield from self._compare(own, turn))):
                break
            played.outcomes.append(list(found))
            if best is not own:
                found = (yield from self._compare(best, turn)) if turn < len(best.offers) else {}
            played.best_line.append(list(found))
            if not self._is_myopic(own.offers[turn]):
                best = max([best, *found.values()], key=lambda path: path.reward)


def _winning_moves(episodes: Iterable[PlayedEpisode]) -> list[str]:
    return [turn.action for each in episodes if each.ending is Ending.WIN for turn in each.transcript.turns[-1:]]


def _replay(environment: SupervisedEnvironment, meta: MetaEpisode, habits: Habits, winners: list[str]) -> Process[None]:
    assignment = meta.assignment
    for number, played in enumerate(meta.episodes):
        if played.restart:
            winners[:] = dict.fromkeys([*_winning_moves([played]), *winners])
            seen = [episode.transcript for episode in meta.episodes[max(0, number - 1) : number + 1]]
            key = derive(assignment.chance_key, "replay", number)
            search = _Search(environment, played, seen, habits, winners, key, assignment.replays, assignment.myopic)
            yield from search.run()


def _excused(process: Process[None]) -> Process[None]:
    """The agent's own play stands, whatever a made-up action does to the environment."""
    with suppress(Exception):
        yield from process


def replays(environment: SupervisedEnvironment, played: Sequence[MetaEpisode]) -> list[Process[None]]:
    wanted = [meta for meta in played if meta.assignment.replays and not meta.failure]
    groups: dict[int, list[MetaEpisode]] = {}
    for meta in wanted:
        groups.setdefault(meta.assignment.group, []).append(meta)
    processes = []
    for members in groups.values():
        episodes, habits = [episode for meta in members for episode in meta.episodes], dict[str, list[str]]()
        for turn in (turn for episode in episodes for turn in episode.transcript.turns):
            habits.setdefault(turn.observation, []).append(turn.action)
        winners = _winning_moves(episodes)
        for meta in members:  # slow searches overlap, so to share their finds would make a run depend on timing
            own = list(winners) if environment.is_slow else winners
            processes.append(_excused(_replay(environment, meta, habits, own)))
    return processes
