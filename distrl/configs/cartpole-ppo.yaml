# PPO balances Gymnasium's cart-pole.
env:
  id: CartPole-v1
agent:
  name: ppo
  rollout_steps: 512
  learning_rate: 2e-3
  learning_rate_factor: {start: 1, end: 0.2, steps: 50_000}
eval:
  episodes: 32
  every_steps: 10_000
stop:
  steps: 50_000
