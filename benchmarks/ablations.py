"""Train with and without each of the starter kit's mechanisms, and print what it is worth in the last episode."""

from pathlib import Path
from typing import NamedTuple

from figures import arguments, mean_of, print_table, results, trained

TASKS = Path(__file__).parents[1] / "examples" / "small_tasks.py"
SHORT = {"training.updates": 60, "eval.samples": 300, "eval.controls": False}
HINDSIGHT = {"reflection.form": "free", "loss.hindsight": 4, "training.replays": 256}


class Setup(NamedTuple):
    recipe: str
    settings: dict
    without: dict[str, dict]
    """By mechanism, the settings that take it away."""


SETUPS = {
    "Barista": Setup(
        f"{TASKS}:Barista",
        SHORT,
        {
            "quoting": HINDSIGHT | {"training.groups": 16},
            "forecast": {"loss.forecast": 0},
            "sentences": {"model.starter.sentences": 0},
        },
    ),
    "Passwords": Setup(
        f"{TASKS}:Passwords",
        SHORT,
        {
            "forecast": {"loss.forecast": 0},
            "forecast_read": {"loss.forecast_read": 0},
            "sentences": {"model.starter.sentences": 0},
        },
    ),
    "Lockers-8": Setup(f"{TASKS}:Lockers", SHORT | {"eval.episodes": 8}, {"overrun": {"training.overrun": 0}}),
    "Platform-8": Setup(f"{TASKS}:Platform", SHORT | {"eval.episodes": 8}, {"overrun": {"training.overrun": 0}}),
    "Barista-8": Setup(f"{TASKS}:Barista", SHORT | {"eval.episodes": 8}, {"overrun": {"training.overrun": 0}}),
    "Lockers-player": Setup(
        f"{TASKS}:Lockers",
        {"player.model": "HuggingFaceTB/SmolLM2-135M-Instruct", "training.updates": 30, "eval.controls": False},
        {"advice": {"reflection.advice": False}},
    ),
    "bandit": Setup("bandit", SHORT | {"training.updates": 30}, {"warm_start.forecast": {"warm_start.forecast": 0}}),
    "sokoban": Setup(
        "sokoban", SHORT | {"warm_start.steps": 100, "training.updates": 0}, {"view": {"env.compass": False}}
    ),
}


def rewards(setup, settings, folder, seeds):
    runs = trained(setup.recipe, setup.settings | settings, folder, range(seeds))
    return [results(run)["after"]["episodes"][-1]["mean_reward"] for run in runs]


def rows(asked):
    for name, setup in SETUPS.items():
        if asked.setups == "all" or name in asked.setups.split(","):
            kept = rewards(setup, asked.overrides, asked.out / name / "all", asked.seeds)
            for mechanism, settings in setup.without.items():
                ablated = rewards(setup, asked.overrides | settings, asked.out / name / mechanism, asked.seeds)
                by_seed = (" / ".join(f"{reward:.2f}" for reward in each) for each in (kept, ablated))
                yield mechanism, name, *by_seed, mean_of((a - b for a, b in zip(kept, ablated, strict=True)), 2)


if __name__ == "__main__":
    print_table(["Mechanism", "Task", "With", "Without", "Worth"], rows(arguments(__doc__, "setups")))
