description: WebShop on short pages, with the starter model on a CPU. Set env.data for the real catalogue.
derive: false
episodes: 5
env:
  name: webshop
  pages: compact
  results_per_page: 5
  text_words: 1
  option_values: 1
  goals_per_product: 4
  max_turns: 8
  reward: success
memory:
  history_window: 4
  reflection_max_len: 24
actions:
  max_tokens: 16
model:
  starter: {layers: 2, width: 64, vocabulary: 2048}
warm_start:
  steps: 400
  batch_size: 6
training:
  updates: 60
  groups: 12
  batch_size: 4
  learning_rate: 3.0e-4
  checkpoint_every: 20
loss:
  action_entropy: 0.01
guard:
  every: 30
  samples: 64
eval:
  samples: 193
