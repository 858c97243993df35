# DDPG learns Pendulum-v1 from one robot at 50 Hz, with no simulator.
agent:
  name: ddpg
  network:
    hidden: [64, 64]
  discount: 0.98
  n_step: 3
  batch_size: 128
  replay_ratio: 256
  warmup_steps: 400
  batches_per_call: 16
  policy_learning_rate: 1e-3
  critic_learning_rate: 3e-3
  target_rate: 0.02
  learning_rate_factor: {start: 1, end: 0.1, steps: 7_000}
robot:
  listen: 127.0.0.1:0
stop:
  seconds: 150
