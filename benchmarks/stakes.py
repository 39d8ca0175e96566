"""Does normalising by opponent help, when one type plays Kuhn poker for ten times the stakes?"""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import pstdev

import mage
from mage.envs.builtin.kuhn.game import Kuhn

STAKES = {"conservative": 10, "aggressive": 1, "equilibrium": 1}
NORMALISERS = ("opponent", "global")


class Hand(mage.Episode):
    def __init__(self, hand, task):
        self.hand, self.stake, self.opening = hand, STAKES[task.opponent.type], hand.opening

    def step(self, action):
        step = self.hand.step(action)
        return replace(step, reward=self.stake * step.reward)


class Stakes(Kuhn):
    def start(self, task, seed):
        return Hand(super().start(task, seed), task)

    def start_enumerated(self, task, pick):
        return Hand(super().start_enumerated(task, pick), task)

    def ceilings(self, mix, seat, episodes):
        return None


def main():
    from figures import arguments, mean_of, print_table, results, trained, updates_of

    def figures(run):
        after, mix = results(run)["after"], Kuhn().mix
        chips = sum(mix[name] * own[-1]["mean_reward"] / STAKES[name] for name, own in after["by_opponent"].items())
        changes = [later["entropy"] - earlier["entropy"] for earlier, later in pairwise(updates_of(run))]
        return chips / sum(mix.values()), after["episodes"][-1]["mean_reward"], pstdev(changes)

    asked = arguments(__doc__, seeds=6)
    # The derived floor and penalty would follow the high stakes alone.
    shared = {"env.name": f"{__file__}:Stakes", "credit.std_floor": 0.1, "credit.invalid_penalty": 0.1}
    recipe, rows = Path(__file__).with_name("kuhn-short.yaml"), {}
    for name in NORMALISERS:
        settings = shared | {"credit.normalize": name} | asked.overrides
        rows[f"`{name}`"] = [figures(run) for run in trained(recipe, settings, asked.out / name, range(asked.seeds))]
    rows["Difference"] = [[a - b for a, b in zip(*pair, strict=True)] for pair in zip(*rows.values(), strict=True)]
    headings = ["`credit.normalize`", "Chips, at even stakes", "Chips, as staked", "Entropy's fluctuation"]
    print_table(headings, ((name, *map(mean_of, zip(*seeds, strict=True))) for name, seeds in rows.items()))


if __name__ == "__main__":
    main()
