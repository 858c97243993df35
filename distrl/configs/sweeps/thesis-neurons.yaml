# The number of neurons per layer, for DDPG on dribbling (figure 4.8).
sweep: dribbling-ddpg-thesis
seeds: 10
agent.network.hidden: [[50, 50], [100, 100], [200, 200], [300, 300]]
