# The number of bases per dimension, for SARSA on dribbling (figure 4.2).
sweep: dribbling-sarsa-thesis
seeds: 10
agent.features.bases: [5, 10, 15]
