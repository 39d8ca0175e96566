extends: kuhn-scripted
description: Kuhn poker against an evolving pool, scored on held-out opponents.
population:
  evolution:
    enabled: true
    size: 20
    fitness: regret
eval:
  mix: {intermediate: 1, cfr: 1, random-table: 2}
