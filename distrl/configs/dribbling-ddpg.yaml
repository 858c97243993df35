# The soccer robot learns to dribble fast and close, with DDPG.
env:
  id: distrl/Dribbling-v0
  kwargs:
    fault_penalty: 1  # The paper's reward alone is soft on faults. Metrics do not depend on it.
agent:
  name: ddpg
  network:
    hidden: [64, 64]
  observation_scale: [[130, 270], [-0.3, 0.3], [-0.3, 0.3]]  # Fine resolution where the feet meet the ball.
  # Slowing for a touch takes several decisions and pays off later: so noise lingers, and returns are long.
  exploration: {kind: ou, theta: 0.4, start: 0.3, end: 0.1}
  n_step: 14
  batch_size: 256
  replay_ratio: 8
  warmup_steps: 10_000
  policy_delay: 2
  policy_learning_rate: 1e-3
  critic_learning_rate: 2e-3
  learning_rate_factor: {end: 0.05, steps: 4_000_000}
  target_rate: 0.03
collect:
  envs: 128
replay:
  capacity: 300_000
eval:
  episodes: 256
  every_steps: 50_000
stop:
  steps: 4_000_000
