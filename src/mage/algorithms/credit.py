"""From rewards to an advantage for every call: returns, normalisation, baseline."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mage.agent.conversation import Call
from mage.agent.policy import Kind
from mage.config.training import CreditSettings
from mage.rollout.trajectory import MetaEpisode

Floats = NDArray[np.float64]
_EPSILON = 1e-8


def payments(rewards: Sequence[float], settings: CreditSettings) -> list[float]:
    """D: what each episode pays on its last turn."""
    if settings.reward == "cumulative":
        return list(rewards)
    return [reward - previous for reward, previous in zip(rewards, [0.0, *rewards], strict=False)]


def returns(rewards: Sequence[float], turns: Sequence[int], settings: CreditSettings) -> list[list[float]]:
    """G(n, t) for each episode and turn."""
    values: list[list[float]] = []
    following = 0.0
    for paid, count in zip(reversed(payments(rewards, settings)), reversed(turns), strict=True):
        at_end = paid + settings.traj_gamma * following
        values.append([settings.step_gamma**wait * at_end for wait in reversed(range(max(1, count)))])
        following = values[-1][0]
    return values[::-1]


def penalty(call: Call, settings: CreditSettings) -> float:
    cost = 0.0 if call.valid else settings.invalid_penalty
    if settings.length_penalty and not (call.prompt.choices and not call.prompt.thinking_tokens):
        used = call.reply.reply_tokens / (call.prompt.max_tokens + call.prompt.thinking_tokens)
        cost += settings.length_penalty * min(1.0, max(0.0, 2 * used - 1))
    return cost


class _Entry(NamedTuple):
    call: Call
    member: int
    episode: int
    """The episode that it plays in or prepares for."""
    observation: str | None
    value: float
    """G', before penalties."""
    paid: float
    penalty: float


def _entries(meta: MetaEpisode, member: int, scale: float, settings: CreditSettings) -> Iterator[_Entry]:
    rewards = [scale * episode.reward for episode in meta.episodes]
    paid = payments(rewards, settings)
    cancels = settings.cancel_settled and settings.reward == "differential"
    for n, values in enumerate(returns(rewards, [len(episode.actions) for episode in meta.episodes], settings)):
        episode = meta.episodes[n]
        if n and cancels:
            last = len(values) - 1
            values = [value + settings.step_gamma ** (last - t) * rewards[n - 1] for t, value in enumerate(values)]
        for call in meta.episodes[n - 1].reflections if n else ():
            yield _Entry(call, member, n, None, values[0], 0.0, penalty(call, settings))
        for call, turn, value in zip(episode.actions, episode.transcript.turns, values, strict=False):
            yield _Entry(call, member, n, turn.observation, value, paid[n], penalty(call, settings))


def _discounted(rewards: Sequence[float], floor: float, gamma: float) -> list[float]:
    """What is still to come at each turn. The last reward is discounted toward `floor`, not toward 0."""
    values, following = [], -floor
    for reward in reversed(rewards):
        following += reward
        values.append(following + floor)
        following *= gamma
    return values[::-1]


def _turn_entries(
    group: Mapping[int, MetaEpisode], scale: float, settings: CreditSettings
) -> Iterator[tuple[_Entry, float]]:
    """Each call of a group, with its excess over the members' mean at the same turn.

    An action answers only for the rewards that follow it. Delay draws a return toward the group's worst ending, so
    it never pays, and a constant added to every episode changes nothing. A member that has finished stays in the
    mean with its last turn's return.
    """
    differential = settings.reward == "differential"
    following: dict[int, float] = {}
    for n in reversed(range(max(len(meta.episodes) for meta in group.values()))):
        playing = {member: meta.episodes for member, meta in group.items() if n < len(meta.episodes)}
        rewards = {}
        for member, episodes in playing.items():
            # The next episode's differential reward takes back a share of this one's.
            weight = scale * (1 - settings.traj_gamma if differential and member in following else 1)
            rewards[member] = earned = [weight * call.reward for call in episodes[n].actions]
            earned[-1:] = [sum(earned[-1:]) + settings.traj_gamma * following.get(member, 0.0)]
            if not episodes[n].actions:
                earned[0] += weight * episodes[n].reward
        floor = min(earned[-1] for earned in rewards.values())
        rows: dict[Kind, list[list[_Entry]]] = {}
        for member, episodes in playing.items():
            values = _discounted(rewards[member], floor, settings.step_gamma)
            following[member] = values[0]
            settled = scale * episodes[n - 1].reward if n and differential and not settings.cancel_settled else 0.0
            calls = [*zip(episodes[n].actions, values, strict=False)]
            calls += [(call, values[0]) for call in episodes[n - 1].reflections] if n else []
            for kind, pairs in groupby(calls, lambda pair: pair[0].kind):
                row = [
                    _Entry(call, member, n, None, value - settled, 0.0, penalty(call, settings))
                    for call, value in pairs
                ]
                rows.setdefault(kind, []).append(row)
        for alike in rows.values():
            yield from _over_the_mean(alike)


