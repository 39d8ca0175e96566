"""A meta-episode as readable JSON."""

from typing import Any

from mage.agent.conversation import Call
from mage.envs.protocol import Environment
from mage.rollout.trajectory import MetaEpisode


def _call(call: Call) -> dict[str, Any]:
    advantage = None if call.advantage is None else float(f"{call.advantage:.5g}")
    row = {"kind": call.kind.value, "text": call.text, "valid": call.valid, "advantage": advantage}
    return row if call.reply.text.strip() == call.text else row | {"reply": call.reply.text}


def transcript_row(meta: MetaEpisode, environment: Environment, label: str = "") -> dict[str, Any]:
    return {
        **({"env": label} if label else {}),
        "group": meta.assignment.group,
        "category": environment.category(meta.task),
        "item": meta.task.item,
        "seat": meta.task.seat,
        "episodes": [
            {
                "opponent": task.opponent and task.opponent.name,
                "turns": [
                    {"observation": turn.observation, **_call(call)}
                    for turn, call in zip(episode.transcript.turns, episode.actions, strict=True)
                ],
                "final_observation": episode.transcript.last,
                "reward": episode.reward,
                "ending": episode.ending.value,
                "reflections": [_call(call) for call in episode.reflections],
            }
            for episode, task in zip(meta.episodes, meta.assignment.tasks, strict=False)
        ],
    }
