# SAC for any environment with continuous actions; give it env.id.
agent:
  name: sac
  network:
    hidden: [128, 128]
  replay_ratio: 128
stop:
  steps: 100_000
