# DDPG with memory, for environments whose state is partly hidden; give it env.id.
agent:
  name: ddpg
  network:
    hidden: [64, 64]
    encoding: 64
    lstm: 64
  discount: 0.98
  batch_size: 32
  replay_ratio: 48
  batches_per_call: 8
  target_rate: 0.02
stop:
  steps: 50_000
