"""Replays, the notes and actions that they teach, and the gradient of imitating those."""

from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
import torch
from stand_ins import Corridor, Puppet, runner_for
from support import TOLERANCE, load, plain_logprobs, tiny_model_folder
from transformers import AutoModelForCausalLM

import mage
from mage.agent.conversation import Call
from mage.agent.policy import Kind, Prompt, Request
from mage.algorithms.hindsight import (
    advice_for_later,
    advice_on,
    best_throughout,
    gains,
    is_undecided,
    mean_outcomes,
    note,
)
from mage.algorithms.loss import PolicyGradient
from mage.config.training import LossSettings
from mage.envs.protocol import Opponent, Task
from mage.models.local.grammar import End
from mage.rollout.runner import Player
from mage.rollout.trajectory import Assignment, Outcome
from mage.training.batch import merge_calls
from mage.training.passes import backward_pass

OPEN = Path(__file__).parents[2] / "examples" / "open_tasks.py"
WIN, LOSS = mage.Ending.WIN, mage.Ending.LOSS


def replayed(environment, episodes=2, replays=256, policy=None, seed=0, myopic=False, **task):
    runner = runner_for(environment) if isinstance(environment, str | mage.Environment) else environment
    assignment = Assignment([Task(seed, "train", **task)] * episodes, seed, seed, replays=replays, myopic=myopic)
    [meta] = runner.play([assignment], policy or Puppet())
    assert not meta.failure, meta.failure_message
    return meta


def paid(outcomes):
    return {outcome.action: outcome.reward for outcome in outcomes}


def note_on(meta, room=200, holds=True, language="en"):
    first, *later = meta.episodes
    advice = [*advice_on(first), *advice_for_later(first, later)]
    return note(first, advice, holds, lambda text: len(text) <= room, language).strip()


class Ask(mage.Episode):
    def __init__(self, question, actions, pays, reply, carry=None):
        self.opening, self.pays, self.reply, self.carry = mage.Step(question, actions), pays, reply, carry

    def step(self, action):
        return mage.Step(self.reply, reward=float(self.pays(action)), ending=WIN, carry=self.carry)


def asking(actions, pays, reply, question="Which?"):
    class Asks(mage.Environment):
        rules = "RULES"

        def start(self, task, seed):
            return Ask(question, actions, pays, reply)

    return Asks()


@pytest.mark.parametrize("seed", range(5))
def test_replays_find_what_every_action_of_every_turn_would_have_earned(seed):
    runner = runner_for(f"{OPEN}:HelpDesk")
    episode = replayed(runner, seed=seed).episodes[0]
    truth, (remedy, channel) = episode.restart().inner, (turn.action for turn in episode.transcript.turns)
    assert [paid(outcomes) for outcomes in episode.outcomes] == [
        {each: ((each == truth.remedy) + (channel == truth.channel)) / 2 for each in episode.offers[0].actions},
        {each: ((remedy == truth.remedy) + (each == truth.channel)) / 2 for each in episode.offers[1].actions},
    ]


class Dial(mage.Episode):
    """Three turns, and no reward unless all are right."""

    opening = mage.Step("Dial.", ("1", "2", "3"))

    def __init__(self, code):
        self.code, self.dialled = code, ""

    def step(self, action):
        self.dialled += action
        if len(self.dialled) < len(self.code):
            return self.opening
        return mage.Step("Done.", reward=float(self.dialled == self.code), ending=LOSS)


@pytest.mark.parametrize("code", ["232", "123", "113", "111", "311"])
def test_replays_find_a_whole_plan_where_no_single_change_pays(code):
    class Safe(mage.Environment):
        rules = "RULES"

        def start(self, task, seed):
            return Dial(code)

    [episode] = replayed(Safe(), 1).episodes  # it dials 111
    assert "".join(action for each in advice_on(episode) for action in each.actions) == code
    # The actor is taught only on the turns at which it could still have won.
    taught = ["".join(outcome.action for outcome in gains(outcomes)) for outcomes in episode.outcomes]
    assert taught == [code[turn] * code.startswith("1" * turn) for turn in range(3)]


class Shop(mage.Environment):
    """To browse and come back is a detour. To ask shows something new."""

    rules, max_turns = "RULES", 6

    class Visit(mage.Episode):
        opening = mage.Step("Counter.", ["buy", "browse", "ask", "leave"])

        def step(self, action):
            if action in ("buy", "leave"):
                return mage.Step("Bye.", reward=float(action == "buy"), ending=WIN)
            pages = {"browse": mage.Step("Shelf.", ["back"]), "ask": mage.Step("It is fresh.", ["buy"])}
            return pages.get(action, self.opening)

    def start(self, task, seed):
        return self.Visit()


