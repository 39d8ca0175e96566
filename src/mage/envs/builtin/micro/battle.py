"""The simulator. Positions are complex numbers, and nothing is random once the squads are placed."""

from copy import copy
from dataclasses import replace
from enum import IntEnum
from random import Random

from mage.envs.builtin.micro.tactics import Tactic
from mage.envs.builtin.micro.units import MELEE, SQUADS, Race, Unit

TICK = 0.25
POST_DISTANCE = 6.0
"""From the centre of the field to each squad's posts."""
COVER_RADIUS = 4.0
GUARD_RADIUS = 7.0
"""A unit that holds its post steps out to fight an enemy this near."""
COVER_DAMAGE = 0.6
EXPOSED_DAMAGE = 1.7
SURPRISE_SECONDS = 7.0
"""After this, cover faces every way: a unit that gets round later gains nothing."""
FOCUS_REACH = 1.5
"""How far beyond its range a unit will walk to shoot at a weaker target."""


class Conduct(IntEnum):
    """What a squad was seen to do. The highest value is the most telling."""

    STOOD = 0
    ADVANCED = 1
    RAN = 2
    TOOK_COVER = 3
    BACKED_AWAY = 4
    CIRCLED = 5


def _deploy(race: Race, x: float, rng: Random) -> list[Unit]:
    kinds = SQUADS[race]
    line = (complex(x, 0.7 * (place - (len(kinds) - 1) / 2)) for place in range(len(kinds)))
    return [
        Unit.at(kind, post + complex(rng.uniform(-0.5, 0.5), rng.uniform(-0.3, 0.3)))
        for kind, post in zip(kinds, line, strict=True)
    ]


def _vitality(squad: list[Unit]) -> float:
    return sum(unit.health + unit.shield for unit in squad)


def _towards(start: complex, end: complex, stride: float) -> complex:
    distance = abs(end - start)
    return end if distance <= stride else start + (end - start) * (stride / distance)


def _underground_factor(attacker: Unit, target: Unit) -> float:
    """Burrowers turn each rule round, so that what an agent learnt against other races misleads it."""
    if attacker.type.burrows:
        if target.giving_ground:
            return COVER_DAMAGE if attacker.running else EXPOSED_DAMAGE
        return EXPOSED_DAMAGE if target.in_cover else 1.0
    if target.in_cover:
        return EXPOSED_DAMAGE if attacker.running else COVER_DAMAGE
    if attacker.running:
        return COVER_DAMAGE
    return EXPOSED_DAMAGE if attacker.has_circled else 1.0


def damage_factor(attacker: Unit, target: Unit) -> float:
    """Cover protects from all but a surprise from the side. To be run down while giving ground is as bad."""
    if attacker.type.burrows or target.type.burrows:
        return _underground_factor(attacker, target)
    if target.in_cover:
        return EXPOSED_DAMAGE if attacker.surprises else COVER_DAMAGE
    return EXPOSED_DAMAGE if attacker.running and target.giving_ground else 1.0


