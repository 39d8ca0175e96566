"""Results as a person reads them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, TypeVar

from mage.cli.terminal import say, show_table
from mage.comparison.schema import Comparison, EnvFigures, Interval
from mage.core.figures import readable
from mage.evaluation.schema import (
    Ceiling,
    Compared,
    EvalResult,
    Gain,
    HoldoutPart,
    Judged,
    MeanReward,
    MixtureEvalResult,
    ReflectionPair,
    RegressionResult,
    Results,
    Scores,
    StoredResults,
    Summary,
    Total,
    Verdict,
)
from mage.evaluation.verdict import ALONE_ON

Json = Mapping[str, Any]
Part = TypeVar("Part", Results, EvalResult)
_MAX_EPISODE_COLUMNS = 6
_MAX_SAMPLE_CHARS = 200
_HIGH_CUT_OFF_RATE = 0.1
_STAGES = {
    "scores": "the scores",
    "controls": "the controls",
    "player_alone": "the player alone",
    "diagnosis": "a diagnosis, if it does not adapt",
    "retest": "a second test, if the first leaves doubt",
}
_RATES: Final = ("success_rate", "draw_rate", "loss_rate", "pass_at_k")
_STOPS_AT_WIN = "Where play stops at a win, an episode's own figures cover only the tasks not yet won. Judge by pass@k."


def _number(value: float | None, ci95: float | None = None, digits: int = 4) -> str:
    return readable(value, ci95, signed=True, decimals=digits)


def _reward(row: MeanReward) -> str:
    return _number(row["mean_reward"], row["ci95"])


def _rewards_table(heading: str, lines: Mapping[str, Sequence[MeanReward]]) -> None:
    last = max(len(rows) for rows in lines.values())
    shown = range(last) if last <= _MAX_EPISODE_COLUMNS else (0, 1, 2, last - 2, last - 1)
    rows = [[name, *(_reward(rows[n]) if n < len(rows) else "-" for n in shown)] for name, rows in lines.items()]
    show_table([heading, *(f"Episode {n + 1}" for n in shown)], rows)


def _totals_table(lines: Mapping[str, Total | None]) -> None:
    """The results of an older run have no totals."""
    totals = {name: total for name, total in lines.items() if total}
    has_regret = any(total["regret"] is not None for total in totals.values())
    rows = [
        [name, _reward(total), *[readable(total["regret"], total["regret_ci95"], decimals=4)] * has_regret]
        for name, total in totals.items()
    ]
    if rows:
        show_table(["Sum over episodes", "Reward", *["Regret"] * has_regret], rows)


def show_ceilings(ceiling: Ceiling) -> None:
    static, oracle = readable(ceiling["static"], decimals=6), readable(ceiling["oracle"], decimals=6)
    adaptive = "too large to compute" if ceiling["adaptive"] is None else readable(ceiling["adaptive"], decimals=6)
    say(f"Ceilings for the last episode: static {static}, adaptive {adaptive}, oracle {oracle}.")


def _adaptation(summary: Scores) -> str:
    return readable(summary["adaptation"], summary["adaptation_ci95"])


def _show_verdict(result: Judged) -> None:
    verdict = result["verdict"]
    say(f"Verdict: {verdict['headline']}. {verdict['reason']}")
    for note in verdict["notes"]:
        say(f"  Note: {note}")
    for finding in result["diagnosis"]:
        say(f"Diagnosis ({finding['cause']}): {finding['message']}\n  Fix: {finding['fix']}")


def _show_context(summary: Summary, before: Summary | None = None) -> None:
    if summary["ceiling"]:
        show_ceilings(summary["ceiling"])
    if summary["adaptation"] is not None:
        earlier = f", and {_adaptation(before)} before RL" if before else ""
        under = " under this control" if summary["control"] else ""
        say(f"Adaptation{under}: {_adaptation(summary)}{earlier} (0 is the best without memory, 1 is the limit).")
    if not summary["exact"] and summary["episodes"][-1]["count"] < summary["episodes"][0]["count"]:
        say(_STOPS_AT_WIN)
    if summary["invalid_rate"]:
        say(f"{summary['invalid_rate']:.1%} of the actions were not legal.")
    if summary["cut_off_rate"] >= _HIGH_CUT_OFF_RATE:
        caps = "prompts.thinking_tokens, actions.max_tokens or memory.reflection_max_len"
        say(f"{summary['cut_off_rate']:.1%} of the replies were cut off at their cap. To allow more, raise {caps}.")
    how = "Exact, by enumeration" if summary["exact"] else f"{summary['samples']:,} meta-episodes, 95% intervals"
    failed = f", {summary['failures']} more left out as system failures" if summary["failures"] else ""
    say(f"{how}{failed}. Test set {summary['test_set']}" + (f", {summary['data']}." if summary["data"] else "."))


def _show_gain(label: str, gain: Gain | None) -> None:
    if gain:
        say(f"Last episode over {label}: {_number(gain['gain'], gain['ci95'])}" + (" (paired)" if gain["ci95"] else ""))


def _rivals(result: Compared) -> dict[str, Summary]:
    """The summaries that the agent is compared with, by label. Older results have no player alone."""
    lines = {f"Control: {name}": scores for name, scores in result["controls"].items()}
    return lines | {f"Player alone, on {ALONE_ON[name]}": each for name, each in result.get("player_alone", {}).items()}


def _show_leads(result: Compared) -> None:
    labels = {"before": "the model before RL"} | {name: f"the player alone on {on}" for name, on in ALONE_ON.items()}
    for name, gain in result["gain_over"].items():
        _show_gain(labels.get(name, f"the {name} control"), gain["reward"])


def _weight(part: Compared | EnvFigures) -> str:
    return f"{part['weight']:.1%}" if part["weight"] else "held out"


def _show_by_env(parts: Mapping[str, Part], show: Callable[[Part], None]) -> None:
    for label, part in parts.items():
        say(f"\n== {label} ({_weight(part)}) ==")
        show(part)


def _show_overview(parts: Mapping[str, Compared], scores: Mapping[str, Scores], overall: Verdict) -> None:
    """A line for each environment."""
    rows = []
    for label, part in parts.items():
        rewards = [_reward(scores[label]["episodes"][n]) for n in (0, -1)]
        rows.append([label, part["verdict"]["headline"], _weight(part), *rewards, _adaptation(scores[label])])
    headings = ["Environment", "Verdict", "Weight", "First episode", "Last episode", "Adaptation"]
    show_table(headings, rows, text_columns=2)
    say(f"Verdict: {overall['headline']}.")


def show_evaluation(result: EvalResult | MixtureEvalResult) -> None:
    if result.get("update") is not None:
        say(f"The weights of update {result['update']}:")
    if "by_env" not in result:
        _show_scores(result)
        return
    parts = result["by_env"]
    _show_by_env(parts, _show_scores)
    if result["control"]:
        say("\nThe agent itself, not under the control:")
    _show_overview(parts, {label: part.get("agent", part) for label, part in parts.items()}, result["verdict"])


def _show_scores(summary: EvalResult) -> None:
    statistics = list(summary["episodes"][-1]["statistics"])
    rows = [
        [str(row["episode"]), _reward(row), *(f"{row[rate]:.1%}" for rate in _RATES)]
        + [_number(row["statistics"].get(name), digits=3).removeprefix("+") for name in statistics]
        for row in summary["episodes"]
    ]
    if summary["control"]:
        say(f"Under the {summary['control']} control:")
    show_table(["Episode", "Reward", "Wins", "Draws", "Losses", "Pass@k", *statistics], rows)
    for heading, lines in (("Opponent or type", summary["by_opponent"]), ("Seat", summary["by_seat"])):
        if len(lines) > 1:
            _rewards_table(heading, lines)
    parts = summary["total_by_opponent"]
    _totals_table({"Overall": summary["total"], **(parts if len(parts) > 1 else {})})
    _show_gain("the first", summary["over_first_episode"])
    if summary["control"]:
        _show_gain("this control, played as usual", summary["memory_gain"]["reward"])
    elif rivals := _rivals(summary):
        _rewards_table("Reward", {name: each["episodes"] for name, each in ({"Agent": summary} | rivals).items()})
        _show_leads(summary)
    _show_context(summary)
    if summary["control"]:
        say(f"The agent itself, not under the control, earns {_reward(summary['agent']['episodes'][-1])} at the end.")
    _show_verdict(summary)


def _line(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MAX_SAMPLE_CHARS else f"{text[:_MAX_SAMPLE_CHARS]}…"


def _show_reflections(pairs: Sequence[ReflectionPair]) -> None:
    if pairs:
        say("Reflections on the same episodes, before and after reinforcement learning:")
    for pair in pairs:
        episode = pair["episode"]
        say(f"  > {_line(', '.join(turn['text'] for turn in episode['turns']))}  {_line(episode['final_observation'])}")
        say(f"    Before: {_line(pair['before'])}")
        say(f"    After:  {_line(pair['after'])}")


def _show_sample(sample: Json) -> None:
    say(f"A sample meta-episode ({sample['category']}):")
    for number, episode in enumerate(sample["episodes"], 1):
        say(f"  Episode {number}")
        for turn in episode["turns"]:
            say(f"    {_line(turn['observation'])}  > {_line(turn['text'])}")
        say(f"    {_line(episode['final_observation'])}  Reward {episode['reward']:,.10g}")
        for call in episode["reflections"]:
            say(f"    {call['kind'].capitalize()}: {_line(call['text'])}")


def show_results(results: StoredResults, folder: Path) -> None:
    if "by_env" in results:
        parts = results["by_env"]
        _show_by_env(parts, _show_trained)
        _show_overview(parts, {label: part["after"] for label, part in parts.items()}, results["verdict"])
    else:
        _show_trained(results)
    say(f"These are the scores of update {results['update']}, the weights that the run loads and exports.")
    say(f"The run is in {folder}. Open report.html there.")


def _show_trained(results: Results) -> None:
    after = results["after"]
    _show_sample(results["samples"]["after"])
    _show_reflections(results["reflections"])
    lines = {"Trained": after, "Before RL": results["before"]} | _rivals(results)
    _rewards_table("Reward", {name: scores["episodes"] for name, scores in lines.items()})
    _totals_table({name: scores.get("total") for name, scores in lines.items()})
    _show_leads(results)
    now, before = (scores["episodes"][-1]["pass_at_k"] for scores in (after, results["before"]))
    if now or before:  # a log has no wins, nor has a task that only scores
        say(f"Pass@k, the share won at least once: {now:.1%}, and {before:.1%} before RL.")
    _show_context(after, results["before"] if results["update"] else None)
    _show_verdict(results)


def show_regression_test(result: RegressionResult) -> None:
    def verdict(part: HoldoutPart) -> str:
        return "regression" if part["confirmed"] else "within noise" if part["triggered"] else "ok"

    rows = [
        [
            part["part"],
            _number(part["best"]),
            _number(part["now"]),
            readable(part["allowed"], decimals=4),
            verdict(part),
        ]
        for part in result["parts"]
    ]
    show_table(["Holdout", "Best", f"Update {result['update']}", "Allowed fall", "Verdict"], rows)
    say(f"The best is update {result['best_update']}. Compared on {result['samples']:,} validation meta-episodes.")


def show_calls(plan: Json) -> None:
    stages = ", ".join(f"{count:,} for {_STAGES[name]}" for name, count in plan["stages"].items())
    say(f"Scoring takes up to about {plan['calls']:,} calls: {stages}. None was sent.")
    say("That is with episodes as long as in random play. At temperature 0, equal prompts in a batch are asked once.")
    if not (cap := plan["max_requests"]):
        say("For fewer, lower eval.samples. serving.max_requests and serving.max_tokens cap a served model.")
    elif cap < plan["calls"]:
        say(f"serving.max_requests is {cap:,}, which may stop it short.")


def show_plan(plan: Json) -> None:
    for line in plan["lines"]:
        say(line)
    show_table(plan["headings"], plan["rows"])


def show_comparison(comparison: Comparison) -> None:
    def interval(score: Interval | None, digits: int = 4) -> str:
        return _number(score["mean"], score["ci95"], digits) if score else "-"

    headings = [
        "Row",
        "Model",
        "Memory",
        "Before RL",
        "First episode",
        "Last episode",
        "Adaptation",
        "Over row 1",
        "Pass@k",
        "Tokens",
    ]
    rows = [
        [row["name"], row["model"], row["memory"]]
        + [interval(score) for score in (row["before"], row["first_episode"], row["last_episode"])]
        + [interval(row["adaptation"], 2), interval(row["over_first_row"])]
        + [interval(row["pass_at_k"], 2).removeprefix("+"), f"{row['tokens']:,}"]
        for row in comparison["rows"]
    ]
    show_table(headings, rows, text_columns=3)
    if any(row["regret"] for row in comparison["rows"]):
        sums = [[row["name"], interval(row["total"]), interval(row["regret"])] for row in comparison["rows"]]
        show_table(["Row", "Sum over episodes", "Regret"], sums)
    by_env = [
        [row["name"], label, _weight(own), interval(own["last_episode"]), interval(own["adaptation"], 2)]
        for row in comparison["rows"]
        for label, own in row["by_env"].items()
    ]
    if by_env:
        show_table(["Row", "Environment", "Weight", "Last episode", "Adaptation"], by_env, text_columns=2)
    if any(row["stop_at_win"] for row in comparison["rows"]):
        say(_STOPS_AT_WIN)
    for row in comparison["rows"]:
        if failed := sum(run["failures"] for run in row["runs"]):
            say(f"{row['name']}: {failed:,} failed test meta-episodes are left out. Its runs' reports bound the bias.")
    if comparison["ceiling"]:
        show_ceilings(comparison["ceiling"])
    say(f"Means with 95% intervals across seeds {comparison['seeds']}. CSV and JSON are in {comparison['folder']}.")