def test_a_detour_is_not_taught_where_the_direct_way_earns_as_much():
    [first] = replayed(Shop(), episodes=1).episodes
    assert paid(first.outcomes[0]) == {"buy": 1, "ask": 1, "leave": 0}


def test_a_way_that_looks_the_same_twice_is_no_detour_if_it_is_the_shortest():
    class Walk(mage.Episode):
        opening, rooms = mage.Step("Hall.", ["short", "long", "quit"]), None

        def step(self, action):
            ways = {"short": ["Hall.", "Hall."], "long": ["A.", "B.", "C."], "quit": []}
            self.rooms = iter(ways[action]) if self.rooms is None else self.rooms
            room = next(self.rooms, None)
            return mage.Step(room, ["on"]) if room else mage.Step("Out.", reward=float(action == "on"), ending=WIN)

    class Maze(Shop):
        def start(self, task, seed):
            return Walk()

    assert paid(replayed(Maze(), episodes=1).episodes[0].outcomes[0]) == {"short": 1, "long": 1, "quit": 0}


def test_typing_is_taught_only_where_it_does_not_tie_with_the_best_listed_action():
    def taught(listed):
        typed = [Outcome(f"find {word}", reward, word) for word, reward in (("a", 0), ("b", 0), ("c", 1))]
        return {outcome.action for outcome in gains([Outcome("usual", listed, ""), *typed])}

    assert (taught(1), taught(0), taught(2)) == ({"usual"}, {"find c"}, {"usual", "find c"})


def test_replays_change_nothing_that_the_agent_sees_or_earns():
    def seen(replays):
        puppet = Puppet()
        meta = replayed(f"{OPEN}:Concierge", 6, replays, puppet)
        return puppet.prompts, [episode.reward for episode in meta.episodes]

    assert seen(256) == seen(0)


def test_each_replay_gets_its_own_copy_of_a_carry():
    class Counts(mage.Environment):
        rules = "RULES"

        def start(self, task, seed):
            return self.resume(task, seed, [])

        def resume(self, task, seed, carry):
            carry.append("visit")
            return Ask("Which?", ("1", "2", "3"), lambda action: int(action) == len(carry), "Done.", carry)

    meta = replayed(Counts(), 3)
    assert [[each.actions for each in advice_on(episode)] for episode in meta.episodes] == [[(n,)] for n in "123"]
    assert mean_outcomes(meta) == [episode.outcomes for episode in meta.episodes]


def test_replays_stay_within_their_number_and_close_their_episodes():
    class Steady(Corridor):
        def start(self, task, seed):
            walk = super().start(task, seed)
            walk.name, walk.opening = "walk", mage.Step("walk-step0", ("go", "stay"))
            return walk

    corridor = Steady(length=4)
    [episode] = replayed(corridor, episodes=1, replays=5).episodes
    assert [set(paid(outcomes)) for outcomes in episode.outcomes] == [{"go", "stay"}] * 2
    assert len(corridor.seeds) == corridor.closed == 5


def test_a_replay_that_goes_another_way_or_fails_teaches_nothing_and_costs_nothing():
    assert not any(replayed(Corridor(), 1).episodes[0].outcomes)  # it numbers its episodes
    meta = replayed(asking(("safe", "fatal"), lambda action: {"safe": 1}[action], "Done."), 1)
    assert meta.episodes[0].reward == 1 and not meta.episodes[0].outcomes


def test_an_opponent_repeats_its_moves_and_is_not_asked_again():
    runner, rival = runner_for("tictactoe"), Puppet(act=lambda request: request.actions[-1])
    runner = replace(runner, players={"rival": Player(rival, runner.prompter)})
    opponent = Opponent("rival", {"player": "rival"}, scripted=False)
    [episode] = replayed(runner, 1, opponent=opponent).episodes
    assert len(rival.asked(Kind.ACTION)) == len(episode.opponent_moves) == 2
    for turn, outcomes in zip(episode.transcript.turns, episode.outcomes, strict=True):
        assert paid(outcomes)[turn.action] == episode.reward == 1
    assert min(paid(episode.outcomes[-1]).values()) < 1


