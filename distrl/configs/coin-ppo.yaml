# A robot learns to fetch a coin, with PPO in nine arenas at once.
env:
  id: distrl/Coin-v0
agent:
  name: ppo
  observation_scale: bounds  # Running statistics magnify the position, which misleads once the coin moves.
  discount: 0.93  # At 0.99, creeping towards the coin pays as well as arriving.
  gae_lambda: 0.7
  rollout_steps: 288
  batch_size: 144
collect:
  envs: 9
eval:
  source: none
stop:
  steps: 19_000
