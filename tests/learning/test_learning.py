"""Training through the real command."""

import json
from pathlib import Path

from support import BLOCK, TINY_ARGUMENTS, run_mage

TASKS = Path(__file__).parents[2] / "examples" / "small_tasks.py"


def test_an_agent_learns_to_adapt_with_no_recipe_and_beats_its_controls(tmp_path):
    short = ["training.updates=50", "training.groups=64", "eval.samples=200", "eval.episodes=5"]
    result = run_mage("train", f"{TASKS}:Platform", *short, "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    scores = json.loads((tmp_path / "results.json").read_text())
    rewards = [episode["mean_reward"] for episode in scores["after"]["episodes"]]
    assert rewards[0] < 0.35 and min(rewards[2:]) > 0.9  # 0.2 is the best without memory
    assert scores["verdict"]["answer"] == "yes" and scores["diagnosis"] == []
    for rival in ("before", "no-memory", "swapped"):
        gain = scores["gain_over"][rival]["reward"]
        assert gain["gain"] - gain["ci95"] > 0.3
    assert "night trains use the" in result.stdout
    assert (tmp_path / "report.html").is_file()


def test_a_run_says_what_is_wrong_with_it(tmp_path):
    (tmp_path / "block.yaml").write_text(BLOCK)
    untaught = ["actions.mode=free", "actions.max_tokens=3", "warm_start.steps=0", "memory.mode=none"]
    result = run_mage(
        "train", "kuhn", *TINY_ARGUMENTS, *untaught, "--config", tmp_path / "block.yaml", "--out", tmp_path / "run"
    )
    assert result.returncode == 0, result.stderr
    for warning in ("would be slower", "Most actions are invalid", "Most groups have no advantage"):
        assert warning in result.stderr


def test_an_impossible_budget_fails_at_start_up(tmp_path):
    result = run_mage("train", "kuhn", "model.context_tokens=20", "--out", tmp_path)
    assert result.returncode == 2 and "do not fit a context of 20" in result.stderr
    assert "Warm start" not in result.stderr