def test_outcomes_are_averaged_with_earlier_ones_at_the_same_point():
    meta = replayed(f"{OPEN}:Tipsters", 6)
    own = [paid(episode.outcomes[0]) for episode in meta.episodes]
    for number, [outcomes] in enumerate(mean_outcomes(meta)):
        past = own[: number + 1] if number >= 3 else [own[number]]
        assert paid(outcomes) == pytest.approx({name: sum(e[name] for e in past) / len(past) for name in own[0]})


@pytest.mark.parametrize("seed", range(5))
def test_over_a_whole_meta_episode_only_the_arms_that_paid_most_are_taught(seed):
    meta = replayed("bandit", 30, seed=seed)
    totals = {arm: sum(paid(episode.outcomes[0])[arm] for episode in meta.episodes) for arm in "ABCDE"}
    best = {arm for arm, total in totals.items() if total == max(totals.values())}
    assert meta.episodes[0].restart().expert() in best
    assert all({outcome.action for outcome in gains(outcomes)} == best for [outcomes] in best_throughout(meta))
    few = replayed("bandit", 3, seed=seed)
    assert best_throughout(few) == [episode.outcomes for episode in few.episodes]


def test_a_myopic_replay_pays_only_what_its_action_earns_at_once():
    [episode] = replayed("mdp", 1, myopic=True).episodes
    taken = [turn.action for turn in episode.transcript.turns]
    assert len(episode.outcomes) == len(taken) == 10
    for turn, outcomes in enumerate(episode.outcomes):
        for door, reward in paid(outcomes).items():
            walk = episode.restart()
            assert reward == sum(walk.step(action).reward for action in [*taken[:turn], door])


@pytest.mark.parametrize("seed", range(3))
def test_the_winning_example_is_searched_for_once_and_then_taught_at_every_turn(seed):
    [episode] = replayed("number_guessing", 1, 2048, Puppet(act=lambda _: "[0]"), seed).episodes
    assert [[each.action for each in gains(turn)] for turn in episode.outcomes] == [[episode.restart().expert()]] * 10
    assert [len(turn) for turn in episode.outcomes[1:]] == [2] * 9


def test_too_few_replays_for_a_whole_search_are_shared_among_the_turns():
    [episode] = replayed("number_guessing", 1, 40, Puppet(act=lambda _: "[0]")).episodes
    assert [len(turn) for turn in episode.outcomes] == [4] * 10


@pytest.mark.parametrize("seed", range(20))
def test_the_action_with_most_gain_has_the_best_expected_reward(seed):
    rng = Random(seed)
    draws = [[Outcome(action, rng.choice((-2, -1, 0, 5))) for action in "abc"] for _ in range(9)]
    gained = {a: sum(g for draw in draws for o, g in gains(draw).items() if o.action == a) for a in "abc"}
    earned = {a: sum(paid(draw)[a] for draw in draws) for a in "abc"}
    assert earned[max(gained, key=gained.get)] == max(earned.values())


TALK = "It rained. I like the tea. Never milk or juice. Bye."
DRINKS = ("milk", "tea", "juice", "cola")


@pytest.mark.parametrize(
    ("actions", "pays", "reply", "settings", "expected"),
    [
        (DRINKS, "tea".__eq__, TALK, {}, 'I should choose tea because "I like the tea."'),
        (DRINKS, "tea".__eq__, TALK, {"room": 25}, "I should choose tea."),
        (DRINKS, "tea".__eq__, TALK, {"room": 9}, "tea."),
        (DRINKS, "tea".__eq__, "Wrong.", {}, 'I should choose tea because "Which? I chose milk. Wrong."'),
        (
            DRINKS,
            "tea".__eq__,
            TALK,
            {"holds": False, "room": 55},
            'I should choose tea because "I like the tea. Bye."',
        ),
        (DRINKS, "cola".__ne__, "No cola. Bye.", {}, 'I should avoid cola because "No cola."'),
        (DRINKS, {"tea", "cola"}.__contains__, "Yes cola. Yes tea.", {"room": 12}, "cola. tea."),
        (DRINKS, lambda _: 0, "Shut.", {}, "Which? I chose milk. Shut."),
        (DRINKS, lambda _: 0, "Shut.", {"room": 3}, ""),
        (
            ("open ...",),
            lambda action: "K12" in action,
            "Bay B7. It is K12, thanks.",
            {},
            'I should choose open K12 because "It is K12, thanks."',
        ),
        (("call ...",), "call Ann Lee".__eq__, "Ask for Ann Lee. Bye.", {"room": 9}, "Ann Lee."),
        (('serve(dish="tea")', 'serve(dish="ale")'), lambda action: "tea" in action, TALK, {"room": 9}, "tea."),
        (("茶", "奶"), "茶".__eq__, "下雨了。我喜欢茶。", {"language": "zh"}, "我应该选择茶，因为“我喜欢茶。”"),
    ],
)
def test_the_note_of_hindsight(actions, pays, reply, settings, expected):
    assert note_on(replayed(asking(actions, pays, reply)), **settings) == expected


