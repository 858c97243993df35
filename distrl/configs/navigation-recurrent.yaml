# The soccer robot crosses a field of other robots with only its camera and its memory.
env:
  id: distrl/Navigation-v0
  action_repeat: 5
  kwargs:
    reward: penalty
    collision_penalty: 100
agent:
  name: ddpg
  network:
    subsample: 4
    convolutions: [[16, 4, 2], [16, 3, 2]]
    encoding: 64
    lstm: 64
    hidden: [64, 64]
  discount: 0.95
  n_step: 3
  window: 16
  burn_in: 4
  batch_size: 32
  replay_ratio: 8
  warmup_steps: 10_000
  batches_per_call: 8
  target_rate: 0.02
  exploration: {start: 0.5, end: 0.2}
collect:
  envs: 64
replay:
  capacity: 500_000
eval:
  episodes: 100
stop:
  steps: 600_000
