# DQN for any environment with discrete actions; give it env.id.
agent:
  name: dqn
  network:
    hidden: [128, 128]
  batch_size: 128
  replay_ratio: 32
stop:
  steps: 100_000
