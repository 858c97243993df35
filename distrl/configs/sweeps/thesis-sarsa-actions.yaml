# The number of actions per dimension, for SARSA on dribbling (figure 4.4).
sweep: dribbling-sarsa-thesis
seeds: 10
agent.features.bases: 10
agent.action_levels: [6, 11, 16]
