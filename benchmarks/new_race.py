"""How soon agents with and without memory learn micro combat, and then an enemy race that they have never met.

The first two figures are of the last test episode, and the others of training play, over all episodes.
"""

from statistics import fmean, linear_regression

from figures import arguments, mean_of, print_table, results, trained, updates_of

AGENTS = {"mage": {}, "grpo": {"method": "grpo"}}
NEW_RACE = {"env.enemy_races": "burrower", "training.updates": 40}
WIN_RATE, WINDOW = 0.6, 5  # one update alone is too noisy to say when a rate is reached


def episodes_to_reach(updates):
    rates = [update["success_rate"] for update in updates]
    ends = (end for end in range(WINDOW, len(rates) + 1) if fmean(rates[end - WINDOW : end]) >= WIN_RATE)
    end = next(ends, None)
    return f"{sum(update['episodes'] for update in updates[:end]):,}" if end else "never"


def row(races, method, runs):
    def slope(updates):
        return 10 * linear_regression(range(len(updates)), [update["success_rate"] for update in updates]).slope

    yield from (races, f"`{method}`")
    for when in ("before", "after"):
        yield mean_of(results(run)[when]["episodes"][-1]["success_rate"] for run in runs)
    yield mean_of(slope(updates_of(run)) for run in runs)
    yield " / ".join(episodes_to_reach(updates_of(run)) for run in runs)


def main():
    asked, rows = arguments(__doc__), []
    for method, own in AGENTS.items():
        settings, folder = asked.overrides | own | {"eval.controls": False}, asked.out / method
        known = trained("micro", settings, folder / "known", range(asked.seeds))
        new = [
            trained("micro", settings | NEW_RACE | {"training.start_from": str(run)}, folder / "new", [seed])[0]
            for seed, run in enumerate(known)
        ]
        rows += [row("Known", method, known), row("New", method, new)]
    headings = ["Enemy", "Method", "Wins before", "Wins after", "Gained in 10 updates", f"Episodes to {WIN_RATE:.0%}"]
    print_table(headings, rows)


if __name__ == "__main__":
    main()