def test_a_note_names_what_will_pay_later_only_if_the_episode_mentioned_it():
    class Week(mage.Environment):
        rules = "RULES"
        days = (
            (("tea", "ale"), "tea", "Tea, please. I now want Rome."),
            (("Oslo", "Rome"), "Rome", "Thanks."),
            (("red", "blue"), "red", "Thanks."),
        )

        def start(self, task, seed):
            return self.resume(task, seed, 0)

        def resume(self, task, seed, day):
            actions, wanted, reply = self.days[day]
            return Ask("Which?", actions, wanted.__eq__, reply, day + 1)

    meta = replayed(Week(), 3)
    assert note_on(meta, room=12) == "tea. Rome."
    monday, tuesday, wednesday = meta.episodes
    assert is_undecided([tuesday], monday, [wednesday])  # nothing later would show whether Rome mattered
    assert not is_undecided([tuesday], monday, [tuesday]) and not is_undecided([monday], tuesday, [wednesday])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_model_folder(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(folder):
    return load(folder, finetune="full")


PROMPTS = [
    Prompt("Rules.", "Go.", 4),
    Prompt("Rules.", "Go.", 4, choices=("pass", "bet", "bet twice"), reply_start="I choose"),
    Prompt("Rules.", "Go.", 4, choices=("pass", "bet ..."), thinking_tokens=16),
]


@pytest.mark.parametrize(
    ("written", "choices", "action"),
    [
        ("open M533.", ("open ...",), "open M533"),
        ("open v1.2", ("open ...",), "open v1.2"),
        ("say Well...", ("say ...",), "say Well..."),
        ("Say no.", ("Say no.", "Say ..."), "Say no."),
        ("Dial 5 now.", ("Dial ... now.",), "Dial 5 now."),
    ],
)
def test_the_full_stop_of_a_reply_that_was_begun_is_no_part_of_a_slot(model, written, choices, action):
    prompt = Prompt("Rules.", "Go.", 8, choices=choices, reply_start="I choose")
    assert model.chat.reply_text(prompt, model.chat.tokens(f"I choose {written}"), End(), False) == action


def test_a_target_has_the_masks_that_sampling_it_would_have(model):
    prompt = PROMPTS[1]
    replies = model.at(50).answer([Request(prompt, key) for key in range(40)])
    assert {reply.text for reply in replies} == set(prompt.choices)
    for reply in replies:
        target = model.chat.record(prompt, reply.text, 50)
        assert (target.ids, target.allowed) == (reply.record.ids, reply.record.allowed)
    assert model.chat.record(prompt, "fold", 1) is None


@pytest.mark.parametrize("prompt", PROMPTS)
def test_targets_add_their_weighted_log_likelihood_to_the_loss_and_leave_thinking_alone(folder, model, prompt):
    [reply] = model.answer([Request(prompt, 0)])
    targets = tuple(
        (model.chat.record(prompt, text, 1.0), weight) for text, weight in (("pass", 0.5), ("bet twice", 2))
    )
    weights = list(model.network.trainable().values())
    plain = AutoModelForCausalLM.from_pretrained(folder)
    expected = -sum(weight * plain_logprobs(plain, record).sum() for record, weight in targets)
    wanted = torch.autograd.grad(expected, list(plain.parameters()))
    model.network.model.zero_grad()
    examples = merge_calls([Call(Kind.ACTION, prompt, reply, reply.text, advantage=0.0, targets=targets)])
    objective = PolicyGradient(LossSettings(action_entropy=0))
    backward_pass(model.network, None, sorted(examples, key=lambda each: each.sequence), objective, 1.0)
    for weight, gradient in zip(weights, wanted, strict=True):
        torch.testing.assert_close(weight.grad, gradient, atol=10 * TOLERANCE, rtol=10 * TOLERANCE)
    if prompt.thinking_tokens:
        thinking = len(model.chat.tokens("<think>") + model.chat.tokens("</think>"))
        assert all(len(allowed) == 1 for allowed in targets[0][0].allowed[:thinking])
