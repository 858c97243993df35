# Dribbling with decentralised SARSA(λ), at the thesis's settings.
env:
  id: distrl/Dribbling-v0
agent:
  name: sarsa
  features: {kind: rbf, bases: 5}
  action_levels: 11
  discount: 0.99
  learning_rate: 0.1
  trace_decay: 0.9
  traces: accumulating
  exploration: {decay: exponential, start: 1, end: 0.05, floor: 0.01, episodes: 150}
  steps_per_update: 16
collect:
  envs: 1
eval:
  episodes: 100
  every_steps: 25_000
stop:
  episodes: 500
