# Linear SARSA(λ) for any environment with a few bounded observations; give it env.id.
agent:
  name: sarsa
  state_learning_rate: 0.2  # Learns in fewer steps than the textbook's form, which is 0.
stop:
  steps: 500_000
