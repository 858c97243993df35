# Three ways to bound actions, for DDPG on dribbling (figure 4.10).
sweep: dribbling-ddpg-thesis
seeds: 10
agent.bounding: [squashing, zeroing, inverting]
