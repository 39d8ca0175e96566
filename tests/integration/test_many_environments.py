"""One agent trained on a list of environments."""

import json
from random import Random

import pytest

import mage
from mage.runs.folder import METRICS, TRANSCRIPTS, RunFolder, read_config

SIDES = ("left", "right")
SHORT = {
    "warm_start.steps": 1,
    "training.updates": 2,
    "training.groups": 6,
    "training.checkpoint_every": 1,
    "guard.every": 2,
    "guard.samples": 8,
    "eval.samples": 4,
    "eval.controls": False,
    "logging.transcripts": 6,
}


class Pick(mage.Episode):
    opening = mage.Step("Which?", SIDES)

    def __init__(self, side, prize):
        self.side, self.prize = side, prize

    def step(self, action):
        won = action == self.side
        ending = mage.Ending.WIN if won else mage.Ending.LOSS
        return mage.Step(f"It was {self.side}.", reward=self.prize * won, ending=ending, valid=won)


class Cups(mage.Environment):
    rules = "Find the pea."

    class Options(mage.Options):
        prize: float = 1

    def start(self, task, seed):
        return Pick(Random(task.seed).choice(SIDES), self.options.prize)


class Safes(Cups):
    rules = "Find the gold."


class Unseen(Cups):
    rules = "Find the zebra."

    def start(self, task, seed):
        assert task.split == "test"
        return super().start(task, seed)


def listed(prize=1000):
    return [Cups, {"name": Safes, "prize": prize}, {"name": Unseen, "weight": 0}]


def weights(run):
    return (RunFolder(run).newest_checkpoint().path / "weights.safetensors").read_bytes()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return mage.train(listed(), SHORT | {"eval.controls": True}, out=tmp_path_factory.mktemp("many") / "run")


@pytest.fixture
def no_report(run, monkeypatch):
    for module in ("mage.api.train", "mage.comparison.worker"):
        monkeypatch.setattr(f"{module}.write_own_report", lambda *_: None)  # it takes longer than these runs do


def test_each_environment_is_logged_scored_and_reported_apart(run):
    folder = RunFolder(run)
    results, [_, last] = folder.results(), folder.rows(METRICS)
    assert {label: own["weight"] for label, own in results["by_env"].items()} == {
        "Cups": 0.5,
        "Safes": 0.5,
        "Unseen": 0,
    }
    for own in results["by_env"].values():
        assert set(own["controls"]) == {"no-memory", "swapped", "untrained-writer"}
        assert own["verdict"]["headline"] == "Too few samples"
    assert last["by_env"]["Safes"]["reward"] == pytest.approx(1000 * last["by_env"]["Safes"]["success_rate"])
    assert last["reward"] < 3
    assert list(last["guard"]["scores"]) == ["reward", "reward on Cups", "reward on Safes"]
    assert {row["env"] for row in folder.rows(TRANSCRIPTS)} == {"Cups", "Safes"}
    assert list(folder.newest_checkpoint().state()["normaliser"]) == ["Cups/", "Safes/"]
    page = (run / "report.html").read_text("utf-8")
    assert page.count("Test reward in each episode</figcaption>") == 3 and "0 of 1 held out" in page


def test_one_environments_units_change_no_advantage(run, tmp_path, no_report):
    def advantages(folder):
        rows = [row for row in RunFolder(folder).rows(TRANSCRIPTS) if row["update"] == 1]
        return [episode["turns"][0]["advantage"] for row in rows for episode in row["episodes"]]

    # A prompt shows rewards, so only a model with no memory plays the same whatever they are.
    plain = SHORT | {"warm_start.steps": 0, "training.updates": 1, "memory.mode": "none", "guard.every": 0}
    large, small = (advantages(mage.train(listed(prize), plain, out=tmp_path / str(prize))) for prize in (1000, 0.001))
    assert max(map(abs, large)) > 0.2 and small == pytest.approx(large, abs=1e-3)


def test_a_held_out_environment_leaves_no_trace_in_the_weights(tmp_path, no_report):
    beside = mage.train([{"name": Unseen, "weight": 0}, Cups], SHORT, out=tmp_path / "beside")
    assert weights(beside) == weights(mage.train(Cups, SHORT, out=tmp_path / "alone"))


def test_a_resumed_run_ends_with_the_same_weights(run, tmp_path, no_report):
    stopped = mage.train(listed(), SHORT, out=tmp_path / "run", callback=lambda _: True)
    with pytest.raises(mage.InputError, match=r"envs\.1\.prize was 1000 and is now 5"):
        mage.train(listed(5), SHORT, out=stopped, resume=True)
    assert weights(mage.train(listed(), SHORT, out=stopped, resume=True)) == weights(run)


def test_a_checkpoint_is_scored_on_all_on_one_or_on_a_new_environment(run, command):
    stored = RunFolder(run).results()["by_env"]
    scores = json.loads(command("eval", "--checkpoint", run, "--json").out)
    assert scores.keys() >= {"episodes", "exact", "samples", "by_opponent", "ceiling", "adaptation", "diagnosis"}
    assert all(own["episodes"] == stored[label]["after"]["episodes"] for label, own in scores["by_env"].items())
    assert mage.evaluate(Safes, checkpoint=run)["episodes"] == stored["Safes"]["after"]["episodes"]
    assert "== Unseen (held out) ==" in command("eval", "--checkpoint", run).out
    assert "aggressive" in mage.evaluate(None, {"env.name": "kuhn", "eval.exact": False}, checkpoint=run)["by_opponent"]
    assert not mage.evaluate(checkpoint=run, mode="regression_test")["scores"].keys() & {"reward on Unseen"}


def test_an_agent_is_told_one_environments_rules(run, tmp_path, command):
    def rules(path, **choice):
        return mage.Agent.load(path, **choice)._conversation.prompter.rules

    with pytest.raises(mage.InputError, match=r"Cups, Safes, Unseen\. Choose one with env="):
        mage.Agent.load(run)
    assert rules(mage.export(run, tmp_path / "all"), env="unseen") == Unseen.rules
    assert "Did you mean 'Safes'" in command("export", run, tmp_path / "one", "--env", "Safe").err
    assert command("export", run, tmp_path / "one", "--env", "Safes").status == 0
    assert rules(tmp_path / "one") == Safes.rules


def test_a_plan_and_a_comparison_name_each_environment(run, tmp_path, command, no_report):
    planned = command("train", run / "config.yaml", "--dry-run")
    assert "Cups 50.0%, Safes 50.0%, Unseen held out" in planned.out
    once = SHORT | {"training.updates": 0, "derive": False, "memory.reflection_max_len": 2}
    _, row = mage.compare(listed(), once, vary={"episodes": [1, 2]}, seeds=1, out=tmp_path / "c")["rows"]
    results = RunFolder(tmp_path / row["runs"][0]["folder"]).results()["by_env"]
    assert row["by_env"]["Safes"]["last_episode"]["mean"] == results["Safes"]["after"]["episodes"][-1]["mean_reward"]
    assert list(read_config(run)[0].credit.env_scales) == ["Cups", "Safes"]
