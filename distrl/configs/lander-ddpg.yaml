# DDPG lands Gymnasium's lunar lander. It needs gymnasium[box2d].
env:
  id: LunarLanderContinuous-v3
agent:
  name: ddpg
  network:
    hidden: [64, 64]
    critic_layer_norm: true
  discount: 0.995
  n_step: 12
  batch_size: 128
  replay_ratio: 16
  policy_delay: 2
  critic_learning_rate: 2e-3
  learning_rate_factor: {start: 1, end: 0.1, steps: 296_000}
  target_rate: 0.02
  exploration: {kind: ou, theta: 0.3, start: 0.25, end: 0.1}  # With Gaussian noise, some runs only hover.
replay:
  capacity: 100_000
eval:
  every_steps: 37_000
stop:
  steps: 296_000
