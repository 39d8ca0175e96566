description: The paper's Sokoban rooms, seen in part, for the starter model on a CPU.
derive: false
env:
  name: sokoban
  compass: true
model:
  starter: {layers: 3, width: 64, head_width: 16, weight_scale: 1, sentences: 4}
memory:
  reflection_max_len: 16
  step_window: 0
warm_start:
  steps: 160
  learning_rate: 0.008
training:
  updates: 60
  groups: 16
  batch_size: 6
  optimizer: muon
  learning_rate: 0.003
credit:
  step_gamma: 1
  normalize: global
loss:
  action_entropy: 0.03
guard:
  every: 0
