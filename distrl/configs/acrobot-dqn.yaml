# DQN swings up Gymnasium's acrobot.
env:
  id: Acrobot-v1
agent:
  name: dqn
  network:
    hidden: [128, 128]
  discount: 0.98
  n_step: 1
  batch_size: 128
  replay_ratio: 64
  learning_rate: 2e-3
  learning_rate_factor: {start: 1, end: 0.05, steps: 99_000}
  target_rate: 0.03
  exploration: {end: 0.02, steps: 12_000}
replay:
  capacity: 50_000
eval:
  episodes: 100
  every_steps: 9_000
stop:
  steps: 99_000
