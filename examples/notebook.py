"""From an environment to an exported agent, with no YAML and no shell. Each `# %%` begins a notebook cell."""

# %% Define an environment
import random

import mage

DOORS = ("left", "middle", "right")


class Visit(mage.Episode):
    def __init__(self, prize: str) -> None:
        self.prize = prize
        self.opening = mage.Step("Pick a door.", DOORS)

    def step(self, action: str) -> mage.Step:
        if action == self.prize:
            return mage.Step("You found it.", reward=1, ending=mage.Ending.WIN)
        return mage.Step("Nothing there.", ending=mage.Ending.LOSS, valid=action in DOORS)


class Doors(mage.Environment):
    rules = "One door hides a prize. It stays there between visits."

    def start(self, task: mage.Task, seed: int) -> Visit:
        return Visit(random.Random(task.seed).choice(DOORS))


# %% Check it
print("Faults:", mage.check_env(Doors))

# %% Train, and keep each update's metrics
history = []
run = mage.train(Doors, {"seed": 1}, callback=history.append)
print(f"{len(history)} updates, in {run}")

# %% Score it, and see what is left without its memory
scores = mage.evaluate(Doors, agent=mage.Agent.load(run))
wiped = mage.evaluate(Doors, checkpoint=run, control="no-memory")
for name, result in (("With memory", scores), ("Without", wiped)):
    print(name, [round(episode["mean_reward"], 2) for episode in result["episodes"]])

# %% Export it, load the export, and play
agent = mage.Agent.load(mage.export(run, "doors"))
for _ in range(3):
    visit = Visit(prize="right")
    action = agent.act(visit.opening.observation, visit.opening.actions)
    step = visit.step(action)
    print(action, "|", agent.end_episode(step.observation, step.reward))
