# DDPG swings up Gymnasium's pendulum in a few seconds.
env:
  id: Pendulum-v1
agent:
  name: ddpg
  network:
    hidden: [64, 64]
  discount: 0.98
  n_step: 5
  batch_size: 128
  replay_ratio: 32
  warmup_steps: 800
  batches_per_call: 16
  policy_learning_rate: 3e-3
  critic_learning_rate: 3e-3
  target_rate: 0.05
eval:
  every_steps: 3_200
stop:
  steps: 32_000
