description: Bernoulli bandits with 5 arms and 10 pulls, as in RL². Only reflections cross pulls.
env:
  name: bandit
episodes: 10
model:
  starter: {layers: 1, width: 32}
memory:
  history_window: 9
training:
  updates: 80
  groups: 48
  overrun: 0
  learning_rate: 0.005
credit:  # in place of `rule: sum`, whose returns hold the luck of every later pull
  reward: cumulative
  traj_gamma: 0.3
loss:
  action_entropy: 0.1
guard:
  every: 40
