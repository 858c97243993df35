# Navigation with a moving head and memory, at the thesis's settings.
env:
  id: distrl/Navigation-v0
agent:
  name: ddpg
  network:
    convolutions: [[16, 8, 4], [32, 4, 2]]
    lstm: 128
    hidden: [200]
  observation_scale: bounds
  reward_scale: 1
  discount: 0.99
  n_step: 1
  window: 16
  burn_in: 12  # The loss is on the last 4 steps.
  batch_size: 64
  replay_ratio: 256  # One update per step.
  warmup_steps: 0
  policy_learning_rate: 1e-4
  critic_learning_rate: 1e-3
  saturation_penalty: 0
  target_rate: 0.001
  exploration: {kind: ou, theta: 0.15, decay: exponential, start: 0.4, end: 0.1, floor: 0.1, episodes: 450}
collect:
  envs: 1
replay:
  capacity: 20_000
eval:
  every_steps: 20_000
stop:
  episodes: 1_500
