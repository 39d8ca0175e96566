# Each method is a setting of the one loop.
mage: {}
literal:
  credit: {rule: null, cancel_settled: false, normalize: opponent, baseline: none}
lamer:
  credit: {rule: null, reward: cumulative, normalize: none}
grpo:
  memory: &none {mode: none, rule: null, playbook: false, retrieval: false}
  credit: {rule: null, reward: cumulative, traj_gamma: 0, step_gamma: 1, normalize: none, baseline: group}
gigpo:
  memory: *none
  credit: {rule: null, reward: cumulative, traj_gamma: 0, normalize: none, baseline: anchor}
react: &untrained
  memory: *none
  warm_start: {steps: 0}
  training: {updates: 0}
reflexion:
  <<: *untrained
  memory: {mode: reflections}
amem:
  <<: *untrained
  memory: {mode: reflections, rule: null, playbook: false, retrieval: true}
