description: Random MDPs with 10 states and 5 actions, over 10 episodes of 10 steps, as in RL².
env:
  name: mdp
episodes: 10
model:
  name: starter
  starter: {head_width: 32}
memory:
  history_window: 9
  reflection_max_len: 160  # room for a whole episode
warm_start:
  steps: 60
  batch_size: 4
training:
  updates: 150
  groups: 24
  batch_size: 1
  groups_per_step: 4
  replays: 50  # each door at each step
  overrun: 0
  epochs: 1
  optimizer: muon
  learning_rate: 0.005
  freeze_writer: true
credit:  # in place of `rule: sum`: a door hardly changes which rooms come later
  rule: running
  reward: cumulative
  step_gamma: 0
  traj_gamma: 0
loss:
  hindsight: 0.5
  action_entropy: 0
  forecast: 0
guard:
  every: 0
eval:
  samples: 200
  controls: false
