extends: bandit
description: The same bandits, with 100 pulls.
episodes: 100
memory:
  history_window: 99
warm_start:
  batch_size: 1
training:
  updates: 80
  groups: 8
eval:
  samples: 300
  controls: false
