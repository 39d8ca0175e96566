"""Gymnasium's observations and action spaces as text. PettingZoo uses the same ones."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from mage.core.errors import InputError
from mage.envs.protocol import Ending

MAX_NUMBERS = 2000
MASK = "action_mask"
_COLOURS = ("grey", "red", "green", "yellow", "blue", "magenta", "cyan", "white")


def describe(observation: Any) -> str:
    if isinstance(observation, str):
        return observation
    if isinstance(observation, Mapping):
        return "\n".join(f"{key}: {describe(value)}" for key, value in observation.items() if key != MASK)
    if isinstance(observation, tuple):
        return ", ".join(map(describe, observation))
    array = np.asarray(observation)
    if array.size > MAX_NUMBERS:
        raise InputError(
            f"This game's observation holds {array.size:,} numbers, and a prompt takes {MAX_NUMBERS:,}. "
            "Choose a game with a text or small observation, or write a mage.Environment around it."
        )
    return str((array.astype(float).round(3) if array.dtype.kind == "f" else array).tolist())


def spell_colours(picture: str) -> str:
    """Terminal colours as `[red:S]`, since a colour may be all that marks the player's place."""
    picture = re.sub(r"\x1b\[[34]([0-7])(?:;1)?m", lambda match: f"[{_COLOURS[int(match[1])]}:", picture)
    return re.sub(r"\x1b\[[\d;]*m", "", picture.replace("\x1b[0m", "]")).strip("\n")


def stated_ending(info: Mapping[str, Any], truncated: bool) -> Ending | None:
    """The ending of a game that reports success in `info`, as goal-reaching games do by convention."""
    success = info.get("is_success", info.get("success"))
    if success is None:
        return None
    return Ending.WIN if success else Ending.OUT_OF_TURNS if truncated else Ending.LOSS


def reseed(env: Any, seed: int) -> None:
    """Both libraries keep a game's generator in `np_random`."""
    if isinstance(getattr(env.unwrapped, "np_random", None), np.random.Generator):
        env.unwrapped.np_random = np.random.default_rng(seed)


def legal_actions(space: Any, observation: Any, info: Mapping[str, Any]) -> tuple[str, ...]:
    """The numbers of a `Discrete` space that the mask, in the observation or in `info`, allows."""
    if type(space).__name__ != "Discrete":
        raise InputError(
            f"This game's actions are {space}, and the adapter needs Discrete ones. "
            "Choose another game, or write a mage.Environment around it."
        )
    mask = observation[MASK] if isinstance(observation, Mapping) and MASK in observation else info.get(MASK)
    return tuple(str(space.start + index) for index in range(space.n) if mask is None or mask[index])
