extends: haggle.yaml
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
