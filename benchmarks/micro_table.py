"""Win rates of scripted orders against each enemy style in `micro`, and the simulator's speed."""

import argparse
import time
from itertools import product

import numpy as np

from mage.envs.builtin.micro.environment import Micro, MicroOptions
from mage.envs.builtin.micro.episode import ACTIONS
from mage.envs.protocol import Ending, Task


def wins(environment: Micro, task: Task, opening: str, later: str) -> bool:
    episode = environment.start(task, task.seed)
    step = episode.step(opening)
    while not step.ending:
        step = episode.step(later)
    return step.ending is Ending.WIN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--battles", type=int, default=100, help="for each script and style")
    parser.add_argument("--enemy-races", default="terran,protoss")
    arguments = parser.parse_args()
    environment = Micro(MicroOptions(enemy_races=arguments.enemy_races))
    styles, seeds = environment.opponents, range(arguments.battles)

    began = time.process_time()
    results = [
        wins(environment, Task(seed, opponent=style), opening, later)
        for opening, later, style, seed in product(ACTIONS, ACTIONS, styles, seeds)
    ]
    speed = len(results) / (time.process_time() - began)
    rates = 100 * np.reshape(results, (len(ACTIONS), len(ACTIONS), len(styles), -1)).mean(axis=-1)

    print(f"| Order | {' | '.join(style.name for style in styles)} | mix |")
    print("|---" * (len(styles) + 2) + "|")
    for index, order in enumerate(ACTIONS):
        row = rates[index, index]
        print(f"| `{order}` | {' | '.join(f'{rate:.0f}' for rate in (*row, row.mean()))} |")
    print("\nA script is an opening and then a standing order.")
    print(f"Best single script: {rates.mean(axis=2).max():.1f}%")
    print(f"Best single opening, then told the style: {rates.max(axis=1).mean(axis=1).max():.1f}%")
    print(f"Best script for each style: {rates.max(axis=(0, 1)).mean():.1f}%")
    print(f"{speed:,.0f} battles a second of CPU time")


if __name__ == "__main__":
    main()
