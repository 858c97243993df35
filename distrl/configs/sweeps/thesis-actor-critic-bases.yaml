# The number of bases per dimension, for the actor-critic on dribbling (figure 4.1).
sweep: dribbling-actor-critic-thesis
seeds: 10
agent.features.bases: [5, 10, 15, 20]
