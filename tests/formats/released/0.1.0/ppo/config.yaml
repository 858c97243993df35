format: 1
env:
  id: distrl/Coin-v0
  kwargs: {}
  isolate: false
  action_bounds: null
  action_repeat: 1
  timeout_seconds: 120.0
agent:
  name: ppo
  discount: 0.99
  exploration:
    start: 0.0
    end: 0.0
    floor: null
    decay: linear
    steps: 18
    episodes: null
    kind: policy
    theta: 0.15
  start_from: null
  teacher: null
  network:
    hidden: [4]
    critic_hidden: null
    activation: tanh
    critic_layer_norm: false
    frames: 1
    subsample: 1
    convolutions: [[16, 8, 4], [32, 4, 2]]
    encoding: 128
    lstm: null
    encoder: null
    policy: null
    critic: null
  observation_scale: running
  reward_scale: auto
  max_gradient_norm: 0.5
  learning_rate_factor: null
  capture: true
  rollout_steps: 32
  max_lag: 1
  epochs: 10
  batch_size: 16
  learning_rate: 0.001
  gae_lambda: 0.95
  clip: 0.2
  entropy_bonus: 0.0
  value_weight: 0.5
  initial_std: 0.6
runner: local
ray:
  address: null
  worker_cpus: 1.0
  wait_seconds: 30.0
  exclude: []
collect:
  workers: 1
  envs: 2
  max_age_seconds: 0.25
replay:
  shards: 1
  capacity: 1000000
  memory_bytes: 4000000000
  folder: /var/tmp
  prioritised: false
  priority_exponent: 0.6
  importance_exponent: 0.5
robot:
  listen: null
  advertise: null
  seed_from: null
  share: 0.5
  capacity: 1000000
  max_debt: 1000.0
  policy_every_seconds: 0.05
stop:
  steps: 60
  episodes: null
  seconds: null
  return: null
eval:
  source: none
  episodes: 16
  every_steps: 3
  max_episode_steps: null
checkpoint:
  every_seconds: 300.0
  keep: 2
log:
  every_seconds: 2.0
device: cpu
threads: 1
max_restarts: 3
seed: 0
