"""`mage eval` on a served model, and the verdict on a writer for one."""

import json
import re
from pathlib import Path

import pytest

pytest.importorskip("openai", reason="needs the served extra")

from chat_double import completion, serving

import mage
from mage.core.errors import RunError
from mage.runs.folder import METRICS, RunFolder

CUPS = f"{Path(__file__).parents[1] / 'fixtures' / 'cups.py'}:Cups"
FEW = ("episodes=2", "eval.samples=40", "serving.concurrency=2")


def capable(_, body):
    """Writes down the right cup, and picks it."""
    asked = body["messages"][-1]["content"]
    cup = ["tin", *re.findall(r"under (\w+)", asked)][-1]
    return completion(cup if "Choose one" in asked else f"It was under {cup}.")


@pytest.fixture
def server():
    with serving(capable) as server:
        yield server


@pytest.fixture
def score(command, server):
    return lambda *more: command("eval", CUPS, *FEW, *more, "--model", "any", "--base-url", server.url)


def test_scoring_a_model_gives_a_verdict_with_both_controls(score, tmp_path):
    done = score("--out", tmp_path / "scores")
    assert "Verdict: The agent gains from its memory" in done.out and "Control: swapped" in done.out
    stored = RunFolder(tmp_path / "scores").results()
    assert (stored["verdict"]["answer"], set(stored["controls"])) == ("yes", {"no-memory", "swapped"})


def test_a_verdict_beside_the_scores_of_a_control_says_whose_it_is(score):
    found = json.loads(score("--control", "no-memory", "--json").out)
    assert found["episodes"][-1]["mean_reward"] < found["agent"]["episodes"][-1]["mean_reward"] == 1
    assert found["verdict"]["answer"] == "yes" and "no-memory control's" in found["verdict"]["notes"][0]
    assert "The agent itself, not under the control, earns +1.0000" in score("--control", "no-memory").out


def test_the_dry_run_counts_the_calls_and_sends_none(score, server, tmp_path):
    plan = json.loads(score("eval.temperature=1", "--dry-run", "--json", "--out", tmp_path / "scores").out)
    assert "up to about 440 calls" in score("--dry-run").out
    assert not server.bodies and not (tmp_path / "scores").exists()
    assert score("eval.temperature=1").status == 0
    assert len(server.bodies) == plan["stages"]["scores"] + plan["stages"]["controls"] == 40 * (3 + 6)


def test_a_cap_that_stops_the_controls_keeps_the_scores(score, server):
    done = score("eval.temperature=1", "serving.max_requests=130", "--json")
    found = json.loads(done.out)
    assert (found["episodes"][-1]["mean_reward"], found["verdict"]["answer"]) == (1, "maybe")
    assert "max_requests" in done.err and len(server.bodies) == 130


@pytest.mark.parametrize(("write", "kept"), [("write_results", False), ("append", True)])
def test_a_failed_write_loses_no_scores(score, monkeypatch, tmp_path, write, kept):
    def full(*_):
        raise RunError("Cannot write: No space left on device.")

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, write, full)
        done = score("--out", tmp_path)
    assert done.status == 1 and "Verdict: The agent gains" in done.out and "No space" in done.err
    assert kept or score("--out", tmp_path).status == 0
    assert RunFolder(tmp_path).results()["verdict"]["answer"] == "yes"


def pair(server, **settings):
    return {"player.model": "any", "player.base_url": server.url, "episodes": 2, "eval.samples": 60, **settings}


def test_a_writer_that_does_worse_than_the_player_alone_is_told_so(server, tmp_path):
    too_short = {"training.updates": 1, "memory.reflection_max_len": 1}  # to say which cup it was under
    run = mage.train(CUPS, pair(server, **too_short), out=tmp_path / "run")
    for found in (RunFolder(run).results(), mage.evaluate(checkpoint=run)):
        assert (found["verdict"]["answer"], found["verdict"]["headline"]) == ("no", "The player does better alone")
        assert [each["episodes"][-1]["mean_reward"] for each in found["player_alone"].values()] == [1, 1]
        assert "player-better-alone" in [each["cause"] for each in found["diagnosis"]]


def test_no_writer_is_trained_for_a_player_that_needs_none(command, server, tmp_path):
    done = command("train", CUPS, *(f"{key}={value}" for key, value in pair(server).items()), "--out", tmp_path)
    assert done.status == 0 and not list(RunFolder(tmp_path).rows(METRICS))
    assert re.search(r"Alone, the player earns 1.000.* on its own reflections.*\n.*none is trained", done.err)
    mage.train(CUPS, pair(server), out=tmp_path, resume=True, callback=lambda _: True)
    assert len(list(RunFolder(tmp_path).rows(METRICS))) == 1
