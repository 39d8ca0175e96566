description: Random MDPs with 10 states and 5 actions, over 10 episodes of 10 steps, as in RL².
env:
  name: mdp
episodes: 10
memory:
  history_window: 9
  reflection_max_len: 128  # room for a whole episode
training:
  overrun: 0
credit:
  rule: sum
eval:
  samples: 200
