# The soccer robot learns to dribble fast and close, with decentralised SARSA(λ).
env:
  id: distrl/Dribbling-v0
  kwargs:
    fault_penalty: 4.5  # The paper's reward alone is soft on faults. Metrics do not depend on it.
runner: local  # One core is enough, and a seed then gives one result.
agent:
  name: sarsa
  features:
    kind: triangular
    radius: 1
    bases: [17, 11, 11]
    ranges: [null, [-1.2, 1.2], [-1.2, 1.2]]
  action_levels: 3
  shared_reward: true
  traces: accumulating
  trace_decay: 0.85
  learning_rate: 0.005
  state_learning_rate: 0.05  # Actions differ by far less than states do, so they are learned more slowly.
  learning_rate_factor: {end: 0.1, steps: 5_000_000}
  exploration: {start: 0.5, end: 0.1, steps: 2_000_000}
  steps_per_update: 4096
collect:
  envs: 256
eval:
  episodes: 200
stop:
  steps: 5_000_000
