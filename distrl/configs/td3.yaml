# TD3 for any environment with continuous actions; give it env.id.
agent:
  name: td3
  network:
    hidden: [128, 128]
  replay_ratio: 128
  n_step: 1
stop:
  steps: 100_000
