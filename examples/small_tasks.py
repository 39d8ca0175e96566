"""Six small tasks, with no hook that helps training. Train one: mage train small_tasks.py:Lockers

Each hides something that stays the same from one episode to the next. Three episodes are enough to win the last.
Their `ceilings` only give scores a scale. small_tasks.yaml trains one agent on four, and holds two out.
"""

from random import Random

import mage


class Guess(mage.Episode):
    """One question, and a reply for each outcome."""

    def __init__(self, question, options, answer, if_right, if_wrong, prize=1):
        self.opening = mage.Step(question, options)
        self.answer, self.if_right, self.if_wrong, self.prize = answer, if_right, if_wrong, prize

    def step(self, action):
        if action == self.answer:
            return mage.Step(self.if_right, reward=self.prize, ending=mage.Ending.WIN)
        return mage.Step(self.if_wrong, ending=mage.Ending.LOSS, valid=action in self.opening.actions)


def told_once(options, episodes):
    """The ceilings of a guess whose answer any first episode reveals."""
    return mage.Ceilings(static=1 / options, adaptive=1 if episodes > 1 else 1 / options, oracle=1)


class Lockers(mage.Environment):
    """Trial and error: only the agent's own move says which locker was empty. Without memory it wins 1 in 3."""

    rules = "The payroll is kept in one locker, the same one every night."
    moves = ("force the top locker", "force the bottom locker", "pick the lock of the corner one")

    def start(self, task, seed):
        answer = Random(task.seed).choice(self.moves)
        return Guess("What do you try tonight?", self.moves, answer, "Banknotes!", "Only old boots.", prize=2500)

    def ceilings(self, mix, seat, episodes):
        return mage.Ceilings(static=2500 / 3, adaptive=2500 * min(1, episodes / 3), oracle=2500)


class Platform(mage.Environment):
    """The fact is buried in chatter. Without memory it wins 1 in 5."""

    rules = "Catch the night train. It always leaves from the same side of the station."
    sides = ("north side", "south side", "river side", "market side", "old yard")

    def start(self, task, seed):
        side, delay = Random(task.seed).choice(self.sides), Random(seed).randrange(2, 9)
        news = (
            f"No train here. A bus is {delay} minutes late. A cleaner leans on her mop and, after some thought "
            f"about the matter, tells you that night trains use the {side} these days. It starts to rain."
        )
        return Guess("Where do you wait?", self.sides, side, "You climb aboard.", news)

    def ceilings(self, mix, seat, episodes):
        return told_once(len(self.sides), episodes)


class Order(mage.Episode):
    DRINKS, SIZES = ("tea", "coffee", "hot chocolate"), ("small cup", "large mug")

    def __init__(self, regular):
        self.drink, self.size = regular.choice(self.DRINKS), regular.choice(self.SIZES)
        self.opening = mage.Step("Your regular walks in. What do you brew?", self.DRINKS)
        self.right_drink = None

    def step(self, action):
        if self.right_drink is None:
            self.right_drink = action == self.drink
            look = "She nods." if self.right_drink else "She frowns."
            tip = 3 if self.right_drink else -1
            return mage.Step(f"{look} What do you pour it in?", self.SIZES, tip, valid=action in self.DRINKS)
        right_size = action == self.size
        ending = mage.Ending.WIN if right_size and self.right_drink else mage.Ending.LOSS
        said = "Just right, she says." if right_size else "She sighs at the size."
        return mage.Step(said, reward=2 if right_size else -1, ending=ending, valid=action in self.SIZES)


class Barista(mage.Environment):
    """Two facts, learnt on different turns. Without memory it wins 1 in 6."""

    rules = "Serve a regular, who always wants the same drink in the same size."

    def start(self, task, seed):
        return Order(Random(task.seed))

    def ceilings(self, mix, seat, episodes):
        def by_elimination(tries):
            return 4 * min(1, tries / 3) + 3 * min(1, tries / 2) - 2

        return mage.Ceilings(static=by_elimination(1), adaptive=by_elimination(episodes), oracle=5)


class Witnesses(mage.Environment):
    """Only the reward shows whom to believe. Without memory it wins 1 in 5, and by elimination 3 in 5.

    With `memory.reflection_max_len=16`, a reflection has room for one of the five statements.
    """

    rules = "Find the thief, who sleeps in the same hideout every night. People will tell you things."
    hideouts = ("mill", "chapel", "docks", "quarry", "orchard")
    witnesses = ("butcher", "nurse", "student", "driver", "judge")

    def start(self, task, seed):
        hideout, night = Random(task.seed).choice(self.hideouts), Random(seed)
        claims = {who: night.choice(self.hideouts) for who in night.sample(self.witnesses, len(self.witnesses))}
        claims["nurse"] = hideout
        heard = " ".join(f"Try the {place} next time, mutters the {who}." for who, place in claims.items())
        return Guess("Which place do you raid?", self.hideouts, hideout, f"Caught! {heard}", f"Nobody. {heard}")

    def ceilings(self, mix, seat, episodes):
        return told_once(len(self.hideouts), episodes)


class Passwords(mage.Environment):
    """A rule carries over, not an answer: the challenge is new every time. Without memory it wins 1 in 4."""

    rules = "The sentry calls a season, and expects an animal. The pairing never changes."
    seasons, animals = ("spring", "summer", "autumn", "winter"), ("fox", "owl", "hare", "wolf")

    def start(self, task, seed):
        season = Random(seed).randrange(4)
        animal = self.animals[(season + Random(task.seed).randrange(4)) % 4]
        call = f"The sentry calls {self.seasons[season]}. Your reply?"
        return Guess(call, self.animals, animal, "Pass, friend.", f"Halt! The word was {animal}.")

    def ceilings(self, mix, seat, episodes):
        return told_once(len(self.animals), episodes)


class Wells(mage.Environment):
    """A miss names the answer, in plain words: the simplest kind of adaptation. Without memory it wins 1 in 4."""

    rules = "One well in the village has water, the same one all summer."
    wells = ("stone well", "brick well", "church well", "farm well")

    def start(self, task, seed):
        well = Random(task.seed).choice(self.wells)
        hint = f"Dry. A child points to the {well}."
        return Guess("Where do you draw?", self.wells, well, "The bucket is full.", hint)

    def ceilings(self, mix, seat, episodes):
        return told_once(len(self.wells), episodes)
