description: A short run on a long and noisy task, which every row of the published comparison gets.
env:
  name: ../examples/fishing.py:Fishing
memory:
  reflection_max_len: 32
training:
  updates: 50
  groups: 12
  overrun: 0
  epochs: 1
  groups_per_step: 4
  optimizer: muon
  learning_rate: 0.005
guard:
  every: 0
eval:
  samples: 300
  controls: false
