"""How soon agents with and without memory learn micro combat, and then an enemy race that they have never met."""

from statistics import fmean, linear_regression

from figures import arguments, mean_of, print_table, results, trained, updates_of

AGENTS = {"Reflections": {}, "None": {"method": "grpo"}}
NEW_RACE = {"env.enemy_races": "burrower", "training.updates": 40}
WIN_RATE, WINDOW = 0.6, 5  # one update alone is too noisy to say when a rate is reached


def episodes_to_reach(updates):
    """All of them, if it never does."""
    rates = [update["success_rate"] for update in updates]
    ends = (end for end in range(WINDOW, len(rates)) if fmean(rates[end - WINDOW : end]) >= WIN_RATE)
    return sum(update["episodes"] for update in updates[: next(ends, None)])


def row(races, memory, runs):
    def slope(updates):
        return 10 * linear_regression(range(len(updates)), [update["success_rate"] for update in updates]).slope

    yield from (races, memory)
    for when in ("before", "after"):
        yield mean_of(results(run)[when]["episodes"][-1]["success_rate"] for run in runs)
    yield mean_of(slope(updates_of(run)) for run in runs)
    yield mean_of((episodes_to_reach(updates_of(run)) for run in runs), 0)


def main():
    asked, rows = arguments(__doc__), []
    for memory, own in AGENTS.items():
        settings, folder = asked.overrides | own | {"eval.controls": False}, asked.out / memory.lower()
        known = trained("micro", settings, folder / "known", range(asked.seeds))
        new = [
            trained("micro", settings | NEW_RACE | {"training.start_from": str(run)}, folder / "new", [seed])[0]
            for seed, run in enumerate(known)
        ]
        rows += [row("Known", memory, known), row("New", memory, new)]
    headings = ["Enemy", "Memory", "Wins before", "Wins after", "Gained in 10 updates", f"Episodes to {WIN_RATE:.0%}"]
    print_table(headings, rows)


if __name__ == "__main__":
    main()
