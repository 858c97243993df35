# DDPG for any environment with continuous actions; give it env.id.
agent:
  name: ddpg
  network:
    hidden: [128, 128]
    critic_layer_norm: true  # It keeps a lone critic from growing too optimistic.
  replay_ratio: 32
stop:
  steps: 100_000
