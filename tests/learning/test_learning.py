"""Training through the real command."""

import json

from support import BLOCK, TINY_ARGUMENTS, run_mage


def test_reward_rises(tmp_path):
    short = [
        "training.updates=80",
        "training.groups=64",
        "warm_start.steps=100",
        "episodes=2",
    ]
    result = run_mage("train", "kuhn", *short, "guard.every=0", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    scores = json.loads((tmp_path / "results.json").read_text())
    before, after = (scores[name]["episodes"][-1]["mean_reward"] for name in ("before", "after"))
    assert scores["after"]["exact"] and before < 0 and after > 0.1
    for control in scores["controls"].values():
        assert control["episodes"][-1]["mean_reward"] <= control["ceiling"]["static"] + 1e-9
    for text in ("Before RL", "static 0.166667", "adaptive 0.216667", "Reflection: Because"):
        assert text in result.stdout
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
