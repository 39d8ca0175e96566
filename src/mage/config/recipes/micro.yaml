description: Squad combat against five hidden enemy styles, for the starter model on a CPU.
derive: false
env:
  name: micro
  order_seconds: 5
  brief_rules: true
population:
  mix: {rusher: 1, sniper: 1, kiter: 1, turtle: 1, flanker: 1}
memory:
  reflection_max_len: 16
warm_start:
  steps: 200
training:
  updates: 160
  groups: 16
  batch_size: 8
  learning_rate: 1.0e-3
credit:
  step_gamma: 1
loss:
  action_entropy: 0.15
