description: Tic-Tac-Toe against an evolving pool, with the starter model on a CPU.
derive: false
episodes: 3
env:
  name: tictactoe
  board: false
population:
  mix: {mcts-100: 3, pattern: 5, random: 2}
  evolution:
    enabled: true
    size: 40
    updates_per_epoch: 10
    fitness: strength  # regret removes MCTS, and the agent then never learns to defend
    remove: 0.1
    mutate: 0.1
    add: 0.05
model:
  starter: {layers: 3, width: 64}
memory:
  history_window: 1
  reflection_max_len: 16
  reflection_sees_memory: false
warm_start:
  steps: 300
training:
  updates: 400
  groups: 24
  batch_size: 8
  learning_rate: 0.002
credit:
  step_gamma: 1
  normalize: global
loss:
  action_entropy: 0.16
  entropy_decay_fraction: 0.9
  reflection_kl: 0.3
guard:
  every: 100
eval:
  mix: {pattern: 1}
  samples: 2000
