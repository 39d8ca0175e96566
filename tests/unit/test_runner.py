"""The meta-episode loop, its driver, and who plays what."""

import json
import threading
from collections import Counter
from itertools import cycle, islice
from random import Random

import numpy as np
import pytest
from pytest import approx
from stand_ins import Corridor, Puppet, Walk, play, runner_for, suite_of

from mage.agent.policy import Kind, Reply
from mage.core.errors import InputError, RunError
from mage.envs.protocol import Ending, Environment, Episode, Options, Step
from mage.rollout.schedule import TrainingTasks, fingerprint, fixed_set
from mage.rollout.scripted import named_agent
from mage.rollout.transcripts import transcript_row


def test_requests_are_batched_and_every_episode_is_closed():
    corridor, puppet = Corridor(), Puppet()
    played = play(runner_for(corridor), puppet, episodes=2, count=5)
    assert (puppet.batches, corridor.closed) == ([5] * 5, 10)
    assert len({request.key for request in puppet.requests}) == 25
    assert [episode.reward for meta in played for episode in meta.episodes] == [1] * 10


def test_reflections_wait_for_the_longest_episode_and_are_written_together():
    stalls = iter(["stay", "go", "go", "stay"])  # the first walk takes four turns, and the others two
    puppet = Puppet(act=lambda _request: next(stalls, "go"))
    play(runner_for(Corridor()), puppet, episodes=2, count=3)
    assert puppet.batches == [3, 3, 1, 1, 3, 3, 3]


def test_an_invalid_action_costs_a_turn_until_the_forfeit():
    corridor = Corridor()
    [meta] = play(runner_for(corridor), Puppet(lambda _: "fly"), episodes=1)
    [episode] = transcript_row(meta, corridor)["episodes"]
    assert (episode["ending"], episode["reward"]) == ("out_of_turns", -3)
    assert [(turn["text"], turn["valid"]) for turn in episode["turns"]] == [("fly", False)] * 6


class Duel(Episode):
    """Never ends. The opponent moves `run` times for each move of the agent's."""

    def __init__(self, seat, run):
        self.movers = islice(cycle([False] + [True] * run), seat, None)
        self.opening = self.step("")

    def step(self, action):
        return Step("Move.", ("go",), valid=action == "go", for_opponent=next(self.movers))


class Duels(Environment):
    rules, seats, hosts_players, max_turns, forfeit = "Play.", 2, True, 3, -1.0

    class Options(Options):
        run: int = 1

    def start(self, task, seed):
        return Duel(task.seat, self.options.run)


class Rival:
    def act(self, observation, actions, rng):
        return "go"


@pytest.mark.parametrize(("run", "reward"), [(1, -1), (4, -1), (1000, 0)])
def test_either_seat_forfeits_unless_it_is_the_opponent_who_stalls(command, tmp_path, run, reward):
    population = {"opponents": {"rival": {"player": f"{__name__}:Rival"}}}
    recipe = tmp_path / "duel.yaml"
    recipe.write_text(json.dumps({"env": {"name": f"{__name__}:Duels", "run": run}, "population": population}))
    scores = json.loads(command("eval", recipe, "eval.samples=4", "--agent", "always:junk", "--json").out)
    assert [rows[0]["mean_reward"] for rows in scores["by_seat"].values()] == [reward] * 2
    for seat in ("first", "second"):
        lines = command("play", recipe, f"eval.seat={seat}", "--json", stdin="junk\n" * 9).out.splitlines()
        assert (json.loads(lines[-1])["done"], json.loads(lines[-1])["reward"]) == (True, reward)


def test_play_can_stop_at_a_win():
    puppet = Puppet(lambda request: "go" if request.memory.reflections else "stay")
    summary = (
        suite_of(runner_for(Corridor(), {"protocol.stop_at_win": True, "eval.samples": 2})).evaluate(puppet).summary
    )
    assert [(row["success_rate"], row["pass_at_k"]) for row in summary["episodes"]] == [(0, 0), (1, 1)]
    assert len(puppet.asked(Kind.REFLECTION)) == 2


