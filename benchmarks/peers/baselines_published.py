"""The settings that a user of Stable-Baselines3 would start from: the RL Baselines3 Zoo's, where it has any.

`envs`, `noise` (Gaussian σ) and `hidden` are ours; the other names are the library's.
"""

# Runs end when the referee says so. The library's schedules are functions of the share left of this length.
ENDLESS = 10**9


def falling(start, steps):
    return lambda left: start * max(0, 1 - (1 - left) * ENDLESS / steps)


_DDPG = {"gamma": 0.98, "buffer_size": 200_000, "noise": 0.1, "learning_rate": 1e-3, "hidden": [400, 300]}

PUBLISHED = {
    # The Zoo takes 10,000 random steps, but fewer reach the target sooner.
    ("Pendulum-v1", "ddpg"): _DDPG | {"learning_starts": 1_000},
    ("LunarLanderContinuous-v3", "ddpg"): _DDPG | {"learning_starts": 10_000},
    ("distrl/Dribbling-v0", "ddpg"): {"noise": 0.1},
    ("CartPole-v1", "ppo"): {
        "envs": 8,
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": falling(1e-3, 100_000),
        "clip_range": falling(0.2, 100_000),
    },
    ("Acrobot-v1", "dqn"): {
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "target_update_interval": 250,
        "train_freq": 4,
        "gradient_steps": 4,
        "exploration_fraction": 0.12 * 100_000 / ENDLESS,
        "exploration_final_eps": 0.1,
        "hidden": [256, 256],
    },
}