def _over_the_mean(rows: Sequence[Sequence[_Entry]]) -> Iterator[tuple[_Entry, float]]:
    """`rows` holds each member's calls of one episode and kind."""
    for turn in range(max(map(len, rows))):
        values = [row[turn].value - row[turn].penalty if turn < len(row) else row[-1].value for row in rows]
        # Measured from one of them, equal values are exactly 0, with no rounding.
        mean = sum(value - values[0] for value in values) / len(values)
        yield from (
            (row[turn], value - values[0] - mean) for row, value in zip(rows, values, strict=True) if turn < len(row)
        )


def _number(labels: Sequence[Hashable]) -> NDArray[np.int64]:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.int64)


def centre(values: Floats, sets: Sequence[Hashable], members: Sequence[int] | None = None) -> Floats:
    """Subtract each set's mean. With `members`, each member counts once, however many values it has."""
    set_of = _number(sets)
    # Measured from one of its own values, a set of equal values is exactly 0, with no rounding.
    values = values - values[np.unique(set_of, return_index=True)[1]][set_of]
    weights = np.ones(len(values))
    if members is not None:
        share_of = np.unique(set_of * (max(members) + 1) + np.array(members), return_inverse=True)[1]
        weights /= np.bincount(share_of)[share_of]
    centred: Floats = values - (np.bincount(set_of, weights * values) / np.bincount(set_of, weights))[set_of]
    return centred


class Normaliser:
    """Running moments of returns, for each opponent type or for all."""

    def __init__(self, settings: CreditSettings) -> None:
        self.settings = settings
        self.moments: dict[str, list[float]] = {}

    def update(self, totals: Mapping[str, float]) -> None:
        """`totals` maps `POWER/TYPE` to the sum of that power of the returns."""
        for name in sorted({key.partition("/")[2] for key in totals}):
            old = self.moments.get(name, [0.0, 0.0, 0.0])
            self.moments[name] = [self.settings.normalize_decay * old[p] + totals[f"{p}/{name}"] for p in range(3)]

    def mean_and_scale(self, name: str) -> tuple[float, float]:
        count, total, squares = self.moments[name]
        deviation = max(0.0, squares / count - (total / count) ** 2) ** 0.5
        return total / count, max(deviation, self.settings.std_floor) + _EPSILON

    def state(self) -> dict[str, Any]:
        return self.moments

    def load(self, state: Mapping[str, Any]) -> None:
        self.moments = dict(state)


def assign_advantages(
    played: Sequence[MetaEpisode],
    normaliser: Normaliser,
    reward_scale: float = 1.0,
    over_ranks: Callable[[Mapping[str, float]], Mapping[str, float]] = dict,
) -> None:
    """Set every call's `advantage`. `over_ranks` adds up totals from all ranks."""
    settings = normaliser.settings
    if settings.baseline == "group":
        by_group: dict[int, dict[int, MetaEpisode]] = {}
        for member, meta in enumerate(played):
            by_group.setdefault(meta.assignment.group, {})[member] = meta
        compared = [pair for group in by_group.values() for pair in _turn_entries(group, reward_scale, settings)]
        entries = [entry for entry, _ in compared]
    else:
        entries = [entry for n, meta in enumerate(played) for entry in _entries(meta, n, reward_scale, settings)]
    value, paid, cost = np.array([entry[-3:] for entry in entries], float).reshape(-1, 3).T
    members = [entry.member for entry in entries]
    mean, scale = np.zeros(len(entries)), np.ones(len(entries))
    if settings.normalize != "none":
        by_type = settings.normalize == "opponent"
        types = np.array([m.task.opponent.type if by_type and m.task.opponent else "" for m in played], str)[members]
        totals: Counter[str] = Counter()
        for name in np.unique(types).tolist():
            totals.update({f"{p}/{name}": float(((value - cost)[types == name] ** p).sum()) for p in range(3)})
        normaliser.update(over_ranks(totals))
        for name in np.unique(types).tolist():
            mean[types == name], scale[types == name] = normaliser.mean_and_scale(name)
    if not entries:
        return
    groups = [played[member].assignment.group for member in members]
    if settings.baseline == "group":
        advantages = np.array([excess for _, excess in compared])
    elif settings.baseline == "episode":
        alike = [(group, entry.episode, entry.call.kind) for group, entry in zip(groups, entries, strict=True)]
        advantages = centre(value - cost, alike, members)
    elif settings.baseline == "anchor":
        anchors = [(group, entry.observation) for group, entry in zip(groups, entries, strict=True)]
        advantages = centre(paid - cost, groups) + centre(value, anchors)
    else:
        advantages = value - cost - mean
    for entry, advantage in zip(entries, (advantages / scale).tolist(), strict=True):
        entry.call.advantage = advantage
