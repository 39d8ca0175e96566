description: LatentGym's number guessing, over 10 games, with the starter model. Set env.data for its test sequences.
episodes: 10
env:
  name: number_guessing
model:
  name: starter
  starter: {numbers: 1000, width: 64, head_width: 32}
actions:
  max_tokens: 4
memory:
  history_window: 9  # a number may come back after any gap
  reflection_max_len: 16  # the last clue, or the number that was found
warm_start:
  steps: 300
  batch_size: 1
  learning_rate: 0.006
training:
  updates: 260
  groups: 16
  groups_per_step: 1  # many small steps learn fine differences sooner
  optimizer: muon
  learning_rate: 0.007
guard:
  every: 0
eval:
  samples: 150  # 50 recorded sequences for each latent
