# PPO for any environment, with discrete or continuous actions; give it env.id.
agent:
  name: ppo
stop:
  steps: 200_000