@pytest.mark.parametrize(("replay", "deals"), [(True, 2), (False, 6)])
def test_the_deal_can_be_replayed(replay, deals):
    corridor = Corridor()
    play(runner_for(corridor, {"protocol.replay_deal": replay}), Puppet(), count=2)
    assert len(set(corridor.seeds)) == deals


@pytest.mark.parametrize("workers", [0, 2])
def test_a_hanging_environment_times_out_and_is_named(workers):
    released = threading.Event()

    def hang_on_task_one(task):
        try:
            released.wait(30 if task.seed == 1 else 0)
        except Exception:  # a careless environment must not swallow the time-out
            released.wait(30)

    runner = runner_for(Corridor(on_step=hang_on_task_one, workers=workers), {"env.timeout": 0.5})
    played = play(runner, Puppet(), episodes=1, count=4)
    released.set()
    assert [meta.failure for meta in played] == [None, Ending.ENVIRONMENT_ERROR, None, None]
    assert played[1].failure_message.startswith("corridor, task 1: no answer within env.timeout, 0.5 s, from step()")


def test_threads_keep_to_the_number_of_workers():
    corridor, open_at_once = Corridor(workers=3), []
    corridor.on_step = lambda _: open_at_once.append(len(corridor.seeds) - corridor.closed)
    assert not any(meta.failure for meta in play(runner_for(corridor), Puppet(), count=10))
    assert max(open_at_once) <= 3


def test_ctrl_c_closes_every_open_episode():
    def interrupt(_):
        raise KeyboardInterrupt

    corridor = Corridor()
    with pytest.raises(KeyboardInterrupt):
        play(runner_for(corridor), Puppet(interrupt), count=4)
    assert corridor.closed == 4


@pytest.mark.parametrize("workers", [0, 4])
def test_a_failure_is_counted_and_never_scored(workers):
    corridor = Corridor(workers=workers)
    suite = suite_of(runner_for(corridor, {"eval.samples": 8}))
    corridor.on_step = lambda task: 1 / (task != suite.assignments[5].tasks[0])
    evaluation = suite.evaluate(Puppet())
    assert (evaluation.summary["failures"], evaluation.summary["samples"]) == (1, 7)
    assert [row["mean_reward"] for row in evaluation.summary["episodes"]] == [1, 1, 1]
    assert evaluation.last_rewards == [1, 1, 1, 1, 1, None, 1, 1]


def test_too_many_failures_stop_the_run_and_bad_input_stops_it_at_once():
    def refuse(_):
        raise InputError("no such level")

    with pytest.raises(RunError, match=r"8 of 8.*the server is down"):
        suite_of(runner_for(Corridor(), {"eval.samples": 8})).evaluate(
            Puppet(lambda _: Reply(error="the server is down"))
        )
    with pytest.raises(InputError, match="no such level"):
        play(runner_for(Corridor(on_step=refuse)), Puppet())


@pytest.mark.parametrize("step", [("a", 1.0), Step("a", reward=float("nan")), Step(3)])
def test_a_malformed_step_is_a_failure(step):
    class Faulty(Corridor):
        def start(self, task, seed):
            episode = super().start(task, seed)
            episode.step = lambda _: step
            return episode

    [meta] = play(runner_for(Faulty()), Puppet())
    assert "expected a Step" in meta.failure_message


def kuhn_groups(groups, members=1, key=0, **population):
    runner = runner_for("kuhn", {"population": population, "episodes": 4})
    return TrainingTasks(runner.environment, runner.settings).groups(key, groups, members, suite_of(runner).mix)


def test_members_share_the_deal_and_sample_differently():
    first, second, stranger, _ = kuhn_groups([0, 1], members=2)
    assert (first.tasks, first.chance_key) == (second.tasks, second.chance_key)
    assert first.key != second.key and first.chance_key != stranger.chance_key
    assert kuhn_groups([1]) == [stranger] != kuhn_groups([1], key=1)


def test_groups_follow_the_mix_and_take_both_seats():
    tasks = [assignment.tasks[0] for assignment in kuhn_groups(range(3000))]
    counts = Counter(task.opponent.name for task in tasks)
    assert counts == approx({"conservative": 900, "aggressive": 1500, "equilibrium": 600}, abs=90)
    assert sum(task.seat for task in tasks) == approx(1500, abs=90)


