"""A user's program from release 0.1.0, which uses every public name of that release. Never edit it to make it pass."""

import random
from pathlib import Path

import mage


class Round(mage.Episode):
    def __init__(self, hand, sides):
        self.hand = hand
        self.opening = mage.Step("Which hand?", sides, 0.0, None, True, False)

    def step(self, action):
        if action == self.hand:
            return mage.Step("Found.", reward=1, ending=mage.Ending.WIN)
        return mage.Step("Empty.", ending=mage.Ending.LOSS, valid=action in self.opening.actions)

    def demonstrate(self, reflections, rng):
        return rng.choice(self.opening.actions)

    def reflect(self):
        return "Because I looked, I should remember."

    def expert(self):
        return self.hand

    def statistics(self):
        return {"hands": len(self.opening.actions)}


class Hands(mage.Environment):
    class Options(mage.Options):
        sides: tuple[str, ...] = ("left", "right")

    rules = "Find the coin."
    opponents = (mage.Opponent("lefty", {"hand": 0}), mage.Opponent("righty", {"hand": 1}, "right-handed"))
    max_turns = 2

    def __init__(self, options=None, language="en"):
        super().__init__(options, language)
        self.sides = self.options.sides

    def start(self, task: mage.Task, seed: int):
        return Round(self.sides[task.opponent.params["hand"]], self.sides)

    def mutate(self, opponent, rng: random.Random):
        return {"hand": rng.randrange(2)}


RECIPE = f"""\
env: {{name: "{Path(__file__).resolve()}:Hands", sides: [west, east]}}
episodes: 2
model: {{starter: {{layers: 1, width: 32}}}}
memory: {{reflection_max_len: 4}}
warm_start: {{steps: 1}}
training: {{groups: 2, batch_size: 2}}
guard: {{every: 1, samples: 2}}
eval: {{samples: 4, controls: false}}
"""


def main():
    Path("hands.yaml").write_text(RECIPE)
    Path("seed.yaml").write_text("seed: 2")
    run = mage.train("hands.yaml", {"training.updates": 1}, config="seed.yaml", out="run")
    assert mage.train(Path("hands.yaml"), {"training.updates": 2}, config="seed.yaml", out=run, resume=True) == run
    assert len((run / "metrics.jsonl").read_text().splitlines()) == 2 and (run / "report.html").is_file()

    scores = mage.evaluate(checkpoint=run, control="no-memory")
    assert {"episodes", "exact", "samples", "by_opponent", "ceiling", "adaptation"} <= scores.keys()
    assert {"episode", "mean_reward", "ci95", "success_rate", "draw_rate", "pass_at_k"} <= scores["episodes"][0].keys()
    assert scores["by_opponent"].keys() == {"lefty", "right-handed"}
    assert mage.evaluate("hands.yaml", None, agent="expert")["episodes"][-1]["mean_reward"] == 1
    assert mage.evaluate(checkpoint=str(run), mode="regression_test")["regression"] is False

    agent = mage.Agent.load(run, {"memory.history_window": 1}, rules="Find the coin.", temperature=0)
    assert agent.act("Which hand?", ["west", "east"]) in ("west", "east")
    reflection = agent.end_episode("Empty.", reward=0)
    assert agent.reflections == [reflection] * bool(reflection) and agent.playbook == ""
    assert agent.restore(agent.to_json()).reflections == agent.reflections and agent.new(seed=1).reflections == []
    agent.save_playbook("notes.md")
    agent.load_playbook("notes.md")

    for call, kind in [
        (lambda: mage.train("hands.yaml", out=run), mage.InputError),
        (lambda: mage.Agent.from_model("starter", rules="None."), mage.InputError),
        (lambda: mage.evaluate("hands.yaml", {"env.sides": []}, agent="random"), mage.RunError),
    ]:
        try:
            call()
        except kind:
            continue
        raise AssertionError(f"expected {kind.__name__}")
    print("The program ran to its end.")


if __name__ == "__main__":
    main()
