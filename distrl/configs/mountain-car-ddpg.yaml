# DDPG rocks Gymnasium's continuous mountain car up its hill.
env:
  id: MountainCarContinuous-v0
agent:
  name: ddpg
  network:
    hidden: [64, 64]
  discount: 0.995
  n_step: 10
  batch_size: 128
  replay_ratio: 16
  warmup_steps: 0
  exploration: {kind: ou, start: 0.5, end: 0.3}  # Noise without memory never gets the car to the top.
eval:
  every_steps: 10_000
stop:
  steps: 100_000
