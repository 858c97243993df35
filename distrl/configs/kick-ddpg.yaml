# The soccer robot learns to kick at the goal without stopping, with DDPG.
env:
  id: distrl/Kick-v0
agent:
  name: ddpg
  network:
    hidden: [64, 64]
  # Timing the last steps takes millimetres of ρ near the ball.
  observation_scale: [[140, 200], [-0.3, 0.3], [-0.3, 0.3]]
  discount: 0.97
  n_step: 4
  replay_ratio: 8
  warmup_steps: 10_000
  policy_delay: 2
  policy_learning_rate: 2e-3
  critic_learning_rate: 4e-3
  learning_rate_factor: {start: 1, end: 0.1, steps: 1_000_000}
  target_rate: 0.03
  exploration: {start: 0.4, end: 0.1}
collect:
  envs: 128
replay:
  capacity: 300_000
eval:
  episodes: 256
stop:
  steps: 1_000_000
