"""The row that each update logs, and the warnings that go with it."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from statistics import pstdev
from typing import Any

from mage.agent.policy import Kind
from mage.envs.protocol import Ending, Environment
from mage.evaluation.diagnosis import FINDINGS, early_causes
from mage.rollout.trajectory import MetaEpisode

log = logging.getLogger(__name__)

_WIDE_GAP = 0.25
_FLUCTUATION_WINDOW = 20
_EXPECTED_LATE = ("entropy-gone-early", "no-reward-variance")


def groups_of(played: Sequence[MetaEpisode]) -> list[list[MetaEpisode]]:
    return [list(members) for _, members in groupby(played, lambda meta: meta.assignment.group)]


def tally_play(played: Sequence[MetaEpisode], environment: Environment, horizon: int) -> Counter[str]:
    """Totals that add up over ranks. Episodes past the `horizon` have no reward of their own in the row."""
    totals: Counter[str] = Counter()
    for members in groups_of(played):
        calls = [call for meta in members for call in meta.calls()]
        actions = [call for call in calls if call.kind is Kind.ACTION]
        reflections = [call for call in calls if call.kind is Kind.REFLECTION]
        episodes = [episode for meta in members for episode in meta.episodes]
        reward, category = sum(episode.reward for episode in episodes), environment.category(members[0].task)
        totals.update(
            {
                "groups": 1,
                "flat_groups": not any(call.advantage for call in calls),
                "calls": len(calls),
                "cut_off": sum(call.reply.cut_off for call in calls),
                "memory_drops": sum(call.dropped > 0 for call in calls),
                "tokens": sum(call.reply.prompt_tokens + call.reply.reply_tokens for call in calls),
                "actions": len(actions),
                "invalid_actions": sum(not call.valid for call in actions),
                "reflections": len(reflections),
                "valid_reflections": sum(call.valid for call in reflections),
                "cut_off_reflections": sum(call.reply.cut_off for call in reflections),
                "episodes": len(episodes),
                "wins": sum(episode.ending is Ending.WIN for episode in episodes),
                "reward": reward,
                "squared reward": sum(episode.reward**2 for episode in episodes),
                f"opponent reward/{category}": reward,
                f"opponent episodes/{category}": len(episodes),
            }
        )
        for number in range(min(horizon, max(len(meta.episodes) for meta in members))):
            rewards = [meta.episodes[number].reward for meta in members if number < len(meta.episodes)]
            totals.update({f"episode reward/{number:06}": sum(rewards), f"episode episodes/{number:06}": len(rewards)})
    return totals


def _mean_rewards(totals: Mapping[str, float], heading: str) -> dict[str, float]:
    names = sorted(key.partition("/")[2] for key in totals if key.startswith(f"{heading} episodes/"))
    return {name: totals[f"{heading} reward/{name}"] / totals[f"{heading} episodes/{name}"] for name in names}


def warn_of_another_model(row: Mapping[str, Any]) -> None:
    if (gap := row["logprob_gap"] or 0) > _WIDE_GAP:
        log.warning(
            f"Update {row['update']}: vLLM's log-probabilities are {gap:.2f} from the trainer's. Check that it serves "
            "model.name, unquantised, and applies the adapter to every layer."
        )


class Monitor:
    """Turns totals into a row, and remembers the little that takes history."""

    def __init__(self) -> None:
        self._first_entropy: float | None = None
        self._entropies: list[float] = []
        self._warned: set[str] = set()

    def row(self, totals: Counter[str]) -> dict[str, Any]:
        def ratio(part: str, *whole: str) -> float | None:
            size = sum(totals[name] for name in whole)
            return totals[part] / size if size else None

        entropy = ratio("action_entropy", "action_tokens")
        if entropy is not None:
            self._first_entropy = self._first_entropy or entropy
            self._entropies = [*self._entropies, entropy][-_FLUCTUATION_WINDOW - 1 :]
        changes = [after - before for before, after in pairwise(self._entropies)]
        reward = ratio("reward", "episodes")
        row = {
            "reward": reward,
            "reward_spread": max(0.0, (ratio("squared reward", "episodes") or 0) - (reward or 0) ** 2) ** 0.5,
            "reward_by_episode": list(_mean_rewards(totals, "episode").values()),
            "reward_by_opponent": _mean_rewards(totals, "opponent"),
            "success_rate": ratio("wins", "episodes"),
            "entropy": entropy,
            "entropy_fluctuation": pstdev(changes) if len(changes) > 1 else None,
            "entropy_decay": 1 - entropy / self._first_entropy if entropy is not None and self._first_entropy else None,
            "reflection_entropy": ratio("reflection_entropy", "reflection_tokens"),
            "kl": ratio("kl", "anchored_tokens"),
            "valid_reflection_rate": ratio("valid_reflections", "reflections"),
            "reflection_cut_off_rate": ratio("cut_off_reflections", "reflections"),
            "invalid_action_rate": ratio("invalid_actions", "actions"),
            "cut_off_rate": ratio("cut_off", "calls"),
            "zero_advantage_rate": ratio("flat_groups", "groups"),
            "clip_rate": ratio("clipped", "action_tokens", "reflection_tokens"),
            "logprob_gap": ratio("logprob_gap", "action_tokens", "reflection_tokens"),
            "loss": ratio("loss", "steps"),
            "grad_norm": ratio("grad_norm", "steps"),
        }
        counts = (
            "episodes",
            "calls",
            "tokens",
            "merged_tokens",
            "memory_drops",
            "failures",
            "steps",
            "skipped_steps",
        )
        return row | {name: int(totals[name]) for name in counts}

    def warn(self, row: Mapping[str, Any], still_exploring: bool) -> None:
        """Once for each kind. A policy that has settled late in a run is expected to have flat groups."""
        for cause in early_causes(row):
            if cause not in self._warned and (still_exploring or cause not in _EXPECTED_LATE):
                self._warned.add(cause)
                log.warning(f"Update {row['update']}: {' '.join(FINDINGS[cause])}")

    def state(self) -> dict[str, Any]:
        return {"first_entropy": self._first_entropy, "entropies": self._entropies}

    def load(self, state: Mapping[str, Any]) -> None:
        self._first_entropy, self._entropies = state["first_entropy"], state["entropies"]
