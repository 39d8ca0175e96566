extends: kuhn-scripted
description: A shorter Kuhn run, which every row of the published comparisons gets.
warm_start:
  steps: 100
training:
  updates: 90
  groups: 64
  checkpoint_every: 90
guard:
  every: 0
eval:
  controls: false
