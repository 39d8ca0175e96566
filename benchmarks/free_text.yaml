description: A 250-token prompt and 64 sampled tokens, in groups of 8.
derive: false
episodes: 1
env:
  name: free_text.py:FreeText
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  pass_tokens: 1024
memory:
  mode: none
prompts:
  brief: true
actions:
  max_tokens: 64
training:
  updates: 2
  groups: 8
  batch_size: 8
  learning_rate: 1.0e-5
loss:
  action_entropy: 0
guard:
  every: 0
eval:
  samples: 1
