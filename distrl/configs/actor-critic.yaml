# The linear actor-critic for continuous actions and a few bounded observations; give it env.id.
agent:
  name: actor-critic
stop:
  steps: 500_000
