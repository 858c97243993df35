# The soccer robot learns to kick while it walks, with decentralised SARSA(λ).
env:
  id: distrl/Kick-v0
runner: local  # One core is enough, and a seed then gives one result.
agent:
  name: sarsa
  features: {kind: triangular, radius: 1, bases: [15, 11, 13, 2], separate: [3]}  # A grid for each foot.
  action_levels: [4, 5, 5]
  learning_rate: 0.04
  state_learning_rate: 0.1
  steps_per_update: 4096
collect:
  envs: 256
eval:
  episodes: 250
stop:
  steps: 2_000_000
