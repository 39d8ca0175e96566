extends: kuhn
description: A short Kuhn run, which every row of the published comparisons gets.
training:
  updates: 70
  groups: 64
  overrun: 0
  optimizer: muon
  learning_rate: 0.005
  checkpoint_every: 70
guard:
  every: 0
eval:
  controls: false
