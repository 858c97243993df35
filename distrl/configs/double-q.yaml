# Linear Double Q(λ) for any environment with a few bounded observations; give it env.id.
agent:
  name: double-q
stop:
  steps: 500_000
