description: Repeated rock-paper-scissors. It trains against 33 RoShamBo bots, and plays 1,000 throws against all 43.
env:
  name: rrps
episodes: 4  # training plays the first blocks of a match
credit:
  reward: cumulative
  step_gamma: 0.5
eval:
  episodes: 100
  mix: {training: 33, held_out: 10}  # the same weight for every bot
  samples: 43
  temperature: 1  # the stronger bots predict any agent that never draws lots
