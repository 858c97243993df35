format: 1
env:
  id: MountainCar-v0
  kwargs: {}
  isolate: false
  action_bounds: null
  action_repeat: 1
  timeout_seconds: 120.0
agent:
  name: sarsa
  discount: 0.99
  exploration:
    start: 0.5
    end: 0.02
    floor: null
    decay: linear
    steps: 18
    episodes: null
    kind: epsilon
    theta: 0.15
  start_from: null
  teacher: null
  features:
    kind: auto
    bases: null
    ranges: null
    separate: []
    radius: 1.5
    tilings: 16
    coupling: 2
  learning_rate: 0.1
  learning_rate_factor: null
  trace_decay: 0.8
  traces: replacing
  trace_cutoff: 0.001
  decentralised: true
  shared_reward: false
  steps_per_update: 16
  max_lag: 1
  action_levels: 5
  state_learning_rate: 0.2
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
