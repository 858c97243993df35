# The batch size, for DDPG on dribbling at one update per step (figure 4.9).
sweep: dribbling-ddpg-thesis
seeds: 10
agent.batch_size: [1, 8, 32, 64]
agent.replay_ratio: [1, 8, 32, 64]
together: [agent.batch_size, agent.replay_ratio]
