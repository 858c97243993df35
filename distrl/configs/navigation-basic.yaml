# Navigation by steering alone, with a fixed head and no memory.
env:
  id: distrl/Navigation-v0
  action_repeat: 5  # A decision each second. Collisions are still tested every 200 ms.
  kwargs:
    model: basic
    reward: penalty
agent:
  name: ddpg
  network:
    subsample: 4
    convolutions: [[16, 4, 2], [16, 3, 2]]
    encoding: 64
    hidden: [64, 64]
  discount: 0.95
  batch_size: 256
  replay_ratio: 8
  warmup_steps: 10_000
  batches_per_call: 8
  target_rate: 0.02
  learning_rate_factor: {start: 1, end: 0.1, steps: 200_000}
  exploration: {start: 0.5, end: 0.2}
collect:
  envs: 64
eval:
  episodes: 200
  every_steps: 40_000
stop:
  steps: 200_000
