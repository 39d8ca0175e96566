description: ALFWorld in the games' own text, with SmolLM2-135M-Instruct on a CPU. Needs what `alfworld` needs.
env:
  name: alfworld
  workers: 8
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  kv_tokens: 65536
prompts:
  brief: true
memory:
  reflection_max_len: 48
  reflection_sees_memory: true  # its prompt then shares the episode's
warm_start:
  steps: 130
  batch_size: 1
  learning_rate: 0.003
training:
  updates: 10
  groups: 4
  batch_size: 4
  replays: 0  # one changed command seldom turns a loss into a win
  calls_per_step: 200
  optimizer: muon
  learning_rate: 0.001
credit:
  reward: cumulative
  traj_gamma: 0.3
guard:
  every: 0
