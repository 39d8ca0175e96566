description: Bernoulli bandits with 5 arms and 100 pulls, as in RL². It trains on 50, and learns to explore by hindsight.
env:
  name: bandit
episodes: 50
model:
  name: starter
  starter: {layers: 1, width: 32}
memory:
  history_window: 49
warm_start:
  steps: 30
  batch_size: 2
training:
  updates: 120
  groups: 96
  batch_size: 1
  groups_per_step: 24
  replays: 5
  overrun: 0
  epochs: 1
  optimizer: muon
  learning_rate: 0.01
  freeze_writer: true
credit:
  rule: running
  reward: cumulative
  traj_gamma: 1
loss:
  hindsight: 16  # a return holds the luck of every later pull
  action_entropy: 0
  forecast: 0
guard:
  every: 0
eval:
  episodes: 100
  samples: 1000
  controls: false
