"""The races, their units, and how a unit takes damage and recovers."""

from dataclasses import dataclass, replace
from typing import Literal

Race = Literal["terran", "protoss", "zerg", "burrower"]

MELEE = 1.0
SHIELD_DELAY = 10.0
SHIELD_REGEN = 2.0
ZERG_REGEN = 0.38


@dataclass(frozen=True, slots=True)
class UnitType:
    health: float
    shield: float
    armour: float
    damage: float
    range: float
    cooldown: float
    speed: float
    armoured: bool = False
    bonus: float = 0.0
    """Extra damage to armoured units."""
    hits: int = 1
    regen: float = 0.0
    burrows: bool = False


MARINE = UnitType(45, 0, 0, 6, 5, 0.61, 3.15)
MARAUDER = UnitType(125, 0, 1, 10, 6, 1.07, 3.15, armoured=True, bonus=10)
ZEALOT = UnitType(100, 50, 1, 8, MELEE, 0.86, 3.15, hits=2)
STALKER = UnitType(80, 80, 1, 13, 6, 1.34, 4.13, armoured=True, bonus=5)
ZERGLING = UnitType(35, 0, 0, 5, MELEE, 0.50, 4.13, regen=ZERG_REGEN)
HYDRALISK = UnitType(80, 0, 0, 12, 5, 0.59, 3.15, regen=ZERG_REGEN)

# Of about equal strength, so that orders decide a battle and the matchup does not.
SQUADS: dict[Race, tuple[UnitType, ...]] = {
    "terran": (MARINE, MARINE, MARAUDER, MARINE, MARINE),
    "protoss": (STALKER, ZEALOT, STALKER),
    "zerg": (ZERGLING, HYDRALISK, ZERGLING, HYDRALISK, ZERGLING),
}
SQUADS["burrower"] = tuple(replace(kind, burrows=True) for kind in SQUADS["zerg"])


@dataclass(slots=True)
class Unit:
    type: UnitType
    post: complex
    """Where it starts, and where its cover is."""
    position: complex
    health: float
    shield: float
    ready_at: float = 0.0
    hit_at: float = 0.0
    in_cover: bool = False
    running: bool = False
    giving_ground: bool = False
    has_circled: bool = False
    surprises: bool = False

    @classmethod
    def at(cls, kind: UnitType, post: complex) -> "Unit":
        return cls(kind, post, post, kind.health, kind.shield)

    def suffer(self, attacker: UnitType, factor: float, now: float) -> None:
        """Shields absorb each hit first, and armour is taken off the rest."""
        damage = (attacker.damage + attacker.bonus * self.type.armoured) * factor
        self.hit_at = now
        for _ in range(attacker.hits):
            rest = damage - self.shield
            self.shield = -rest if rest < 0 else 0.0
            if rest > self.type.armour:
                self.health -= rest - self.type.armour

    def recover(self, seconds: float, now: float) -> None:
        kind = self.type
        if kind.regen:
            self.health = min(kind.health, self.health + kind.regen * seconds)
        if kind.shield and now - self.hit_at > SHIELD_DELAY:
            self.shield = min(kind.shield, self.shield + SHIELD_REGEN * seconds)
