extends: bandit-100
description: 100 pulls of a bandit, remembered as counts and not as a window of quotations.
episodes: 100
model:
  starter: {layers: 2, width: 64, numbers: 100}
memory:
  rule: tally
  history_window: 1
  reflection_max_len: 9
warm_start:
  steps: 60
  batch_size: 1
  quotes: last
training:
  updates: 64
  groups: 64
  groups_per_step: 16
  learning_rate: 0.008
