# The soccer robot learns to dribble fast and close, with the linear actor-critic.
env:
  id: distrl/Dribbling-v0
  kwargs:
    fault_penalty: 2  # The paper's reward alone is soft on faults. Metrics do not depend on it.
runner: local  # One core is enough, and a seed then gives one result.
agent:
  name: actor-critic
  features:
    kind: triangular
    radius: 1
    bases: [21, 11, 11]  # Fine in distance, to slow down just before a touch.
    ranges: [[100, 700], [-1.2, 1.2], [-1.2, 1.2]]
  traces: accumulating
  trace_decay: 0.85
  learning_rate: 0.04
  actor_learning_rate: 0.05
  learning_rate_factor: {end: 0.1, steps: 13_000_000}
  mean_limit: 2
  exploration: {start: 0.8, end: 0.45, steps: 6_000_000}
  steps_per_update: 4096
collect:
  envs: 256
eval:
  episodes: 200
stop:
  steps: 13_000_000
