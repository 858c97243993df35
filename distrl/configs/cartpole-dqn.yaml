# DQN balances Gymnasium's cart-pole.
env:
  id: CartPole-v1
agent:
  name: dqn
  network:
    hidden: [128, 128]
  batch_size: 128
  replay_ratio: 32
  n_step: 5
  learning_rate_factor: {end: 0.05, steps: 48_000}
eval:
  episodes: 100
  every_steps: 4_000
stop:
  steps: 48_000
