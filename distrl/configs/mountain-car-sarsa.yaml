# MountainCar with SARSA(λ) on tiles.
env:
  id: MountainCar-v0
agent:
  name: sarsa
  features: {kind: tiles}
  discount: 1
  trace_decay: 0.9
  traces: replacing  # Slightly better than the default here.
  exploration: {kind: greedy}  # Values start above any return, which is exploration enough.
eval:
  episodes: 32
  every_steps: 25_000
stop:
  steps: 200_000
