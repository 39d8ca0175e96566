"""Kuhn poker in English and Chinese. Histories are strings of `p` (pass) and `b` (bet)."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Words:
    rules: str
    cards: tuple[str, str, str]
    actions: tuple[str, str]
    synonyms: dict[bool, dict[str, int]]
    """By whether the player faces a bet."""
    decisions: dict[str, str]
    endings: dict[tuple[int, str], str]
    """By seat and history."""
    deeds: dict[str, str]
    with_card: str
    reflection: str
    advice: dict[str, str]
    playbook_entry: str
    unseen: str
    space: str


DEEDS = {
    (0, "pp"): "checked",
    (0, "pbp"): "bet",
    (0, "pbb"): "bet",
    (0, "bp"): "folded",
    (0, "bb"): "called",
    (1, "pp"): "checked",
    (1, "pbp"): "checked and folded",
    (1, "pbb"): "checked and called",
    (1, "bp"): "bet",
    (1, "bb"): "bet",
}
"""What the other player did, by seat and history."""


def _endings(checks: str, calls: str, shows: str, folds: str, you_fold: str) -> dict[tuple[int, str], str]:
    first = {"pp": checks, "pbp": you_fold, "pbb": shows, "bp": folds, "bb": calls}
    second = {"pp": shows, "pbp": folds, "pbb": calls, "bp": you_fold, "bb": shows}
    return {(seat, history): text for seat, texts in enumerate((first, second)) for history, text in texts.items()}


ENGLISH = Words(
    rules=(
        "Kuhn poker: each player antes one chip and holds a Jack, Queen or King. "
        "Either pass or bet one more. High card wins."
    ),
    cards=("Jack", "Queen", "King"),
    actions=("pass", "bet"),
    synonyms={False: {"check": 0}, True: {"fold": 0, "call": 1}},
    decisions={
        "": "You open. Your card: {card}",
        "p": "They check. Your card: {card}",
        "b": "They bet. Your card: {card}",
        "pb": "Then they bet. Your card: {card}",
    },
    endings=_endings(
        "They check and show the {card}.",
        "They call and show the {card}.",
        "They show the {card}.",
        "They fold.",
        "You fold.",
    ),
    deeds={deed: deed for deed in DEEDS.values()},
    with_card="{deed} with the {card}",
    reflection="Because they {seen}, I should {advice}.",
    advice={"bluff": "watch for bluffs", "nerve": "test their nerve", "habit": "note their habits"},
    playbook_entry="{card} {deed}.",
    unseen="unseen",
    space=" ",
)

CHINESE = Words(
    rules="库恩扑克：共有J、Q、K三张牌，每人一张，底注一个筹码。可以过牌（或弃牌），也可以下注（或跟注）。摊牌时牌大者赢。",
    cards=("J", "Q", "K"),
    actions=("过牌", "下注"),
    synonyms={False: {"让牌": 0}, True: {"弃牌": 0, "跟注": 1}},
    decisions={
        "": "你先行动。你的手牌：{card}",
        "p": "对手过牌。你的手牌：{card}",
        "b": "对手下注。你的手牌：{card}",
        "pb": "对手随后下注。你的手牌：{card}",
    },
    endings=_endings(
        "对手过牌，亮出{card}。", "对手跟注，亮出{card}。", "对手亮出{card}。", "对手弃牌。", "你弃牌了。"
    ),
    deeds={
        "checked": "过牌",
        "bet": "下注",
        "folded": "弃牌",
        "called": "跟注",
        "checked and folded": "过牌后弃牌",
        "checked and called": "过牌后跟注",
    },
    with_card="拿着{card}{deed}",
    reflection="因为对手{seen}，我应该{advice}。",
    advice={"bluff": "提防诈唬", "nerve": "试探对手", "habit": "留意习惯"},
    playbook_entry="{card}：{deed}。",
    unseen="未见",
    space="",
)

WORDS = {"en": ENGLISH, "zh": CHINESE}
