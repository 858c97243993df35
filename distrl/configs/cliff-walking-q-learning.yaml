# CliffWalking with tabular Q-learning.
env:
  id: CliffWalking-v1
agent:
  name: q-learning
  learning_rate: 0.5
  trace_decay: 0
eval:
  episodes: 1
  max_episode_steps: 100
stop:
  steps: 20_000
