# The basic and the extended model of the kick, with SARSA (figure 4.15).
sweep: kick-sarsa-thesis
seeds: 15
env.kwargs.model: [basic, extended]
agent.features.bases: [[15, 11, 13], [15, 11, 13, 2]]
agent.features.separate: [[], [3]]
together: [env.kwargs.model, agent.features.bases, agent.features.separate]
