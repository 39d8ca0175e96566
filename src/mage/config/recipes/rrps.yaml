description: Repeated rock-paper-scissors. It trains against 33 RoShamBo bots, and plays 1,000 throws against all 43.
env:
  name: rrps
  block: 10
episodes: 14  # training plays the first blocks of a match
model:
  name: starter
  starter: {width: 128, head_width: 32}
memory:
  history_window: 12  # enough throws to count what follows each
  reflection_max_len: 200  # room for a whole block
warm_start:
  steps: 60
  batch_size: 2
  learning_rate: 0.004
  forecast: 2
training:
  updates: 440
  groups: 33
  batch_size: 1  # a group's members part at their first throws, so more matches teach more
  groups_per_step: 7
  overrun: 0
  epochs: 1
  optimizer: muon
  learning_rate: 0.005
  freeze_writer: true
credit:
  rule: running
  reward: cumulative
  step_gamma: 0
  traj_gamma: 0
loss:
  action_entropy: 0.07
  entropy_decay_fraction: 0  # with less, the bots that remember a whole match exploit it
  forecast: 6
  forecast_read: 0
  forecast_given_action: true
guard:
  every: 0
eval:
  episodes: 100
  mix: {training: 33, held_out: 10}  # the same weight for every bot
  samples: 43
  temperature: 1  # the stronger bots predict any agent that never draws lots
  controls: false