def test_a_training_opponent_switches_once_to_another_type_in_the_same_seat():
    switches = Counter()
    for assignment in kuhn_groups(range(600), switch_probability=0.5):
        types = [task.opponent.type for task in assignment.tasks]
        switches[tuple(n + 1 for n in range(1, 4) if types[n] != types[n - 1])] += 1
        assert len({(task.seat, task.seed) for task in assignment.tasks}) == 1
    assert switches == approx({(): 300, (2,): 100, (3,): 100, (4,): 100}, abs=40)


def test_a_test_opponent_switches_where_it_is_told():
    runner = runner_for("kuhn", {"eval": {"episodes": 5, "switch_at": 3, "samples": 20}})
    for assignment in suite_of(runner).assignments:
        a, b, c, d, e = (task.opponent.type for task in assignment.tasks)
        assert a == b != c == d == e
    summary = suite_of(runner).evaluate(Puppet(), deterministic=True).summary
    assert (summary["exact"], summary["adaptation"]) == (False, None)
    with pytest.raises(InputError, match="at least two types"):
        suite_of(runner_for("kuhn", {"eval": {"switch_at": 2, "mix": {"cfr": 1}}})).evaluate(Puppet())


def test_the_test_set_has_the_proportions_of_the_mix_in_each_seat():
    tasks = [assignment.tasks[0] for assignment in suite_of(runner_for("kuhn", {"eval.samples": 20})).assignments]
    expected = {"conservative": 3, "aggressive": 5, "equilibrium": 2}
    assert [Counter(task.opponent.name for task in tasks if task.seat == seat) for seat in (0, 1)] == [expected] * 2


def test_no_seed_is_in_two_splits():
    seeds = {assignment.tasks[0].seed for assignment in kuhn_groups(range(500))}
    for split in ("validation", "test"):
        seeds |= {assignment.tasks[0].seed for assignment in fixed_set(Corridor(), split, [], [0], 500, 1)}
    assert len(seeds) == 1500


def test_the_test_set_is_hashed_whatever_the_order_of_the_files():
    def hashed(items):
        corridor = Corridor()
        corridor.items = lambda _: items
        assignments = fixed_set(corridor, "test", [], [0], 1000, 3)
        assert sorted(assignment.tasks[0].item for assignment in assignments) == sorted(items)
        assert all(len(set(assignment.tasks)) == 1 for assignment in assignments)  # the goal never changes
        return fingerprint(corridor, [assignment.tasks[0] for assignment in assignments])

    levels = [f"level-{n}" for n in range(30)]
    assert hashed(levels) == hashed(Random(0).sample(levels, 30)) != hashed(levels[1:])


@pytest.mark.parametrize("exact", [True, False])
def test_the_hash_follows_the_mix_and_not_the_seed(exact):
    def hashed(mix, seed=0):
        runner = runner_for("kuhn", {"seed": seed, "eval": {"mix": mix, "samples": 8}})
        return suite_of(runner).evaluate(named_agent("always:bet", runner.prompter), None, exact).summary["test_set"]

    assert hashed({"cfr": 1, "aggressive": 3}) == hashed({"aggressive": 6, "cfr": 2}, seed=9)
    assert hashed({"cfr": 1, "aggressive": 3}) != hashed({"cfr": 3, "aggressive": 1})


def test_numpy_values_and_undefined_statistics_leave_plain_json(monkeypatch):
    monkeypatch.setattr(Walk, "step", lambda *_: Step("end", ending=Ending.WIN, valid=np.bool_(True)))
    monkeypatch.setattr(Walk, "statistics", lambda _: {"ratio": float("nan"), "steps": np.float32(1)})
    corridor = Corridor()
    [meta] = play(runner_for(corridor), Puppet(), episodes=1)
    assert json.dumps(meta.episodes[0].statistics) == '{"steps": 1.0}'
    assert '"valid": true' in json.dumps(transcript_row(meta, corridor))
