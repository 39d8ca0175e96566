description: One-box Sokoban rooms, seen in part, for the starter model on a CPU.
derive: false
env:
  name: sokoban
  boxes: 1
  min_moves: 3
  max_moves: 6
  moves_per_turn: 1
  compass: true
model:
  starter: {layers: 3, width: 64}
memory:
  reflection_max_len: 16
  step_window: 6  # all of a generated room; it bounds the prompt in long levels from a file
warm_start:
  steps: 400
training:
  updates: 120
  groups: 24
  batch_size: 4
  learning_rate: 5.0e-4
credit:
  step_gamma: 1
  normalize: global
loss:
  action_entropy: 0.05
