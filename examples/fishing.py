"""A long and noisy task: mage train fishing.py:Fishing

No one cast tells where the fish are, and most of what is seen tells nothing at all.
"""

from random import Random

import mage

SPOTS = ("weir", "reeds", "bridge", "jetty")
CASTS, GOOD, POOR = 6, 0.7, 0.1
SIGHTS = (
    "A heron stands in the shallows.",
    "The wind turns to the west.",
    "A barge goes slowly by.",
    "It begins to drizzle.",
    "A dog barks across the water.",
    "The church clock strikes.",
    "Two swans drift downstream.",
    "The sun comes out.",
)


class Day(mage.Episode):
    def __init__(self, best, rng):
        self.best, self.rng, self.left = best, rng, CASTS
        self.opening = mage.Step("Where do you cast?", SPOTS)

    def step(self, action):
        self.left -= 1
        luck, sights = self.rng.random(), " ".join(self.rng.sample(SIGHTS, 2))
        caught = action in SPOTS and luck < (GOOD if action == self.best else POOR)
        text = f"{sights} A fish bites at the {action}." if caught else f"{sights} Nothing bites."
        ending = None if self.left else mage.Ending.DRAW
        return mage.Step(text, SPOTS if self.left else (), float(caught), ending, valid=action in SPOTS)


class Fishing(mage.Environment):
    """A fish pays 1. Casting blindly earns 1.5 a day, and knowing the spot 4.2."""

    rules = "You have six casts a day. One spot on the river is the best, all season."
    max_turns = CASTS

    def start(self, task, seed):
        return Day(Random(task.seed).choice(SPOTS), Random(seed))
