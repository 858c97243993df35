# Dribbling with DDPG, at the thesis's settings.
env:
  id: distrl/Dribbling-v0
agent:
  name: ddpg
  network:
    hidden: [200, 200]
  observation_scale: bounds
  reward_scale: 1
  discount: 0.99
  n_step: 1
  batch_size: 32
  replay_ratio: 32  # One update per step.
  warmup_steps: 0
  policy_learning_rate: 1e-4
  critic_learning_rate: 1e-3
  saturation_penalty: 0
  target_rate: 0.001
  exploration: {kind: gaussian, decay: exponential, start: 1, end: 0.15, floor: 0.01, episodes: 150}
collect:
  envs: 1
replay:
  capacity: 100_000
eval:
  episodes: 100
  every_steps: 10_000
stop:
  episodes: 500
