# SAC lands Gymnasium's lunar lander. It needs gymnasium[box2d].
env:
  id: LunarLanderContinuous-v3
agent:
  name: sac
  network:
    hidden: [64, 64]
    critic_layer_norm: true
  discount: 0.995  # With a shorter horizon, some runs settle for hovering.
  n_step: 16
  target_entropy: -2
  batch_size: 128
  replay_ratio: 16
  policy_learning_rate: 2e-3
  critic_learning_rate: 2e-3
  learning_rate_factor: {start: 1, end: 0.1, steps: 360_000}
  target_rate: 0.02
replay:
  capacity: 150_000
eval:
  every_steps: 40_000
stop:
  steps: 360_000
