"""Faults in the one-player games of TextArena 0.7.4 that would change a score. Each mend leaves a sound game alone."""

import re
from typing import Any


def mend_state(state: Any) -> None:
    """These faults raise, so a win or a bad loss would be left out of the score as a failure."""
    refuse, observe = state.set_invalid_move, state.add_observation

    def add_observation(*arguments: Any, **keywords: Any) -> None:
        # Countdown, Cryptarithm and Slitherlink give the sender first.
        sender_first = len(arguments) == 3 and isinstance(arguments[0], int)
        observe(*((*arguments[1:], arguments[0]) if sender_first else arguments), **keywords)

    def set_invalid_move(*arguments: Any, **keywords: Any) -> None:
        # They and ThreeCardMonte give the reward before the reason.
        swapped = len(arguments) == 2 and isinstance(arguments[1], str)
        refuse(*(arguments[::-1] if swapped else arguments), **keywords)

    state.add_observation, state.set_invalid_move = add_observation, set_invalid_move
    if not hasattr(state, "set_winners"):  # FifteenPuzzle calls it when it is solved
        state.set_winners = lambda player_ids, reason: state.set_outcome(1.0, reason)


def mend_bandit(state: Any, action: str) -> None:
    """It calls every final choice incorrect and pays the regret, so the worst button earns the most."""
    if state.game_info[0]["invalid_move"]:
        return
    means = state.game_state["ground_truth"]
    button = re.findall(r"\[(.*)\]", action)[0]  # as the game reads it
    if regret := max(means.values()) - means[button]:
        state.set_outcome(-regret, "You chose an incorrect button.")
    else:
        state.set_outcome(1.0, "Congratulations! You chose the correct button.")