class Battle:
    def __init__(self, ours: Race, theirs: Race, rng: Random) -> None:
        self.ours = _deploy(ours, -POST_DISTANCE, rng)
        self.theirs = _deploy(theirs, POST_DISTANCE, rng)
        self.time = 0.0
        self._full = _vitality(self.ours), _vitality(self.theirs)

    @property
    def decided(self) -> bool:
        return not (self.ours and self.theirs)

    @property
    def strengths(self) -> tuple[float, float]:
        """The share of health and shields left: ours, then theirs."""
        return _vitality(self.ours) / self._full[0], _vitality(self.theirs) / self._full[1]

    def fork(self) -> "Battle":
        twin = copy(self)
        twin.ours, twin.theirs = ([replace(unit) for unit in squad] for squad in (self.ours, self.theirs))
        return twin

    def fight(self, ours: Tactic | None, theirs: Tactic, until: float) -> Conduct:
        """Run to the time `until`, and say what the enemy did. Without a tactic, our squad stands idle."""
        conduct = Conduct.STOOD
        if ours is None:
            for unit in self.ours:
                unit.in_cover = unit.giving_ground = False
        while self.time < until and self.ours and self.theirs:
            # Both sides decide before either acts, so that neither gains by going first.
            moves: list[tuple[Unit, complex]] = []
            shots: list[tuple[Unit, Unit]] = []
            if ours is not None:
                self._decide(self.ours, self.theirs, ours, moves, shots)
            conduct = max(conduct, self._decide(self.theirs, self.ours, theirs, moves, shots))
            self._resolve(moves, shots)
        return conduct

    def _decide(
        self,
        squad: list[Unit],
        enemies: list[Unit],
        tactic: Tactic,
        moves: list[tuple[Unit, complex]],
        shots: list[tuple[Unit, Unit]],
    ) -> Conduct:
        pace, focus, spacing, detour = tactic.pace, tactic.focus, tactic.spacing, tactic.detour
        holds, runs, now = pace == 0, pace > 1, self.time
        seen = {Conduct.STOOD}
        for unit in squad:
            here, kind = unit.position, unit.type
            stride = kind.speed * TICK
            unit.in_cover = holds and abs(here - unit.post) <= COVER_RADIUS
            unit.running, unit.giving_ground = runs, spacing > 0 and kind.range > MELEE
            if unit.in_cover:
                seen.add(Conduct.TOOK_COVER)
            if detour and not unit.has_circled:
                corner = complex(-unit.post.real, detour)
                moves.append((unit, _towards(here, corner, stride * (pace or 1))))
                unit.has_circled = abs(corner - here) <= stride
                unit.surprises = unit.has_circled and now < SURPRISE_SECONDS
                seen.add(Conduct.CIRCLED)
                continue
            reloading = unit.ready_at > now
            if reloading and not (runs or spacing):
                continue
            target, gap = _nearest(here, enemies)
            if reloading and not runs:
                if kind.range > MELEE and 0 < gap < spacing:
                    moves.append((unit, here + (here - target.position) * (stride / gap)))
                    seen.add(Conduct.BACKED_AWAY)
                continue
            if focus and gap <= kind.range + FOCUS_REACH:
                target = _weakest(here, enemies, kind.range + FOCUS_REACH * focus, focus) or target
                gap = abs(target.position - here)
            if gap <= kind.range and not reloading:
                shots.append((unit, target))
            elif not holds:
                if gap > MELEE / 2:
                    moves.append((unit, _towards(here, target.position, min(stride * pace, gap - MELEE / 2))))
                    seen.add(Conduct.RAN if runs else Conduct.ADVANCED)
            elif gap <= GUARD_RADIUS and abs(target.position - unit.post) <= COVER_RADIUS + kind.range:
                moves.append((unit, _towards(here, target.position, stride)))
            elif here != unit.post:
                moves.append((unit, _towards(here, unit.post, stride)))
        return max(seen)

    def _resolve(self, moves: list[tuple[Unit, complex]], shots: list[tuple[Unit, Unit]]) -> None:
        now = self.time
        for unit, position in moves:
            unit.position = position
        for unit, target in shots:
            target.suffer(unit.type, damage_factor(unit, target), now)
            # Cooldowns are not whole ticks: carry the remainder over, to keep the true rate of fire.
            unit.ready_at = (unit.ready_at if now - unit.ready_at < TICK else now) + unit.type.cooldown
        if any(target.health <= 0 for _, target in shots):
            self.ours = [unit for unit in self.ours if unit.health > 0]
            self.theirs = [unit for unit in self.theirs if unit.health > 0]
        self.time = now = now + TICK
        if now.is_integer():
            for unit in self.ours + self.theirs:
                unit.recover(1.0, now)


def _nearest(here: complex, enemies: list[Unit]) -> tuple[Unit, float]:
    nearest, least = enemies[0], 1e9
    for enemy in enemies:
        if (gap := abs(enemy.position - here)) < least:
            nearest, least = enemy, gap
    return nearest, least


def _weakest(here: complex, enemies: list[Unit], reach: float, focus: float) -> Unit | None:
    """The best target within reach. At a focus of 0.5, ten points of health weigh as much as a step."""
    best, least = None, 1e9
    for enemy in enemies:
        if (gap := abs(enemy.position - here)) <= reach:
            score = (1 - focus) * gap + focus * (enemy.health + enemy.shield) / 10
            if score < least:
                best, least = enemy, score
    return best
