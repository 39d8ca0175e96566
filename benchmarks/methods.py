"""Tune every method alike, and then compare each one's best on new seeds, which count from 0.

`--budget N` adds rows in which reflections and transcripts each have N tokens of memory.
"""

from figures import arguments, mean_of, print_table, results, trained, updates_of

TUNING_SEEDS = (100,)
ENTROPIES = (0.05, 0.15, 0.4)
"""The setting that decides whether play leaves the best static policy, and whose units follow the credit rule."""
METHODS = {
    "mage": {},
    "lamer": {"method": "lamer"},
    "transcripts": {"memory.mode": "history"},
    "grpo": {"method": "grpo"},
    "gigpo": {"method": "gigpo"},
}


def last(run, when="after"):
    return results(run)[when]["episodes"][-1]["mean_reward"]


def tokens(run):
    return sum(update["tokens"] for update in updates_of(run))


def tuned(asked, name, settings):
    """The best entropy bonus, and its run."""
    trials = {
        entropy: trained(
            asked.recipe, settings | {"loss.action_entropy": entropy}, asked.out / f"{name}-{entropy}", TUNING_SEEDS
        )
        for entropy in ENTROPIES
    }
    best = max(trials, key=lambda entropy: sum(map(last, trials[entropy])))
    return best, trials[best][0]


def main():
    asked, compared, trials = arguments(__doc__, "recipe", seeds=6, budget=0), {}, {}
    budget = {"memory.budget": asked.budget, "memory.history_window": None}
    within = {f"{name}-{asked.budget}": METHODS[name] | budget for name in ("mage", "transcripts") if asked.budget}
    for name, own in (METHODS | within).items():
        settings = asked.overrides | own | {"eval.controls": False, "guard.every": 0}
        if name.startswith("transcripts"):  # it writes nothing, so it gets more updates for as many tokens
            [probe] = trained(asked.recipe, settings, asked.out / f"{name}-probe", TUNING_SEEDS)
            settings["training.updates"] = round(len(updates_of(probe)) * tokens(trials["mage"]) / tokens(probe))
        entropy, trials[name] = tuned(asked, name, settings)
        runs = trained(asked.recipe, settings | {"loss.action_entropy": entropy}, asked.out / name, range(asked.seeds))
        compared[name] = entropy, runs

    def row(name, entropy, runs):
        behind = [last(run) - last(first) for run, first in zip(runs, compared["mage"][1], strict=True)]
        yield from (f"`{name}`", entropy, mean_of(last(run, "before") for run in runs), mean_of(map(last, runs)))
        yield from (mean_of(behind) if name != "mage" else "", f"{sum(map(tokens, runs)) / len(runs) / 1e6:.1f} M")

    headings = ["Method", "Entropy", "Before RL", "Last episode", "Over `mage`", "Tokens"]
    print_table(headings, (row(name, *own) for name, own in compared.items()))


if __name__ == "__main__":
    main()
