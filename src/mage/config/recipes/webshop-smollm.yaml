description: WebShop on compact pages, with SmolLM2-135M-Instruct on a CPU. Set env.data for the real catalogue.
episodes: 5
env:
  name: webshop
  pages: compact
  results_per_page: 5
  text_words: 10
  option_values: 2
  goals_per_product: 4
  max_turns: 8
  reward: success  # with partial credit, it pays to buy the same near miss again
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  kv_tokens: 65536
prompts:
  brief: true
actions:
  max_tokens: 12
memory:
  history_window: 1
  reflection_max_len: 24
  reflection_sees_memory: true  # its prompt then shares the episode's
warm_start:
  steps: 60
  batch_size: 1
  learning_rate: 0.005
training:
  updates: 10
  groups: 8
  batch_size: 4
  replays: 0  # they would teach it to search for words that worked by luck
  calls_per_step: 200
  optimizer: muon
  learning_rate: 0.0005
credit:
  reward: cumulative
  traj_gamma: 0.3
loss:
  action_entropy: 0.02
  action_kl: 0.05  # once a group's members agree, Muon would take full steps on noise
guard:
  every: 0
eval:
  samples: 83
