"""How a squad fights. The agent's orders and the enemy's styles are points in one space."""

from random import Random

from pydantic import Field

from mage.config.base import Settings

MAX_PACE = 1.8
MAX_SPACING = 7.0
MAX_DETOUR = 12.0


class Tactic(Settings):
    pace: float = Field(default=1.0, ge=0, le=MAX_PACE)
    """A factor on speed. Above 1 units run, also while they reload. At 0 they hold their posts."""
    focus: float = Field(default=0.0, ge=0, le=1)
    """0 shoots at the nearest unit, 1 at the weakest one nearby."""
    spacing: float = Field(default=0.0, ge=0, le=MAX_SPACING)
    """While it reloads, a ranged unit backs away from an enemy that is nearer than this."""
    detour: float = Field(default=0.0, ge=0, le=MAX_DETOUR)
    """Units first walk, holding fire, to a point this far to the side of the other squad's posts."""

    def mutated(self, rng: Random) -> "Tactic":
        """Scaling leaves a zero at zero, so a mutant keeps its style."""
        limits = {"pace": MAX_PACE, "focus": 1.0, "spacing": MAX_SPACING, "detour": MAX_DETOUR}
        values = {key: min(top, getattr(self, key) * rng.uniform(0.85, 1.15)) for key, top in limits.items()}
        if self.pace:
            values["pace"] = max(values["pace"], 1.1) if self.pace > 1 else min(values["pace"], 1.0)
        return Tactic(**{key: round(value, 3) for key, value in values.items()})


ORDERS = {
    "charge": Tactic(pace=1.6),
    "focus": Tactic(focus=1),
    "kite": Tactic(spacing=7),
    "hold": Tactic(pace=0, focus=0.2),
    "flank": Tactic(detour=9, focus=0.2),
}

STYLES = {
    "rusher": Tactic(pace=1.6, focus=0.1),
    "sniper": Tactic(focus=1),
    "kiter": Tactic(spacing=7, focus=0.2),
    "turtle": Tactic(pace=0, focus=0.2),
    "flanker": Tactic(detour=9, focus=0.2),
}

# Styles that only evolution brings into a pool.
HYBRIDS = {
    "raider": Tactic(pace=1.4, focus=0.8, detour=9),
    "skirmisher": Tactic(focus=0.8, spacing=6, detour=7),
}
