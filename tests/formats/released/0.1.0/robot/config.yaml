format: 1
env:
  id: null
  kwargs: {}
  isolate: false
  action_bounds: null
  action_repeat: 1
  timeout_seconds: 120.0
agent:
  name: ddpg
  discount: 0.98
  exploration:
    start: 0.4
    end: 0.1
    floor: null
    decay: linear
    steps: 18
    episodes: null
    kind: gaussian
    theta: 0.15
  start_from: null
  teacher: null
  network:
    hidden: [4]
    critic_hidden: null
    activation: relu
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
  max_gradient_norm: null
  learning_rate_factor:
    start: 1.0
    end: 0.1
    floor: null
    decay: linear
    steps: 7000
    episodes: null
  capture: true
  batch_size: 8
  replay_ratio: 4.0
  warmup_steps: 10
  n_step: 3
  batches_per_call: 4
  window: 16
  burn_in: 4
  target_rate: 0.02
  target_period: 1
  critic_head_start: 1000
  policy_learning_rate: 0.001
  critic_learning_rate: 0.003
  bounding: squashing
  saturation_penalty: 0.0001
  critics: 1
  policy_delay: 1
  target_noise: 0.0
  target_noise_limit: 0.5
runner: local
ray:
  address: null
  worker_cpus: 1.0
  wait_seconds: 30.0
  exclude: []
collect:
  workers: 0
  envs: 16
  max_age_seconds: 0.25
replay:
  shards: 1
  capacity: 1000
  memory_bytes: 4000000000
  folder: /var/tmp
  prioritised: false
  priority_exponent: 0.6
  importance_exponent: 0.5
robot:
  listen: 127.0.0.1:0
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
