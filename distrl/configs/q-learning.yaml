# Linear Q(λ) for any environment with a few bounded observations; give it env.id.
agent:
  name: q-learning
stop:
  steps: 500_000
