"""Train a recipe on several seeds, and print each one's scores. Some environments have a second table of their own."""

from dataclasses import replace
from statistics import fmean

import bandit_exact
import rrps_rank
from figures import arguments, mean_of, plus_minus, print_table, results, trained

import mage
from mage.evaluation.controls import play_side_by_side
from mage.evaluation.scores import paired_gain
from mage.evaluation.suite import Suite
from mage.launch.assembly import open_runner
from mage.launch.policies import load_stored
from mage.rollout.schedule import task_seed
from mage.runs.folder import RunFolder, read_config
from mage.runs.stored_agent import stored_agent

NUMBERINGS = 20
_COLUMNS = (("before", -1), ("after", 0), ("after", -1))
SEATS = ("first", "second")


def before_rl(run):
    return RunFolder(run).checkpoint(0).path


def seed_of(run):
    return read_config(run)[0].seed


def scores(runs):
    def row(seed, found):
        episodes, gains = found["after"]["episodes"], found["gain_over"]
        yield from (seed, f"{found['before']['episodes'][-1]['mean_reward']:.3f}", f"{episodes[0]['mean_reward']:.3f}")
        yield plus_minus(episodes[-1]["mean_reward"], episodes[-1]["ci95"])
        yield from (plus_minus(*gains[name]["reward"].values()) for name in gains)
        if has_ceiling:
            yield f"{found['after']['adaptation']:.3f}"

    found = [results(run) for run in runs]
    first = found[0]
    has_ceiling = first["after"]["adaptation"] is not None
    over = [f"Over `{name}`" if name != "before" else "Over before RL" for name in first["gain_over"]]
    headings = ["Seed", "Before RL", "First episode", "Last episode", *over, *["Adaptation"] * has_ceiling]
    gains = (mean_of(each["gain_over"][name]["reward"]["gain"] for each in found) for name in first["gain_over"])
    means = (mean_of(each[when]["episodes"][at]["mean_reward"] for each in found) for when, at in _COLUMNS)
    print_table(headings, [*map(row, map(seed_of, runs), found), ("Across seeds", *means, *gains)])


def totals(runs):
    def row(seed, found):
        before, after = (found[when]["total"] for when in ("before", "after"))
        yield from (seed, *(plus_minus(total["mean_reward"], total["ci95"], 2) for total in (before, after)))
        yield from (plus_minus(total["regret"], total["regret_ci95"], 2) for total in (before, after))

    headings = ["Seed", "Total before RL", "Total", "Regret before RL", "Regret"]
    print_table(headings, (row(seed_of(run), results(run)) for run in runs))


def bandit(runs):
    totals(runs)
    if read_config(runs[0])[0].episodes > bandit_exact.MOST_PULLS:
        return
    exact = [[bandit_exact.exact_total_of(agent) for agent in (before_rl(run), run)] for run in runs]
    rows = [(seed_of(run), *(f"{total:.3f}" for total in pair)) for run, pair in zip(runs, exact, strict=True)]
    means = map(mean_of, zip(*exact, strict=True))
    print_table(["Seed", "Exact total before RL", "Exact total"], [*rows, ("Mean", *means)])


def number_guessing(runs):
    def row(seed, found, name):
        totals = found["total_by_opponent"]
        return seed, name, *(plus_minus(totals[each]["mean_reward"], totals[each]["ci95"], 2) for each in latents)

    latents, rows = sorted(results(runs[0])["after"]["total_by_opponent"], reverse=True), []
    for run in runs:
        found = results(run)
        plays = {"Before RL": found["before"], "Trained": found["after"]} | found["controls"]
        rows += [row(seed_of(run), play, name) for name, play in plays.items()]
    print_table(["Seed", "Total", *latents], rows)


def wins(runs):
    def row(seed, found):
        plays = [found["before"], *found["controls"].values()]
        own = (f"{episode['success_rate']:.3f}" for episode in found["after"]["episodes"])
        return seed, " / ".join(own), *(f"{play['episodes'][-1]['success_rate']:.3f}" for play in plays)

    headings = ["Seed", "Wins by episode", "In the last, before RL", *results(runs[0])["controls"]]
    print_table(headings, (row(seed_of(run), results(run)) for run in runs))


def rrps(runs):
    rrps_rank.print_ranks(runs, matches=3, kept=runs[0].parent / "bots.json")


def tictactoe(runs):
    """Losses in 500 games a seat against the held-out search, by episode."""
    settings = {"eval.mix": {"mcts-1000": 1}, "eval.episodes": 5, "eval.samples": 1000}

    def row(seed, run):
        by_seat = mage.evaluate(None, settings, checkpoint=run)["by_seat"]
        return seed, *(", ".join(str(round(e["loss_rate"] * e["count"])) for e in by_seat[seat]) for seat in SEATS)

    print_table(["Seed", "Losses moving first", "Losses moving second"], map(row, map(seed_of, runs), runs))


def webshop(runs):
    def row(seed, run):
        episodes = results(run)["after"]["episodes"]
        shares = (e["statistics"]["exploratory_share"] for e in episodes)
        return seed, ", ".join(f"{e['success_rate']:.3f}" for e in episodes), ", ".join(f"{s:.3f}" for s in shares)

    print_table(["Seed", "Success by episode", "Share of exploratory turns"], map(row, map(seed_of, runs), runs))


def alfworld(runs):
    """One numbering of a game's places is mostly luck. So each game is played under many, and counts once."""

    if read_config(runs[0])[0].env.model_dump().get("view") != "brief":
        return

    def by_game(played):
        wins = [meta.episodes[-1].reward for meta in played]
        return [fmean(wins[start : start + NUMBERINGS]) for start in range(0, len(wins), NUMBERINGS)]

    def row(seed, run):
        after, before = (runner.play(games, load_stored(stored_agent(each)).at(0)) for each in (run, before_rl(run)))
        controls = play_side_by_side(runner, load_stored(stored_agent(run)).at(0), after, ["no-memory", "swapped"])
        own, *others = map(by_game, (after, before, controls["no-memory"], controls["swapped"]))
        return seed, mean_of(others[0]), mean_of(own), *(plus_minus(*paired_gain(own, o).values()) for o in others)

    recipe = read_config(runs[0])[0]
    with open_runner(recipe) as runner:
        games = [
            replace(
                game, tasks=[replace(task, seed=task_seed("test", number)) for task in game.tasks], chance_key=number
            )
            for index, game in enumerate(Suite(runner, recipe.eval).assignments)
            for number in range(index * NUMBERINGS, (index + 1) * NUMBERINGS)
        ]
        headings = ["Seed", "Before RL", "Last episode", "Over before RL", "Over `no-memory`", "Over `swapped`"]
        print_table(headings, map(row, map(seed_of, runs), runs))


OWN_TABLES = {"mdp": totals, "gymnasium": wins, "textarena": wins}
OWN_TABLES |= {table.__name__: table for table in (alfworld, bandit, number_guessing, rrps, tictactoe, webshop)}

if __name__ == "__main__":
    asked = arguments(__doc__, "recipe")
    start = asked.overrides.get("seed", 0)
    finished = trained(asked.recipe, asked.overrides, asked.out, range(start, start + asked.seeds))
    scores(finished)
    if own_table := OWN_TABLES.get(read_config(finished[0])[0].env_names[0].partition(":")[0]):
        own_table(finished)
